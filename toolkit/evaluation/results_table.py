"""Nested results, such as `{task: {"bbox": {"AP": ...}}}`, as plain numbers and as one table."""

from collections.abc import Mapping
from typing import Any

from toolkit.evaluation.testing import flatten_results_dict
from toolkit.evaluation.text import headline_metrics


def scalar_results(results: Mapping[str, Any]) -> dict[str, float]:
    """The results that are single numbers, under names such as "bbox/AP"."""
    scalars = {}
    for name, value in flatten_results_dict(results).items():
        if getattr(value, "ndim", None) == 0:
            value = value.item()
        if isinstance(value, (float, int)):
            scalars[str(name)] = float(value)
    return scalars


def format_results(results: Mapping[str, Any]) -> str:
    """A Markdown table with a row for each task and a column for each headline metric."""
    from tabulate import tabulate

    rows: dict[str, dict[str, float]] = {}

    def collect(path: list[str], level: Mapping[str, Any]) -> None:
        nested = {name: value for name, value in level.items() if isinstance(value, Mapping)}
        if own := headline_metrics(scalar_results({k: v for k, v in level.items() if k not in nested})):
            rows["/".join(path)] = own
        for name, value in nested.items():
            collect([*path, str(name)], value)

    collect([], results)
    return tabulate([{"task": task, **row} for task, row in rows.items()], "keys", "pipe", floatfmt=".3f")
