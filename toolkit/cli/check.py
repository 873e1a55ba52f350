"""`toolkit check PATH [--decode] [--images DIR] [--json]`"""

import argparse
import json

from toolkit.annotations.check.dataset import check_dataset
from toolkit.annotations.check.text import report_lines
from toolkit.cli.reading import add_reading_arguments, reading_keywords
from toolkit.utils.credentials import hide_credentials


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", help="a dataset in any known format")
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    parser.add_argument("--decode", action="store_true", help="decode every image too, as --images does")
    add_reading_arguments(parser)


def run(args: argparse.Namespace) -> int:
    report = check_dataset(args.path, decode=args.decode, **reading_keywords(args))
    print(hide_credentials(json.dumps(report.as_dict()) if args.json else "\n".join(report_lines(report))))
    return 1 if report.count("error") else 0
