"""Worker processes that run a job's tasks and give the results back in order."""

import gc
import multiprocessing
import os
import select
import signal
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch.utils.data._utils import worker as torch_worker

from toolkit.data.loading.job import Failed, Job, Task
from toolkit.data.loading.shared_memory import SharedFile
from toolkit.data.loading.transport import Channel, Parcel, dump
from toolkit.io import storage
from toolkit.utils import buffers
from toolkit.utils.collector import collector_paused
from toolkit.utils.errors import ToolkitError
from toolkit.utils.heap import keep_freed_memory
from toolkit.utils.seeding import loader_seeds, seed_globals

_START_SECONDS, _MOST_FORKS = 2, 4


class WorkerError(ToolkitError, RuntimeError):
    """A loader's worker died, or took longer than the loader's `timeout`."""


def _progress(results: SharedFile) -> np.ndarray:
    """(1,) int64 in which a worker says which sample it is at. It is -1 until the worker has started."""
    return results.view((0, 8)).view(np.int64)


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _as_torch_worker(job: Job, number: int, count: int) -> None:
    """Have torch's `get_worker_info` answer."""
    info: Any = SimpleNamespace(id=number, num_workers=count, seed=torch.initial_seed(), dataset=job.dataset)
    torch_worker._worker_info = info


def _await_room(connection: Connection, inbox: deque[bytes]) -> None:
    """Wait until a reply fits in the socket. Read meanwhile, as the other end may be waiting to write too."""
    poll = select.poll()
    poll.register(connection, select.POLLIN | select.POLLOUT)
    while poll.poll()[0][1] == select.POLLIN:
        inbox.append(connection.recv_bytes())


def _serve(
    parcel: Parcel, number: int, count: int, connection: Connection, tasks: SharedFile, results: SharedFile
) -> None:
    """A worker's life."""
    (progress := _progress(results))[0] = 0
    # Ctrl-C reaches the whole process group, and is for the training process to handle.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    # The collector would write to each inherited object, and so copy the parent's pages. Freeing a pinned
    # tensor among them would call CUDA, which ends a forked process. So it has been paused until here.
    gc.freeze()
    gc.enable()
    keep_freed_memory()
    torch.set_num_threads(1)
    job, init_fn, seed = parcel.value
    channel = Channel(connection, results, tasks)
    buffers.set_allocator(channel.lender.allocate)
    seed_globals(loader_seeds("worker", seed, number))
    _as_torch_worker(job, number, count)
    inbox: deque[bytes] = deque()
    with suppress(EOFError, ConnectionError):
        while task := channel.unpack(inbox.popleft() if inbox else connection.recv_bytes()):
            try:
                if init_fn is not None:
                    init_fn(number)
                    init_fn = None
                reply = dump(job.run(task, progress))
            except Exception as error:
                reply = dump((Failed(error), 0))
            _await_room(connection, inbox)
            channel.send(*reply)


class _Worker:
    """The training process's handle on one worker."""

    def __init__(self, context: Any, parcel: Parcel, number: int, count: int) -> None:
        ours, theirs = context.Pipe()
        self._tasks, results = SharedFile(), SharedFile()
        results.grow(8)
        self.channel, self.progress = Channel(ours, self._tasks, results), _progress(results)
        self.progress[0] = -1
        self.pending: deque[Task] = deque()
        arguments = parcel, number, count, theirs, self._tasks, results
        self.process = context.Process(target=_serve, args=arguments, name=f"loader-{number}", daemon=True)
        with theirs, collector_paused():
            self.process.start()

    def is_stuck_in_fork(self) -> bool:
        """Before Python 3.12, a child waits for ever if a native thread was taking the GIL during the fork.

        gloo's threads do that just after a collective, which is when a loader starts its workers.
        """
        deadline = time.monotonic() + _START_SECONDS
        while self.progress[0] < 0 and self.process.is_alive():
            if time.monotonic() > deadline:
                return True
            time.sleep(0.0005)
        return False

    def send(self, task: Task | None) -> None:
        # If the worker is dead, waiting for its answer says why.
        with suppress(ConnectionError):
            self.channel.send(*dump(task))

    def ask_to_stop(self) -> None:
        if self.pending:
            self.process.terminate()
        else:
            self.send(None)

    def close(self) -> None:
        self.process.join(2)
        if self.process.exitcode is None:
            self.process.kill()
            self.process.join()
        self.channel.connection.close()
        self.channel.borrower.close()
        self._tasks.close()


def _close_workers(workers: list[_Worker], owner: int) -> None:
    if os.getpid() == owner:
        for worker in workers:
            worker.ask_to_stop()
        while workers:
            workers.pop().close()


