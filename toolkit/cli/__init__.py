"""The `toolkit` command.

Each command is a module here with `add_arguments(parser)` and `run(args)`, which may return an exit status.
Only the chosen one is imported.
"""

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence

from toolkit import __version__
from toolkit.io.pipes import reading_once
from toolkit.utils.credentials import hide_credentials
from toolkit.utils.errors import ToolkitError

COMMANDS = {
    "eval": "evaluate predictions against ground truth",
    "train": "train the model of a config",
    "test": "evaluate the model of a run or config on its test data",
    "predict": "run a model on images, and write what it finds",
    "check": "summarise a dataset and list its problems",
    "convert": "write a dataset in another format",
    "show": "draw a dataset, or the batches of a config's loader",
    "report": "write an HTML page on where predictions go wrong",
    "run": "run a script with the toolkit as its detectron2, pycocotools and deformable attention",
    "env": "print versions and which native code is in use",
}


@reading_once()
def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else list(argv)
    if not argv or argv[0] not in COMMANDS:
        _overview().parse_args(argv)
    name = argv[0]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # class and file names come in any script
    try:
        command = importlib.import_module(f"{__name__}.{name}")
        parser = argparse.ArgumentParser(f"toolkit {name}", description=COMMANDS[name])
        command.add_arguments(parser)
        # The options that follow a script are the script's.
        parse = parser.parse_args if name == "run" else parser.parse_intermixed_args
        status = command.run(parse(argv[1:])) or 0
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        # The reader, such as `head`, has left. Keep the interpreter's last flush from failing too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (ToolkitError, OSError) as error:
        named_file = isinstance(error, OSError) and error.filename and f"{error.filename}: {error.strerror}."
        print(hide_credentials(f"toolkit {name}: {named_file or error}"), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def _overview() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="toolkit", description="Data and evaluation tools for detection.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    return parser
