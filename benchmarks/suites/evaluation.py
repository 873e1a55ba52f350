"""Scoring detections: from files, from the command line and on tensors, and the diagnostics."""

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache, partial

from benchmarks import workloads
from benchmarks.harness import Case, Result, Timing, best_time, compare, in_detectron2
from benchmarks.scoring import from_paths
from benchmarks.scripts.evaluators import evaluator, through_cocoeval
from benchmarks.workloads import Files
from toolkit import evaluation

# The more an image costs the peer, the fewer a case has.
MANY = {"small": 100, "large": 5000, "tenfold": 50_000}
SOME = {"small": 100, "large": 1000, "tenfold": 10_000}
FEW = {"small": 10, "large": 200, "tenfold": 2000}
FEWEST = {"small": 5, "large": 50, "tenfold": 500}
# Dense masks are kept for this many images, and the others are their copies.
DENSE_MASKS = 16


def file_cases(size: str) -> Iterator[Case]:
    coco, lvis = workloads.coco, workloads.lvis
    # vernier refuses results without boxes, and there ultrafast-pycocotools is far behind hotcoco.
    for_boxes = ("hotcoco", "ultrafast_pycocotools", "vernier")
    for_others = for_boxes[: 2 if size == "small" else 1]
    # On 100 images nothing may be slower than its peer.
    target = 1 if size == "small" else 2

    def both(name: str, kind: str, make: Callable[[int], Files], counts: dict, peers: object, **options):
        images = counts[size]
        return from_paths(name, kind, partial(make, images), peers, f"{images:,} images", target, **options)

    yield from both("COCO bbox", "bbox", partial(coco, "bbox"), MANY, for_boxes)
    for kind in ("segm", "keypoints"):
        yield from both(f"COCO {kind}", kind, partial(coco, kind), MANY, for_others)
    yield from both(
        "COCO bbox with curves", "curves-bbox", partial(coco, "bbox"), MANY, for_boxes[:2], command=False
    )
    yield from both("2,000 objects an image", "bbox", workloads.dense, FEWEST, for_boxes, command=False)
    yield from both("LVIS bbox", "lvis-bbox", lvis, SOME, for_others)
    yield from both("LVIS segm", "lvis-segm", partial(lvis, iou_type="segm"), FEW, for_others)
    radians = {"hotcoco": partial(workloads.rotated, SOME[size], "obb")}
    yield from both("rotated", "rotated", workloads.rotated, SOME, radians)
    yield from both("boundary", "boundary", workloads.boundary, FEW, ("vernier",))
    # No peer has Detectron2's recall of proposals. The nearest job is COCO's recall without classes.
    yield from both("proposals", "proposals", partial(coco, "bbox"), SOME, for_boxes[:2])
    if size == "small":
        yield from from_paths("DETR on val2017", "bbox", workloads.real, for_boxes, "100 real images")


def on_tensors(kind: str, make: Callable[[int], Files], images: int, mode: str = "") -> Result:
    files = make(images)
    ours = evaluator("toolkit", kind, *files, mode)
    # Detectron2 has float32 overlaps for rotated boxes and proposals. For VOC it rounds boxes and scores, and
    # counts a class without objects as 0.
    ap, tolerance = ours(), {"rotated": 0.05, "proposals": 0.05}.get(kind, 1e-6)
    job = kind, *files, mode, None if kind == "voc" else (ap - tolerance, ap + tolerance)
    if kind == "lvis":
        return compare(ours, note=f"{images:,} images", hotcoco=evaluator("hotcoco", *job))
    return compare(ours, note=f"{images:,} images", Detectron2=in_detectron2(evaluator, *job))


