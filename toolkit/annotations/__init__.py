"""The annotation table, run-length masks, and the formats that are read into it."""

from toolkit.annotations.dataset import read_dataset, read_predictions
from toolkit.annotations.formats.interface import Claim, Evidence, Format, Layout
from toolkit.annotations.formats.registry import format_names, get_format, register_format
from toolkit.annotations.formats.source import Source

__all__ = [
    "Claim",
    "Evidence",
    "Format",
    "Layout",
    "Source",
    "format_names",
    "get_format",
    "read_dataset",
    "read_predictions",
    "register_format",
]
