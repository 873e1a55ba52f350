"""The flags that say how to read a dataset, for every command that takes one."""

import argparse
from typing import Any

KEYWORDS = ("images", "split", "format", "options")


def add_reading_arguments(parser: argparse.ArgumentParser) -> None:
    """Flags that are left out stay out of the namespace, so that the library's defaults hold."""
    add = parser.add_argument_group("reading the dataset", argument_default=argparse.SUPPRESS).add_argument
    add("--images", metavar="DIR", help="the folder of the images, if it is not found")
    add("--split", help="one split of a dataset that has several")
    add("--from", dest="format", metavar="FORMAT", type=str.lower, help="the format, if it is unclear")
    add("--option", dest="options", action=KeyValue, metavar="KEY=VALUE", help="an option of the format")


def reading_keywords(args: argparse.Namespace) -> dict[str, Any]:
    """Those flags, as `read_dataset` takes them."""
    return {key: value for key, value in vars(args).items() if key in KEYWORDS}


class KeyValue(argparse.Action):
    """Gathers each KEY=VALUE of a repeated flag in one dict."""

    def __call__(
        self, parser: argparse.ArgumentParser, namespace: argparse.Namespace, text: Any, flag: Any = None
    ) -> None:
        key, equals, value = text.partition("=")
        if not equals:
            parser.error(f"write {flag} {text} as {flag} KEY=VALUE")
        vars(namespace).setdefault(self.dest, {})[key] = value