def tensor_cases(size: str) -> Iterator[Case]:
    boxes, poses = partial(workloads.coco, "bbox"), partial(workloads.coco, "keypoints")
    masks = partial(workloads.coco, "segm", distinct=DENSE_MASKS)
    lvis_masks = partial(workloads.lvis, iou_type="segm", distinct=DENSE_MASKS)
    some, few, fewest = SOME[size], FEW[size], FEWEST[size]
    for name, target, *job in [
        ("COCOEvaluator, boxes", 40, "coco", boxes, some),
        ("COCOEvaluator, dense masks", 10, "coco", masks, fewest),
        ("COCOEvaluator, keypoints", 2, "coco", poses, some),
        ("COCOEvaluator, proposals", 2, "proposals", boxes, few),
        ("COCOEvaluator, boxes with output_dir", 2, "coco", boxes, few, "output_dir"),
        ("COCOEvaluator, dense masks with output_dir", 2, "coco", masks, fewest, "output_dir"),
        ("inference_on_dataset, boxes", 2, "coco", boxes, few, "loop"),
        ("LVISEvaluator, boxes", 2, "lvis", workloads.lvis, few),
        ("LVISEvaluator, dense masks", 2, "lvis", lvis_masks, max(fewest // 5, 2)),
        ("RotatedCOCOEvaluator", 2, "rotated", workloads.rotated, fewest),
        ("PascalVOCDetectionEvaluator", 2, "voc", workloads.voc, fewest),
    ]:
        yield Case(name, partial(on_tensors, *job), 1 if size == "small" else target)


def parsed(images: int) -> Result:
    import hotcoco

    truth, results = (json.loads(path.read_bytes()) for path in workloads.coco("bbox", images))

    def by_hotcoco() -> None:
        dataset = hotcoco.COCO(truth)
        through_cocoeval(hotcoco.COCOeval(dataset, dataset.loadRes(results), "bbox"))

    return compare(
        lambda: evaluation.evaluate_coco(truth, results).stats, note=f"{images:,} images", hotcoco=by_hotcoco
    )


def cocoeval_opt(images: int) -> Result:
    from faster_coco_eval import COCO, COCOeval_faster

    from toolkit.evaluation.fast_eval_api import COCOeval_opt

    truth, results = map(str, workloads.coco("bbox", images))
    job = (dataset := COCO(truth)), dataset.loadRes(results), "bbox"
    return compare(
        lambda: through_cocoeval(COCOeval_opt(*job)),
        note=f"{images:,} images",
        faster_coco_eval=lambda: through_cocoeval(COCOeval_faster(*job)),
    )


@lru_cache(1)
def evaluated(images: int) -> tuple:
    import hotcoco

    truth, results = map(str, workloads.coco("bbox", images))
    dataset = hotcoco.COCO(truth)
    peer = through_cocoeval(hotcoco.COCOeval(dataset, dataset.loadRes(results), "bbox"))
    return evaluation.evaluate_coco(truth, results), peer


def diagnostic(name: str, images: int) -> Result:
    ours, peer = evaluated(images)
    half = ours.ground_truth.images.ids[::2].tolist()
    own, theirs = {
        "confusion matrix": (partial(ours.confusion_matrix, 0), peer.confusion_matrix),
        "TIDE": (ours.errors, peer.tide_errors),
        "per image": (ours.per_image, peer.image_diagnostics),
        "subset": (lambda: ours.subset(half).stats, lambda: peer.slice_by({"half": half})),
    }[name]
    return compare(own, note=f"{images:,} images", hotcoco=theirs)


def bootstrap(images: int) -> Result:
    """Against the stated budget: 10 s for 1,000 resamples of 5,000 images."""
    first, _ = evaluated(images)
    evaluated.cache_clear()
    table, found = first.ground_truth, first.predictions
    shifted = replace(table, annotations=replace(found, boxes=found.boxes + 1))
    timing = best_time(partial(first.compare, evaluation.evaluate_coco(table, shifted), resamples=1000))
    return Result(timing, {"budget": Timing(10 * max(images / 5000, 1))}, f"{images:,} images")


def cases(size: str) -> Iterator[Case]:
    yield from file_cases(size)
    yield from tensor_cases(size)
    yield Case("evaluate_coco, parsed JSON", partial(parsed, SOME[size]))
    yield Case("COCOeval_opt", partial(cocoeval_opt, FEW[size]))
    for name in ("confusion matrix", "TIDE", "per image", "subset"):
        yield Case(f"diagnostics, {name}", partial(diagnostic, name, MANY[size]))
    yield Case("diagnostics, bootstrap", partial(bootstrap, MANY[size]))
