"""`toolkit convert INPUT OUTPUT --to FORMAT`"""

import argparse

from toolkit.annotations.convert import TASKS, convert_dataset
from toolkit.annotations.formats.registry import writable_formats
from toolkit.cli.reading import add_reading_arguments, reading_keywords


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", help="a dataset in any known format")
    parser.add_argument("output", help="a new folder, or a file such as a .json for one split")
    parser.add_argument(
        "--to",
        "--format",
        choices=[*writable_formats()],
        type=str.lower,
        help="the format to write, if the output's ending does not tell",
    )
    parser.add_argument("--task", choices=TASKS, help="the geometry to write (default: the richest there is)")
    parser.add_argument("--no-images", action="store_true", help="write the annotations only")
    parser.add_argument("--overwrite", action="store_true", help="replace an output file that exists")
    add_reading_arguments(parser)


def run(args: argparse.Namespace) -> None:
    options = {"task": args.task, "copy_images": not args.no_images, "overwrite": args.overwrite}
    done = convert_dataset(args.input, args.output, args.to, **options, **reading_keywords(args))
    print(
        f"Converted {done.num_images:,} images and {done.num_annotations:,} annotations from "
        f"{done.source_format} to {args.output}."
    )
    if done.losses:
        print("What the output cannot hold, or was repaired:")
    for what, count in done.losses.items():
        print(f"{count:>9,}  {what}")
