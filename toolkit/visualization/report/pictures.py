"""A picture on the page: a small JPEG of an image or of a part of it, and the SVG paths drawn over that."""

import base64
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import simplejpeg
from PIL import Image

from toolkit import _C
from toolkit.annotations.frames import settle_frame
from toolkit.annotations.table import Annotations, AnnotationTable
from toolkit.evaluation.text import format_threshold
from toolkit.io import storage
from toolkit.io.images import read_pixels
from toolkit.utils.errors import InputError
from toolkit.visualization.masks import GenericMask
from toolkit.visualization.painter import rotated_corners

# Every picture is fitted into this many SVG units, so that one font size suits them all.
_FRAME = np.array([600, 450])
_LETTER_WIDTH, _LINE_HEIGHT = 11, 18
_PHOTO_SIDE, _CROP_SIDE = 800, 320
_CROP_MARGIN, _SMALLEST_CROP = 1.35, 96


class Mark(NamedTuple):
    """A row to draw. `outcome` is the CSS class, and `error` is the name of one of TIDE's kinds, or ""."""

    part: Annotations
    row: int
    outcome: str
    error: str = ""


class Shape(NamedTuple):
    outcome: str
    label: str
    error: str
    box: list[float]
    paths: dict[str, str]


class Photo(NamedTuple):
    """One image's name and pixels, with the (height, width) that annotations refer to, or zeros."""

    name: str
    pixels: np.ndarray | None
    size: tuple[int, int]
    notes: list[str]


@dataclass
class Picture:
    """`view` is x, y, width and height in SVG units, and `photo` is a base64 JPEG that fills it, or empty."""

    name: str
    view: list[float]
    photo: str
    notes: list[str]
    shapes: list[Shape] = field(default_factory=list)

    def labels(self) -> list[tuple[Shape, float, float]]:
        """The errors whose labels fit on a whole image without covering each other, and where each starts."""
        placed: list[tuple[Shape, float, float]] = []
        for shape in (shape for shape in self.shapes if shape.outcome in ("alarm", "miss")):
            left, top, _, height = shape.box
            width = _LETTER_WIDTH * len(shape.label)
            x = max(min(left, self.view[2] - width), 2)
            near = [y for other, at, y in placed if -width < x - at < _LETTER_WIDTH * len(other.label)]
            for y in (top - 4, top + height + _LINE_HEIGHT - 4):
                y = min(max(y, _LINE_HEIGHT - 2), self.view[3] - 4)
                if all(abs(y - taken) >= _LINE_HEIGHT for taken in near):
                    placed.append((shape, x, y))
                    break
        return placed


