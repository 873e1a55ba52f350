"""The metric's inputs as COCO's two files, and back."""

import json
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from toolkit.annotations import rle
from toolkit.annotations.formats.coco.reader import read_coco
from toolkit.annotations.formats.coco.results import read_coco_results
from toolkit.annotations.formats.coco.writer import write_coco
from toolkit.annotations.geometry import as_rotated_boxes
from toolkit.annotations.ids import id_order, normalize_id
from toolkit.annotations.table import Annotations, AnnotationTable
from toolkit.evaluation.common.instances import coco_results
from toolkit.evaluation.detection.protocol import Protocol
from toolkit.io import storage
from toolkit.io.storage import StrPath
from toolkit.utils.errors import InputError

Items = list[dict[str, torch.Tensor]]


def write_files(name: StrPath, truth: AnnotationTable, found: Annotations) -> None:
    ids = truth.images.ids[found.image].tolist(), truth.categories.ids[found.category].tolist()
    with storage.atomic_write(f"{name}_preds.json", "w") as file:
        file.write(json.dumps(coco_results(found, *ids)))
    with storage.atomic_write(f"{name}_target.json") as file:
        write_coco(truth, file)


def as_inputs(
    results: list[Any], dataset: dict[str, Any], names: tuple[str, str], protocols: Collection[Protocol]
) -> tuple[Items, Items]:
    """A dict for each image in order of id, with the shapes that `protocols` compare."""
    # torchmetrics' own files do not list their categories.
    labels = {normalize_id(each.get("category_id")) for each in (*results, *dataset.get("annotations", ()))}
    if others := [label for label in labels if not isinstance(label, int)]:
        raise InputError(
            f'{" or ".join(names)}: each "category_id" must be a whole number, and not {others[0]}.'
        )
    fields = {field for protocol in protocols for field in protocol.fields}
    truth = read_coco(dataset | {"categories": [{"id": key} for key in labels]}, fields=fields, name=names[1])
    found = read_coco_results(
        results, truth, fields=fields, name=names[0], options={"images": "ids", "classes": "ids"}
    )
    # Predicted masks tell the size of an image that has no objects.
    return _items(found, protocols), _items(replace(truth, images=found.images), protocols)


def _items(table: AnnotationTable, protocols: Collection[Protocol]) -> Items:
    objects, kinds = table.annotations, {protocol.iou_type for protocol in protocols}
    columns: dict[str, Any] = {"labels": table.categories.ids[objects.category]}
    if objects.scores is not None:
        columns["scores"] = objects.scores
    else:
        columns |= {"iscrowd": objects.iscrowd.astype(np.int32), "area": objects.areas}
    if "rotated" in kinds:
        columns["boxes"] = as_rotated_boxes(objects.boxes) if objects.rotated is None else objects.rotated
    elif kinds & {"bbox", "keypoints"}:
        columns["boxes"] = objects.boxes
    items, points = [], table.keypoints_per_object
    for image in id_order(table.images.ids).tolist():
        rows = table.by_image[image]
        item = {key: column[rows] for key, column in columns.items()}
        if "keypoints" in kinds:
            item["keypoints"] = _poses(table, rows, points)
        if any(protocol.compares_masks for protocol in protocols):
            item["masks"] = _masks(table, image, rows)
        items.append({key: _tensor(value) for key, value in item.items()})
    return items


def _tensor(array: np.ndarray) -> torch.Tensor:
    tensor = torch.from_numpy(array)
    return tensor.float() if tensor.is_floating_point() else tensor


def _poses(table: AnnotationTable, rows: np.ndarray, count: int) -> np.ndarray:
    """(N, `count`, 3). An object without keypoints has none that is labelled."""
    keypoints = table.annotations.keypoints
    points = [] if keypoints is None else [keypoints[row].reshape(-1, 3) for row in rows]
    if len(points) < len(rows):
        raise InputError(f"{table.source} has no keypoints. Choose another iou_type.")
    poses = np.zeros((len(rows), count, 3))
    for pose, own in zip(poses, points, strict=True):
        pose[: len(own)] = own
    return poses


def _masks(table: AnnotationTable, image: int, rows: np.ndarray) -> np.ndarray:
    """(N, H, W) bool."""
    size = table.images.heights.item(image), table.images.widths.item(image)
    masks = np.zeros((len(rows), *size), bool)
    for mask, shape in zip(masks, map(table.annotations.segmentation, rows), strict=True):
        if shape is None or not all(size):
            lack = "an object without a mask" if shape is None else 'no "height" and "width"'
            raise InputError(f"{table.source}: image {table.images.ids[image]} has {lack}. Score its boxes.")
        mask[:] = rle.decode(rle.from_polygons(shape, *size) if isinstance(shape, list) else shape)
    return masks
