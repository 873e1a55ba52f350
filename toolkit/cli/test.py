"""`toolkit test CONFIG [key=value ...]`"""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", metavar="CONFIG", help="a config file, or its path in the model zoo")
    parser.add_argument(
        "overrides",
        nargs="*",
        metavar="key=value",
        help="changes to the config, such as train.init_checkpoint=weights.pth",
    )


def run(args: argparse.Namespace) -> None:
    from toolkit.engine import commands

    commands.test(args.config, args.overrides)
