"""Time and weigh a loader in a fresh process, at its best number of workers.

A contender is a function at the top of a module. It takes strings, numbers or paths, does its imports, and
returns a function from a number of workers to an endless iterable of batches, each as long as it has images.
"""

import importlib
import itertools
import json
import multiprocessing
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from benchmarks.harness import Result, Timing, Unavailable, run_script
from benchmarks.stopwatch import resident_mb

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
WORKERS = (CORES, CORES + 1)
WARM_UP, SECONDS = 0.7, 3.0
# By then, a loader has made all the buffers that it will use again.
WARM_ROUNDS = 3

Build = Callable[[int], Iterable[Sized]]


@dataclass(frozen=True)
class Lap:
    """Seconds for one image: on the clock, of all processes' CPU time, and of the consuming process's.

    `mb` is what the loader adds to a process that has done its imports.
    """

    workers: int
    seconds: float
    cpu_seconds: float
    consumer_seconds: float
    mb: float

    @property
    def timing(self) -> Timing:
        return Timing(self.seconds, self.mb, added=True)

    def __str__(self) -> str:
        return (
            f"{1 / self.seconds:.0f}/s with {self.workers} workers ({self.cpu_seconds * 1e3:.2f} ms of CPU)"
        )


def best_lap(
    contender: Callable[..., Build],
    *args: object,
    workers: Sequence[int] = WORKERS,
    python: str = sys.executable,
    warm_images: int = 0,
) -> Lap:
    """The quickest lap of `contender(*args)`. The clock starts after at least `warm_images` images."""
    request = [contender.__module__, contender.__name__, args, workers, warm_images]
    report = run_script(__name__, json.dumps(request, default=os.fspath), python=python)[1]
    if "missing" in report:
        raise Unavailable(report["missing"])
    return Lap(**report)


def result(ours: Lap, **peers: Lap) -> Result:
    """Our lap beside the peers'. Memory is compared with the fastest of them."""
    fastest = min(peers.values(), key=lambda lap: lap.seconds)
    laps = "; ".join(f"{name} {lap}" for name, lap in {"toolkit": ours, **peers}.items())
    note = f"an image; {laps}; {ours.mb / fastest.mb:.2f}x the memory"
    return Result(ours.timing, {name: lap.timing for name, lap in peers.items()}, note)


def _processes() -> list[int]:
    return [os.getpid(), *(child.pid for child in multiprocessing.active_children() if child.pid)]


def _cpu_seconds() -> float:
    fields = [Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in _processes()]
    return sum(int(each[11]) + int(each[12]) for each in fields) / os.sysconf("SC_CLK_TCK")


def _memory_mb() -> float:
    """Of all processes, with each shared page counted once.

    Shared memory counts by its files, since no process maps a batch that waits in torch's queue.
    """
    own, shared = 0.0, {}
    for pid in (os.getppid(), *_processes()):
        own += resident_mb("Pss_Anon", f"{pid}/smaps_rollup")
        for link in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(OSError):
                if os.readlink(link).startswith(("/memfd:", "/dev/shm/")):
                    status = link.stat()
                    shared[status.st_dev, status.st_ino] = status.st_blocks * 512 / 2**20
    return own + sum(shared.values())


def _await_rest() -> None:
    """Wait until the loader has run as far ahead as it will, which it does while a model trains."""
    before = -1.0
    while (now := _cpu_seconds()) > before + 0.01:
        before = now
        time.sleep(0.15)


def _lap(build: Build, workers: int, warm_images: int) -> Lap:
    idle = _memory_mb()
    batches: Iterator[Sized] = iter(build(workers))
    batch = next(batches)
    # Workers deliver in bursts, so count whole rounds.
    per_round = max(workers, 1) * max(16 // len(batch), 1)

    def images_within(seconds: float, least: int = 0) -> int:
        nonlocal batch
        count, end = 0, time.perf_counter() + seconds
        while time.perf_counter() < end or count < least:
            # A training loop holds one batch while it asks for the next.
            for batch in itertools.islice(batches, per_round):
                count += len(batch)
        return count

    next(itertools.islice(batches, per_round - 1, per_round - 1), None)
    images_within(WARM_UP, max(warm_images, WARM_ROUNDS * per_round * len(batch)))
    clocks = time.perf_counter, _cpu_seconds, time.process_time
    starts = [clock() for clock in clocks]
    count = images_within(SECONDS)
    seconds, cpu, consumer = ((clock() - start) / count for clock, start in zip(clocks, starts, strict=True))
    running = _memory_mb()
    _await_rest()
    return Lap(workers, seconds, cpu, consumer, max(running, _memory_mb()) - idle)


def _lap_in_child(build: Build, workers: int, warm_images: int) -> Lap:
    """No lap inherits the heap of another, and the imports are done once."""
    ours, theirs = multiprocessing.Pipe()

    def run() -> None:
        theirs.send(_lap(build, workers, warm_images))
        for child in multiprocessing.active_children():
            child.kill()
        # Some peers' threads would keep the process alive.
        os._exit(0)

    child = multiprocessing.get_context("fork").Process(target=run)
    with theirs:
        child.start()
    child.join()
    return ours.recv()


def _main(module: str, name: str, args: list, counts: list[int], warm_images: int) -> dict:
    try:
        build = getattr(importlib.import_module(module), name)(*args)
    except ModuleNotFoundError as error:
        return {"missing": str(error), "seconds": 0}
    laps = [_lap_in_child(build, count, warm_images) for count in counts]
    return asdict(min(laps, key=lambda lap: lap.seconds))


if __name__ == "__main__":
    print(json.dumps(_main(*json.loads(sys.argv[1]))))
