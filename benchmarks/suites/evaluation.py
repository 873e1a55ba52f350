"""Scoring detections: from files, from the command line and on tensors, and the diagnostics."""

import contextlib
import io
import json
import math
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from benchmarks import workloads
from benchmarks.harness import Case, Result, Timing, compare, detectron2_python, run_command, run_script
from benchmarks.workloads import Files
from toolkit import evaluation
from toolkit.annotations import read_dataset, read_predictions

IMAGES = {"small": 100, "large": 5000, "tenfold": 50_000}
DENSE_IMAGES = {"small": 5, "large": 100, "tenfold": 1000}
# For what takes a peer milliseconds an image.
FEW_IMAGES = {"small": 10, "large": 200, "tenfold": 2000}
FAST_PEERS = ("hotcoco", "ultrafast_pycocotools", "vernier")


def score(library: str, kind: str, files: Files) -> tuple[Timing, float]:
    """The best of three fresh processes, or the one if it is slow, and the AP."""
    runs = [run_script("benchmarks.scripts.score_files", library, kind, *files)]
    if runs[0][0].seconds < 1:
        runs += [run_script("benchmarks.scripts.score_files", library, kind, *files) for _ in range(2)]
    return min((timing for timing, _ in runs), key=lambda timing: timing.seconds), runs[0][1]["AP"]


def require_same_ap(aps: dict[str, float], tolerance: float = 1e-6) -> None:
    """Timings count only where all sides did the same job."""
    if not all(abs(ap - aps["toolkit"]) <= tolerance for ap in aps.values()):
        raise RuntimeError(f"The APs differ: {aps}")


def beside(runs: dict[str, tuple[Timing, float]]) -> Result:
    require_same_ap({name: ap for name, (_, ap) in runs.items()})
    peers = {name: timing for name, (timing, _) in runs.items()}
    ours = peers.pop("toolkit")
    return Result(ours, peers, f"least peer memory {min(t.peak_mb for t in peers.values()):.0f} MB")


def from_files(kind: str, files: Files, peers: tuple[str, ...]) -> Result:
    return beside({library: score(library, kind, files) for library in ("toolkit", *peers)})


def coco_files(iou_type: str, images: int) -> Result:
    # vernier refuses results without boxes. ultrafast-pycocotools is hotcoco's distant second on masks and
    # poses, and the machine's memory may not hold its tenfold run.
    peers = FAST_PEERS if iou_type == "bbox" else FAST_PEERS[: 2 if images <= IMAGES["large"] else 1]
    return from_files(iou_type, workloads.coco(iou_type, images), peers)


def rotated_files(images: int) -> Result:
    peer = score("hotcoco", "obb", workloads.rotated(images, "obb"))
    return beside({"toolkit": score("toolkit", "rotated", workloads.rotated(images)), "hotcoco": peer})


def command_line(images: int) -> Result:
    """Whole processes, imports included."""
    files = workloads.coco("bbox", images)
    commands = {peer: ["benchmarks.scripts.score_files", peer, "bbox"] for peer in FAST_PEERS[:2]}
    timings = {
        name: min(
            (run_command([sys.executable, "-m", *command, *files])[0] for _ in range(3)),
            key=lambda t: t.seconds,
        )
        for name, command in {"toolkit": ["toolkit", "eval"], **commands}.items()
    }
    return Result(timings.pop("toolkit"), timings, "at most 0.3 s" if images == 100 else "")


def on_tensors(kind: str, files: Files) -> Result:
    pythons = {"toolkit": sys.executable, "detectron2": detectron2_python()}
    runs = {
        name: run_script("benchmarks.scripts.run_evaluator", name, kind, *files, python=python)
        for name, python in pythons.items()
    }
    # Detectron2 has float32 overlaps for rotated boxes and proposals. For VOC it rounds boxes and scores, and
    # counts a class without objects as 0.
    tolerance = {"rotated": 0.05, "proposals": 0.05, "voc": math.inf}.get(kind, 1e-6)
    require_same_ap({name: report["AP"] for name, (_, report) in runs.items()}, tolerance)
    # The processes' memory is mostly the tensors that they were given.
    timings = {name: Timing(timing.seconds) for name, (timing, _) in runs.items()}
    return Result(timings.pop("toolkit"), timings)


def through_cocoeval(evaluation_class: type, *objects: object) -> object:
    with contextlib.redirect_stdout(io.StringIO()):
        run = evaluation_class(*objects, "bbox")
        run.evaluate()
        run.accumulate()
        run.summarize()
    return run


