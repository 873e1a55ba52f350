"""Prove which EXIF frame a dataset was labelled in, from the images whose recorded size tells.

Only "stored" and "mixed" are recorded. Without either, images are turned upright, as EXIF asks.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

import numpy as np

from toolkit.annotations.columns import Strings
from toolkit.annotations.table import AnnotationTable
from toolkit.io import storage
from toolkit.io.headers import read_headers, read_sizes
from toolkit.io.pixel_rules import rules_in_force
from toolkit.utils.errors import InputError

# How many headers are looked at first. Only if one has an orientation are all read.
_LOCAL_SAMPLE, _REMOTE_SAMPLE = 1024, 16

_pixels_wanted = ContextVar("pixels wanted", default=True)


@contextmanager
def for_pixels(wanted: bool) -> Iterator[None]:
    """A block that loads datasets. Unless pixels are `wanted`, the frame matters only to unknown sizes."""
    token = _pixels_wanted.set(wanted)
    try:
        yield
    finally:
        _pixels_wanted.reset(token)


def pixels_wanted() -> bool:
    return _pixels_wanted.get()


def settle_frame(
    table: AnnotationTable, other_splits: Iterable[AnnotationTable] = (), *, thorough: bool = False
) -> AnnotationTable:
    """`table` under the rules in force, and with the frame that its images prove if none is stated.

    Args:
        other_splits: they are asked if `table` has turned images, but none that tells.
        thorough: whether to read every header, even if a sample has no orientation.
    """
    rules = rules_in_force().over(table.pixel_rules)
    matters = pixels_wanted() or not (table.images.heights.all() and table.images.widths.all())
    if rules.exif_frame is None and matters and (frames := _frames_of_table(table, thorough)) is not None:
        frames = frames or {frame for other in other_splits for frame in _frames_of_table(other, False) or ()}
        rules = replace(rules, exif_frame=_frame(frames))
    return table if rules == table.pixel_rules else replace(table, pixel_rules=rules)


def settle_frame_of_records(records: list[Any]) -> list[Any]:
    """Dataset dicts, copied to get the "exif_frame" that their images prove, if they prove one."""
    if not all(isinstance(record, Mapping) and "exif_frame" not in record for record in records):
        return records

    def sizes(rows: np.ndarray) -> np.ndarray:
        return np.array([[records[row].get(key, 0) for key in ("height", "width")] for row in rows])

    names = [name if isinstance(name := record.get("file_name"), str) else "" for record in records]
    frame = _frame(_frames(names, "", sizes, False) or set())
    return records if frame is None else [{**record, "exif_frame": frame} for record in records]


def _frame(frames: set[str]) -> str | None:
    return "mixed" if len(frames) > 1 else "stored" if "stored" in frames else None


def _frames_of_table(table: AnnotationTable, thorough: bool) -> set[str] | None:
    def sizes(rows: np.ndarray) -> np.ndarray:
        images = table.images.take(rows)
        if images.label_maps is not None and not images.heights.any():
            return read_sizes([*images.label_maps])
        return np.stack([images.heights, images.widths], 1)

    root = table.image_root
    return None if root is None else _frames(table.images.file_names, root, sizes, thorough)


def _frames(
    names: Strings | list[str], root: str, sizes: Callable[[np.ndarray], np.ndarray], thorough: bool
) -> set[str] | None:
    """The frames that some image's recorded size proves. None if no image was found to be turned."""
    if not len(names):
        return None
    try:
        most = _LOCAL_SAMPLE if storage.is_local(storage.join(root, names[0])) else _REMOTE_SAMPLE
        step = 1 if thorough else (len(names) - 1) // most + 1
        headers = read_headers([names[row] for row in range(0, len(names), step)], root)
    except InputError:  # No store has these paths, so a mapper of the user's own reads them.
        return None
    if headers[:, 2].max() <= 1:
        return None
    headers = headers if step == 1 else read_headers([*names], root)
    telling = np.flatnonzero((headers[:, 2] >= 5) & (headers[:, 0] != headers[:, 1]))
    stored, recorded = headers[telling, :2], sizes(telling).reshape(-1, 2)
    fitting = {"stored": stored, "upright": stored[:, ::-1]}
    return {frame for frame, size in fitting.items() if (recorded == size).all(axis=1).any()}
