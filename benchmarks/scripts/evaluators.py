"""An evaluator on a model's tensors, from construction to result, for toolkit and for its peers."""

import contextlib
import importlib
import io
import json
import tempfile
import uuid
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pycocotools import mask as mask_utils

EVALUATORS = {
    "rotated": "RotatedCOCOEvaluator",
    "voc": "PascalVOCDetectionEvaluator",
    "lvis": "LVISEvaluator",
}


def evaluator(
    library: str, kind: str, truth: Path, results: Path, mode: str = "", ap: tuple[float, float] | None = None
) -> Callable[[], float]:
    """A call that scores the images one at a time and returns AP.

    Args:
        library: toolkit, detectron2, or for LVIS hotcoco.
        kind: coco, lvis, rotated, voc or proposals.
        mode: "output_dir" writes the result files, and "loop" goes through `inference_on_dataset`.
        ap: the bounds of the AP that the first call must give.
    """
    dataset, name = json.loads(Path(truth).read_bytes()), uuid.uuid4().hex
    ids, names = zip(*sorted((c["id"], c["name"]) for c in dataset["categories"]), strict=True)
    label_of = {key: n for n, key in enumerate(ids)}
    package = "toolkit" if library == "hotcoco" else library
    datasets, evaluation, structures = (
        importlib.import_module(f"{package}.{part}") for part in ("data.datasets", "evaluation", "structures")
    )
    metadata = {"thing_classes": list(names), "thing_dataset_id_to_contiguous_id": label_of}
    if kind == "voc":
        datasets.register_pascal_voc(name, str(Path(truth).parent), "val", 2007, names)
    else:
        register = datasets.register_lvis_instances if kind == "lvis" else datasets.register_coco_instances
        register(name, metadata, str(truth), "")
    outputs = _outputs(structures, dataset["images"], Path(results), label_of, kind == "proposals")
    batches = [[{"image_id": key}] for key in outputs]

    def model(batch: list[dict]) -> list[dict]:
        return [outputs[batch[0]["image_id"]]]

    def score(**options: str) -> float:
        scorer = getattr(evaluation, EVALUATORS.get(kind, "COCOEvaluator"))(name, **options)
        if mode == "loop":
            *_, figures = evaluation.inference_on_dataset(model, batches, scorer).values()
        else:
            scorer.reset()
            for batch in batches:
                scorer.process(batch, model(batch))
            *_, figures = scorer.evaluate().values()
        return float(figures["AR@100" if kind == "proposals" else "AP"])

    def call() -> float:
        nonlocal ap
        if library == "hotcoco":
            found = _by_hotcoco(str(truth), outputs, ids)
        elif mode == "output_dir":
            with tempfile.TemporaryDirectory() as folder:
                found = score(output_dir=folder)
        else:
            found = score()
        if ap and not ap[0] <= found <= ap[1]:
            raise RuntimeError(f"{library} gives an AP of {found}, which is outside {ap}")
        # Detectron2 moves the keypoints that it is given by half a pixel each time.
        ap = None
        return found

    return call


def _outputs(structures: Any, images: list[dict], results: Path, label_of: dict, proposals: bool) -> dict:
    rows_of = defaultdict(list)
    for row in json.loads(results.read_bytes()):
        rows_of[row["image_id"]].append(row)

    # Copies of an image share their dense masks, which would not all fit in memory.
    @cache
    def dense(size: tuple[int, int], *counts: str) -> tuple[torch.Tensor, np.ndarray]:
        masks = [{"size": size, "counts": one} for one in counts]
        pixels = np.stack([mask_utils.decode(mask) for mask in masks]).copy().view(bool)
        return torch.from_numpy(pixels), mask_utils.toBbox(masks)

    def output(image: dict) -> dict:
        rows, size = rows_of[image["id"]], (image["height"], image["width"])
        found = structures.Instances(size)
        found.scores = torch.tensor([row["score"] for row in rows])
        found.pred_classes = torch.tensor([label_of[row["category_id"]] for row in rows], dtype=torch.int64)
        if not rows or "keypoints" in rows[0]:
            points = torch.tensor([row["keypoints"] for row in rows]).view(-1, 17, 3)
            found.pred_keypoints = points + torch.tensor([0.5, 0.5, 0])
            least, most = points[..., :2].aminmax(dim=1)
            boxes = torch.cat([least, most - least], 1)
        elif "segmentation" in rows[0]:
            found.pred_masks, bounds = dense(size, *(row["segmentation"]["counts"] for row in rows))
            boxes = torch.from_numpy(bounds).float()
        else:
            boxes = torch.tensor([row["bbox"] for row in rows])
        if boxes.shape[1] == 5:
            found.pred_boxes = structures.RotatedBoxes(boxes)
        else:
            found.pred_boxes = structures.Boxes(torch.cat([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]], 1))
        if proposals:
            found.proposal_boxes, found.objectness_logits = found.pred_boxes, found.scores
        return {"proposals" if proposals else "instances": found}

    return {image["id"]: output(image) for image in images}


def _by_hotcoco(truth: str, outputs: dict, ids: tuple[int, ...]) -> float:
    """Detectron2's LVISEvaluator needs the `lvis` package, which is far slower than this."""
    import hotcoco

    results = defaultdict(list)
    for key, output in outputs.items():
        found = output["instances"]
        corners = found.pred_boxes.tensor
        shapes = {"bbox": torch.cat([corners[:, :2], corners[:, 2:] - corners[:, :2]], 1).tolist()}
        if found.has("pred_masks"):
            shapes["segmentation"] = [*map(hotcoco.mask.encode, found.pred_masks.numpy().view(np.uint8))]
        for field, values in shapes.items():
            results[field[:4]] += [
                {"image_id": key, "category_id": ids[label], "score": score, field: value}
                for label, score, value in zip(
                    found.pred_classes.tolist(), found.scores.tolist(), values, strict=True
                )
            ]
    dataset = hotcoco.COCO(truth)
    for task, rows in results.items():
        run = through_cocoeval(hotcoco.COCOeval(dataset, dataset.loadRes(rows), task, lvis_style=True))
    return 100 * run.stats[0]


def through_cocoeval(run: Any) -> Any:
    with contextlib.redirect_stdout(io.StringIO()):
        run.evaluate()
        run.accumulate()
        run.summarize()
    return run
