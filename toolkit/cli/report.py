"""`toolkit report GT PREDICTIONS [--compare OTHER] [--images DIR] -o report.html`, without torch."""

import argparse
from typing import Any

from toolkit.cli.reading import KEYWORDS
from toolkit.cli.scoring import add_scoring_arguments, scoring_keywords
from toolkit.cli.startup import add_tile_argument
from toolkit.evaluation.detection import IOU_TYPES
from toolkit.utils.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    # Options that are left out stay out of the namespace, so that the library's defaults hold.
    parser.argument_default = argparse.SUPPRESS
    add = parser.add_argument
    add("ground_truth", help="a dataset in any format that `toolkit check` reads, or a run's folder alone")
    add("predictions", nargs="?", help="a file or a folder of predictions")
    add("-o", "--output", default="report.html", metavar="FILE", help="default: %(default)s")
    add("--compare", metavar="OTHER", help="other predictions, or another run, to measure these against")
    add("--iou-type", choices=IOU_TYPES, metavar="T", help="%(choices)s (default: bbox)")
    add(
        "--score-threshold",
        type=float,
        metavar="S",
        help="for the confusion matrix and the pictures (default: the one with the best F1)",
    )
    add("--worst", type=int, metavar="N", help="how many whole images; 0 leaves out all photos (default: 24)")
    add(
        "--min-objects",
        type=int,
        metavar="N",
        help="hide classes with fewer objects from the rankings at first (default: 0)",
    )
    add(
        "--max-mb",
        type=float,
        metavar="MB",
        help="the size of the page; pictures get the room that the tables leave (default: 8)",
    )
    add("--csv", metavar="FILE", help="also save the list of all mistakes and changes")
    add("--title", help="default: the name of the predictions")
    add("--data", metavar="PATH", help="for a run: a dataset in place of its own")
    add("--checkpoint", metavar="FILE", help="for a run (default: the weights that `toolkit test` chooses)")
    add_tile_argument(parser)
    add_scoring_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from toolkit.visualization.report import write_report

    keywords = scoring_keywords(args)
    if "predictions" not in keywords:
        keywords = _with_tested_runs(keywords)
    elif flags := keywords.keys() & {"data", "checkpoint", "tile"}:
        raise InputError(
            f"--{min(flags)} is for a run's folder, and not for predictions that are made already."
        )
    print(f"Wrote {write_report(**keywords)}")


def _with_tested_runs(keywords: dict[str, Any]) -> dict[str, Any]:
    from toolkit.engine.commands import is_run, predictions_of_run

    reading = {key: keywords.pop(key) for key in KEYWORDS if key in keywords and "data" in keywords}
    data = {"path": keywords.pop("data"), **reading} if "data" in keywords else None
    tile = keywords.pop("tile", None)
    ours = predictions_of_run(keywords.pop("ground_truth"), keywords.pop("checkpoint", None), data, tile)
    if (rival := keywords.get("compare")) and is_run(rival):
        other = predictions_of_run(rival, None, data, tile)
        first, second = (
            (t.source, t.images.ids.tolist()) for t in (ours["ground_truth"], other["ground_truth"])
        )
        if first != second:
            raise InputError(f"{rival} is tested on other images. Name the same for both runs with --data.")
        keywords["compare"] = other["predictions"]
    return ours | keywords
