"""What every suite shares: timing in this process or a fresh one, and the row that reports it.

A suite is a module `benchmarks/suites/NAME.py` with `cases(size)`, which yields a `Case` for each feature
at one of `SIZES`, under the same name at each. "tenfold" is ten times the work of "large". A suite does
its heavy set-up inside `Case.run`, so that choosing one case costs only that one.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from benchmarks.stopwatch import Call, Interpreter, Stopwatch

SIZES = ("small", "large", "tenfold")
ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("TOOLKIT_BENCHMARK_CACHE", ROOT / "output/benchmarks"))
DATASETS = Path(os.environ.get("TOOLKIT_DATASETS", "datasets")).resolve()
TURNS = 4
SLOW = 2.0

_interpreter = cache(Interpreter)


class Unavailable(Exception):
    """A peer, a device or data that a case needs is not on this machine."""


@dataclass(frozen=True)
class Timing:
    """`peak_mb` is the whole process's or, if `added`, how far the call raised it."""

    seconds: float
    peak_mb: float | None = None
    added: bool = False


@dataclass(frozen=True)
class Result:
    """Our timing, and each peer's or baseline's by name."""

    ours: Timing
    peers: dict[str, Timing] = field(default_factory=dict)
    note: str = ""


@dataclass(frozen=True)
class Case:
    """`target` is the least that the fastest peer's time over ours should be."""

    name: str
    run: Callable[[], Result]
    target: float = 1.0


def take_turns(contenders: Sequence[Call | Interpreter], budget: float = 0.3) -> list[Timing]:
    """Each one's quickest call in `budget` seconds, and the memory that a call adds.

    They alternate, so that a drift in the machine's speed meets all alike. A call that takes longer than
    `SLOW` seconds is timed once.
    """
    watches = [each if isinstance(each, Interpreter) else Stopwatch(each) for each in contenders]
    firsts = [watch.once() for watch in watches]
    quick = [seconds < SLOW for seconds, _ in firsts]
    # A first call also pays for imports and caches, so memory is taken from the second.
    taken = [
        watch.once() if again else first for watch, again, first in zip(watches, quick, firsts, strict=True)
    ]
    least = [seconds for seconds, _ in taken]
    for turn in range(TURNS):
        for n, watch in enumerate(watches):
            if quick[n] and turn * least[n] < SLOW / 2:
                least[n] = min(least[n], watch.best(budget / TURNS))
    return [Timing(seconds, mb, added=True) for seconds, (_, mb) in zip(least, taken, strict=True)]


def best_time(call: Call, budget: float = 0.3) -> Timing:
    return take_turns([call], budget)[0]


def compare(ours: Call, budget: float = 0.3, note: str = "", **peers: Call | Interpreter) -> Result:
    own, *others = take_turns([ours, *peers.values()], budget)
    return Result(own, dict(zip(peers, others, strict=True)), note)


def in_detectron2(function: Callable[..., Call], *args: object) -> Interpreter:
    """A peer for `compare`: the call that `function("detectron2", *args)` returns in Detectron2's Python."""
    return _interpreter(detectron2_python()).prepare(function, "detectron2", *args)


def beside_detectron2(function: Callable[..., Call], *args: object, **options: Any) -> Result:
    """Compare the calls that `function(library, *args)` returns for "toolkit" and for "detectron2"."""
    return compare(function("toolkit", *args), Detectron2=in_detectron2(function, *args), **options)


def run_command(command: Sequence[str | Path]) -> tuple[Timing, str]:
    """Run a command to its end. Returns its wall time and peak memory, and its standard output."""
    with tempfile.NamedTemporaryFile("r") as report:
        # Linux starts a child's peak at its parent's size, so a small process stands in between.
        launcher = [sys.executable, "-S", ROOT / "benchmarks/launch.py", report.name]
        done = subprocess.run([*launcher, *command], capture_output=True, text=True, cwd=ROOT)
        if done.returncode:
            raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{done.stderr[-3000:]}")
        return Timing(*map(float, report.read().split())), done.stdout


def run_script(module: str, *args: object, python: str = sys.executable) -> tuple[Timing, dict]:
    """Run `python -m module args` afresh. Its last line is JSON, with the `seconds` that it timed itself."""
    whole, output = run_command([python, "-m", module, *map(str, args)])
    report = json.loads(output.splitlines()[-1])
    return Timing(report["seconds"], whole.peak_mb), report


def detectron2_python() -> str:
    """The interpreter of an environment that has Detectron2."""
    if python := os.environ.get("DETECTRON2_PYTHON"):
        return python
    raise Unavailable("set DETECTRON2_PYTHON to an interpreter that has Detectron2")
