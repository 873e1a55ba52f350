"""The one setting that native threads follow."""

import os
import sys


def get_num_threads() -> int:
    """`torch.get_num_threads()` once torch is imported; else OMP_NUM_THREADS, else the usable cores."""
    if torch := sys.modules.get("torch"):
        return torch.get_num_threads()
    requested = os.environ.get("OMP_NUM_THREADS", "")
    if requested.isdecimal() and int(requested) > 0:
        return int(requested)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
