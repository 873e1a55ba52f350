"""COCO ground truth and results, from files and from parsed JSON, up to where they are ready for use."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks import datasets
from benchmarks.harness import Case, Result, compare, run_script
from toolkit.annotations.coco import read_coco, read_coco_results

IMAGES = {"small": 100, "large": 1800, "tenfold": 18000}
PER_IMAGE = {"bbox": 30, "segm": 20, "keypoints": 5}
FIELDS = {"": "masks keypoints extras", "bbox": "", "segm": "masks", "keypoints": "keypoints"}
READERS = ("toolkit", "hotcoco", "ultrafast_pycocotools")


def files(kind: str, images: int) -> list[Path]:
    """The ground truth and, unless `kind` is empty, results of that kind."""
    truth = datasets.coco(images, "instances") / "truth.json"
    return [truth, datasets.results(images, kind, PER_IMAGE[kind]) / "results.json"] if kind else [truth]


def from_files(kind: str, images: int) -> Result:
    arguments = FIELDS[kind], *files(kind, images)
    turns = [
        [run_script("benchmarks.scripts.read_json", reader, *arguments)[0] for reader in READERS]
        for _ in range(3)
    ]
    ours, *peers = (min(runs, key=lambda timing: timing.seconds) for runs in zip(*turns, strict=True))
    return Result(ours, dict(zip(READERS[1:], peers, strict=True)), f"{images:,} images, in a fresh process")


def from_parsed(images: int) -> Result:
    import hotcoco

    truth, results = (json.loads(path.read_bytes()) for path in files("bbox", images))
    return compare(
        lambda: read_coco_results(results, read_coco(truth, fields=()), fields=()),
        note=f"{images:,} images",
        hotcoco=lambda: hotcoco.COCO(truth).loadRes(results),
    )


def cases(size: str) -> Iterator[Case]:
    for kind in FIELDS:
        name = f"ground truth and {kind} result files" if kind else "ground truth file"
        yield Case(name, partial(from_files, kind, IMAGES[size]))
    yield Case("parsed ground truth and bbox results", partial(from_parsed, IMAGES[size]))
