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
        help="a registered one, such as voc2007, or module:NAME (default: lvis for LVIS, otherwise coco)",
    )
    add("--max-dets", type=int, nargs="+", metavar="N", help="the detection cap, or all caps")
    add("--iou-thresholds", type=float, nargs="+", metavar="T")
    add(
        "--area-ranges",
        type=_area_range,
        nargs="+",
        metavar="NAME=LOW:HIGH",
        help="the first is the headline's",
    )
    add("--image-ids", nargs="+", metavar="ID", help="score only these images")
    add("--category-ids", nargs="+", metavar="ID", help="score only these categories")
    add("--class-agnostic", action="store_true", help="treat all categories as one")
    add("--sigmas", type=float, nargs="+", metavar="S", help="one for each keypoint")
    add(
        "--dilation-ratio",
        type=float,
        metavar="R",
        help="band width over image diagonal (default: 0.02)",
    )
    add(
        "--pred-from",
        dest="pred_format",
        metavar="FORMAT",
        type=str.lower,
        help="--from, for the predictions",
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
