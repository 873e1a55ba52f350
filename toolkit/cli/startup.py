"""What commands share as they start."""

import argparse
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from toolkit.utils.collector import collector_paused


def add_config_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "config", metavar="CONFIG", help="a config file, its path in the model zoo, or a run's folder"
    )
    parser.add_argument(
        "overrides", nargs="*", metavar="key=value", help="changes to the config, such as train.seed=1"
    )


@contextmanager
def lasting_imports() -> Iterator[None]:
    """Keep the garbage collector away from what the block imports.

    It would walk the modules' objects several times while they load, and again at exit.
    """
    # A program that has torch already is not ours to tune.
    own_process = "torch" not in sys.modules
    with collector_paused():
        yield
        if own_process:
            gc.freeze()
