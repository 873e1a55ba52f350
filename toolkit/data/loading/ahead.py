"""Tell whoever runs a task which images come next, so that they are fetched while it maps the others."""

import itertools
import math
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from toolkit.data.common import known_places, unmapped_record
from toolkit.data.loading.partners import partner_item
from toolkit.data.records.places import files_of
from toolkit.data.samplers.base import SeededSampler
from toolkit.data.samplers.runs import RUNS_IN_WINDOW
from toolkit.io.archives.archive import RUN_BYTES
from toolkit.io.store import Stamp
from toolkit.utils import comm

if TYPE_CHECKING:
    from toolkit.data.loading.job import Task
    from toolkit.io.remote.read_ahead import ReadAhead

SAMPLES_AHEAD = 48
"""Of each worker. At 300 samples a second, that hides requests of 160 ms."""
_RANKS_ON_MACHINE = 8


def with_later(tasks: Iterator["Task"], takers: int) -> Iterator["Task"]:
    """Each task with the next ones of its worker. `takers` workers get the tasks in turn."""
    waiting = deque(itertools.islice(tasks, 1))
    reach, failure = takers * math.ceil(SAMPLES_AHEAD / len(waiting[0].items)) if waiting else 0, None
    for number in itertools.count():
        try:
            waiting.extend(itertools.islice(tasks, reach + 1 - len(waiting)))
        except Exception as error:
            failure, tasks = error, iter(())  # It is raised in its turn, after the batches before it.
        if not waiting:
            break
        task = waiting.popleft()
        later = tuple(itertools.islice(waiting, takers - 1, None, takers))
        yield task._replace(later=later, opens_pass=number < takers)
    if failure:
        raise failure


def fetcher_for(dataset: Any, sampler: Any) -> "Fetcher | None":
    """None if the images are at hand. Whole runs are fetched if the cache keeps them until they are over."""
    if (places := known_places(dataset)) is None:
        return None
    from toolkit.io.remote.cache import Cache

    needed = places.archive_bytes
    if isinstance(sampler, SeededSampler) and sampler.follows_runs:
        needed = min(needed, RUNS_IN_WINDOW * RUN_BYTES * min(comm.get_world_size(), _RANKS_ON_MACHINE))
    return Fetcher(dataset, places.stamps, whole_runs=0 < 2 * needed <= Cache().capacity())


class Fetcher:
    """Reads ahead for the tasks of one process, in threads that start with the first task of a pass."""

    def __init__(self, dataset: Any, stamps: dict[str, Stamp], whole_runs: bool) -> None:
        self._dataset, self._stamps, self._whole_runs = dataset, {**stamps}, whole_runs
        self._files: dict[Any, list[str]] = {}
        self._partners = 0
        self._ahead: ReadAhead | None = None

    def _ahead_of(self, task: "Task") -> "ReadAhead":
        """What was fetched for an earlier pass, finished or not, may have changed since."""
        from toolkit.io.remote.read_ahead import ReadAhead

        if self._ahead is None or task.opens_pass:
            if self._ahead:
                self._ahead.close()
            self._ahead = ReadAhead(self._stamps, self._whole_runs)
        return self._ahead

    @contextmanager
    def serving(self, task: "Task") -> Iterator[list[int]]:
        """A block that runs `task`, and adds to the list how many partners each sample drew."""
        items = [self._items(each) for each in (task, *task.later)]
        self._files = {item: self._files_at(item) for item in itertools.chain(*items)}
        now, *later = ([path for item in each for path in self._files[item]] for each in items)
        drawn = [0]
        with self._ahead_of(task).serving(now, [*itertools.chain(*later)]) as read:
            yield drawn
        # Partners whose decoded images are at hand need no file.
        own = {path for item in task.items for path in self._files[item]}
        self._partners = max(drawn) if read - own else 0

    def _items(self, task: "Task") -> Sequence[Any]:
        places = itertools.product(zip(task.positions, task.windows, strict=True), range(self._partners))
        partners = (partner_item(task.key, at, window, turn) for (at, window), turn in places if window)
        return [*task.items, *partners]

    def _files_at(self, item: Any) -> list[str]:
        if item in self._files:
            return self._files[item]
        try:
            return files_of(unmapped_record(self._dataset, item))
        except (IndexError, TypeError):  # Loading it says what is wrong.
            return []
