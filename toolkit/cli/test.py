"""`toolkit test CONFIG [--data PATH] [--checkpoint FILE] [key=value ...]`"""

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
        "--checkpoint",
        metavar="FILE",
        help="the weights to test (default: the last in train.output_dir, or else train.init_checkpoint)",
    )


def run(args: argparse.Namespace) -> None:
    with lasting_imports():
        from toolkit.engine import commands

    commands.test(args.config, args.overrides, args.checkpoint, data_keywords(args), args.tile)
