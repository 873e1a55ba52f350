"""Run commands within their shares of the time, and tell how each went."""

import os
import re
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

FAILURES = ("FAILED", "OUT OF TIME", "ALL SKIPPED")


class Row(NamedTuple):
    name: str
    result: str
    seconds: str = ""
    details: str = ""


class Findings(NamedTuple):
    """What a step's output says. `result` holds if it ended in time, with a status of 0."""

    result: str = "ok"
    details: str = ""
    rows: Sequence[Row] = ()


@dataclass(frozen=True)
class Step:
    """`weight` is its claim on the time, beside the other steps'."""

    name: str
    command: Sequence[str | Path]
    read: Callable[[str], Findings] = lambda _: Findings()
    weight: float = 1
    env: Mapping[str, str] = field(default_factory=dict)


def read_tests(log: str) -> Findings:
    """pytest's counts and reasons to skip, and the sanitizer's verdict."""
    totals = re.findall(r"^=+ (.*) in [\d.]+s.* =+$", log, re.M)
    counts = re.findall(r"\d+ (?:passed|failed|errors?|skipped)", "".join(totals[-1:]))
    reasons = re.findall(r"^SKIPPED \[\d+\] \S+ (?:could not import '(\w+).*|(.*))", log, re.M)
    notes = sorted({f"no {package}" if package else reason for package, reason in reasons})
    notes += re.findall(r"^=+ \w+ SUMMARY: (.*)", log, re.M)[-1:]
    details = "; ".join(filter(None, [", ".join(counts), *notes]))
    # The sanitizer does not always pass on pytest's status.
    if not totals or re.search("failed|error", totals[-1]):
        return Findings("FAILED", details)
    return Findings("ok" if "passed" in totals[-1] else "ALL SKIPPED", details)


def read_timings(log: str) -> Findings:
    """The line that `python -m benchmarks` prints after each case. A missed target is no failure."""
    rows = []
    for name, cells in re.findall(r"^([^|\n]+?)(?:, cuda)? \| large \| (?!skipped)(.*)", log, re.M):
        ours, peer, ratio, target, *_ = re.sub(r", \+\d+ MB", "", cells).split(" | ")
        details = f"{ours}; {peer}; {ratio}, target {target.removesuffix(' missed')}" if peer else ours
        rows.append(Row(f"- {name}", "below target" if "missed" in target else "timed", details=details))
    details = f"{len(rows)} cases, {log.count('| large | skipped')} skipped"
    return Findings("ok" if rows else "ALL SKIPPED", details, rows)


class Session:
    """Keeps each step's log in `folder`, and the table so far in its report.md."""

    def __init__(self, folder: Path, title: str) -> None:
        self.folder, self.title = folder, title
        self.report = folder / "report.md"
        self.rows: dict[str, list[Row]] = {}
        self._running: set[int] = set()
        self._stopped = False
        folder.mkdir(parents=True, exist_ok=True)

    @property
    def failed(self) -> list[str]:
        return [name for name, rows in self.rows.items() if rows[0].result in FAILURES]

    def note(self, row: Row, *more: Row) -> None:
        self.rows[row.name] = [row, *more]

    def run(self, steps: Sequence[Step], deadline: float, lanes: int = 1) -> None:
        """Run `lanes` steps at a time, and end by `deadline` on the monotonic clock.

        Each lane divides the time among its own steps, and what one leaves goes to those after it.
        So the heaviest runs last.
        """
        queues: list[list[Step]] = [[] for _ in range(lanes)]
        for step in steps:
            self.note(Row(step.name, "not run"))
        for step in sorted(steps, key=lambda step: step.weight)[::-1]:
            min(queues, key=_weight).insert(0, step)
        with ThreadPoolExecutor(lanes) as pool:
            try:
                for lane in [pool.submit(self._run_in_turn, queue, deadline) for queue in queues]:
                    lane.result()
            except BaseException:
                self._stopped = True
                for group in list(self._running):
                    _end(group)
                raise
            finally:
                self.report.write_text(self.table(), encoding="utf-8")

    def _run_in_turn(self, steps: Sequence[Step], deadline: float) -> None:
        for index, step in enumerate(steps):
            if not self._stopped:
                self._run(step, (deadline - time.monotonic()) * step.weight / _weight(steps[index:]))

    def _run(self, step: Step, limit: float) -> None:
        path, began = self.folder / (re.sub(r"\W+", "_", step.name) + ".log"), time.monotonic()
        status = self._execute(step, path, limit)
        result, details, rows = step.read(path.read_text(encoding="utf-8", errors="replace"))
        result = "OUT OF TIME" if status is None else "FAILED" if status else result
        if result in FAILURES:
            details = f"{details}; see {path.name}".removeprefix("; ")
        self.note(Row(step.name, result, f"{time.monotonic() - began:.0f}", details), *rows)
        print(f"{step.name}: {result}", flush=True)

    def _execute(self, step: Step, path: Path, limit: float) -> int | None:
        """The exit status, or None if the time ran out."""
        with path.open("wb") as log:
            try:
                process = subprocess.Popen(
                    step.command,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    env={**os.environ, "PYTHONUNBUFFERED": "1", **step.env},
                    start_new_session=True,
                )
            except OSError as error:
                log.write(str(error).encode())
                return 1
        self._running.add(process.pid)
        try:
            return process.wait(limit)
        except subprocess.TimeoutExpired:
            return None
        finally:
            # Workers and ranks that it left behind would hold the GPU.
            _end(process.pid)
            self._running.remove(process.pid)
            with suppress(subprocess.TimeoutExpired):
                process.wait(1)

    def table(self) -> str:
        rows = [Row("Step", "Result", "Seconds", "Details"), Row(*["---"] * 4)]
        rows += [row for of_step in self.rows.values() for row in of_step]
        name, result, seconds, _ = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines = [f"| {a:{name}} | {b:{result}} | {c:>{seconds}} | {d} |" for a, b, c, d in rows]
        return "\n".join([self.title, "", *lines, ""])


def _weight(steps: Sequence[Step]) -> float:
    return sum(step.weight for step in steps)


def _end(group: int) -> None:
    with suppress(ProcessLookupError):
        os.killpg(group, signal.SIGKILL)
