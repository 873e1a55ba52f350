"""Time an evaluator on tensors, from construction to result: PACKAGE KIND GROUND_TRUTH PREDICTIONS.

PACKAGE is toolkit or detectron2, and KIND is bbox, segm, rotated, voc or proposals. Images come one
at a time. Making their tensors is not timed.
"""

import importlib
import json
import sys
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from pycocotools import mask as mask_utils

EVALUATORS = {"rotated": "RotatedCOCOEvaluator", "voc": "PascalVOCDetectionEvaluator"}


def main(package: str, kind: str, truth: str, results: str) -> None:
    datasets, evaluation, structures = (
        importlib.import_module(f"{package}.{name}") for name in ("data.datasets", "evaluation", "structures")
    )
    evaluator_class = getattr(evaluation, EVALUATORS.get(kind, "COCOEvaluator"))
    dataset = json.loads(Path(truth).read_bytes())
    label_of = {key: n for n, key in enumerate(sorted(category["id"] for category in dataset["categories"]))}
    names = [category["name"] for category in sorted(dataset["categories"], key=lambda c: c["id"])]
    metadata = {"thing_classes": names, "thing_dataset_id_to_contiguous_id": label_of}
    if kind == "voc":
        datasets.register_pascal_voc("workload", str(Path(truth).parent), "val", 2007, names)
    else:
        datasets.register_coco_instances("workload", metadata, truth, "")
    rows_of = defaultdict(list)
    for row in json.loads(Path(results).read_bytes()):
        rows_of[row["image_id"]].append(row)

    def output(image: dict) -> dict:
        rows = rows_of[image["id"]]
        found = structures.Instances((image["height"], image["width"]))
        found.scores = torch.tensor([row["score"] for row in rows])
        found.pred_classes = torch.tensor([label_of[row["category_id"]] for row in rows])
        if kind == "rotated":
            found.pred_boxes = structures.RotatedBoxes(torch.tensor([row["bbox"] for row in rows]))
            return {"instances": found}
        if kind == "segm":
            masks = [row["segmentation"] for row in rows]
            found.pred_masks = torch.from_numpy(
                np.stack([mask_utils.decode(m) for m in masks]).copy().view(bool)
            )
            boxes = torch.from_numpy(mask_utils.toBbox(masks)).float()
        else:
            boxes = torch.tensor([row["bbox"] for row in rows])
        found.pred_boxes = structures.Boxes(torch.cat([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]], 1))
        if kind == "proposals":
            found.proposal_boxes, found.objectness_logits = found.pred_boxes, found.scores
            return {"proposals": found}
        return {"instances": found}

    # All the dense masks would not fit in memory at once.
    outputs = map(output, dataset["images"]) if kind == "segm" else [*map(output, dataset["images"])]
    seconds = 0.0

    def timed(call, *args):
        nonlocal seconds
        start = time.perf_counter()
        value = call(*args)
        seconds += time.perf_counter() - start
        return value

    evaluator = timed(evaluator_class, "workload")
    timed(evaluator.reset)
    for image, predicted in zip(dataset["images"], outputs, strict=True):
        timed(evaluator.process, [{"image_id": image["id"]}], [predicted])
    *_, figures = timed(evaluator.evaluate).values()
    ap = float(figures["AR@100" if kind == "proposals" else "AP"])
    print("\n" + json.dumps({"seconds": seconds, "AP": ap}))


if __name__ == "__main__":
    main(*sys.argv[1:])
