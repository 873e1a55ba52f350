"""`toolkit env`."""

import argparse

from toolkit.layers.ops.native import gpu_problem
from toolkit.utils.collect_env import collect_env_info


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The command has none."""


def run(args: argparse.Namespace) -> None:
    print(collect_env_info(gpu_problem))
