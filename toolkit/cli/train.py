"""`toolkit train CONFIG [--resume] [key=value ...]`"""

import argparse

from toolkit.cli import test


def add_arguments(parser: argparse.ArgumentParser) -> None:
    test.add_arguments(parser)
    parser.add_argument(
        "--resume", action="store_true", help="continue from the last checkpoint in train.output_dir, if any"
    )


def run(args: argparse.Namespace) -> None:
    from toolkit.engine import commands

    commands.train(args.config, args.overrides, args.resume)
