"""The rows of label files as columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from toolkit import _C
from toolkit.annotations.columns import Ragged, Strings


@dataclass(frozen=True)
class Rows:
    """The lines of text files, split into cells.

    Attributes:
        file, line: (N,) where each row is.
        cells: float64 numbers, with NaN for each of `words` in turn.
        names: what messages call each file.
    """

    file: np.ndarray
    line: np.ndarray
    cells: Ragged
    words: Strings
    names: Sequence[str]

    @classmethod
    def parse(cls, contents: list[bytes], names: Sequence[str]) -> "Rows":
        file, line, values, offsets, words = _C.label_files.split_rows(contents)
        return cls(file, line, Ragged(values, offsets), Strings(Ragged(*words)), names)

    @cached_property
    def word_cells(self) -> np.ndarray:
        """The position in `cells.values` of each word."""
        return np.flatnonzero(np.isnan(self.cells.values))

    def name(self, row: int) -> str:
        return f"{self.names[self.file[row]]} line {self.line[row]}"

    def not_a_number(self, row: int) -> str:
        """What to say of a row whose first word stands where a number belongs."""
        word = self.words.data[np.searchsorted(self.word_cells, self.cells.offsets[row])].tobytes()
        if b"\0" in word:
            return "is not plain text; it may be UTF-16. Save the file as UTF-8."
        return (
            f"has {word[:40].decode('utf-8', 'replace')!r} where a number belongs. "
            "Separate numbers with spaces, and write decimals with a point."
        )

    def count_per_row(self, flags: np.ndarray) -> np.ndarray:
        """How many of each row's cells have their bool in `flags` set."""
        return np.diff(np.searchsorted(np.flatnonzero(flags), self.cells.offsets))


def byte_rows(strings: Strings) -> list[bytes]:
    """The rows of `strings`, not yet decoded."""
    text = strings.data.values.tobytes()
    return [text[start:end] for start, end in pairwise(strings.data.offsets.tolist())]
