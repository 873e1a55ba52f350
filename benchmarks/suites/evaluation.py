"""Scoring detections: from files, from the command line and on tensors, and the diagnostics."""

import contextlib
import io
import json
import sys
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


def agreeing(
    ours: tuple[Timing, float], peers: dict[str, tuple[Timing, float]], tolerance: float = 1e-6
) -> Result:
    """Timings count only where both sides found the same AP."""
    for name, (_, ap) in peers.items():
        if not abs(ap - ours[1]) <= tolerance:
            raise RuntimeError(f"{name} gives AP {ap}, and the toolkit {ours[1]}.")
    timings = {name: timing for name, (timing, _) in peers.items()}
    note = f"least peer memory {min(timing.peak_mb for timing in timings.values()):.0f} MB"
    return Result(ours[0], timings, note)


def from_files(kind: str, files: Files, peers: tuple[str, ...]) -> Result:
    return agreeing(score("toolkit", kind, files), {peer: score(peer, kind, files) for peer in peers})


def coco_files(iou_type: str, images: int) -> Result:
    # vernier refuses results without boxes. ultrafast-pycocotools is hotcoco's distant second on masks and
    # poses, and the machine's memory may not hold its tenfold run.
    peers = FAST_PEERS if iou_type == "bbox" else FAST_PEERS[: 2 if images <= IMAGES["large"] else 1]
    return from_files(iou_type, workloads.coco(iou_type, images), peers)


def rotated_files(images: int) -> Result:
    peer = score("hotcoco", "obb", workloads.rotated(images, "obb"))
    return agreeing(score("toolkit", "rotated", workloads.rotated(images)), {"hotcoco": peer})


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
    # The processes' memory is mostly the test's own tensors.
    scored = {name: (Timing(timing.seconds, 0), report["AP"]) for name, (timing, report) in runs.items()}
    # Detectron2's rotated IoU is in float32.
    result = agreeing(scored.pop("toolkit"), scored, 0.05 if kind == "rotated" else 1e-6)
    return Result(Timing(result.ours.seconds), {name: Timing(t.seconds) for name, t in result.peers.items()})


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
    import time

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
    for name in ("confusion matrix", "TIDE", "per image", "subset"):
        yield Case(f"diagnostics, {name}", partial(diagnostic, name, images))
    yield Case("diagnostics, bootstrap", partial(bootstrap, images))
