"""Give a list of results the fields that make it a dataset."""

from collections.abc import Container, Iterable
from typing import Any

import numpy as np

from toolkit.pycocotools import mask
from toolkit.pycocotools.copying import deep_copy
from toolkit.pycocotools.errors import ContentError, MissingKeyError
from toolkit.utils.collector import collector_paused


def require_images(ids: Iterable[Any], known: Container[Any]) -> None:
    if unknown := [key for key in ids if key not in known]:
        raise ContentError(
            f"Results do not correspond to current coco set: it has no image {unknown[0]!r}. "
            "Check that both are for the same split, and write their ids alike."
        )


def results_dataset(results: Any, truth: dict[str, Any], known: Container[Any] | None) -> dict[str, Any]:
    """The dataset of `results`, which are completed in place. `known` has the images that they may name."""
    if not isinstance(results, list) or not all(isinstance(each, dict) for each in results):
        raise ContentError("Results must be a list of dicts, an (N, 7) array, or the path of such a list.")
    try:
        named = {each["image_id"] for each in results}
        if known is not None:
            require_images(named, known)
        with collector_paused():
            _complete(results)
    except KeyError as error:
        row = next(row for row, each in enumerate(results) if error.args[0] not in each)
        raise MissingKeyError(f'The result at index {row} has no "{error.args[0]}". Add it.') from None
    dataset = {"info": deep_copy(truth.get("info", {}), {}), "images": list(truth.get("images", ()))}
    if results and "caption" in results[0]:
        dataset["images"] = [image for image in dataset["images"] if image["id"] in named]
    else:
        dataset["categories"] = deep_copy(truth.get("categories", []), {})
    return dataset | {"annotations": results}


def _complete(results: list[dict[str, Any]]) -> None:
    """The first result says which shape all are measured by."""
    first = results[0] if results else {}
    if "caption" in first:
        pass
    elif len(first.get("bbox", ())):
        for each in results:
            if len(box := each["bbox"]) < 4:
                raise ContentError(f'A result has the "bbox" {box}, and not x, y, width, height.')
            if "segmentation" not in each:
                each["segmentation"] = [mask.box_outline(box)]
            each["area"], each["iscrowd"] = box[2] * box[3], 0
    elif "segmentation" in first:
        masks = [each["segmentation"] for each in results]
        for each, area, box in zip(results, mask.area(masks), mask.toBbox(masks), strict=True):
            each["area"], each["iscrowd"] = area, 0
            if not len(each.get("bbox", ())):
                each["bbox"] = box
    elif "keypoints" in first:
        for each in results:
            points = np.reshape(each["keypoints"], (-1, 3))[:, :2]
            corner, sides = points.min(axis=0).tolist(), np.ptp(points, axis=0).tolist()
            each["area"], each["bbox"] = sides[0] * sides[1], corner + sides
    elif results:
        raise ContentError('The first result has no "bbox", "segmentation", "keypoints" or "caption".')
    for number, each in enumerate(results, 1):
        each["id"] = number
