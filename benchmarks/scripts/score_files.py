"""Time one library from two file paths to the summary: LIBRARY KIND GROUND_TRUTH PREDICTIONS.

KIND is an IoU type, or "lvis" for LVIS boxes. Imports are not timed.
"""

import importlib
import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path


def prepare(library: str, kind: str, truth: str, results: str) -> Callable[[], float]:
    """A function that scores the files and returns AP."""
    iou_type = "bbox" if kind == "lvis" else kind
    if library == "toolkit":
        from toolkit.evaluation import evaluate_detections

        return lambda: evaluate_detections(truth, results, iou_type).stats[0]

    if library == "vernier":
        from vernier import instance

        def by_vernier() -> float:
            measure = {"bbox": instance.Bbox, "segm": instance.Segm, "boundary": instance.Boundary}[iou_type]
            evaluator = instance.Evaluator(iou=measure())
            contents = Path(truth).read_bytes(), Path(results).read_bytes()
            return evaluator.evaluate(*contents, num_threads=os.cpu_count()).stats[0]

        return by_vernier

    peer = importlib.import_module(library)

    def by_cocoeval() -> float:
        dataset = peer.COCO(truth)
        options = {"lvis_style": True} if kind == "lvis" else {}
        evaluation = peer.COCOeval(dataset, dataset.loadRes(results), iou_type, **options)
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
        return evaluation.stats[0]

    return by_cocoeval


if __name__ == "__main__":
    # OpenBLAS's threads spin for a while after NumPy is imported, which would count against whoever is quick.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    import numpy  # noqa: F401

    score = prepare(*sys.argv[1:])
    start = time.perf_counter()
    ap = float(score())
    print("\n" + json.dumps({"seconds": time.perf_counter() - start, "AP": 100 * ap}))
