"""The report of `toolkit check`, as text for a terminal."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from toolkit.annotations.check.dataset import Report
from toolkit.utils.terminal import printable

_CLASSES_SHOWN = 40


def report_lines(report: Report) -> Iterator[str]:
    """The summary of each split, every problem with the errors last, and the totals."""
    return map(printable, _lines(report))


def _lines(report: Report) -> Iterator[str]:
    yield f"{report.path}: {report.format or 'cannot be read'}"
    several = len(report.problems) > 2
    for split, summary in report.splits.items():
        yield from ("", f"Split {split}") if several else ("",)
        yield from _summary(summary)
    yield ""
    totals = []
    for severity in ("warning", "error"):
        kinds: Counter[str] = Counter()
        for split, problems in report.problems.items():
            for problem in problems:
                if problem.severity == severity:
                    kinds[problem.kind] += 1
                    yield f"{severity}: {f'[{split}] ' if several and split else ''}{problem.message}"
        detail = ", ".join(f"{count:,} {kind}" for kind, count in kinds.most_common())
        totals.append(f"{kinds.total():,} {severity}{'s' * (kinds.total() != 1)}{detail and f' ({detail})'}")
    yield f"{totals[1]}, {totals[0]}."
    if report.splits and not report.images_checked:
        yield "The images were not checked. Add --decode, or --images DIR if they lie elsewhere."


def _summary(summary: dict[str, Any]) -> Iterator[str]:
    def among(*keys: str) -> str:
        counts = ", ".join(
            f"{summary[key]:,} {key.removeprefix('images_').replace('_', ' ')}"
            for key in keys
            if summary[key]
        )
        return counts and f" ({counts})"

    yield f"  images       {summary['images']:,}{among('images_without_objects', 'images_without_size')}"
    if summary["widths"]:
        spread = "{min} to {max} (median {median})".format_map
        yield f"  image sizes  width {spread(summary['widths'])}, height {spread(summary['heights'])}"
    yield f"  annotations  {summary['annotations']:,}{among('masks', 'poses', 'rotated_boxes', 'crowds')}"
    if any(summary["object_sizes"].values()):
        yield "  object sizes {small:,} small, {medium:,} medium, {large:,} large".format_map(
            summary["object_sizes"]
        )
    classes = sorted(summary["classes"], key=lambda entry: -entry["annotations"])
    unused = sum(not entry["annotations"] for entry in classes)
    yield f"  classes      {len(classes):,}{f' ({unused:,} unused)' if unused else ''}"
    for entry in classes[:_CLASSES_SHOWN]:
        yield f"  {entry['annotations']:>11,}  {entry['name']} (id {entry['id']})"
    if len(classes) > _CLASSES_SHOWN:
        yield f"               and {len(classes) - _CLASSES_SHOWN:,} rarer ones, which --json lists"
    for note, count in summary["repairs"].items():
        yield f"  repaired     {note} ({count:,})"
