"""Columns whose rows differ in length, each held in flat arrays with no Python object per row."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

Row = int | np.integer


def offsets_of(lengths: ArrayLike) -> np.ndarray:
    """(N + 1,) int64 running totals of (N,) `lengths`, from 0."""
    lengths = np.asarray(lengths, np.int64)
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, out=offsets[1:])
    return offsets


def gather(offsets: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the items of `rows`, and the offsets of those rows once they are packed."""
    starts = offsets[:-1][rows]
    lengths = offsets[1:][rows] - starts
    packed = offsets_of(lengths)
    return np.repeat(starts - packed[:-1], lengths) + np.arange(packed[-1]), packed


@dataclass(frozen=True, eq=False)
class Ragged:
    """Row i is `values[offsets[i]:offsets[i + 1]]`. `offsets` is (N + 1,) int64."""

    values: np.ndarray
    offsets: np.ndarray

    @classmethod
    def from_rows(cls, rows: Sequence[ArrayLike], dtype: DTypeLike = np.float64) -> "Ragged":
        flat = [np.asarray(row, dtype).ravel() for row in rows]
        return cls(np.concatenate([np.empty(0, dtype), *flat]), offsets_of([len(row) for row in flat]))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: Row) -> np.ndarray:
        return self.values[self.offsets[row] : self.offsets[row + 1]]

    @property
    def lengths(self) -> np.ndarray:
        return self.offsets[1:] - self.offsets[:-1]

    def take(self, rows: np.ndarray) -> "Ragged":
        """The rows that an index array or a bool array selects."""
        positions, offsets = gather(self.offsets, rows)
        return Ragged(self.values[positions], offsets)


@dataclass(frozen=True, eq=False)
class Strings:
    """A string per row, as UTF-8 in `data` (uint8)."""

    data: Ragged

    @classmethod
    def from_rows(cls, rows: Iterable[str | bytes]) -> "Strings":
        encoded = [row.encode("utf-8", "surrogatepass") if isinstance(row, str) else row for row in rows]
        values = np.frombuffer(b"".join(encoded), np.uint8)
        return cls(Ragged(values, offsets_of([len(row) for row in encoded])))

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, row: Row) -> str:
        return self.data[row].tobytes().decode("utf-8", "surrogatepass")

    def __iter__(self) -> Iterator[str]:
        text = self.data.values.tobytes()
        return (text[a:b].decode("utf-8", "surrogatepass") for a, b in pairwise(self.data.offsets.tolist()))

    def take(self, rows: np.ndarray) -> "Strings":
        return Strings(self.data.take(rows))


@dataclass(frozen=True, eq=False)
class Extras:
    """The fields that have no column of their own. A row is the JSON of an object, without its braces."""

    text: Strings

    @classmethod
    def from_rows(cls, rows: Iterable[Mapping[str, Any]]) -> "Extras":
        return cls(Strings.from_rows(json.dumps(row)[1:-1] if row else "" for row in rows))

    def __len__(self) -> int:
        return len(self.text)

    def __getitem__(self, row: Row) -> dict[str, Any]:
        """A fresh dict of one row's fields."""
        members = self.text[row]
        return json.loads(f"{{{members}}}") if members else {}

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return iter(json.loads("[{" + "},{".join(self.text) + "}]") if len(self) else ())

    def take(self, rows: np.ndarray) -> "Extras":
        return Extras(self.text.take(rows))


@dataclass(frozen=True, eq=False)
class Polygons:
    """Row i has the parts `offsets[i]` to `offsets[i + 1]`, each x1, y1, x2, y2, ... in float64."""

    parts: Ragged
    offsets: np.ndarray

    @classmethod
    def from_rows(cls, rows: Sequence[Sequence[ArrayLike]]) -> "Polygons":
        return cls(Ragged.from_rows([part for row in rows for part in row]), offsets_of([*map(len, rows)]))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: Row) -> list[np.ndarray]:
        """Views of one row's parts."""
        return [self.parts[part] for part in range(self.offsets[row], self.offsets[row + 1])]

    def take(self, rows: np.ndarray) -> "Polygons":
        parts, offsets = gather(self.offsets, rows)
        return Polygons(self.parts.take(parts), offsets)


@dataclass(frozen=True, eq=False)
class Rles:
    """Run-length masks: COCO's compressed `counts`, empty for a row with none, and (N, 2) int32 `sizes`."""

    counts: Strings
    sizes: np.ndarray

    @classmethod
    def from_rows(cls, rows: Sequence[Mapping[str, Any] | None]) -> "Rles":
        """From compressed RLE dicts, which are not checked."""
        sizes = np.array([row["size"] if row else (0, 0) for row in rows], np.int32).reshape(-1, 2)
        return cls(Strings.from_rows(row["counts"] if row else "" for row in rows), sizes)

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, row: Row) -> dict[str, Any] | None:
        """`{"size": [height, width], "counts": str}`, or None."""
        counts = self.counts[row]
        return {"size": self.sizes[row].tolist(), "counts": counts} if counts else None

    def take(self, rows: np.ndarray) -> "Rles":
        return Rles(self.counts.take(rows), self.sizes[rows])
