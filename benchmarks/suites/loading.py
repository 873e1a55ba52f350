"""Loaders from end to end, start-up, samplers and dataset wrappers.

Throughput is timed on real photographs (see `inputs.photographs`), and the rest on generated records.
"""

import sys
from collections.abc import Iterator
from functools import cache, partial
from itertools import islice

from benchmarks import datasets
from benchmarks.harness import (
    SLOW,
    Case,
    Result,
    Timing,
    beside_detectron2,
    compare,
    detectron2_python,
    in_detectron2,
    run_script,
)
from benchmarks.loaders import pipelines
from benchmarks.loaders.inputs import Files, photographs
from benchmarks.loaders.race import CORES, WORKERS, Lap, best_lap, result
from benchmarks.scripts import load_images
from benchmarks.scripts.load_parts import PARTS, part, skipping

RECORDS = {"small": 1_200, "large": 12_000, "tenfold": 120_000}
BUDGET = 0.1
RECIPES = {
    "standard": ("train loader, standard recipe", 5),
    "bitmask": ("train loader, bitmasks", 8),
    "jitter": ("train loader, large-scale jitter", 5),
    "own": ("train loader, own mapper", 3),
    "test": ("test loader", 4),
}
PEERS = {
    # It can be faster on its threads alone.
    "torchvision": (load_images.torchvision_style, (0, *WORKERS)),
    "SPDL": (pipelines.spdl, WORKERS),
    "DALI": (pipelines.dali, WORKERS),
}


def python_of(library: str) -> str:
    return detectron2_python() if library == "detectron2" else sys.executable


@cache
def lap(library: str, recipe: str, files: Files) -> Lap:
    return best_lap(load_images.detectron2_style, library, recipe, *files, python=python_of(library))


def against_detectron2(recipe: str, size: str) -> Result:
    files = photographs(size)
    return result(lap("toolkit", recipe, files), Detectron2=lap("detectron2", recipe, files))


def against(peer: str, size: str) -> Result:
    contender, workers = PEERS[peer]
    theirs = best_lap(contender, *photographs(size), workers=workers)
    return result(lap("toolkit", "standard", photographs(size)), **{peer: theirs})


def consumer(size: str) -> Result:
    ours = lap("toolkit", "standard", photographs(size))
    return Result(Timing(ours.consumer_seconds), {"budget": Timing(50e-6)}, "CPU time for an image")


def timing(report: dict) -> Timing:
    return Timing(report["seconds"], report["mb"], added=True)


def quickest_start(library: str, files: Files) -> dict:
    """Of up to three, since a virtual machine can take long to supply memory that it had handed back."""
    runs: list[dict] = []
    while len(runs) < 3 and sum(run["seconds"] for run in runs) < 2 * SLOW:
        runs.append(run_script(load_images.__name__, library, *files, CORES, python=python_of(library))[1])
    return min(runs, key=lambda run: run["seconds"])


def start_up(count: int) -> Result:
    files = datasets.coco(count, "instances") / "truth.json", datasets.pictures(count) / "train"
    ours, theirs = (quickest_start(library, files) for library in ("toolkit", "detectron2"))
    note = f"{count:,} images; {ours['mb'] / theirs['mb']:.0%} of the peer's memory"
    return Result(timing(ours), {"Detectron2": timing(theirs)}, note)


def mix_sampler(count: int) -> Result:
    import torch

    from toolkit.data.samplers import WeightedMixSampler

    ours = WeightedMixSampler([count // 2] * 2, [1, 3], seed=0)
    weights = torch.tensor([1, 3]).repeat_interleave(count // 2)
    theirs = torch.utils.data.WeightedRandomSampler(weights, count)
    return compare(lambda: list(islice(ours, count)), BUDGET, f"{count:,} draws", torch=lambda: list(theirs))


def resume(count: int) -> Result:
    from toolkit.data import build_detection_train_loader

    records, skipped = [{"width": 2, "height": 1 + index % 3} for index in range(count)], 12 * count // 16
    loader = build_detection_train_loader(records, mapper=None, total_batch_size=16, seed=0)
    state = {**loader.state_dict(), "batches": skipped}

    def first_batch() -> None:
        loader.load_state_dict(state)
        next(iter(loader))

    baseline = {"skipping in Detectron2's GroupedBatchSampler": in_detectron2(skipping, count, skipped)}
    return compare(first_batch, BUDGET, f"past {16 * skipped:,} samples", **baseline)


def cases(size: str) -> Iterator[Case]:
    standard, count = RECIPES["standard"][0], RECORDS[size]
    for peer in PEERS:
        yield Case(f"{standard}, against {peer}", partial(against, peer, size), 2)
    for recipe, (name, target) in RECIPES.items():
        yield Case(name, partial(against_detectron2, recipe, size), target)
    yield Case(f"{standard}, consuming process", partial(consumer, size))
    yield Case("annotation file to first batch", partial(start_up, count), 15 if size == "tenfold" else 1)
    for name in PARTS:
        note = f"{count:,} records"
        yield Case(name, partial(beside_detectron2, part, name, count, budget=BUDGET, note=note))
    yield Case("WeightedMixSampler", partial(mix_sampler, count))
    yield Case("resuming a loader", partial(resume, count))
