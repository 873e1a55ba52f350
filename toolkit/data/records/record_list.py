"""A mutable sequence of dataset dicts that leaves them in their annotation table until they are touched."""

import copy
import operator
from array import array
from collections.abc import Callable, Iterable, Iterator, MutableSequence, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from toolkit.data.records.table_dataset import TableDataset

Record = dict[str, Any]

# A key is a source's number, shifted left by this much, plus a row of that source.
_ROW_BITS = 40
_ROW_MASK = (1 << _ROW_BITS) - 1


@dataclass(eq=False)
class _Source:
    """A table with the records that were built from it, by row. Without a table, records from elsewhere."""

    dataset: "TableDataset | None"
    kept: dict[int, Record] = field(default_factory=dict)


class RecordList(MutableSequence[Record]):
    """What `get_detection_dataset_dicts` returns. It behaves as a list of dicts, but is not a `list`.

    A record is built when it is first indexed or iterated over. It is then kept, so edits stick, and slices,
    sums and copies share it as those of a list would. `list(records)` gives a real list.

    `a_list + records` is a TypeError, as it is for a tuple. Write `RecordList(a_list) + records`.
    """

    def __init__(self, records: Iterable[Record] = ()) -> None:
        self._sources: list[_Source] = []
        self._keys = array("q")
        self.extend(records)

    @classmethod
    def from_table(cls, dataset: "TableDataset") -> "RecordList":
        """The records of `dataset`, none of them built yet."""
        return cls._of([_Source(dataset)], np.arange(len(dataset), dtype=np.int64))

    @classmethod
    def _of(cls, sources: list[_Source], keys: np.ndarray) -> "RecordList":
        records = cls()
        records._sources, records._keys = list(sources), array("q", keys.tobytes())
        return records

    def _key_array(self) -> np.ndarray:
        return np.array(self._keys, np.int64)

    def _number(self, source: _Source) -> int:
        if source not in self._sources:
            self._sources.append(source)
        return self._sources.index(source)

    def _adopt(self, records: Iterable[Record]) -> array:
        """Keys under which this list finds `records`."""
        if isinstance(records, RecordList):
            numbers = np.array([self._number(source) for source in records._sources], np.int64)
            if (numbers == np.arange(len(numbers))).all():
                return records._keys[:]
            keys = records._key_array()
            return array("q", (numbers[keys >> _ROW_BITS] << _ROW_BITS | keys & _ROW_MASK).tobytes())
        records = list(records)
        if not records:
            return array("q")
        loose = next((source for source in self._sources if source.dataset is None), None) or _Source(None)
        first = self._number(loose) << _ROW_BITS | len(loose.kept)
        loose.kept.update(enumerate(records, len(loose.kept)))
        return array("q", range(first, first + len(records)))

    def __len__(self) -> int:
        return len(self._keys)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return self._of(self._sources, np.array(self._keys[index], np.int64))
        return self._keep(self._keys[index])

    def _keep(self, key: int) -> Record:
        source, row = self._sources[key >> _ROW_BITS], key & _ROW_MASK
        if source.dataset is not None and row not in source.kept:
            source.kept[row] = source.dataset.record(row)
        return source.kept[row]

    def __iter__(self) -> Iterator[Record]:
        return map(self._keep, self._keys)

    def __setitem__(self, index: Any, value: Any) -> None:
        self._keys[index] = self._adopt(value) if isinstance(index, slice) else self._adopt([value])[0]

    def __delitem__(self, index: Any) -> None:
        del self._keys[index]

    def insert(self, index: int, value: Record) -> None:
        self._keys.insert(index, self._adopt([value])[0])

    def extend(self, values: Iterable[Record]) -> None:
        self._keys.extend(self._adopt(values))

    def clear(self) -> None:
        self._sources, self._keys = [], array("q")

    def reverse(self) -> None:
        self._keys.reverse()

    def sort(self, *, key: Callable[[Record], Any], reverse: bool = False) -> None:
        """Sort in place, as a list does."""
        self._keys = array("q", sorted(self._keys, key=lambda k: key(self._keep(k)), reverse=reverse))

    def copy(self) -> "RecordList":
        """Another sequence of the same records."""
        return self[:]

    __copy__ = copy

    def __deepcopy__(self, memo: dict[int, Any]) -> "RecordList":
        # Tables never change, so only the built records need copying.
        sources = [_Source(source.dataset, copy.deepcopy(source.kept, memo)) for source in self._sources]
        return self._of(sources, self._key_array())

    # There is no `__radd__`. Python would ask it before letting a list extend itself, so `a_list += records`
    # would make a new object, and other references to that list would miss the records.
    def __add__(self, other: Sequence[Record]) -> "RecordList":
        if not isinstance(other, (list, tuple, RecordList)):
            return NotImplemented
        total = self.copy()
        total.extend(other)
        return total

    def __mul__(self, times: int) -> "RecordList":
        return self._of(self._sources, np.array(self._keys * times, np.int64))

    __rmul__ = __mul__

    def __imul__(self, times: int) -> "RecordList":
        self._keys *= times
        return self

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, (list, RecordList)):
            return NotImplemented
        return len(self) == len(other) and all(map(operator.eq, map(self.peek, range(len(self))), other))

    def __repr__(self) -> str:
        return f"RecordList({len(self)} records)"

    def take(self, positions: np.ndarray) -> "RecordList":
        """The records that an index array or a bool array selects, without building them."""
        return self._of(self._sources, self._key_array()[positions])

    def peek(self, index: int, objects: bool = True) -> Record:
        """The record at `index`. One that is built for this is not kept, and may lack its `objects`."""
        key = self._keys[index]
        source, row = self._sources[key >> _ROW_BITS], key & _ROW_MASK
        if source.dataset is None or row in source.kept:
            return source.kept[row]
        return source.dataset.record(row, objects)

    def split(self) -> tuple[list[tuple["TableDataset", np.ndarray, np.ndarray]], np.ndarray]:
        """Tell the records that only their table holds from those that exist as dicts.

        Returns:
            For each table, `(dataset, positions, rows)`: the records at `positions` are its image `rows`.
            And the positions of all other records.
        """
        keys = self._key_array()
        if len(self._sources) == 1 and (dataset := self._sources[0].dataset) and not self._sources[0].kept:
            return [(dataset, np.arange(len(keys)), keys)], keys[:0]
        numbers, rows = keys >> _ROW_BITS, keys & _ROW_MASK
        tables, built = [], np.ones(len(keys), bool)
        for number, source in enumerate(self._sources):
            if source.dataset is not None:
                positions = np.flatnonzero((numbers == number) & ~np.isin(rows, list(source.kept)))
                built[positions] = False
                tables.append((source.dataset, positions, rows[positions]))
        return tables, np.flatnonzero(built)

    def unedited(self) -> "RecordList":
        """The same sequence as its tables have it. Only the positions that `split` finds in a table exist."""
        return self._of([_Source(source.dataset) for source in self._sources], self._key_array())
