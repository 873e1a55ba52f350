"""The Visualizers and `toolkit show` beside Detectron2, and `toolkit report` beside hotcoco and its limit."""

import json
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks import workloads
from benchmarks.commands import TOOLKIT, on_config, race, shapes, warm_detectron2
from benchmarks.harness import (
    CACHE,
    DATASETS,
    Case,
    Result,
    Timing,
    Unavailable,
    beside_detectron2,
    compare,
)
from benchmarks.scripts import drawing

KINDS = (
    *("boxes", "100 boxes", "rotated boxes", "masks", "masks on grey", "keypoints", "dataset dict"),
    *("semantic", "panoptic", "lines and text", "binary mask", "boxes to a JPEG"),
)
# How much COCO's images are scaled, how many a sheet has, and how many a report covers.
SIZES = {"small": (0.5, 4, 100), "large": (1, 12, 5000), "tenfold": (3.2, 120, 50_000)}
PEERS = ("-m", "benchmarks.scripts.picture_peers")


def photographs(function: Callable, *arguments: object, factor: float) -> Result:
    if not (DATASETS / "coco/annotations/instances_val2017_100.json").exists():
        raise Unavailable("TOOLKIT_DATASETS does not point at coco_2017_val_100")
    note = f"2 images, {factor:g} times COCO's width"
    if function is drawing.soft_mask:
        return compare(function("toolkit", factor), budget=0.1, note=note, NumPy=function("numpy", factor))
    return beside_detectron2(function, factor, *arguments, budget=0.1, note=note)


def show(count: int) -> Result:
    root = shapes(count, (480, 640))
    with tempfile.TemporaryDirectory() as folder:
        options = ["--images", root / "images", "-n", str(count), "-o", f"{folder}/sheet.jpg"]
        peer = [warm_detectron2(), *PEERS, "show", root, str(count), folder]
        return race([*TOOLKIT, "show", root / "truth.json", *options], f"{count} images", Detectron2=peer)


def linked_images(truth: Path) -> Path:
    """A folder in which each of the file's names leads to one picture."""
    folder, picture = (
        CACHE / f"pictures-{truth.parent.name}",
        next((shapes(4, (480, 640)) / "images").iterdir()),
    )
    if not (folder / "done").exists():
        folder.mkdir(exist_ok=True)
        for name in {image["file_name"] for image in json.loads(truth.read_bytes())["images"]} - {
            *os.listdir(folder)
        }:
            (folder / name).symlink_to(picture)
        (folder / "done").touch()
    return folder


def report(kind: str, count: int, compared: bool) -> Result:
    truth, found = workloads.lvis(count) if kind == "lvis" else workloads.coco(kind, count)
    options = ["--iou-type", kind.replace("lvis", "bbox"), "--images", linked_images(truth)]
    options += ["--compare", found] * compared
    with tempfile.TemporaryDirectory() as folder:
        peer = [sys.executable, *PEERS, "report", kind, truth, folder, *[found] * (1 + compared)]
        # hotcoco's bootstrap would take minutes for more images.
        peers = {} if compared and count > 500 else {"hotcoco": peer}
        note = f"{count:,} images" + ", hotcoco resamples 10 times and we 1,000" * (compared and count <= 500)
        result = race([*TOOLKIT, "report", truth, found, *options, "-o", f"{folder}/a.html"], note, **peers)
    if count > 500:
        # For up to 5,000 images, and in proportion beyond.
        result.peers["the limit"] = Timing((10 if kind == "lvis" else 3) * max(count / 5000, 1))
    return result


def cases(size: str) -> Iterator[Case]:
    factor, shown, scored = SIZES[size]
    on_photographs = partial(partial, photographs, factor=factor)
    for kind in KINDS:
        yield Case(f"Visualizer, {kind}", on_photographs(drawing.draw, kind, False), target=5)
    yield Case("Visualizer, soft mask", on_photographs(drawing.soft_mask))
    for kind in ("boxes", "masks", "semantic", "panoptic"):
        yield Case(f"VideoVisualizer, {kind}", on_photographs(drawing.draw, kind, True), target=5)
    for source in ("masks", "polygons"):
        yield Case(f"GenericMask of {source}", on_photographs(drawing.outlines, source))
    yield Case("toolkit show, a dataset", partial(show, shown))
    yield Case("toolkit show, a config", partial(on_config, "show", shown))
    yield Case("toolkit report", partial(report, "bbox", scored, compared=False))
    yield Case("toolkit report --compare", partial(report, "bbox", scored, compared=True))
    yield Case(
        "toolkit report --compare, masks", partial(report, "segm", max(scored // 10, 100), compared=True)
    )
    yield Case(
        "toolkit report --compare, LVIS", partial(report, "lvis", max(scored // 5, 100), compared=True)
    )