class Album:
    """Makes pictures of a dataset's images, which lie in the folder `root`. With None it draws only shapes.

    Attributes:
        unread: for each image that was asked for, whether its file could not be read.
    """

    def __init__(self, table: AnnotationTable, iou_type: str, root: storage.StrPath | None) -> None:
        self.table, self.iou_type, self.root = table, iou_type, root
        self.rules = settle_frame(replace(table, image_root=os.fspath(root) if root else None)).pixel_rules
        self.unread: dict[str, bool] = {}

    def name(self, image: int) -> str:
        return self.table.images.file_names[image] or f"image {self.table.images.ids[image]}"

    def open(self, image: int) -> Photo:
        images, name = self.table.images, self.name(image)
        recorded = int(images.heights[image]), int(images.widths[image])
        if self.root is None or not images.file_names[image]:
            return Photo(name, None, recorded, [])
        self.unread[name] = False
        try:
            pixels = read_pixels(storage.join(self.root, name), "RGB", recorded, rules=self.rules)
        except (OSError, InputError) as error:
            self.unread[name] = True
            problem = "is missing" if isinstance(error, FileNotFoundError) else "cannot be read"
            return Photo(name, None, recorded, [f"The file {problem}."])
        height, width = pixels.shape[:2]
        size = recorded if all(recorded) else (height, width)
        note = f"The file is {width}x{height}, but is recorded as {size[1]}x{size[0]}."
        return Photo(name, pixels, size, [note] * (size != (height, width)))

    def draw(self, photo: Photo, marks: Sequence[Mark], *, crop: bool = False) -> Picture:
        """The whole image, or the part around `marks`."""
        boxes = np.array([mark.part.boxes[mark.row] for mark in marks])
        low, high = boxes[:, :2].min(0), (boxes[:, :2] + boxes[:, 2:]).max(0)
        whole = np.array(photo.size[::-1]) if all(photo.size) else np.ceil(high.clip(1)).astype(int)
        start, extent = np.zeros(2), whole
        if crop:
            width = max(*((high - low) * _CROP_MARGIN * _FRAME[0] / _FRAME), _SMALLEST_CROP)
            extent = np.minimum(width * _FRAME / _FRAME[0], whole)
            start = ((low + high - extent) / 2).clip(0, whole - extent)
        encoded = ""
        if photo.pixels is not None:
            # The view follows the file's pixels, so that shapes lie exactly on them.
            zoom = np.array(photo.pixels.shape[1::-1]) / whole
            first = np.floor(start * zoom).astype(int)
            last = np.maximum(np.rint((start + extent) * zoom).astype(int), first + 1)
            start, extent = first / zoom, (last - first) / zoom
            part = photo.pixels[first[1] : last[1], first[0] : last[0]]
            encoded = _encode(part, _CROP_SIDE if crop else _PHOTO_SIDE)
        scale = float(min(_FRAME / extent))
        view = (np.concatenate([start, extent]) * scale).round(1).tolist()
        picture = Picture(photo.name, view, encoded, [*photo.notes])
        for (shapes, row, outcome, error), box in zip(marks, (boxes * scale).tolist(), strict=True):
            paths = _paths(shapes, row, self.iou_type, (int(whole[1]), int(whole[0])), scale)
            picture.shapes.append(Shape(outcome, self.label(shapes, row), error, box, paths))
        # Small shapes lie on top, where the pointer can reach them.
        picture.shapes.sort(key=lambda shape: -shape.box[2] * shape.box[3])
        return picture

    def label(self, part: Annotations, row: int) -> str:
        """The class, with a prediction's score cut so that it keeps the prediction as a threshold."""
        name = self.table.categories.names[part.category[row]]
        return name if part.scores is None else f"{name} {format_threshold(float(part.scores[row]))}"


def _encode(pixels: np.ndarray, longest: int) -> str:
    if (scale := longest / max(pixels.shape[:2])) < 1:
        height, width = (max(round(side * scale), 1) for side in pixels.shape[:2])
        source, pixels = pixels, np.empty((height, width, 3), np.uint8)
        _C.image.resample(source, pixels, height, width, 0, 0, False, Image.Resampling.BILINEAR, 1)
    jpeg = simplejpeg.encode_jpeg(np.ascontiguousarray(pixels), quality=75, colorsubsampling="420")
    return base64.b64encode(jpeg).decode()


def _paths(part: Annotations, row: int, iou_type: str, size: tuple[int, int], scale: float) -> dict[str, str]:
    """The SVG path data of what was compared, by the CSS class that styles it."""

    def through(points: np.ndarray) -> str:
        return "M" + " ".join(f"{value:g}" for value in (points * scale).round(1).ravel().tolist()) + "Z"

    if iou_type in ("segm", "boundary") and (segmentation := part.segmentation(row)):
        mask = GenericMask(segmentation, *(segmentation["size"] if isinstance(segmentation, dict) else size))
        return {"mask": "".join(through(polygon) for polygon in mask.polygons)}
    x, y, width, height = part.boxes[row]
    box = np.array([x + width / 2, y + height / 2, width, height, 0])
    if iou_type == "rotated" and part.rotated is not None:
        box = part.rotated[row]
    paths = {"box": through(rotated_corners(box))}
    if iou_type == "keypoints" and part.keypoints is not None:
        pose = part.keypoints[row].reshape(-1, 3)
        paths["joints"] = "".join(
            map(through, pose[pose[:, 2] > 0, :2] if part.scores is None else pose[:, :2])
        )
    return paths
