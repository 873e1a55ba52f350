"""Ids of images, categories and annotations, which files write as integers, floats or strings.

A column of ids is int64 when every id is an integer that fits. Otherwise it holds ints and strs as objects.

A padded string such as "007" stands for 7, unless both exist.
"""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

Id = int | str

_INTEGER = re.compile(r"(0|-?[1-9][0-9]{0,99})(\.0+)?")
_PADDED = re.compile(r"0[0-9]{1,99}")


def normalize_id(value: Any) -> Id:
    """The one spelling of an id: 3, 3.0, "3" and their NumPy and tensor forms are all the int 3."""
    if hasattr(value, "item"):
        value = value.item()
    if isinstance(value, int) or (isinstance(value, float) and value.is_integer()):
        return int(value)
    return int(integer[1]) if (integer := _INTEGER.fullmatch(str(value))) else str(value)


def id_array(values: Iterable[Any]) -> np.ndarray:
    """A column of the normalised `values`."""
    if isinstance(values, np.ndarray) and values.dtype.kind == "i":
        return values.astype(np.int64, copy=False)
    return id_column([normalize_id(value) for value in values])


def id_column(ids: list[Id]) -> np.ndarray:
    """A column of ids that are normalised already."""
    fits = all(isinstance(value, int) and -(2**63) <= value < 2**63 for value in ids)
    return np.array(ids, np.int64 if fits else object)


def id_order(ids: np.ndarray) -> np.ndarray:
    """The rows of `ids` in ascending order, integers before strings."""
    if ids.dtype != object:
        return np.argsort(ids, kind="stable")
    keys = [(isinstance(value, str), value) for value in ids.tolist()]
    return np.array(sorted(range(len(ids)), key=keys.__getitem__), np.int64)


class IdIndex:
    """Finds rows by id. "007" and 7 are different ids, but one stands for the other if only one exists."""

    def __init__(self, ids: np.ndarray) -> None:
        self._rows: dict[Id, int] = dict(zip(ids.tolist(), range(len(ids)), strict=True))
        self._unpadded: dict[Id, int] = {}
        for row, value in enumerate(ids.tolist() if ids.dtype == object else ()):
            if isinstance(value, str) and _PADDED.fullmatch(value):
                self._unpadded[int(value)] = -1 if int(value) in self._unpadded else row

    def row(self, value: Any) -> int:
        """The row of one id in any spelling, or -1."""
        value = normalize_id(value)
        if (row := self._rows.get(value)) is not None:
            return row
        if isinstance(value, str) and _PADDED.fullmatch(value):
            value = int(value)
        return self._rows.get(value, self._unpadded.get(value, -1))

    def rows(self, values: Iterable[Any]) -> np.ndarray:
        """(N,) int32 rows, with -1 for an unknown id."""
        return np.array(
            [self.row(v) for v in (values.tolist() if hasattr(values, "tolist") else values)], "i4"
        )
