"""Loaders from end to end, start-up, samplers and import time.

Throughput is timed on real photographs: 48 of train2017 (small), 100 of val2017 (large), and those 100 with
ten times the pixels (tenfold). Start-up is timed on 1,200, 12,000 and 120,000 images.
"""

import json
import os
import sys
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

from benchmarks.harness import (
    CACHE,
    DATASETS,
    Case,
    Result,
    Timing,
    Unavailable,
    best_time,
    compare,
    detectron2_python,
    run_command,
    run_script,
)
from benchmarks.scripts.load_parts import PARTS
from toolkit.utils.atomic import atomic_write

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
IMAGES = {"small": 1_200, "large": 12_000, "tenfold": 120_000}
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


def repeated(count: int) -> tuple[Path, Path]:
    """The 100 images of val2017 again and again under new ids."""
    json_file, image_root = photographs("large")
    path = CACHE / f"loading/instances-{count}.json"
    if not path.exists():
        coco = json.loads(json_file.read_bytes())
        shifts = [copy * 10**6 for copy in range(count // len(coco["images"]))]
        images = [{**image, "id": image["id"] + shift} for shift in shifts for image in coco["images"]]
        annotations = [
            {**a, "image_id": a["image_id"] + shift} for shift in shifts for a in coco["annotations"]
        ]
        for number, annotation in enumerate(annotations, 1):
            annotation["id"] = number
        with atomic_write(path, "w") as file:
            file.write(json.dumps({**coco, "images": images, "annotations": annotations}))
    return path, image_root


def python_for(library: str) -> str:
    return detectron2_python() if library == "detectron2" else sys.executable


@cache
def load(library: str, recipe: str, files: tuple[Path, Path]) -> dict:
    # torchvision can be faster on its threads alone, and the peers can gain from a spare worker.
    workers = {"toolkit": [CORES], "detectron2": [CORES, CORES + 1], "torchvision": [0, CORES, CORES + 1]}
    arguments = library, recipe, *files, *workers[library]
    return run_script("benchmarks.scripts.load_images", *arguments, python=python_for(library))[1]


def throughput(recipe: str, peer: str, size: str) -> Result:
    ours, theirs = (load(library, recipe, photographs(size)) for library in ("toolkit", peer))
    note = (
        f"an image; {1 / ours['seconds']:.0f} against {1 / theirs['seconds']:.0f} images/s; "
        f"the consumer spends {ours['consumer_seconds'] * 1e6:.0f} µs an image"
    )
    return Result(Timing(ours["seconds"]), {peer: Timing(theirs["seconds"])}, note)


def consumer(size: str) -> Result:
    ours = load("toolkit", "standard", photographs(size))
    return Result(Timing(ours["consumer_seconds"]), {"budget": Timing(50e-6)}, "CPU time for an image")


def start_up(size: str) -> Result:
    ours, theirs = (load(library, "start", repeated(IMAGES[size])) for library in ("toolkit", "detectron2"))
    note = f"{IMAGES[size]:,} images; memory above idle is {ours['mb'] / theirs['mb']:.0%} of the peer's"
    return Result(
        Timing(ours["seconds"], ours["mb"]), {"detectron2": Timing(theirs["seconds"], theirs["mb"])}, note
    )


@cache
def parts(library: str, count: int) -> dict:
    return run_script("benchmarks.scripts.load_parts", library, count, python=python_for(library))[1]


def part(name: str, size: str) -> Result:
    ours, theirs = (parts(library, IMAGES[size])[name] for library in ("toolkit", "detectron2"))
    return Result(Timing(ours), {"detectron2": Timing(theirs)}, f"{IMAGES[size]:,} records")


def default_sampler(size: str) -> Result:
    from torch.utils.data import DistributedSampler

    from toolkit.data.samplers import DefaultSampler

    dataset = range(IMAGES[size])
    ours, theirs = DefaultSampler(dataset, seed=0), DistributedSampler(dataset, 1, 0)
    return compare(lambda: list(ours), torch=lambda: list(theirs))


def mix_sampler(size: str) -> Result:
    from itertools import islice

    import torch

    from toolkit.data.samplers import WeightedMixSampler

    count = IMAGES[size]
    ours = WeightedMixSampler([count // 2] * 2, [1, 3], seed=0)
    weights = torch.tensor([1, 3]).repeat_interleave(count // 2)
    theirs = torch.utils.data.WeightedRandomSampler(weights, count)
    return compare(lambda: list(islice(ours, count)), torch=lambda: list(theirs))


def collate(size: str) -> Result:
    from mmengine.dataset import pseudo_collate as peer

    from toolkit.data import pseudo_collate

    batch = [{"inputs": [object()] * 4, "data_samples": [{"id": 1}] * 4}] * (IMAGES[size] // 600)
    return compare(lambda: pseudo_collate(batch), mmengine=lambda: peer(batch))


def resume(size: str) -> Result:
    """To the first batch after twelve epochs. Detectron2 and torchvision cannot resume."""
    from toolkit.data import build_detection_train_loader

    count = IMAGES[size]
    records = [{"width": 2, "height": 1 + index % 3} for index in range(count)]
    loader = build_detection_train_loader(records, mapper=None, total_batch_size=16, seed=0)
    state = {**loader.state_dict(), "batches": 12 * count // 16}

    def first_batch() -> None:
        loader.load_state_dict(state)
        next(iter(loader))

    return Result(best_time(first_batch), note=f"past {12 * count:,} samples")


def import_time() -> Result:
    code = "import time, torch; t = time.perf_counter(); import toolkit.data; print(time.perf_counter() - t)"
    seconds = min(float(run_command([sys.executable, "-c", code])[1]) for _ in range(2))
    return Result(Timing(seconds), {"budget": Timing(0.3)}, "after torch")


def cases(size: str) -> Iterator[Case]:
    standard = RECIPES["standard"][0]
    yield Case(f"{standard}, against torchvision", partial(throughput, "standard", "torchvision", size), 2)
    for recipe, (name, target) in RECIPES.items():
        if size == "large" or recipe == "standard":
            yield Case(name, partial(throughput, recipe, "detectron2", size), target)
    yield Case(f"{standard}, consuming process", partial(consumer, size))
    yield Case("annotation file to first batch", partial(start_up, size), 15 if size == "tenfold" else 1)
    for name in PARTS:
        yield Case(f"data: {name}", partial(part, name, size))
    yield Case("data: DefaultSampler", partial(default_sampler, size))
    yield Case("data: WeightedMixSampler", partial(mix_sampler, size))
    yield Case("data: pseudo_collate", partial(collate, size))
    yield Case("data: resuming a loader", partial(resume, size))
    if size == "small":
        yield Case("import toolkit.data", import_time)
