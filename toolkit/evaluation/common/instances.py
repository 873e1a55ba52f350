"""A model's `Instances` as annotation columns, and those as COCO's results.

Instances are read by their fields, so any class with Detectron2's field names will do, on any device.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from toolkit.annotations import rle
from toolkit.annotations.columns import Ragged, Rles, Strings, offsets_of
from toolkit.annotations.geometry import upright_bounds
from toolkit.annotations.table import Annotations
from toolkit.utils.arrays import as_array
from toolkit.utils.collector import collector_paused
from toolkit.utils.errors import InputError


def fields_of(instances: Any) -> Mapping[str, Any]:
    if hasattr(instances, "get_fields"):
        return instances.get_fields()
    return instances if isinstance(instances, Mapping) else vars(instances)


def read_field(fields: Mapping[str, Any], name: str, image_id: Any, shape: tuple[int, ...]) -> np.ndarray:
    """A field as an array whose floats are finite and at least float32. -1 in `shape` stands for any size."""
    if (value := fields.get(name)) is None:
        raise InputError(f'The predictions for image {image_id} have no "{name}", only {sorted(fields)}.')
    array = as_array(value)
    if array.shape != shape and not _fits(array.shape, shape):
        if array.shape == (0,) == shape[:1]:
            # A tensor made from an empty list has lost its other axes.
            return np.zeros([4 if size < 0 else size for size in shape], np.float32)
        wanted = ", ".join("any" if size < 0 else str(size) for size in shape)
        raise InputError(f'Image {image_id}: "{name}" has the shape {array.shape}, and not ({wanted}).')
    if array.dtype.kind == "f":
        if array.itemsize < 4:
            array = array.astype(np.float32)
        # This runs for each field of each image, and counting costs half of what `all` does.
        if np.count_nonzero(np.isfinite(array)) < array.size:
            row = np.argwhere(~np.isfinite(array))[0, 0]
            raise InputError(
                f'Image {image_id}: "{name}" of prediction {row} is not finite. The model may have diverged.'
            )
    return array


def read_boxes(corners: np.ndarray) -> np.ndarray:
    """(N, 4) float64 x, y, width, height. Sides have the corners' own precision, as in Detectron2."""
    boxes = corners.astype(np.float64, order="C")
    boxes[:, 2] = corners[:, 2] - corners[:, 0]
    boxes[:, 3] = corners[:, 3] - corners[:, 1]
    return boxes


def read_instances(
    fields: Mapping[str, Any], image_id: Any, size: tuple[int, int] = (-1, -1), rotated: bool = False
) -> tuple[dict[str, Any], np.ndarray | None]:
    """The columns of `Annotations` that hold scores and shapes, and the (N,) areas of any masks.

    Args:
        size: the height and width that masks must have.
        rotated: whether boxes may have five numbers.
    """
    count = len(scores := read_field(fields, "scores", image_id, (-1,)))
    columns: dict[str, Any] = {"scores": scores.astype(np.float64), "iscrowd": np.zeros(count, bool)}
    mask_areas = None
    if (rles := getattr(fields.get("pred_masks"), "rles", None)) is not None:
        columns["rles"], mask_areas, columns["boxes"] = rles, rle.area(rles), rle.to_bbox(rles)
    elif "pred_masks" in fields:
        masks = (
            read_field(fields, "pred_masks", image_id, (count, *size)) if count else np.zeros((0, 1, 1), bool)
        )
        encoded = rle.encode_column(masks >= 0.5 if masks.dtype.kind == "f" else masks)
        columns["rles"], mask_areas, columns["boxes"] = encoded
    if "pred_boxes" in fields or mask_areas is None:
        boxes = read_field(fields, "pred_boxes", image_id, (count, -1 if rotated else 4))
        if boxes.shape[1] == 5:
            columns["rotated"] = boxes.astype(np.float64)
            columns["boxes"] = upright_bounds(columns["rotated"])
        else:
            columns["boxes"] = read_boxes(
                read_field(fields, "pred_boxes", image_id, (count, 4)) if rotated else boxes
            )
    sides = columns.get("rotated", columns["boxes"])
    columns["areas"] = sides[:, 2] * sides[:, 3]
    if "pred_keypoints" in fields:
        points = (
            read_field(fields, "pred_keypoints", image_id, (count, -1, 3)) if count else np.zeros((0, 0, 3))
        )
        # Models predict continuous coordinates, and COCO names the pixel.
        points = points - np.array([0.5, 0.5, 0], np.result_type(points, np.float32))
        columns["keypoints"] = Ragged(
            points.astype(np.float64).ravel(), np.arange(count + 1) * 3 * points.shape[1]
        )
    return columns, mask_areas


def instances_to_coco_json(instances: Any, img_id: Any) -> list[dict[str, Any]]:
    """One image's predictions as COCO results. "category_id" is the predicted class number, unchanged."""
    fields = fields_of(instances)
    if not fields:
        return []
    columns, _ = read_instances(fields, img_id, rotated=True)
    labels = read_field(fields, "pred_classes", img_id, columns["scores"].shape)
    found = Annotations(np.zeros(len(labels), np.int32), labels, **columns)
    return coco_results(found, [img_id] * len(labels), labels.tolist())


def coco_results(
    found: Annotations, image_ids: Sequence[Any], category_ids: Sequence[Any]
) -> list[dict[str, Any]]:
    """A dict for each prediction, given the ids of each."""
    with collector_paused():
        columns = {
            "image_id": image_ids,
            "category_id": category_ids,
            "bbox": (found.boxes if found.rotated is None else found.rotated).tolist(),
            "score": np.asarray(found.scores).tolist(),
        }
        if found.rles is not None:
            masks = zip(found.rles.sizes.tolist(), found.rles.counts, strict=True)
            columns["segmentation"] = [{"size": size, "counts": counts} for size, counts in masks]
        if found.keypoints is not None:
            columns["keypoints"] = [found.keypoints[row].tolist() for row in range(len(found))]
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def concatenate(parts: Sequence[Annotations]) -> Annotations:
    """The predictions of several images, with the shapes that they all have."""
    parts = [part for part in parts if len(part)]
    if not parts:
        rows = np.empty(0, np.int32)
        return Annotations(rows, rows, np.empty((0, 4)), np.empty(0), np.empty(0, bool), scores=np.empty(0))

    columns = {
        name: join_column([getattr(part, name) for part in parts])
        for name in Annotations.__dataclass_fields__
    }
    return Annotations(**columns)


def join_column(items: list[Any]) -> Any:
    """Arrays, ragged arrays or masks, one after the other. None if any is None."""
    if any(item is None for item in items):
        return None
    if isinstance(items[0], Rles):
        counts = join_column([rles.counts.data for rles in items])
        return Rles(Strings(counts), join_column([rles.sizes for rles in items]))
    if isinstance(items[0], Ragged):
        lengths = join_column([rows.lengths for rows in items])
        return Ragged(join_column([rows.values for rows in items]), offsets_of(lengths))
    return np.concatenate(items)


def _fits(shape: tuple[int, ...], pattern: tuple[int, ...]) -> bool:
    return len(shape) == len(pattern) and (
        pattern == (-1,) or all(n in (-1, own) for n, own in zip(pattern, shape, strict=True))
    )
