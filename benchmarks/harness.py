"""What every suite shares: timing in this process or a fresh one, and the row that reports it.

A suite is a module `benchmarks/suites/NAME.py` with `cases(size)`, which yields a `Case` for each feature
at one of `SIZES`. It does its heavy set-up inside `Case.run`, so that choosing one case costs only that one.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

SIZES = ("small", "large", "tenfold")
ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("TOOLKIT_BENCHMARK_CACHE", ROOT / "output/benchmarks"))
DATASETS = Path(os.environ.get("TOOLKIT_DATASETS", "datasets")).resolve()


class Unavailable(Exception):
    """A peer, a device or data that a case needs is not on this machine."""


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_mb: float | None = None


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


def best_time(call: Callable[[], object], budget: float = 0.3) -> Timing:
    """The shortest time of `call`: after a warm-up, at least two calls and as many as fit in `budget`."""
    call()
    times: list[float] = []
    deadline = time.perf_counter() + budget
    while len(times) < 2 or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return Timing(min(times))


def compare(ours: Callable[[], object], **peers: Callable[[], object]) -> Result:
    """Time callables in this process."""
    return Result(best_time(ours), {name: best_time(call) for name, call in peers.items()})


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
