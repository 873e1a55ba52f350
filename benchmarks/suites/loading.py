"""Loaders from end to end, start-up, samplers and dataset wrappers.

Throughput is timed on real photographs: 48 of train2017 (small), 100 of val2017 (large), and those 100 with
ten times the pixels (tenfold). Everything else is timed on generated records.
"""

import json
import os
import sys
from collections.abc import Iterator
from functools import cache, partial
from itertools import islice
from pathlib import Path

from benchmarks import datasets
from benchmarks.harness import (
    CACHE,
    DATASETS,
    SLOW,
    Case,
    Result,
    Timing,
    Unavailable,
    beside_detectron2,
    compare,
    detectron2_python,
    in_detectron2,
    run_script,
)
from benchmarks.scripts.load_parts import PARTS, part, skipping
from toolkit.io.storage import atomic_write

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
RECORDS = {"small": 1_200, "large": 12_000, "tenfold": 120_000}
BUDGET = 0.1
RECIPES = {
    "standard": ("train loader, standard recipe", 5),
    "bitmask": ("train loader, bitmasks", 8),
    "jitter": ("train loader, large-scale jitter", 5),
    "own": ("train loader, own mapper", 3),
    "test": ("test loader", 4),
}


def photographs(size: str) -> tuple[Path, Path]:
    """An annotation file and its image folder."""
    stem, folder = ("train2017", "train2017") if size == "small" else ("val2017_100", "val2017")
    paths = DATASETS / f"coco/annotations/instances_{stem}.json", DATASETS / "coco" / folder
    if not paths[0].exists():
        raise Unavailable("set TOOLKIT_DATASETS to a folder with COCO")
    return enlarged(*paths) if size == "tenfold" else paths


def enlarged(json_file: Path, image_root: Path, scale: float = 10**0.5) -> tuple[Path, Path]:
    from PIL import Image

    folder = CACHE / "loading/enlarged"
    if not (folder / "instances.json").exists():
        coco = json.loads(json_file.read_bytes())
        for image in coco["images"]:
            image["width"], image["height"] = round(image["width"] * scale), round(image["height"] * scale)
            with Image.open(image_root / image["file_name"]) as small:
                large = small.resize((image["width"], image["height"]))
            with atomic_write(folder / image["file_name"]) as file:
                large.save(file, "JPEG", quality=90)
        coco["annotations"] = [each for each in coco["annotations"] if not each["iscrowd"]]
        for each in coco["annotations"]:
            each["bbox"] = [value * scale for value in each["bbox"]]
            each["segmentation"] = [[value * scale for value in part] for part in each["segmentation"]]
        with atomic_write(folder / "instances.json", "w") as file:
            json.dump(coco, file)
    return folder / "instances.json", folder


@cache
def load(library: str, recipe: str, files: tuple[Path, Path], workers: tuple[int, ...] = (CORES,)) -> dict:
    python = detectron2_python() if library == "detectron2" else sys.executable
    return run_script("benchmarks.scripts.load_images", library, recipe, *files, *workers, python=python)[1]


def timing(report: dict) -> Timing:
    return Timing(report["seconds"], report["mb"], added=True)


def throughput(recipe: str, peer: str, size: str) -> Result:
    # torchvision can be faster on its threads alone, and the peers can gain from a spare worker.
    workers = (0, CORES, CORES + 1) if peer == "torchvision" else (CORES, CORES + 1)
    ours = load("toolkit", recipe, photographs(size))
    theirs = load(peer.lower(), recipe, photographs(size), workers)
    note = (
        f"an image; {1 / ours['seconds']:.0f} against {1 / theirs['seconds']:.0f} images/s; "
        f"the consumer spends {ours['consumer_seconds'] * 1e6:.0f} µs an image"
    )
    return Result(timing(ours), {peer: timing(theirs)}, note)


def consumer(size: str) -> Result:
    ours = load("toolkit", "standard", photographs(size))
    return Result(Timing(ours["consumer_seconds"]), {"budget": Timing(50e-6)}, "CPU time for an image")


def quickest_start(library: str, files: tuple[Path, Path]) -> dict:
    """Of up to three, since a virtual machine can take long to supply memory that it had handed back."""
    runs: list[dict] = []
    while len(runs) < 3 and sum(run["seconds"] for run in runs) < 2 * SLOW:
        runs.append(load.__wrapped__(library, "start", files))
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
    yield Case(f"{standard}, against torchvision", partial(throughput, "standard", "torchvision", size), 2)
    for recipe, (name, target) in RECIPES.items():
        yield Case(name, partial(throughput, recipe, "Detectron2", size), target)
    yield Case(f"{standard}, consuming process", partial(consumer, size))
    yield Case("annotation file to first batch", partial(start_up, count), 15 if size == "tenfold" else 1)
    for name in PARTS:
        note = f"{count:,} records"
        yield Case(name, partial(beside_detectron2, part, name, count, budget=BUDGET, note=note))
    yield Case("WeightedMixSampler", partial(mix_sampler, count))
    yield Case("resuming a loader", partial(resume, count))
