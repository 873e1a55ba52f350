"""Starting to train on a dataset of up to the size of Objects365, and what its table costs several ranks.

The tenfold COCO file has 2 million images and 30 million objects. It takes 3.2 GB, and its table 2.2 GB.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cache, partial
from typing import Any, NamedTuple

from benchmarks.harness import CACHE, ROOT, Case, Result, Timing, detectron2_python
from benchmarks.large_datasets import large_dataset

IMAGES = {
    "coco": {"small": 20_000, "large": 200_000, "tenfold": 2_000_000},
    "yolo": {"small": 10_000, "large": 100_000},
}
BUDGET_SECONDS, MOST_FOR_FOUR = 2, 1.3


class Start(NamedTuple):
    """The slowest rank's time from its process's start to a batch, and the megabytes of all ranks."""

    timing: Timing
    torch_seconds: float
    memory_mb: float


def start(store: str, folder: Any, ranks: int = 1, *, library: str = "toolkit", weigh: bool = False) -> Start:
    python = sys.executable if library == "toolkit" else detectron2_python()
    command = [python, "-m", "benchmarks.scripts.start_loader", library, folder]
    environment = os.environ | {"TOOLKIT_CACHE": store, "TOOLKIT_CACHE_GB": "", "TOOLKIT_STORE_TABLES": "1"}
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with ExitStack() as stack:
        began, memory = time.time(), 0.0
        group = [
            stack.enter_context(subprocess.Popen(command, cwd=ROOT, env=environment, **pipes))
            for _ in range(ranks)
        ]
        last = max((json.loads(rank.stdout.readline()) for rank in group), key=lambda each: each["ready"])
        # Shares of a page are only final once every rank has read it.
        for _ in range(2 * weigh):
            for rank in group:
                print(file=rank.stdin, flush=True)
            memory = sum(float(rank.stdout.readline()) for rank in group)
    return Start(Timing(last["ready"] - began, last["peak_mb"]), last["torch"], memory)


@cache
def first_start(format: str, images: int) -> tuple[tempfile.TemporaryDirectory, Start]:
    """A cache of this run's own, and the start that filled it."""
    folder, store = large_dataset(format, images), tempfile.TemporaryDirectory(dir=CACHE)
    time.sleep(0.1)  # Files that were written an instant ago are not stored.
    return store, start(store.name, folder)


def first(images: int) -> Result:
    store, ours = first_start("coco", images)
    if images > IMAGES["coco"]["small"]:
        return Result(ours.timing, note=f"{images:,} images")
    peer = start(store.name, large_dataset("coco", images), library="detectron2")
    return Result(ours.timing, {"Detectron2": peer.timing}, f"{images:,} images")


@cache
def second_start(format: str, images: int) -> Start:
    store, _ = first_start(format, images)
    starts = [start(store.name, large_dataset(format, images)) for _ in range(2)]
    return min(starts, key=lambda each: each.timing.seconds)


def second(format: str, images: int, with_torch: bool) -> Result:
    (whole, torch_seconds, _), (_, before) = second_start(format, images), first_start(format, images)
    timing = Timing(whole.seconds - (0 if with_torch else torch_seconds), whole.peak_mb)
    note = (
        f"{images:,} images; torch's import {torch_seconds:.2f} s; first start {before.timing.seconds:.1f} s"
    )
    return Result(timing, {"budget": Timing(BUDGET_SECONDS)}, note)


def four_ranks(images: int) -> Result:
    """Gigabytes stand in the place of seconds. What a rank takes on a tiny dataset is not the table's."""
    store, _ = first_start("coco", images)
    base = start(store.name, large_dataset("coco", 1000), weigh=True).memory_mb
    one, four = (
        start(store.name, large_dataset("coco", images), n, weigh=True).memory_mb - n * base for n in (1, 4)
    )
    note = f"{images:,} images; one rank {one:.0f} MB, four {four:.0f} MB: {four / one:.2f}x"
    return Result(Timing(four / 1024), {"budget": Timing(MOST_FOR_FOUR * one / 1024)}, note)


def cases(size: str) -> Iterator[Case]:
    yield Case("first start, COCO", partial(first, IMAGES["coco"][size]), 2)
    for format, images in IMAGES.items():
        if size in images:
            name, run = f"second start, {format.upper()}", partial(second, format, images[size])
            yield Case(f"{name}, without torch's import", partial(run, False))
            yield Case(f"{name}, whole process", partial(run, True))
    if size != "small":
        yield Case("table memory of four ranks, in GB", partial(four_ranks, IMAGES["coco"][size]))
