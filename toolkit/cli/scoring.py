"""The flags that say how to read and score detections, which `eval` and `report` share."""

import argparse
from typing import Any

from toolkit.cli.reading import KeyValue, add_reading_arguments


def add_scoring_arguments(parser: argparse.ArgumentParser) -> None:
    """Flags that are left out stay out of the namespace, so that the library's defaults hold."""
    add = parser.add_argument_group("detection", argument_default=argparse.SUPPRESS).add_argument
    add(
        "--protocol",
        metavar="P",
        help="the rules: coco, lvis, lvis-fixed, voc2007, voc2012, dota, or your own as module:NAME "
        "(default: lvis for LVIS, dota for DOTA, otherwise coco)",
    )
    add(
        "--max-dets",
        type=int,
        nargs="+",
        metavar="N",
        help="the largest cap on an image's predictions, or all caps (COCO: 1 10 100 for each class)",
    )
    add("--iou-thresholds", type=float, nargs="+", metavar="T", help="default: 0.5 0.55 ... 0.95")
    add(
        "--area-ranges",
        type=_area_range,
        nargs="+",
        metavar="NAME=LOW:HIGH",
        help="in square pixels: all=0:1e10 tiny=0:256 gives AP and AP_tiny",
    )
    add("--image-ids", nargs="+", metavar="ID", help="evaluate only these images")
    add("--category-ids", nargs="+", metavar="ID", help="evaluate only these classes")
    add("--class-agnostic", action="store_true", help="treat all classes as one")
    add(
        "--sigmas",
        type=float,
        nargs="+",
        metavar="S",
        help="keypoints: each one's tolerance (default: COCO's 17)",
    )
    add(
        "--dilation-ratio",
        type=float,
        metavar="R",
        help="boundary: its width as a share of the image's diagonal (default: 0.02)",
    )
    add(
        "--pred-from",
        dest="pred_format",
        metavar="FORMAT",
        type=str.lower,
        help="the predictions' format, if it is not recognised",
    )
    add(
        "--pred-option",
        dest="pred_options",
        action=KeyValue,
        metavar="KEY=VALUE",
        help="what the predictions leave open, such as classes=from-1, names=FILE or columns=score-second",
    )
    add_reading_arguments(parser)


def scoring_keywords(args: argparse.Namespace) -> dict[str, Any]:
    """All of `args`, with those flags as `evaluate_detections` takes them."""
    options = dict(vars(args))
    if "area_ranges" in options:
        options["area_ranges"] = dict(options["area_ranges"])
    if len(options.get("max_dets", ())) == 1:
        options["max_dets"] = options["max_dets"][0]
    return options


def _area_range(text: str) -> tuple[str, tuple[float, float]]:
    name, _, ends = text.partition("=")
    try:
        low, high = map(float, ends.split(":"))
    except ValueError:
        raise argparse.ArgumentTypeError(f"write {text!r} like small=0:1024") from None
    return name, (low, high)