def parsed(images: int) -> Result:
    import hotcoco

    truth, results = (json.loads(path.read_bytes()) for path in workloads.coco("bbox", images))

    def by_hotcoco() -> None:
        dataset = hotcoco.COCO(truth)
        through_cocoeval(hotcoco.COCOeval, dataset, dataset.loadRes(results))

    return compare(lambda: evaluation.evaluate_coco(truth, results).stats, hotcoco=by_hotcoco)


def cocoeval_opt(images: int) -> Result:
    from faster_coco_eval import COCO, COCOeval_faster

    from toolkit.evaluation.fast_eval_api import COCOeval_opt

    truth, results = map(str, workloads.coco("bbox", images))
    objects = (dataset := COCO(truth)), dataset.loadRes(results)
    return compare(
        partial(through_cocoeval, COCOeval_opt, *objects),
        faster_coco_eval=partial(through_cocoeval, COCOeval_faster, *objects),
    )


def diagnostic(name: str, images: int) -> Result:
    import hotcoco

    truth, results = map(str, workloads.coco("bbox", images))
    ours, dataset = evaluation.evaluate_coco(truth, results), hotcoco.COCO(truth)
    peer = through_cocoeval(hotcoco.COCOeval, dataset, dataset.loadRes(results))
    half = ours.ground_truth.images.ids[::2].tolist()
    calls = {
        "confusion matrix": (partial(ours.confusion_matrix, 0), peer.confusion_matrix),
        "TIDE": (ours.errors, peer.tide_errors),
        "per image": (ours.per_image, peer.image_diagnostics),
        "subset": (lambda: ours.subset(half).stats, lambda: peer.slice_by({"half": half})),
    }
    return compare(calls[name][0], hotcoco=calls[name][1])


def bootstrap(images: int) -> Result:
    """Against the stated budget: 10 s for 1,000 resamples of 5,000 images."""
    truth, results = workloads.coco("bbox", images)
    table = read_dataset(truth, fields=())
    found = read_predictions(results, table)
    shifted = replace(found, annotations=replace(found.annotations, boxes=found.annotations.boxes + 1))
    first, second = (evaluation.evaluate_coco(table, predictions) for predictions in (found, shifted))
    start = time.perf_counter()
    first.compare(second, resamples=1000)
    return Result(Timing(time.perf_counter() - start), {"budget": Timing(10 * max(images / 5000, 1))})


def cases(size: str) -> Iterator[Case]:
    images, few = IMAGES[size], FEW_IMAGES[size]
    # On 100 images nothing may be slower than its peer.
    goal = (lambda target: 1) if size == "small" else (lambda target: target)
    for iou_type in ("bbox", "segm", "keypoints"):
        yield Case(f"COCO {iou_type}, files", partial(coco_files, iou_type, images), goal(2))
    yield Case(
        "COCO bbox, dense scenes", lambda: from_files("bbox", workloads.dense(DENSE_IMAGES[size]), FAST_PEERS)
    )
    yield Case(
        "LVIS bbox, files", lambda: from_files("lvis", workloads.lvis(images), FAST_PEERS[:2]), goal(2)
    )
    yield Case("rotated AP, files", partial(rotated_files, images), goal(2))
    yield Case("boundary AP, files", lambda: from_files("boundary", workloads.boundary(few), ("vernier",)))
    yield Case("toolkit eval", partial(command_line, images))
    yield Case("evaluate_coco, parsed JSON", partial(parsed, min(images, 5000)))
    yield Case("COCOeval_opt", partial(cocoeval_opt, few))
    yield Case("COCOEvaluator, boxes", lambda: on_tensors("bbox", workloads.coco("bbox", images)), goal(40))
    yield Case(
        "COCOEvaluator, dense masks", lambda: on_tensors("segm", workloads.coco("segm", few)), goal(10)
    )
    yield Case("RotatedCOCOEvaluator", lambda: on_tensors("rotated", workloads.rotated(few)), goal(2))
    yield Case("PascalVOCDetectionEvaluator", lambda: on_tensors("voc", workloads.voc(few)))
    yield Case("COCOEvaluator, proposals", lambda: on_tensors("proposals", workloads.coco("bbox", few)))
    for name in ("confusion matrix", "TIDE", "per image", "subset"):
        yield Case(f"diagnostics, {name}", partial(diagnostic, name, images))
    yield Case("diagnostics, bootstrap", partial(bootstrap, images))
