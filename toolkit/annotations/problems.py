"""What is wrong with a dataset: raised at once by default, or collected for `toolkit check`."""

import shlex
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from toolkit.utils.errors import InputError


@dataclass(frozen=True)
class Problem:
    """One finding.

    Attributes:
        severity: an error stops the dataset from loading. A warning was repaired or is only suspicious.
        kind: a short stable name to group by, such as "missing-image".
        record: such as "annotation 812". Empty when it is about the whole file.
        message: a sentence that names the record, and the remedy where there is one.
    """

    severity: Literal["error", "warning"]
    kind: str
    record: str
    message: str


def check_hint(path: str) -> str:
    """The `hint` of a reporter for the dataset at `path`."""
    return f"Run `toolkit check {shlex.quote(path)}` to list every such record."


class Reporter:
    """Where a reader sends what it finds in one source.

    With a list of `problems`, everything is added to it and reading goes on. Without one, the first error
    is raised, followed by `hint` if it is about a record, and warnings are only counted in `notes`.
    """

    def __init__(self, source: str, problems: list[Problem] | None, hint: str = "") -> None:
        self.source, self.problems, self.hint = source, problems, hint
        self.notes: Counter[str] = Counter()

    def error(self, kind: str, record: str, predicate: str) -> None:
        """Report that `record` (such as "image 3") `predicate` (such as "has no size. Add one.")."""
        message = f"{record} {predicate}".strip()
        if self.problems is None:
            raise InputError(f"{self.source}: {message} {self.hint if record else ''}".strip())
        self.problems.append(Problem("error", kind, record, message))

    def repaired(
        self, kind: str, note: str, count: int, records: Iterable[str] = (), predicate: str = ""
    ) -> None:
        """Count `note`. The `records` concerned are only looked at when problems are collected."""
        if count:
            self.notes[note] += int(count)
        if self.problems is not None:
            self.problems += (
                Problem("warning", kind, record, f"{record} {predicate}".strip()) for record in records
            )


class Sieve:
    """Reports the first error of each of `count` rows, by its `name`. `sound` marks those that have none."""

    def __init__(self, count: int, name: Callable[[int], str], reporter: Reporter) -> None:
        self.sound, self.name, self.reporter = np.ones(count, bool), name, reporter

    def reject(self, faulty: np.ndarray, kind: str, predicate: str | Callable[[int], str]) -> None:
        for row in np.flatnonzero(self.sound & faulty).tolist():
            self.reporter.error(kind, self.name(row), predicate(row) if callable(predicate) else predicate)
        self.sound &= ~faulty
