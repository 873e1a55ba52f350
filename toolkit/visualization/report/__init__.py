"""One HTML page on where predictions go wrong. It needs no other file, and writing it does not import torch."""

from toolkit.visualization.report.page import write_report

__all__ = ["write_report"]
