"""The rows of label files as columns, and the reporting of those that cannot be used."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from toolkit import _C
from toolkit.annotations.columns import Ragged, Strings
from toolkit.annotations.problems import Reporter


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

    def first_word(self, row: int) -> bytes:
        return self.words.data[int(np.searchsorted(self.word_cells, self.cells.offsets[row]))].tobytes()

    def count_per_row(self, flags: np.ndarray) -> np.ndarray:
        """How many of each row's cells have their bool in `flags` set."""
        return np.diff(np.searchsorted(np.flatnonzero(flags), self.cells.offsets))


def reject(
    sound: np.ndarray,
    faulty: np.ndarray,
    reporter: Reporter,
    kind: str,
    name: Callable[[int], str],
    predicate: str | Callable[[int], str],
) -> None:
    """Report the rows that are `faulty` and still `sound`, which they then stop being."""
    for row in np.flatnonzero(sound & faulty).tolist():
        reporter.error(kind, name(row), predicate if isinstance(predicate, str) else predicate(row))
    sound &= ~faulty


def not_a_number(word: bytes) -> str:
    """What to say of a row that has `word` where a number belongs."""
    if b"\0" in word:
        return "is not plain text; it may be UTF-16. Save the file as UTF-8."
    text = word[:40].decode("utf-8", "replace")
    return (
        f"has {text!r} where a number belongs. Separate numbers with spaces, and write decimals with a point."
    )


def byte_rows(strings: Strings) -> list[bytes]:
    """The rows of `strings`, not yet decoded."""
    text = strings.data.values.tobytes()
    return [text[start:end] for start, end in pairwise(strings.data.offsets.tolist())]