class WorkerPool:
    """`count` processes. They end with `close`, with this object, or with the process that made them."""

    def __init__(
        self, job: Job, count: int, context: Any, init_fn: Callable[[int], None] | None, seed: int
    ) -> None:
        self._job, self._owner, self.count = job, os.getpid(), count
        self._stores = [*storage.STORES]
        self._workers: list[_Worker] = []
        # This keeps the workers reachable. Were they collected along with this object in a cycle, their weak
        # references would be cleared first, and batches that are in use would look free.
        self._close = weakref.finalize(self, _close_workers, self._workers, self._owner)
        if context is None or isinstance(context, str):
            context = multiprocessing.get_context(context)
        self._forks = context.get_start_method() == "fork"
        parcel = Parcel((job, init_fn, seed))
        try:
            for number in range(count):
                self._workers.append(_Worker(context, parcel, number, count))
            for number in range(count if self._forks else 0):
                for _ in range(1, _MOST_FORKS):
                    if not (worker := self._workers[number]).is_stuck_in_fork():
                        break
                    worker.process.kill()
                    self._workers[number] = _Worker(context, parcel, number, count)
                    worker.close()
        except BaseException:
            self.close()
            raise

    @property
    def is_idle(self) -> bool:
        """Whether the workers can serve another pass: they are alive, know each store and owe no results."""
        # A forked process must leave them to its parent, or each would get the other's batches.
        ours = self._owner == os.getpid() and bool(self._workers) and self._stores == storage.STORES
        return ours and all(w.process.is_alive() and not w.pending for w in self._workers)

    def run(self, tasks: Iterable[Task], depth: int, timeout: float) -> Iterator[tuple[Any, int]]:
        """The result of each task in turn. Each worker has `depth` tasks, counting one that is in use.

        A worker gets its next task once the caller has moved on from its last result, so that it can reuse
        that memory. If that could leave all workers idle, it gets the task at once.
        """
        tasks = iter(tasks)
        order: deque[int] = deque()
        # An error in a sampler or stream is raised in its turn, after the batches before it.
        errors: list[Exception] = []

        def submit(number: int) -> None:
            try:
                task = next(tasks, None)
            except Exception as error:
                errors.append(error)
                return
            if task is not None:
                self._workers[number].pending.append(task)
                self._workers[number].send(task)
                order.append(number)

        for number in [*range(len(self._workers))] * depth:
            submit(number)
        waits, previous = depth > 1 and len(self._workers) > 1, None
        while order:
            number = order.popleft()
            result = self._receive(number, timeout)
            if not waits:
                submit(number)
            yield result
            # A loop holds one result while it asks for the next, and has dropped the one before.
            if waits and previous is not None and self._workers:
                submit(previous)
            previous = number
        if errors:
            raise errors[0]

    def _receive(self, number: int, timeout: float) -> tuple[Any, int]:
        if not self._workers:
            raise WorkerError("The loader was closed during this pass. Iterate over it anew.")
        worker = self._workers[number]
        sentinels = [other.process.sentinel for other in self._workers]
        ready = wait([worker.channel.connection, *sentinels], timeout or None)
        if not ready:
            raise WorkerError(f"A loader worker gave no batch for {timeout} s{self._activity(worker)}.")
        if ready != [worker.channel.connection]:
            raise self._death(next(other for other in self._workers if other.process.sentinel in ready))
        try:
            message = worker.channel.connection.recv_bytes()
        except (EOFError, OSError):
            raise self._death(worker) from None
        reply = worker.channel.unpack(message)
        worker.pending.popleft()
        return reply

    def _activity(self, worker: _Worker) -> str:
        """Words that say which sample a stuck or dead worker was at."""
        # Answers that it had already sent belong to earlier tasks.
        with suppress(EOFError, OSError):
            while worker.pending and worker.channel.connection.poll():
                worker.channel.connection.recv_bytes()
                worker.pending.popleft()
        number = int(worker.progress[0])
        if not worker.pending or not 0 < number <= len(worker.pending[0].items):
            return ""
        return f" while loading {self._job.describe(worker.pending[0], number)}"

    def _death(self, worker: _Worker) -> WorkerError:
        worker.process.join(2)
        code = worker.process.exitcode or 0
        how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with status {code}"
        activity = self._activity(worker)
        if code == -signal.SIGKILL:
            advice = (
                "The system does that when memory runs out: try fewer workers or a lower prefetch_factor."
            )
        elif code == 1 and not (activity or self._forks):
            advice = (
                "Its error is printed above. Each worker imports your script as it starts, "
                'so keep the script\'s work under `if __name__ == "__main__":`.'
            )
        else:
            advice = "Run with num_workers=0 to see the failure in this process."
        return WorkerError(f"Loader worker {worker.process.pid} {how}{activity}. {advice}")

    def close(self) -> None:
        """End the workers and free their memory. Batches that were handed out stay valid."""
        self._close()
