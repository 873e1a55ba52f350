"""`toolkit report GT PREDICTIONS [--compare OTHER] [--images DIR] -o report.html`, without torch."""

import argparse

from toolkit.cli.eval import DETECTION
from toolkit.cli.scoring import add_scoring_arguments, scoring_keywords


def add_arguments(parser: argparse.ArgumentParser) -> None:
    # Options that are left out stay out of the namespace, so that the library's defaults hold.
    parser.argument_default = argparse.SUPPRESS
    add = parser.add_argument
    add("ground_truth", help="a dataset in any format that `toolkit check` reads, or a run's folder alone")
    add("predictions", nargs="?", help="a file or a folder of predictions")
    add("-o", "--output", default="report.html", metavar="FILE", help="default: %(default)s")
    add("--compare", metavar="OTHER", help="other predictions to measure these against")
    add("--iou-type", choices=DETECTION, metavar="T", help="%(choices)s (default: bbox)")
    add("--score-threshold", type=float, metavar="S", help="for matrix and pictures (default: best F1)")
    add("--worst", type=int, metavar="N", help="how many whole images; 0 leaves out all photos (default: 24)")
    add("--min-objects", type=int, metavar="N", help="start the rankings without classes that have fewer")
    add("--max-mb", type=float, metavar="MB", help="the size of the page, which bounds pictures (default: 8)")
    add("--csv", metavar="FILE", help="also save the list of all mistakes")
    add("--title", help="default: the name of the predictions")
    add_scoring_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from toolkit.visualization.report import write_report

    keywords = scoring_keywords(args)
    if "predictions" not in keywords:
        from toolkit.engine.commands import predictions_of_run

        keywords = predictions_of_run(keywords.pop("ground_truth")) | keywords
    print(f"Wrote {write_report(**keywords)}")
