"""COCO ground truth and results, from files and from parsed JSON, up to where they are ready for use."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import CACHE, Case, Result, Timing, compare, run_script
from toolkit.annotations import rle
from toolkit.annotations.coco import read_coco, read_coco_results
from toolkit.utils.atomic import atomic_write

IMAGES = {"small": 100, "large": 2000, "tenfold": 20000}
PER_IMAGE = {"truth": 8, "bbox": 100, "segm": 100, "keypoints": 15}
FIELDS = {"truth": "masks keypoints extras", "bbox": "", "segm": "masks", "keypoints": "keypoints"}
PEERS = ("hotcoco", "ultrafast_pycocotools")


def outline(rng: np.random.Generator) -> np.ndarray:
    """The (N, 2) vertices of a blob, of a size as in COCO, on an image of 480 by 640."""
    angles = np.linspace(0, 2 * np.pi, rng.integers(6, 50), endpoint=False)
    reach = np.exp(rng.uniform(2, 5)) * rng.uniform(0.7, 1, (len(angles), 1))
    return rng.uniform(100, [540, 380]) + reach * np.column_stack([np.cos(angles), np.sin(angles)])


def record(kind: str, rng: np.random.Generator) -> dict:
    points = outline(rng)
    box = np.append(points.min(axis=0), np.ptp(points, axis=0))
    common = {"category_id": int(rng.integers(1, 81))}
    if kind == "truth":
        shape = {"segmentation": [points.round(2).ravel().tolist()], "bbox": box.round(2).tolist()}
        return common | shape | {"area": box[2] * box[3] / 2, "iscrowd": 0}
    common["score"] = float(rng.random(dtype=np.float32))
    if kind == "segm":
        return common | {"segmentation": rle.from_polygons([points], 480, 640)}
    numbers = box if kind == "bbox" else rng.uniform(0, [640, 480, 1], (17, 3)).ravel()
    return common | {kind: numbers.astype(np.float32).tolist()}


def generated(kind: str, images: int) -> Path:
    path = CACHE / f"json-{images}/{kind}.json"
    if path.exists():
        return path
    rng = np.random.default_rng(1)
    pool = [json.dumps(record(kind, rng))[1:] for _ in range(5000)]
    drawn = enumerate(rng.integers(len(pool), size=images * PER_IMAGE[kind]).tolist())
    own_id = '"id": {}, ' if kind == "truth" else ""
    rows = ", ".join(
        f'{{{own_id.format(n + 1)}"image_id": {n // PER_IMAGE[kind] + 1}, {pool[i]}' for n, i in drawn
    )
    lists = {
        "images": [
            {"id": i + 1, "file_name": f"{i:012}.jpg", "height": 480, "width": 640} for i in range(images)
        ],
        "categories": [{"id": i, "name": f"class {i}"} for i in range(1, 81)],
    }
    with atomic_write(path, "w") as file:
        file.write(f'{json.dumps(lists)[:-1]}, "annotations": [{rows}]}}' if kind == "truth" else f"[{rows}]")
    return path


def from_files(kind: str, images: int) -> Result:
    paths = [generated(one, images) for one in dict.fromkeys(["truth", kind])]

    def best(reader: str) -> Timing:
        runs = [run_script("benchmarks.scripts.read_json", reader, FIELDS[kind], *paths)[0] for _ in range(2)]
        return min(runs, key=lambda timing: timing.seconds)

    return Result(best("toolkit"), {peer: best(peer) for peer in PEERS})


def from_parsed(images: int) -> Result:
    import hotcoco

    truth, results = (json.loads(generated(kind, images).read_bytes()) for kind in ("truth", "bbox"))
    return compare(
        lambda: read_coco_results(results, read_coco(truth, fields=()), fields=()),
        hotcoco=lambda: hotcoco.COCO(truth).loadRes(results),
    )


def cases(size: str) -> Iterator[Case]:
    for kind in PER_IMAGE:
        name = "ground truth file" if kind == "truth" else f"ground truth and {kind} result files"
        yield Case(name, partial(from_files, kind, IMAGES[size]))
    yield Case("parsed ground truth and bbox results", partial(from_parsed, IMAGES[size]))
