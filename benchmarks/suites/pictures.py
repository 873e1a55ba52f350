"""The Visualizer and `toolkit show` beside Detectron2's Visualizer, and `toolkit report` beside its limit."""

import sys
import tempfile
from collections.abc import Iterator
from functools import partial

from benchmarks import workloads
from benchmarks.harness import (
    DATASETS,
    Case,
    Result,
    Timing,
    Unavailable,
    detectron2_python,
    run_command,
    run_script,
)

KINDS = ("boxes", "100 boxes", "rotated boxes", "masks", "keypoints", "dataset dict", "semantic", "panoptic")
# How much COCO's images are enlarged, how many a sheet has, and how many a report covers.
SIZES = {"small": (1, 8, 100), "large": (2, 32, 5000), "tenfold": (6.3, 100, 50_000)}
REPORT_SECONDS_PER_IMAGE = 10 / 5000
TOOLKIT = (sys.executable, "-m", "toolkit")


def images() -> str:
    if not (DATASETS / "coco/annotations/instances_val2017_100.json").exists():
        raise Unavailable("TOOLKIT_DATASETS does not point at coco_2017_val_100")
    return str(DATASETS / "coco/val2017")


def draw(kind: str, factor: float) -> Result:
    images()
    peer, _ = run_script("benchmarks.scripts.drawing", "detectron2", kind, factor, python=detectron2_python())
    ours, _ = run_script("benchmarks.scripts.drawing", "toolkit", kind, factor)
    return Result(ours, {"detectron2": peer}, f"an image, {factor:g} times COCO's width")


def show(count: int) -> Result:
    images()
    with tempfile.TemporaryDirectory() as folder:
        peer, _ = run_command(
            [detectron2_python(), "-m", "benchmarks.scripts.detectron2_show", str(count), folder]
        )
        ours, _ = run_command(
            [*TOOLKIT, "show", "coco_2017_val_100", "-n", str(count), "-o", f"{folder}/a.jpg"]
        )
    return Result(ours, {"detectron2": peer}, f"{count} images, imports included")


def report(iou_type: str, count: int, compared: bool, lvis: bool = False) -> Result:
    truth, found = workloads.lvis(count) if lvis else workloads.coco(iou_type, count)
    options = ["--iou-type", iou_type, "--images", images(), *(["--compare", found] if compared else [])]
    with tempfile.TemporaryDirectory() as folder:
        ours, _ = run_command([*TOOLKIT, "report", truth, found, *options, "-o", f"{folder}/report.html"])
    limit = {"the limit": Timing(count * REPORT_SECONDS_PER_IMAGE)} if count >= 5000 else {}
    return Result(ours, limit, f"{count:,} images, imports included")


def cases(size: str) -> Iterator[Case]:
    factor, shown, scored = SIZES[size]
    for kind in KINDS:
        yield Case(f"Visualizer, {kind}", partial(draw, kind, factor), target=5)
    yield Case("toolkit show", partial(show, shown))
    yield Case("toolkit report", partial(report, "bbox", scored, compared=False))
    yield Case("toolkit report --compare", partial(report, "bbox", scored, compared=True))
    if size != "tenfold":
        yield Case("toolkit report --compare, masks", partial(report, "segm", scored, compared=True))
        yield Case(
            "toolkit report --compare, LVIS", partial(report, "bbox", scored, compared=True, lvis=True)
        )
