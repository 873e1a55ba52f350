"""Configs beside Detectron2's, and how soon the command line answers."""

import sys
from collections.abc import Iterator
from functools import partial

from benchmarks.harness import Case, Result, Timing, detectron2_python, run_command, run_script

COPIES = {"small": 1, "large": 50, "tenfold": 500}


def step(action: str, copies: int) -> Result:
    ours, theirs = (
        run_script("benchmarks.scripts.load_config", library, action, copies, python=python)[0]
        for library, python in (("toolkit", sys.executable), ("detectron2", detectron2_python()))
    )
    return Result(Timing(ours.seconds), {"Detectron2": Timing(theirs.seconds)}, f"{2 * copies} augmentations")


def help_text() -> Result:
    runs = [run_command([sys.executable, "-m", "toolkit", "--help"])[0] for _ in range(5)]
    return Result(min(runs, key=lambda run: run.seconds), {"limit": Timing(0.15)})


def cases(size: str) -> Iterator[Case]:
    fixed_size = ["load Python", "get_cfg"] if size == "small" else []
    for action in [*fixed_size, "load YAML", "override", "instantiate", "save"]:
        yield Case(f"config: {action}", partial(step, action, COPIES[size]))
    if size == "small":
        yield Case("toolkit --help", help_text)
