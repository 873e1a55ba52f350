"""The one setting that threads follow, and a map that follows it."""

import os
import sys
from collections.abc import Callable, Sequence
from typing import TypeVar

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


def map_in_threads(function: Callable[[_T], _R], items: Sequence[_T], threads: int = 0) -> list[_R]:
    """`[*map(function, items)]`, for a function that spends its time outside the GIL.

    One that waits for a server may ask for more `threads` than the setting gives.
    """
    threads = min(threads or get_num_threads(), len(items))
    if threads <= 1:
        return [*map(function, items)]
    from concurrent.futures import ThreadPoolExecutor  # It imports logging, which a small job never needs.

    # Each future takes memory and wakes this thread, but long chunks would leave threads idle at the end.
    size = 1 + max(len(items) // 4096, min(len(items) // (8 * threads), 16))
    chunks = (items[first : first + size] for first in range(0, len(items), size))
    with ThreadPoolExecutor(threads) as pool:
        return [result for part in pool.map(lambda chunk: [*map(function, chunk)], chunks) for result in part]
