"""Score two paths in fresh processes: with our functions or our command, and with the peers."""

import json
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from typing import NamedTuple

from benchmarks.harness import SLOW, Case, Result, Timing, run_command
from benchmarks.workloads import Files

ROUNDS = 7


class Run(NamedTuple):
    """The whole process, the part after its imports, and the headline figure."""

    whole: Timing
    scoring: Timing
    figure: float


def run(library: str, kind: str, files: Files) -> Run:
    """`library` may also be "command", for `toolkit eval`."""
    if library == "command":
        options = ["--iou-type", kind.removeprefix("lvis-"), "--json"]
        whole, output = run_command([sys.executable, "-m", "toolkit", "eval", *files, *options])
        [figures] = json.loads(output).values()
        return Run(whole, whole, next(iter(figures.values())))
    whole, output = run_command(
        [sys.executable, "-m", "benchmarks.scripts.score_files", library, kind, *files]
    )
    report = json.loads(output.splitlines()[-1])
    return Run(whole, Timing(report["seconds"], whole.peak_mb), report["figure"])


# A slow peer runs once for all the cases on its files.
first_run = cache(run)


def race(kind: str, files: Mapping[str, Files], part: str, note: str = "") -> Result:
    """Compare the quickest `part` of the runs of the first library of `files` with the others'."""
    runs = {library: [first_run(library, kind, paths)] for library, paths in files.items()}
    for turn in range(1, ROUNDS):
        for library, done in runs.items():
            if turn * done[0].whole.seconds < SLOW / 2:
                done.append(run(library, kind, files[library]))
    figures = {library: done[0].figure for library, done in runs.items()}
    # Timings count only where all sides did the same job. Proposals are paired by overlap, not by score.
    if kind != "proposals" and not max(figures.values()) - min(figures.values()) <= 1e-6:
        raise RuntimeError(f"The figures differ: {figures}")
    best = {
        name: min((getattr(r, part) for r in done), key=lambda t: t.seconds) for name, done in runs.items()
    }
    ours = best.pop(next(iter(files)))
    return Result(ours, best, f"{note}; least peer memory {min(t.peak_mb for t in best.values()):.0f} MB")


def from_paths(
    name: str,
    kind: str,
    files: Callable[[], Files],
    peers: tuple[str, ...] | Mapping[str, Callable[[], Files]],
    note: str,
    target: float = 1,
    *,
    command: bool = True,
) -> Iterator[Case]:
    """A case for our function, without imports, and one for `toolkit eval` as a whole process.

    `peers` can map each to files of its own.
    """
    theirs = peers if isinstance(peers, Mapping) else dict.fromkeys(peers, files)

    def timed(ours: str, part: str) -> Result:
        return race(
            kind, {library: paths() for library, paths in {ours: files, **theirs}.items()}, part, note
        )

    yield Case(f"{name}, files", partial(timed, "toolkit", "scoring"), target)
    if command:
        yield Case(f"toolkit eval, {name}", partial(timed, "command", "whole"))
