"""Figures as text. It imports nothing heavy, since `toolkit eval` must start fast."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from toolkit.utils.terminal import printable

_PER_CLASS = re.compile(r"(A[PR]\w*|\w*IoU|min\(IoU, B|ACC|[PSR]Q)-")


def headline_metrics(metrics: Mapping[str, Any]) -> dict[str, Any]:
    """One task's metrics without the per-class ones, such as "AP-person"."""
    return {name: value for name, value in metrics.items() if not _PER_CLASS.match(str(name))}


def distinct_names(names: Sequence[str], ids: Iterable[Any]) -> list[str]:
    """A name for each class's figures. Classes that share a name are told apart by their ids."""
    uses = Counter(names)
    return [name if uses[name] == 1 else f"{name} ({key})" for name, key in zip(names, ids, strict=True)]


def format_table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    """Aligned columns: text to the left, and numbers to the right, with "-" for NaN."""
    cells = [list(header), *([_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    aligns = ["<" if isinstance(value, str) else ">" for value in (rows[0] if rows else header)]
    return "\n".join(
        "  ".join(
            f"{cell:{align}{width}}" for cell, align, width in zip(row, aligns, widths, strict=True)
        ).rstrip()
        for row in cells
    )


def format_summary(figures: Mapping[str, float]) -> str:
    """A row of names above a row of values, with the AR figures beneath the others."""
    groups = [{k: v for k, v in figures.items() if k.startswith("AR") == recall} for recall in (False, True)]
    return "\n\n".join(format_table([*group], [[*group.values()]]) for group in groups if group)


def format_threshold(score: float, below: float = -math.inf) -> str:
    """A short threshold that keeps `score` and drops `below`, the next lower score.

    Rounding to the nearest would drop `score` itself half of the time, so this cuts digits off instead.
    """
    from decimal import ROUND_FLOOR, Context

    for digits in range(3, 17):
        short = float(Context(digits, ROUND_FLOOR).create_decimal(repr(score)))
        # The margin lets it also drop `below` where scores are compared as float32.
        if short - below > 1e-7 * abs(short):
            return repr(short)
    return repr(score)


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return "-" if math.isnan(value) else f"{value:.3f}"
    return printable(str(value))
