"""Time a client of pycocotools with a library in its place: LIBRARY CLIENT IOU_TYPE TRUTH PREDICTIONS.

CLIENT is "files", "batches" or "torchmetrics". Imports and making the client's input are not timed.
"""

import copy
import importlib
import json
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

BATCH = 8


def install(library: str) -> None:
    if library == "toolkit":
        importlib.import_module("toolkit.pycocotools").install()
    elif library != "pycocotools":
        importlib.import_module(library).init_as_pycocotools()


def match_batch(evaluator: Any, image_ids: list, results: list[dict]) -> np.ndarray:
    """(classes, area ranges, images) `evalImgs`, by the calls that DETR's evaluator makes for a batch."""
    truth, p = evaluator.cocoGt, evaluator.params
    evaluator.cocoDt = truth.loadRes(results) if results else type(truth)()
    p.imgIds, p.catIds = [*np.unique(image_ids)], [*np.unique(p.catIds)]
    evaluator._prepare()
    compare = evaluator.computeOks if p.iouType == "keypoints" else evaluator.computeIoU
    evaluator.ious = {(i, k): compare(i, k) for i in p.imgIds for k in p.catIds}
    judge, cap = evaluator.evaluateImg, p.maxDets[-1]
    cells = [judge(i, k, ends, cap) for k in p.catIds for ends in p.areaRng for i in p.imgIds]
    evaluator._paramsEval = copy.deepcopy(p)
    return np.asarray(cells).reshape(len(p.catIds), len(p.areaRng), -1)


def join_batches(evaluator: Any, batches: Iterable[tuple[list, np.ndarray]]) -> None:
    """Give the evaluator the cells of all batches, each with its sorted image ids. An image counts once."""
    ids, cells = zip(*batches, strict=True)
    distinct, first = np.unique(np.concatenate(ids), return_index=True)
    evaluator.evalImgs = list(np.concatenate(cells, axis=2)[:, :, first].ravel())
    evaluator.params.imgIds = list(distinct)
    evaluator._paramsEval = copy.deepcopy(evaluator.params)


def by_image(rows: list[dict]) -> dict[int, list[dict]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row["image_id"]].append(row)
    return groups


def headline(evaluator: Any) -> float:
    evaluator.accumulate()
    evaluator.summarize()
    return evaluator.stats[0]


def files(iou_type: str, truth: str, results: str) -> Callable[[], float]:
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    def run() -> float:
        dataset = COCO(truth)
        evaluator = COCOeval(dataset, dataset.loadRes(results), iou_type)
        evaluator.evaluate()
        return headline(evaluator)

    return run


def batches(iou_type: str, truth: str, results: str) -> Callable[[], float]:
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    dataset, found = COCO(truth), by_image(json.loads(Path(results).read_bytes()))
    ids = sorted(dataset.imgs)

    def run() -> float:
        evaluator, done = COCOeval(copy.deepcopy(dataset), iouType=iou_type), []
        for start in range(0, len(ids), BATCH):
            batch = ids[start : start + BATCH]
            done.append((batch, match_batch(evaluator, batch, [r for i in batch for r in found.pop(i, ())])))
        join_batches(evaluator, done)
        return headline(evaluator)

    return run


def metric_inputs(dataset: dict, results: list[dict]) -> tuple[list[dict], list[dict]]:
    """torchmetrics' `preds` and `target`, with boxes as x, y, width, height."""
    import torch

    def tensors(rows: list[dict], **fields: str) -> dict:
        columns = {name: torch.tensor([row[key] for row in rows]) for name, key in fields.items()}
        labels = torch.tensor([row["category_id"] for row in rows], dtype=torch.int64)
        boxes = torch.tensor([row["bbox"] for row in rows], dtype=torch.float32).reshape(-1, 4)
        return columns | {"labels": labels, "boxes": boxes}

    objects, found = by_image(dataset["annotations"]), by_image(results)
    ids = [image["id"] for image in dataset["images"]]
    preds = [tensors(found[i], scores="score") for i in ids]
    return preds, [tensors(objects[i], iscrowd="iscrowd", area="area") for i in ids]


def torchmetrics(iou_type: str, *paths: str) -> Callable[[], float]:
    from torchmetrics.detection import MeanAveragePrecision

    preds, target = metric_inputs(*(json.loads(Path(path).read_bytes()) for path in paths))

    def run() -> float:
        metric = MeanAveragePrecision("xywh", iou_type)
        for start in range(0, len(preds), BATCH):
            metric.update(preds[start : start + BATCH], target[start : start + BATCH])
        return metric.compute()["map"].item()

    return run


if __name__ == "__main__":
    library, client, *job = sys.argv[1:]
    install(library)
    score = {"files": files, "batches": batches, "torchmetrics": torchmetrics}[client](*job)
    start, cpu = time.perf_counter(), time.process_time()
    figure = float(score())
    taken = {"seconds": time.perf_counter() - start, "cpu_seconds": time.process_time() - cpu}
    print("\n" + json.dumps(taken | {"figure": 100 * figure}))
