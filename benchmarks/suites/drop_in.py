"""Programs that are written for pycocotools, with the toolkit or a peer in its place."""

from collections.abc import Iterator
from functools import partial

from benchmarks import workloads
from benchmarks.harness import SLOW, Case, Result, Timing, run_script

IMAGES = {"small": 100, "large": 5000, "tenfold": 50_000}
FAST_PEERS = ("hotcoco", "ultrafast_pycocotools")
ROUNDS = 5


def race(client: str, iou_type: str, images: int, peers: tuple[str, ...]) -> Result:
    job = client, iou_type, *workloads.coco(iou_type, images)
    best: dict[str, Timing] = {}
    figures = {}
    for turn in range(ROUNDS):
        for library in ("toolkit", *peers):
            if not turn or turn * best[library].seconds < SLOW:
                timing, report = run_script("benchmarks.scripts.coco_clients", library, *job)
                best[library] = min(best.get(library, timing), timing, key=lambda each: each.seconds)
                figures[library] = report["figure"]
    if not max(figures.values()) - min(figures.values()) <= 1e-4:
        raise RuntimeError(f"The figures differ: {figures}")
    return Result(best.pop("toolkit"), best, f"{images:,} images")


def cases(size: str) -> Iterator[Case]:
    images = IMAGES[size]
    # No fast peer runs the calls of DETR's evaluator.
    for name, target, *job in [
        ("COCOeval on files, boxes", 2, "files", "bbox", images, FAST_PEERS),
        ("COCOeval on files, masks", 2, "files", "segm", images, FAST_PEERS),
        ("DETR's calls in batches of 8, boxes", 5, "batches", "bbox", images, ("pycocotools",)),
        ("DETR's calls in batches of 8, masks", 2, "batches", "segm", images // 5, ("pycocotools",)),
        ("torchmetrics on the drop-in, boxes", 1, "torchmetrics", "bbox", images, FAST_PEERS),
    ]:
        yield Case(name, partial(race, *job), 1 if size == "small" else target)
