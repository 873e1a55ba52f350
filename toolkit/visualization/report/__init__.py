"""One HTML page on where predictions go wrong. It needs no other file, and is written without torch."""

from toolkit.visualization.report.page import write_report

__all__ = ["write_report"]
