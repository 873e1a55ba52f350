"""`toolkit train CONFIG [--data PATH] [--epochs N] [--resume] [key=value ...]`"""

import argparse

from toolkit.cli.startup import (
    add_config_arguments,
    add_data_arguments,
    add_tile_argument,
    data_keywords,
    lasting_imports,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    add_data_arguments(parser)
    add_tile_argument(parser)
    parser.add_argument(
        "--epochs",
        type=int,
        metavar="N",
        help="default: as in the config, or 10 for a config of the model zoo with --data",
    )
    parser.add_argument(
        "--resume", action="store_true", help="continue from the last checkpoint in train.output_dir, if any"
    )


def run(args: argparse.Namespace) -> None:
    with lasting_imports():
        import torch._dynamo  # noqa: F401  (every optimiser imports it)

        from toolkit.engine import commands

    commands.train(args.config, args.overrides, args.resume, data_keywords(args), args.epochs, args.tile)
