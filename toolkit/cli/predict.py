"""`toolkit predict CONFIG IMAGES... [-o FILE.json] [--pictures DIR] [key=value ...]`"""

import argparse
import re
import sys

from toolkit.annotations.formats.registry import writable_formats
from toolkit.cli.reading import KeyValue
from toolkit.cli.startup import add_tile_argument, lasting_imports
from toolkit.io import storage
from toolkit.io.pixel_rules import KEYS
from toolkit.utils.credentials import hide_credentials
from toolkit.utils.errors import InputError, unknown_name
from toolkit.utils.terminal import printable

_CONFIDENT = 0.5
_OVERRIDE = re.compile(r"\+?[\w.\[\]]+=")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("config", metavar="CONFIG", help="a run's folder, a config file or its path in the model zoo")
    add("inputs", nargs="+", metavar="IMAGES", help="files and folders, and key=value changes to the config")
    add("-o", "--output", metavar="PATH", help="default: predictions.json, or with --to the folder labels")
    add("--to", choices=[*writable_formats()], type=str.lower, help="write a dataset, as labels to correct")
    add("--pictures", metavar="DIR", help="also draw the predictions on a copy of each image")
    add(
        "--score-threshold",
        type=float,
        metavar="S",
        help="drop predictions below it (default: 0, and 0.5 for pictures and datasets)",
    )
    add_tile_argument(parser)
    add("--batch-size", type=int, metavar="N", help="how many images of one size the model gets at once")
    add("--checkpoint", metavar="FILE", help="default: the weights that `toolkit test` chooses")
    add(
        "--option",
        dest="options",
        action=KeyValue,
        default={},
        metavar="KEY=VALUE",
        help=f"how to decode the images: {', '.join(KEYS)}",
    )


def run(args: argparse.Namespace) -> int:
    overrides = [text for text in args.inputs if _OVERRIDE.match(text) and not storage.exists(text)]
    if not (paths := [text for text in args.inputs if text not in overrides]):
        raise InputError("Name the images, or their folder.")
    for key in args.options.keys() - KEYS:
        raise unknown_name("option", key, KEYS)
    output = args.output or ("labels" if args.to else "predictions.json")
    _check_output(output, args.to)
    with lasting_imports():
        from toolkit.engine.inference.files import ImageFiles, predict_files
        from toolkit.engine.inference.predictor import Predictor
        from toolkit.utils.logger import setup_logger

    setup_logger()
    files = ImageFiles.find(paths)
    confident = _CONFIDENT if args.score_threshold is None else args.score_threshold
    predictor = Predictor(
        args.config,
        overrides,
        checkpoint=args.checkpoint,
        score_threshold=confident if args.to else args.score_threshold or 0.0,
        tile=args.tile,
        batch_size=args.batch_size,
        options=args.options,
    )
    done = predict_files(predictor, files, args.pictures, confident)
    if not done.images:
        raise InputError("No image could be read, so nothing was written.")
    if args.to:
        for what, count in done.write_dataset(output, args.to, args.options).losses.items():
            if "lost their ids" not in what:  # predictions had none
                print(f"{count:>9,}  {what}")
    else:
        done.write_results(output)
    print(f"Wrote {output}. Images: {len(done.images):,}. Objects: {len(done.results):,}.")
    if args.pictures:
        print(f"Wrote a picture of each image to {args.pictures}.")
    if (args.to or args.pictures) and not any(result["score"] >= confident for result in done.results):
        print(f"No object scores {confident} or more. Lower --score-threshold to see the less certain ones.")
    if done.unreadable:
        some = ", ".join(printable(hide_credentials(name)) for name in done.unreadable[:5])
        print(f"{len(done.unreadable):,} of the images could not be read, such as {some}.", file=sys.stderr)
    return int(bool(done.unreadable))


def _check_output(path: str, format: str | None) -> None:
    """Now, and not once the model has run."""
    is_json = path.lower().endswith(".json")
    if format and (
        is_json or storage.is_file(path) or (storage.is_folder(path) and any(storage.entries(path)))
    ):
        raise InputError(f"{path}: --to writes a dataset, so name a new or empty folder.")
    if not format and (not is_json or storage.is_folder(path)):
        raise InputError(f"{path}: name a .json file, or say with --to which kind of dataset to write.")
    if not format and storage.is_file(path) and b"{" in storage.read_bytes(path, 0, 64).partition(b"[")[0]:
        raise InputError(
            f"{path} exists and is no list of predictions, so it may be labels. Name another file."
        )
