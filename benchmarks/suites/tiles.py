"""Tiled prediction beside SAHI, with DETR on sheets of four COCO photographs.

Both get the same tiles and the same detections, which are computed once and cached. So the times are those
outside the model, from a sheet's pixels to its merged objects, and the APs differ only by the merging.
"""

import hashlib
import itertools
import json
import logging
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import numpy as np

from benchmarks.harness import CACHE, DATASETS, Case, Result, Unavailable, compare

SHEETS = {"small": 1, "large": 25, "tenfold": 250}
DETR, TILE, LEAST_SCORE = "facebook/detr-resnet-50", 640, 0.05


def sheets(count: int) -> tuple[list[np.ndarray], dict[str, Any]]:
    """RGB sheets and their ground truth, whose category ids are DETR's labels."""
    from toolkit.io.images import read_pixels

    if not (path := DATASETS / "coco/annotations/instances_val2017_100.json").exists():
        raise Unavailable("TOOLKIT_DATASETS does not point at coco_2017_val_100")
    coco, pixels, objects = json.loads(path.read_text()), np.zeros((count, 1280, 1280, 3), np.uint8), []
    for number, image in enumerate(coco["images"][: 4 * count]):
        sheet, top, left = number // 4, number // 2 % 2 * 640, number % 2 * 640
        photograph = read_pixels(DATASETS / "coco/val2017" / image["file_name"])
        pixels[sheet, top : top + image["height"], left : left + image["width"]] = photograph
        for one in coco["annotations"]:
            if one["image_id"] == image["id"]:
                kept = {key: one[key] for key in ("id", "category_id", "area", "iscrowd")}
                objects.append(
                    kept | {"image_id": sheet, "bbox": np.add(one["bbox"], [left, top, 0, 0]).tolist()}
                )
    images = [{"id": sheet, "height": 1280, "width": 1280} for sheet in range(count)]
    return [*pixels], {"images": images, "annotations": objects, "categories": coco["categories"]}


@cache
def detr() -> Any:
    from toolkit.modeling.adapters import HuggingFaceDetector

    try:
        return HuggingFaceDetector(DETR, input_format="RGB", score_threshold=LEAST_SCORE).eval()
    except OSError as error:
        raise Unavailable(f"{DETR} cannot be loaded") from error


def replaying_detr() -> Any:
    """A model that runs DETR, at 640 pixels, only on a view whose detections are not in the cache."""
    import torch

    from toolkit.structures import Boxes, Instances

    @torch.no_grad()
    def stored(pixels: Any) -> Instances:
        image = pixels if torch.is_tensor(pixels) else torch.from_numpy(pixels).permute(2, 0, 1)
        key = image.numpy()[:, ::41, ::41].tobytes()
        if not (path := CACHE / "tiles-detr" / f"{hashlib.sha256(key).hexdigest()[:16]}.pt").exists():
            small = torch.nn.functional.interpolate(image[None].float(), TILE, mode="area")[0]
            [output] = detr()([{"image": small, "height": image.shape[1], "width": image.shape[2]}])
            found = output["instances"]
            path.parent.mkdir(parents=True, exist_ok=True)
            torch.save((found.pred_boxes.tensor, found.scores, found.pred_classes), path)
        boxes, scores, classes = torch.load(path)
        return Instances(tuple(image.shape[1:]), pred_boxes=Boxes(boxes), scores=scores, pred_classes=classes)

    class Replaying(torch.nn.Module):
        """After `rewind`, it repeats its answers without a look at the views, which takes no time."""

        def __init__(self) -> None:
            super().__init__()
            self.seen: list[Instances] = []

        def find(self, image: Any) -> Instances:
            self.seen.append(stored(image))
            return self.seen[-1]

        def rewind(self) -> None:
            self.find = partial(next, itertools.cycle(self.seen))

        def forward(self, batch: list[dict[str, Any]]) -> list[Any]:
            return [{"instances": self.find(sample["image"])} for sample in batch]

    return Replaying().eval()


def with_sahi(model: Any) -> Any:
    """A function from a sheet to SAHI's results, with its default merging."""
    try:
        from sahi.models.base import DetectionModel
        from sahi.predict import get_sliced_prediction
        from sahi.prediction import ObjectPrediction
    except ImportError:
        raise Unavailable("sahi is not installed") from None

    class Wrapped(DetectionModel):
        def load_model(self) -> None:
            pass

        def perform_inference(self, image: np.ndarray) -> None:
            self._original_predictions = model.find(image)

        def _create_object_prediction_list_from_original_predictions(
            self, shift_amount_list: Any = None, full_shape_list: Any = None
        ) -> None:
            found = self._original_predictions
            shift, shape = (np.ravel(each).tolist() for each in (shift_amount_list, full_shape_list))
            rows = zip(
                found.pred_boxes.tensor.tolist(),
                found.pred_classes.tolist(),
                found.scores.tolist(),
                strict=True,
            )
            self._object_prediction_list_per_image = [
                [
                    ObjectPrediction(
                        box, label, str(label), score=score, shift_amount=shift, full_shape=shape
                    )
                    for box, label, score in rows
                ]
            ]

    logging.getLogger("sahi").setLevel(logging.ERROR)
    wrapped = Wrapped(device="cpu", confidence_threshold=LEAST_SCORE)
    run = partial(get_sliced_prediction, slice_height=TILE, slice_width=TILE, verbose=0)
    return lambda sheet, **options: run(sheet, wrapped, **options).object_prediction_list


def detr_on_sheets(count: int) -> Result:
    import torch

    from toolkit.evaluation import evaluate_coco
    from toolkit.evaluation.coco_evaluation import instances_to_coco_json
    from toolkit.modeling.tiles import TiledDetector

    images, truth = sheets(min(count, SHEETS["large"]))
    models = replaying_detr(), replaying_detr()
    tiled, sliced = TiledDetector(models[0], TILE), with_sahi(models[1])

    def ours() -> list[Any]:
        return tiled([{"image": torch.from_numpy(image).permute(2, 0, 1)} for image in images])

    def sahi(**options: Any) -> list[Any]:
        return [sliced(image, **options) for image in images]

    def records(found: list[Any]) -> list[dict[str, Any]]:
        return [
            {
                "image_id": n,
                "category_id": one.category.id,
                "bbox": one.bbox.to_xywh(),
                "score": one.score.value,
            }
            for n, objects in enumerate(found)
            for one in objects
        ]

    results = {
        "ours": [one for n, out in enumerate(ours()) for one in instances_to_coco_json(out["instances"], n)],
        "SAHI": records(sahi()),
        # At so low a threshold it chooses NMS, unless it is made to join boxes.
        "SAHI joining boxes": records(sahi(force_postprocess_type=True)),
    }
    known = {category["id"] for category in truth["categories"]}
    figures = []
    for name, found in results.items():
        result = evaluate_coco(truth, [one for one in found if one["category_id"] in known])
        figures.append(f"{name} {100 * result.stats[0]:.1f}")
    for model in models:
        model.rewind()
    images *= count // len(images)
    return compare(ours, note=f"{count} sheets, outside the model; AP: {', '.join(figures)}", SAHI=sahi)


def cases(size: str) -> Iterator[Case]:
    yield Case("DETR on tiles", partial(detr_on_sheets, SHEETS[size]), target=10)
