"""Configs beside Detectron2's, and how soon imports and the command line answer."""

import sys
from collections.abc import Iterator
from functools import partial

from benchmarks.harness import Case, Result, Timing, beside_detectron2, detectron2_python, run_command
from benchmarks.scripts.load_config import lazy, yacs

COPIES = {"small": 1, "large": 50, "tenfold": 500}
PACKAGES = ("config", "data", "evaluation", "layers", "structures", "utils.visualizer", "engine")


def quickest(*command: str) -> Timing:
    return min((run_command(command)[0] for _ in range(3)), key=lambda run: run.seconds)


def help_text() -> Result:
    return Result(quickest(sys.executable, "-m", "toolkit", "--help"), {"limit": Timing(0.15)})


def importing(package: str) -> Result:
    """What all its names add to importing torch, whose own time depends on how it was built."""

    def after_torch(python: str, library: str) -> Timing:
        statement = f"from {library}.{package} import *"
        script = f"import time, torch; start = time.time(); {statement}; print(time.time() - start)"
        return Timing(min(float(run_command([python, "-c", script])[1]) for _ in range(2)))

    peers = {"Detectron2": after_torch(detectron2_python(), "detectron2"), "limit": Timing(0.3)}
    return Result(after_torch(sys.executable, "toolkit"), peers, "after torch")


def cases(size: str) -> Iterator[Case]:
    steps = [(lazy, action) for action in ("load Python", "load YAML", "override", "instantiate", "save")]
    steps.append((yacs, "merge_from_file"))
    if size == "small":
        steps += [(lazy, "model_zoo.get_config"), (yacs, "get_cfg"), (yacs, "@configurable")]
        yield Case("toolkit --help", help_text)
        yield from (Case(f"import toolkit.{package}", partial(importing, package)) for package in PACKAGES)
    for function, action in steps:
        yield Case(f"config: {action}", partial(beside_detectron2, function, action, COPIES[size]))
