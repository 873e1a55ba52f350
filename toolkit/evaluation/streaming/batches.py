"""A batch of torchmetrics' dicts, one for each image, as annotation columns."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from toolkit.annotations import rle
from toolkit.annotations.columns import Ragged, Rles, Strings
from toolkit.annotations.geometry import upright_bounds
from toolkit.annotations.ids import Id, normalize_id
from toolkit.annotations.table import Annotations
from toolkit.evaluation.common.instances import join_column, read_boxes
from toolkit.evaluation.detection.protocol import Protocol
from toolkit.utils.arrays import as_array
from toolkit.utils.errors import InputError

BOX_FORMATS = ("xyxy", "xywh", "cxcywh")

Dicts = Sequence[Mapping[str, Any]]


class Picture(NamedTuple):
    """What a target says of its image. A size that no mask tells is 0."""

    id: Id | None
    file_name: str
    height: int
    width: int


class Batch(NamedTuple):
    """Columns whose `category` is a row of the ascending `labels`. `predictions` is by IoU type."""

    pictures: list[Picture]
    labels: np.ndarray
    objects: Annotations
    predictions: dict[str, Annotations]


def read_batch(preds: Dicts, target: Dicts, protocols: Collection[Protocol], box_format: str) -> Batch:
    """Check and convert the shapes that `protocols` compare."""
    found, truth = _Side("preds", preds), _Side("target", target)
    if len(preds) != len(target):
        raise InputError(f"preds has {len(preds)} images, but target has {len(target)}.")
    sizes = [(0, 0)] * len(target)
    known, object_pixels = truth.shapes(protocols, box_format, sizes)
    guessed, predicted_pixels = found.shapes(protocols, box_format, sizes)
    labels = np.unique(np.concatenate([known["category"], guessed["category"]]))
    for columns in (known, guessed):
        columns["category"] = labels.searchsorted(columns["category"]).astype(np.int32)

    stated = truth.column("area", optional=True)
    known["areas"] = np.where(stated > 0, stated, known["areas"] if object_pixels is None else object_pixels)
    objects = Annotations(**known, iscrowd=truth.column("iscrowd", optional=True) != 0)
    scores = found.column("scores").astype(np.float64)
    predictions = Annotations(**guessed, iscrowd=np.zeros(len(scores), bool), scores=scores)
    by_mask = predictions if predicted_pixels is None else replace(predictions, areas=predicted_pixels)
    pictures = [
        Picture(_image_id(item), str(item.get("file_name", "")), *size)
        for item, size in zip(target, sizes, strict=True)
    ]
    by_type = {p.iou_type: by_mask if p.compares_masks else predictions for p in protocols}
    return Batch(pictures, labels, objects, by_type)


class _Side:
    """The predictions or the targets of a batch."""

    def __init__(self, name: str, items: Dicts) -> None:
        if not isinstance(items, Sequence) or not all(isinstance(item, Mapping) for item in items):
            raise InputError(f"{name} must be a list with a dict for each image.")
        self.name, self.items = name, items
        self.counts = [self._length(image, "labels") for image in range(len(items))]
        self.total = sum(self.counts)

    def shapes(
        self, protocols: Collection[Protocol], box_format: str, sizes: list[tuple[int, int]]
    ) -> tuple[dict[str, Any], np.ndarray | None]:
        """Columns with the labels as "category", and the areas of any masks. Masks fill in `sizes`."""
        by_type = {protocol.iou_type: protocol for protocol in protocols}
        columns: dict[str, Any] = {}
        pixels = None
        if "keypoints" in by_type:
            columns |= self._keypoints(len(by_type["keypoints"].sigmas))
        if any(protocol.compares_masks for protocol in protocols):
            columns["rles"], pixels, columns["boxes"] = self._masks(sizes)
        if "rotated" in by_type:
            columns["rotated"] = self.column("boxes", 5).astype(np.float64)
            columns["boxes"] = upright_bounds(columns["rotated"])
        elif "bbox" in by_type or ("keypoints" in by_type and any("boxes" in item for item in self.items)):
            columns["boxes"] = _as_xywh(self.column("boxes", 4), box_format)
        labels = self.column("labels")
        if labels.dtype.kind == "f" and (labels % 1).any():
            raise InputError(f'The "labels" of {self.name} must be whole numbers.')
        sides = columns.get("rotated", columns["boxes"])
        columns["image"] = np.arange(len(self.items), dtype=np.int32).repeat(self.counts)
        return columns | {"category": labels.astype(np.int64), "areas": sides[:, 2] * sides[:, 3]}, pixels

    def column(self, key: str, *shape: int, optional: bool = False) -> np.ndarray:
        """The finite (N, *shape) values of all images. An `optional` key is 0 where it is absent."""
        if optional and not any(key in item for item in self.items):
            return np.zeros(self.total)
        joined = None
        # Tensors leave their device in one transfer. Anything else is read image by image.
        with suppress(AttributeError, KeyError, TypeError, ValueError, RuntimeError, IndexError):
            values = [item[key] for item in self.items]
            if [value.shape[0] for value in values] == self.counts:
                joined = as_array(torch.cat(values))
        if joined is None or joined.shape[1:] != shape:
            parts = [
                np.zeros(count) if optional and key not in item else self._array(image, key, shape)
                for image, (item, count) in enumerate(zip(self.items, self.counts, strict=True))
            ]
            joined = np.concatenate([part for part in parts if len(part)] or [np.zeros((0, *shape))])
        if not np.isfinite(joined).all():
            image = np.searchsorted(np.cumsum(self.counts), np.argwhere(~np.isfinite(joined))[0, 0], "right")
            raise InputError(f'{self.name}[{image}]["{key}"] has numbers that are not finite.')
        return joined

    def _length(self, image: int, key: str) -> int:
        if (value := self.items[image].get(key)) is None:
            raise InputError(f'{self.name}[{image}] has no "{key}", only {sorted(self.items[image])}.')
        try:
            return len(value)
        except TypeError:
            raise InputError(f'{self.name}[{image}]["{key}"] needs a row for each object.') from None

    def _array(self, image: int, key: str, shape: tuple[int, ...] | None = None) -> np.ndarray:
        where, count = f'{self.name}[{image}]["{key}"]', self.counts[image]
        if (length := self._length(image, key)) != count:
            raise InputError(f"{where} has {length} rows, but there are {count} labels.")
        array = as_array(self.items[image][key])
        if array.dtype.kind not in "biuf":
            raise InputError(f"{where} must hold numbers.")
        if count and shape is not None and array.shape[1:] != shape:
            hint = (
                ' Rotated boxes need iou_type="rotated".' if (array.shape[1:], shape) == ((5,), (4,)) else ""
            )
            raise InputError(f"{where} has the shape {array.shape}, and not {(count, *shape)}.{hint}")
        return array

    def _masks(self, sizes: list[tuple[int, int]]) -> tuple[Rles, np.ndarray, np.ndarray]:
        parts = [(Rles(Strings.from_rows([]), np.zeros((0, 2), np.int32)), np.zeros(0), np.zeros((0, 4)))]
        for image, count in enumerate(self.counts):
            masks, where = self._array(image, "masks"), f'{self.name}[{image}]["masks"]'
            if not count:
                continue
            if masks.ndim == 4 and masks.shape[1] == 1:
                masks = masks[:, 0]
            if masks.ndim != 3:
                raise InputError(f"{where} has the shape {masks.shape}, and not (objects, height, width).")
            if sizes[image] not in ((0, 0), masks.shape[1:]):
                raise InputError(
                    f"{where} are {masks.shape[1:]} pixels, but the target's are {sizes[image]}."
                )
            sizes[image] = masks.shape[1:]
            if masks.dtype.kind == "f":
                if np.isnan(masks.min(initial=0)):
                    raise InputError(f"{where} has numbers that are not finite.")
                masks = masks >= 0.5
            parts.append(rle.encode_column(masks))
        rles, areas, boxes = (join_column([*column]) for column in zip(*parts, strict=True))
        return rles, areas, boxes

    def _keypoints(self, count: int) -> dict[str, Any]:
        """The columns of poses, with the boxes around them. Points without a visibility are labelled."""
        first = next((image for image, rows in enumerate(self.counts) if rows), None)
        shape = (count, 3) if first is None else self._array(first, "keypoints").shape[1:]
        if shape not in ((count, 2), (count, 3), (3 * count,)):
            raise InputError(
                f'{self.name}[{first}]["keypoints"] has poses of the shape {shape}, and not ({count}, 3). '
                "Give `sigmas`, one for each keypoint."
            )
        points = np.ones((self.total, count, 3))
        given = 2 if shape == (count, 2) else 3
        points[..., :given] = self.column("keypoints", *shape).reshape(-1, count, given)
        labelled = points[..., 2:] > 0
        spanned = labelled | ~labelled.any(1, keepdims=True) if self.name == "target" else True
        least = points[..., :2].min(1, where=spanned, initial=np.inf)
        most = points[..., :2].max(1, where=spanned, initial=-np.inf)
        return {
            "keypoints": Ragged(points.ravel(), np.arange(self.total + 1) * 3 * count),
            "num_keypoints": labelled.sum((1, 2), np.int32),
            "boxes": np.hstack([least, most - least]),
        }


def _as_xywh(boxes: np.ndarray, box_format: str) -> np.ndarray:
    if box_format == "xywh":
        return boxes.astype(np.float64, order="C")
    if box_format == "cxcywh":
        boxes = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])
    return read_boxes(boxes)


def _image_id(item: Mapping[str, Any]) -> Id | None:
    if (value := item.get("image_id")) is None:
        return None
    array = as_array(value)
    return normalize_id(array.item()) if array.size == 1 and array.dtype.kind in "iuU" else None
