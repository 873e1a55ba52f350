"""The workers of one loader: those of its running passes, and those that wait for the next."""

from collections.abc import Callable

from toolkit.data.loading.workers import WorkerPool


class Pools:
    """Each pass has workers of its own, and at most one set is kept between passes."""

    def __init__(self) -> None:
        self._idle: WorkerPool | None = None
        self._open: set[WorkerPool] = set()

    def take(self, start: Callable[[], WorkerPool]) -> WorkerPool:
        """The workers that wait, if they can serve another pass, or else those that `start` gives."""
        pool, self._idle = self._idle, None
        if pool and pool.is_idle:
            return pool
        if pool:
            self.give_back(pool, keep=False)
        self._open.add(pool := start())
        return pool

    def give_back(self, pool: WorkerPool, keep: bool) -> None:
        """End the workers of a pass, or `keep` them for the next if they can serve it."""
        if keep and pool.is_idle and self._idle is None:
            self._idle = pool
        else:
            self._open.discard(pool)
            pool.close()

    def close(self) -> None:
        """End all workers."""
        self._idle = None
        while self._open:
            self._open.pop().close()
