"""`toolkit train CONFIG [--resume] [key=value ...]`"""

import argparse

from toolkit.cli.startup import add_config_arguments, lasting_imports


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument(
        "--resume", action="store_true", help="continue from the last checkpoint in train.output_dir, if any"
    )


def run(args: argparse.Namespace) -> None:
    with lasting_imports():
        import torch._dynamo  # noqa: F401  (every optimiser imports it)

        from toolkit.engine import commands

    commands.train(args.config, args.overrides, args.resume)
