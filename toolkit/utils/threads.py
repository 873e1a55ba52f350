"""The one setting that threads follow, and a map that follows it."""

import os
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

_T = TypeVar("_T")
_R = TypeVar("_R")


def get_num_threads() -> int:
    """`torch.get_num_threads()` once torch is imported; else OMP_NUM_THREADS, else the usable cores."""
    if torch := sys.modules.get("torch"):
        return torch.get_num_threads()
    requested = os.environ.get("OMP_NUM_THREADS", "")
    if requested.isdecimal() and int(requested) > 0:
        return int(requested)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_in_threads(function: Callable[[_T], _R], items: Sequence[_T]) -> list[_R]:
    """`[*map(function, items)]`, for a function that spends its time outside the GIL."""
    threads = min(get_num_threads(), len(items))
    if threads <= 1:
        return [*map(function, items)]
    # Importing concurrent.futures would take a third of the time of a small job, and leave this thread idle.
    from threading import Thread

    results: list[Any] = [None] * len(items)
    errors: dict[int, BaseException] = {}
    places = iter(range(len(items)))

    def work() -> None:
        while not errors and (place := next(places, None)) is not None:
            try:
                results[place] = function(items[place])
            except BaseException as error:
                errors[place] = error

    helpers = [Thread(target=work) for _ in range(threads - 1)]
    for helper in helpers:
        helper.start()
    work()
    for helper in helpers:
        helper.join()
    if errors:
        raise errors[min(errors)]
    return results
