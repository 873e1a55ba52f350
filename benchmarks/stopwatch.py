"""Time and weigh a call, in this process or in another interpreter.

Run as a program, it is the other end of an `Interpreter`.
"""

import atexit
import ctypes
import importlib
import json
import os
import re
import subprocess
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

Call = Callable[[], object]


def resident_mb(field: str, file: str = "self/status") -> float:
    return int(re.findall(rf"^{field}:\s*(\d+)", Path("/proc", file).read_text(), re.M)[0]) / 1024


class Stopwatch:
    def __init__(self, call: Call) -> None:
        self.call = call

    def once(self) -> tuple[float, float | None]:
        """The seconds of one call and, on Linux, the megabytes that it adds to the process at its peak."""
        before = None
        with suppress(OSError, AttributeError):
            # Memory that the allocator kept from earlier calls would hide what this one needs.
            ctypes.CDLL(None).malloc_trim(0)
            Path("/proc/self/clear_refs").write_text("5")
            before = resident_mb("VmRSS")
        seconds = self.best(0)
        return seconds, None if before is None else max(0, resident_mb("VmHWM") - before)

    def best(self, budget: float) -> float:
        """The seconds of the quickest call, of at least one and as many as fit in `budget`."""
        call, clock = self.call, time.perf_counter
        least, deadline = float("inf"), clock() + budget
        while True:
            start = clock()
            call()
            end = clock()
            least = min(least, end - start)
            if end >= deadline:
                return least


class Interpreter:
    """A `Stopwatch` in another Python, which stays for all cases since its imports outlast most of them."""

    def __init__(self, python: str) -> None:
        self.process = subprocess.Popen(
            [python, "-W", "ignore", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=Path(__file__).resolve().parent.parent,
        )
        atexit.register(self.process.communicate)

    def prepare(self, function: Callable[..., Call], *args: object) -> "Interpreter":
        """From now on time what `function(*args)` returns there. The arguments travel as JSON."""
        self._ask("prepare", function.__module__, function.__name__, args)
        return self

    def once(self) -> tuple[float, float | None]:
        return tuple(self._ask("once"))

    def best(self, budget: float) -> float:
        return self._ask("best", budget)

    def _ask(self, *request: object) -> Any:
        print(json.dumps(request, default=os.fspath), file=self.process.stdin, flush=True)
        error, answer = json.loads(self.process.stdout.readline() or '["it has ended", null]')
        if error:
            raise RuntimeError(f"{self.process.args[0]} failed: {error}")
        return answer


def _serve() -> None:
    # What the timed code prints must not mix with the answers.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    for line in sys.stdin:
        action, *args = json.loads(line)
        try:
            if action == "prepare":
                watch = answer = None
                watch = Stopwatch(getattr(importlib.import_module(args[0]), args[1])(*args[2]))
            else:
                answer = getattr(watch, action)(*args)
            print(json.dumps([None, answer]), file=answers, flush=True)
        except Exception:
            print(json.dumps([traceback.format_exc(), None]), file=answers, flush=True)


if __name__ == "__main__":
    _serve()
