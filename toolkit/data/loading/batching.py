"""Two ways from a source's entries to batches. Each batch comes with a mark from which to resume.

`planned_batches` forms batches before loading, so its place is a count that is the same on every rank.
`regrouped_batches` forms them afterwards, for when that depends on what the mapper returns.
"""

import itertools
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from toolkit.data.common import MAX_ATTEMPTS, describe, is_wide
from toolkit.data.loading.job import Failed, Task
from toolkit.data.loading.partners import Placed
from toolkit.data.loading.source import Bookmark, Entry
from toolkit.data.samplers.grouped import group_batches
from toolkit.utils.errors import InputError

T = TypeVar("T")
Mark = dict[str, Any]

_MAX_SKIPPED = 10 * MAX_ATTEMPTS


@dataclass(frozen=True)
class Pass:
    """One pass over a source. `key` is (seed, epoch, rank), and `load` gives each task's result in turn."""

    key: tuple[int, ...]
    entries: Iterator[Placed]
    load: Callable[[Iterator[Task]], Iterator[Any]]
    batch_size: int
    drop_last: bool

    def task(self, entries: list[Placed]) -> Task:
        positions, items, _, windows = map(list, zip(*entries, strict=True))
        return Task(self.key, positions, items, windows)

    def batches(
        self,
        items: Iterable[T],
        group_of: Callable[[T], Any],
        waiting: defaultdict[Any, list[T]],
    ) -> Iterator[list[T]]:
        """Batches of one group each, then mixed ones of what is left, so that their number is known."""
        yield from group_batches(items, group_of, self.batch_size, waiting)
        rest = [item for group in sorted(waiting) for item in waiting[group]]
        waiting.clear()
        while len(rest) >= (self.batch_size if self.drop_last else 1):
            batch, rest = rest[: self.batch_size], rest[self.batch_size :]
            waiting[None] = rest
            yield batch


def _chunks(items: Iterator[T], size: int) -> Iterator[list[T]]:
    return iter(lambda: list(itertools.islice(items, size)), [])


def planned_batches(
    run: Pass, groups: bytes | None, skip: int, mark: Mark | None
) -> Iterator[tuple[Any, Mark]]:
    """The batches after the first `skip`. `groups` has a byte for each index, if they are to be grouped."""
    plan = run.batches(run.entries, lambda entry: groups and groups[entry[1]], defaultdict(list))
    if skip:
        last = next(itertools.islice(plan, skip - 1, None), [])
        if mark and mark["indices"] != repr([entry[1] for entry in last]):
            raise InputError(
                "The loader cannot resume, because its sampler does not repeat the order of the saved run. "
                "Give the sampler a fixed seed, and keep the dataset as it was."
            )
    submitted: deque[Task] = deque()

    def tasks() -> Iterator[Task]:
        for entries in plan:
            submitted.append(run.task(entries))
            yield submitted[-1]

    return ((batch, {"indices": repr(submitted.popleft().items)}) for batch in run.load(tasks()))


def regrouped_batches(run: Pass, grouped: bool, mark: Mark | None) -> Iterator[tuple[Any, Mark]]:
    """Lists of samples from `mark` on, without those that were rejected. A `Failed` one comes by itself."""
    resumed_at, owed = (mark["drawn"], set(mark["waiting"])) if mark else (0, set())
    entries = (entry for entry in run.entries if entry[0] >= resumed_at or entry[0] in owed)
    submitted: deque[list[Placed]] = deque()
    drawn, latest = resumed_at, Bookmark()

    def tasks() -> Iterator[Task]:
        for chunk in _chunks(entries, run.batch_size):
            submitted.append(chunk)
            yield run.task(chunk)

    def samples() -> Iterator[Entry]:
        nonlocal drawn, latest
        skipped = 0
        for loaded in run.load(tasks()):
            chunk = submitted.popleft()
            if isinstance(loaded, Failed):
                raise loaded.take()
            for (position, item, latest, _), sample in zip(chunk, loaded, strict=True):
                drawn = max(drawn, position + 1)
                skipped = skipped + 1 if sample is None else 0
                if sample is not None:
                    yield position, sample, latest
                elif skipped == _MAX_SKIPPED:
                    raise InputError(
                        f"The mapper returned None for {skipped} samples in a row, up to "
                        f"{describe(item, position)}. Make it return a sample, or filter the stream."
                    )

    waiting: defaultdict[Hashable, list[Entry]] = defaultdict(list)

    def here() -> Mark:
        held = [entry for members in waiting.values() for entry in members]
        start = min([latest, *(entry[2] for entry in held)], key=lambda bookmark: bookmark.position)
        return {"drawn": drawn, "waiting": [entry[0] for entry in held], "start": list(start)}

    def group_of(entry: Entry) -> bool:
        return grouped and is_wide(entry[1])

    for entry in samples():
        if isinstance(entry[1], Failed):
            yield entry[1], here()
            continue
        for batch in group_batches([entry], group_of, run.batch_size, waiting):
            yield [member[1] for member in batch], here()
    for batch in run.batches([], group_of, waiting):
        yield [member[1] for member in batch], here()
