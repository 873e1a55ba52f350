"""Time one library from two paths to the summary: LIBRARY KIND GROUND_TRUTH PREDICTIONS.

KIND is a type of `toolkit eval`. Before a detection type, "lvis-" asks for LVIS's rules, and "curves-" also
reads the precision and score arrays. Imports are not timed.
"""

import importlib
import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

SEMANTIC_CLASSES = 150
THREADS = os.cpu_count()
Score = Callable[[], float]


def detections(library: str, kind: str, truth: str, results: str) -> Score:
    style, _, iou_type = kind.rpartition("-")
    if library == "toolkit":
        from toolkit.evaluation import evaluate_detections, evaluate_proposals

        def by_toolkit() -> float:
            if iou_type == "proposals":
                return evaluate_proposals(truth, results)["AR@100"] / 100
            result = evaluate_detections(truth, results, iou_type)
            _ = style == "curves" and (result.precision, result.scores)
            return result.stats[0]

        return by_toolkit

    if library == "vernier":
        from vernier import instance

        def by_vernier() -> float:
            evaluator = instance.Evaluator(iou=getattr(instance, iou_type.title())())
            contents = Path(truth).read_bytes(), Path(results).read_bytes()
            return evaluator.evaluate(*contents, num_threads=THREADS).stats[0]

        return by_vernier

    peer = importlib.import_module(library)

    def by_cocoeval() -> float:
        dataset = peer.COCO(truth)
        options = {"lvis_style": True} if style == "lvis" else {}
        measure = {"rotated": "obb", "proposals": "bbox"}.get(iou_type, iou_type)
        run = peer.COCOeval(dataset, dataset.loadRes(results), measure, **options)
        if iou_type == "proposals":
            run.params.useCats, run.params.maxDets = False, [100, 300, 1000]
        run.evaluate()
        run.accumulate()
        run.summarize()
        _ = style == "curves" and run.eval["precision"]
        return run.stats[6 if iou_type == "proposals" else 0]

    return by_cocoeval


def panoptic(library: str, truth: str, results: str, found: dict | None = None) -> Score:
    """`found` has the predicted ids by image, if they are in memory already. Only vernier can take them."""
    if library == "toolkit":
        from toolkit.evaluation import evaluate_panoptic

        return lambda: evaluate_panoptic(truth, results)["panoptic_seg"]["PQ"] / 100

    if library == "hotcoco":
        from hotcoco.panoptic import PanopticEval

        def by_hotcoco() -> float:
            (run := PanopticEval(truth, results)).evaluate()
            return run.results()["All"]["pq"]

        return by_hotcoco

    from vernier.panoptic import Dataset, Evaluator, Predictions, decode_label_map_png

    def load(path: str, maps: dict | None) -> tuple:
        data, folder = json.loads(Path(path).read_bytes()), Path(path).with_suffix("")
        records = {one["image_id"]: one for one in data["annotations"]}
        maps = maps or {i: decode_label_map_png(folder / r["file_name"]) for i, r in records.items()}
        segments = {i: record["segments_info"] for i, record in records.items()}
        return maps, json.dumps(segments).encode(), json.dumps(data["categories"]).encode()

    def by_vernier() -> float:
        sides = Dataset.from_arrays(*load(truth, None)), Predictions.from_arrays(*load(results, found)[:2])
        return Evaluator().evaluate(*sides, num_threads=THREADS).pq

    return by_vernier


def semantic(library: str, truth: str, results: str) -> Score:
    if library == "toolkit":
        from toolkit.evaluation import evaluate_sem_seg

        names = [*map(str, range(SEMANTIC_CLASSES))]
        return lambda: evaluate_sem_seg(truth, results, names)["sem_seg"]["mIoU"] / 100

    if library == "hotcoco":
        from hotcoco.semantic import SemanticEval

        def by_hotcoco() -> float:
            (run := SemanticEval(SEMANTIC_CLASSES)).update_folders(truth, results)
            return run.results()["mIoU"]

        return by_hotcoco

    from vernier.semantic import Evaluator

    def by_vernier() -> float:
        names = os.listdir(truth)
        paths = [{n: f"{folder}/{name}" for n, name in enumerate(names)} for folder in (truth, results)]
        options = {"n_classes": SEMANTIC_CLASSES, "ignore_label": 255, "num_threads": THREADS}
        return Evaluator().evaluate_from_pngs(*paths, **options).miou

    return by_vernier


def cityscapes(library: str, kind: str, truth: str, results: str) -> Score:
    instances = kind == "cityscapes-instances"
    key = "AP" if instances else "IoU"
    if library == "toolkit":
        from toolkit import evaluation

        ours = getattr(evaluation, f"evaluate_cityscapes_{'instances' if instances else 'sem_seg'}")
        return lambda: ours(truth, results)["segm" if instances else "sem_seg"][key] / 100

    from benchmarks.scripts.cityscapes_peer import score_instances, score_pixels

    importlib.import_module("cityscapesscripts.evaluation.evalInstanceLevelSemanticLabeling")
    return lambda: (score_instances if instances else score_pixels)(Path(truth), Path(results))[key] / 100


def prepare(library: str, kind: str, *paths: str) -> Score:
    """A function that scores the files and returns the headline figure, as a fraction."""
    if kind in ("panoptic", "semantic"):
        return (panoptic if kind == "panoptic" else semantic)(library, *paths)
    return (cityscapes if kind.startswith("cityscapes") else detections)(library, kind, *paths)


if __name__ == "__main__":
    # OpenBLAS's threads spin for a while after NumPy is imported, which would count against whoever is quick.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    import numpy  # noqa: F401

    score = prepare(*sys.argv[1:])
    start = time.perf_counter()
    figure = float(score())
    print("\n" + json.dumps({"seconds": time.perf_counter() - start, "figure": 100 * figure}))
