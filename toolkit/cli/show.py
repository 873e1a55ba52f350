"""`toolkit show SOURCE [key=value ...] [-o sheet.jpg]`"""

import argparse
from pathlib import Path

from toolkit.cli.reading import add_reading_arguments, reading_keywords
from toolkit.cli.startup import lasting_imports
from toolkit.io import storage
from toolkit.utils.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="SOURCE", help="a dataset's path or registered name, or a config")
    add("overrides", nargs="*", metavar="key=value", help="changes to the config")
    add("-o", "--output", default="sheet.jpg", metavar="FILE", help="default: %(default)s")
    add("-n", "--count", type=int, default=16, metavar="N", help="how many images (default: %(default)s)")
    add("--width", type=int, default=1600, metavar="PIXELS", help="of the sheet (default: %(default)s)")
    add("--columns", type=int, default=4, metavar="N", help="4:3 images to a row (default: %(default)s)")

    add_reading_arguments(parser)
    add = parser.add_argument_group("choosing images of a dataset").add_argument
    add(
        "--class",
        dest="classes",
        action="append",
        metavar="NAME",
        help="only images with this class; repeatable",
    )
    add("--seed", type=int, metavar="N", help="choose images at random (default: the first ones)")


def run(args: argparse.Namespace) -> None:
    from toolkit.visualization.canvas import image_format, save_image
    from toolkit.visualization.sheet import draw_dataset

    image_format(args.output)
    layout = {name: getattr(args, name) for name in ("count", "width", "columns")}
    choice = {name: value for name in ("classes", "seed") if (value := getattr(args, name)) is not None}
    choice |= reading_keywords(args)
    if _is_config(args.source):
        if choice:
            raise InputError(
                "--images, --split, --from, --option, --class and --seed are for datasets. "
                "Change a config with key=value, such as train.seed=1."
            )
        with lasting_imports():
            from toolkit.engine.assembly.config import load_config
            from toolkit.engine.preview import draw_config
        sheet = draw_config(load_config(args.source, args.overrides), **layout)
    elif args.overrides:
        raise InputError(f"{args.source} is no config, so {args.overrides[0]} has nothing to change.")
    else:
        sheet = draw_dataset(args.source, **choice, **layout)
    save_image(sheet, args.output)
    print(f"Wrote {args.output}")


def _is_config(name: str) -> bool:
    """Whether `name` is a config, and not a dataset: YOLO's `data.yaml` has no loader."""
    suffix = Path(name).suffix.lower()
    if suffix not in (".yaml", ".yml") or not storage.is_file(name):
        return suffix == ".py"
    import yaml

    try:
        top = yaml.load(storage.read_bytes(name), yaml.BaseLoader)
    except yaml.YAMLError:
        return False
    return isinstance(top, dict) and not top.keys().isdisjoint(("dataloader", "train_dataloader", "trainer"))
