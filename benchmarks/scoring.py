"""Score two paths in fresh processes: with our functions or our command, and with the peers."""

import json
import os
import shutil
import sys
from collections.abc import Callable, Mapping
from functools import cache, partial
from operator import attrgetter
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


@cache
def race(kind: str, *entrants: tuple[str, Files]) -> dict[str, list[Run]]:
    """The runs of each library on its files, in turns. The cases on the same files share them."""
    # Whoever comes first must not be the one who waits for the disk.
    for path in {path for _, files in entrants for path in files if path.is_file()}:
        with path.open("rb") as file, open(os.devnull, "wb") as nowhere:
            shutil.copyfileobj(file, nowhere)
    runs = {library: [run(library, kind, files)] for library, files in entrants}
    for turn in range(1, ROUNDS):
        for library, files in entrants:
            if turn * runs[library][0].whole.seconds < SLOW / 2:
                runs[library].append(run(library, kind, files))
    figures = {library: done[0].figure for library, done in runs.items()}
    # Timings count only where all sides did the same job. The peers pair proposals by score, not by overlap.
    if kind != "proposals" and not max(figures.values()) - min(figures.values()) <= 1e-6:
        raise RuntimeError(f"The figures differ: {figures}")
    return runs


def from_paths(
    name: str,
    kind: str,
    files: Callable[[], Files],
    peers: tuple[str, ...] | Mapping[str, Callable[[], Files]],
    note: str,
    target: float = 1,
    *,
    command: bool = True,
) -> list[Case]:
    """A case for our function, without imports, and one for `toolkit eval` as a whole process.

    `peers` can map each to files of its own.
    """
    sources = dict.fromkeys(["toolkit", "command"][: 1 + command], files)
    sources |= peers if isinstance(peers, Mapping) else dict.fromkeys(peers, files)

    def timed(ours: str, part: str) -> Result:
        runs = race(kind, *((library, source()) for library, source in sources.items()))
        best = {
            key: min(map(attrgetter(part), done), key=attrgetter("seconds")) for key, done in runs.items()
        }
        least = min(best[peer].peak_mb for peer in peers)
        return Result(
            best[ours], {peer: best[peer] for peer in peers}, f"{note}; least peer memory {least:.0f} MB"
        )

    in_python = Case(f"{name}, files", partial(timed, "toolkit", "scoring"), target)
    return [in_python, Case(f"toolkit eval, {name}", partial(timed, "command", "whole"))][: 1 + command]
