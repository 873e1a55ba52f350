"""What commands share as they start."""

import argparse
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from toolkit.cli.reading import add_reading_arguments, reading_keywords
from toolkit.utils.collector import collector_paused
from toolkit.utils.errors import InputError
from toolkit.utils.heap import keep_freed_memory


def add_config_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "config", metavar="CONFIG", help="a config file, its path in the model zoo, or a run's folder"
    )
    parser.add_argument(
        "overrides", nargs="*", metavar="key=value", help="changes to the config, such as train.seed=1"
    )


def add_tile_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--tile",
        type=int,
        metavar="N",
        help="work on N x N tiles of large images (default: as the run was trained)",
    )


def add_data_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data", metavar="PATH", help="a dataset in any known format, in place of the config's"
    )
    add_reading_arguments(parser)


def data_keywords(args: argparse.Namespace) -> dict[str, Any] | None:
    """The `path` of --data, and how to read it."""
    reading = reading_keywords(args)
    if reading and args.data is None:
        raise InputError("--images, --split, --from and --option say how to read --data. Give that too.")
    return None if args.data is None else {"path": args.data, **reading}


@contextmanager
def lasting_imports() -> Iterator[None]:
    """Keep the garbage collector away from what the block imports.

    It would walk the modules' objects several times while they load, and again at exit. If the block
    imports torch, the process also keeps the memory of freed tensors for the next ones.
    """
    # A program that has torch already is not ours to tune.
    own_process = "torch" not in sys.modules
    with collector_paused():
        yield
        if own_process:
            gc.freeze()
            if "torch" in sys.modules:
                keep_freed_memory()
