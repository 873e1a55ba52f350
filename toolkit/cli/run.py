"""`toolkit run`. The process becomes `python SCRIPT`, with its signals, exit status and `__main__`."""

import argparse
import os
import pkgutil
import sys
from importlib.machinery import PathFinder
from itertools import takewhile

from toolkit.cli import stand_ins
from toolkit.utils.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [-h] [-m] SCRIPT [arguments of the script]"
    parser.add_argument("-m", dest="module", action="store_true", help="SCRIPT is a module, as in python -m")
    parser.add_argument("script", metavar="SCRIPT", nargs=argparse.REMAINDER, help="such as train_net.py")


def run(args: argparse.Namespace) -> None:
    if not args.script:
        raise InputError("Name a script, as in `toolkit run train_net.py --num-gpus 1`.")
    script = args.script[0]
    if not args.module:
        os.stat(script)
    _refuse_copies(os.getcwd() if args.module else os.path.dirname(os.path.realpath(script)))
    path = os.pathsep.join(filter(None, [*stand_ins.__path__, os.environ.get("PYTHONPATH")]))
    command = [sys.executable, *_python_options(), *(["-m"] if args.module else []), *args.script]
    environment = os.environ | {"PYTHONPATH": path}
    if root := os.environ.get("TOOLKIT_DATASETS"):
        # Projects register their own datasets under this one, and some register ours again.
        environment["DETECTRON2_DATASETS"] = root
    os.execve(sys.executable, command, environment)


def _refuse_copies(folder: str) -> None:
    """Python searches `folder` before `PYTHONPATH`."""
    for module in pkgutil.iter_modules(stand_ins.__path__):
        if (copy := PathFinder.find_spec(module.name, [folder])) and copy.origin:
            raise InputError(
                f"Python would import {copy.origin} in place of the toolkit's {module.name}."
                f" Move that copy out of {folder}, or rename it."
            )


def _python_options() -> list[str]:
    """Those that this interpreter was given, such as torchrun's -u."""
    return list(takewhile(lambda word: word not in ("-m", "-c"), sys.orig_argv[1 : -len(sys.argv)]))
