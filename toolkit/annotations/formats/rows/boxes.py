"""Build a table from columns of boxes."""

from collections.abc import Mapping, Sequence

import numpy as np

from toolkit.annotations.classes import numbered_categories
from toolkit.annotations.columns import Extras, Strings
from toolkit.annotations.formats.coco.coordinates import are_fractions
from toolkit.annotations.problems import Sieve
from toolkit.annotations.table import Annotations, AnnotationTable, Images

PREDICTED = "has a score that is neither 0 nor 1. These may be predictions, not ground truth."


def box_table(
    images: Images,
    classes: Sequence[str],
    sieve: Sieve,
    *,
    image: np.ndarray,
    category: np.ndarray,
    corners: np.ndarray,
    iscrowd: np.ndarray | None = None,
    extras: Extras | None = None,
    source: str,
    image_root: str | None,
) -> AnnotationTable:
    """The table of the rows that pass `sieve` and the checks here. `corners` is (N, 4) x1, y1, x2, y2."""
    reporter = sieve.reporter
    sieve.reject(~np.isfinite(corners).all(axis=1), "bad-box", "has a corner that is not a finite number.")
    swapped = np.flatnonzero(sieve.sound & (corners[:, 2:] < corners[:, :2]).any(axis=1))
    note, predicate = "boxes had their corners put in order", "has its corners in the wrong order."
    reporter.repaired("swapped-corners", note, len(swapped), map(sieve.name, swapped.tolist()), predicate)
    with np.errstate(invalid="ignore"):
        sides = np.abs(corners[:, 2:] - corners[:, :2])
    annotations = Annotations(
        image.astype(np.int32, copy=False),
        category.astype(np.int32, copy=False),
        np.hstack([np.minimum(corners[:, :2], corners[:, 2:]), sides]),
        areas=sides.prod(axis=1),
        iscrowd=np.zeros(len(image), bool) if iscrowd is None else iscrowd,
        ids=np.arange(1, len(image) + 1),
        extras=extras,
    )
    if not sieve.sound.all():
        annotations = annotations.take(sieve.sound)
    if are_fractions(annotations.boxes):
        predicate = (
            "every coordinate is between 0 and 1, but pixels are expected. Multiply them by the sizes."
        )
        reporter.error("normalised", "", predicate)
    categories = numbered_categories(classes)
    return AnnotationTable(images, categories, annotations, source, image_root, {}, reporter.notes)


def leading_cells(values: np.ndarray, starts: np.ndarray, count: int) -> np.ndarray:
    """(N, count) `values` from each of `starts` on. Those past the end of a short row mean nothing."""
    return np.append(values, np.zeros(count))[starts[:, None] + np.arange(count)]


def number_extras(columns: Mapping[str, np.ndarray]) -> Extras:
    """A field for each (N,) or (N, K) column of numbers."""
    template = ",".join(f'"{name}":%s' for name in columns)
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return Extras(Strings.from_rows(template % row for row in rows))
