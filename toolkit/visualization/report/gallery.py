"""The images with most errors, each as a small JPEG and the SVG paths of what is drawn over it."""

import base64
import io
import logging
import os
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, cast

import numpy as np
from PIL import Image

from toolkit.annotations.frames import settle_frame
from toolkit.annotations.table import Annotations
from toolkit.evaluation.detection.result import EvaluationResult
from toolkit.io import storage
from toolkit.io.images import read_pixels
from toolkit.io.pixel_rules import PixelRules
from toolkit.utils.errors import InputError
from toolkit.utils.threads import map_in_threads
from toolkit.visualization.masks import GenericMask
from toolkit.visualization.painter import rotated_corners

logger = logging.getLogger(__name__)

# Every picture is fitted into this many SVG units, so that one font size suits them all.
_FRAME = np.array([600, 450])
_LETTER_WIDTH, _LINE_HEIGHT = 11, 18
_PHOTO_SIZE = (800, 800)
_MOST_SHAPES = 300


class Shape(NamedTuple):
    """`outcome` is "hit", "alarm", "miss" or "ignored". `error` is an index into TIDE's kinds, or -1."""

    outcome: str
    label: str
    error: int
    box: list[float]
    paths: dict[str, str]


@dataclass
class Picture:
    """`size` is in SVG units, and `photo` is a base64 JPEG, or empty."""

    name: str
    counts: tuple[int, ...]
    size: tuple[float, ...] = ()
    photo: str = ""
    notes: list[str] = field(default_factory=list)
    shapes: list[Shape] = field(default_factory=list)

    def labels(self) -> list[tuple[Shape, float, float]]:
        """The errors whose labels fit without covering each other, and where each starts."""
        placed: list[tuple[Shape, float, float]] = []
        for shape in (shape for shape in self.shapes if shape.outcome in ("alarm", "miss")):
            left, top, _, height = shape.box
            width = _LETTER_WIDTH * len(shape.label)
            x = max(min(left, self.size[0] - width), 2)
            near = [y for other, at, y in placed if -width < x - at < _LETTER_WIDTH * len(other.label)]
            for y in (top - 4, top + height + _LINE_HEIGHT - 4):
                y = min(max(y, _LINE_HEIGHT - 2), self.size[1] - 4)
                if all(abs(y - taken) >= _LINE_HEIGHT for taken in near):
                    placed.append((shape, x, y))
                    break
        return placed


def worst_images(
    result: EvaluationResult, errors: np.ndarray, threshold: float, count: int, root: Any
) -> list[Picture]:
    """Up to `count` images with false alarms or misses at `threshold`, those with most first.

    Args:
        errors: (P,) the kind of each prediction's error.
        root: the folder of the images, or None.
    """
    table, found = result.ground_truth, cast(Annotations, result.predictions)
    tally = result.per_image(threshold, result.protocol.iou_thresholds[0])
    wrong = tally["false_alarms"] + tally["misses"]
    places = np.lexsort((tally["hits"], -wrong))[: min(count, np.count_nonzero(wrong))]
    matches, names = result.matches(threshold), list(table.categories.names)
    groups = {
        "ignored": (table.annotations, matches.ignored),
        "hit": (found, matches.hit),
        "miss": (table.annotations, matches.missed),
        "alarm": (found, matches.false_alarm),
    }
    image_rows = np.flatnonzero(result.images)
    rules = settle_frame(replace(table, image_root=root and os.fspath(root))).pixel_rules

    def picture(place: int) -> Picture:
        image = image_rows[place]
        file_name = table.images.file_names[image]
        counts = tuple(int(tally[key][place]) for key in ("hits", "false_alarms", "misses"))
        drawn = Picture(file_name or f"image {table.images.ids[image]}", counts)
        size = (int(table.images.heights[image]), int(table.images.widths[image]))
        if root is not None and file_name:
            size = _add_photo(drawn, storage.join(root, file_name), size, rules)
        rows = {name: np.flatnonzero(kept & (part.image == image)) for name, (part, kept) in groups.items()}
        if not all(size):
            boxes = np.concatenate([groups[name][0].boxes[chosen] for name, chosen in rows.items()])
            right, bottom = np.ceil((boxes[:, :2] + boxes[:, 2:]).max(0).clip(1)).tolist()
            size = (int(bottom), int(right))
        scale = min(_FRAME / size[::-1])
        drawn.size = (round(size[1] * scale, 1), round(size[0] * scale, 1))
        for outcome, chosen in rows.items():
            part = groups[outcome][0]
            if len(chosen) > _MOST_SHAPES:
                drawn.notes.append(f"{len(chosen) - _MOST_SHAPES:,} more shapes are not drawn.")
            for row in chosen[:_MOST_SHAPES].tolist():
                label = names[part.category[row]] + (
                    "" if part.scores is None else f" {part.scores[row]:.2f}"
                )
                box = (part.boxes[row] * scale).tolist()
                error = int(errors[row]) if outcome == "alarm" else -1
                paths = _paths(part, row, result.protocol.iou_type, size, scale)
                drawn.shapes.append(Shape(outcome, label, error, box, paths))
        # Small shapes lie on top, where the pointer can reach them.
        drawn.shapes.sort(key=lambda shape: -shape.box[2] * shape.box[3])
        return drawn

    pictures = map_in_threads(picture, places.tolist())
    if root is not None and (lacking := [drawn.name for drawn in pictures if not drawn.photo]):
        logger.warning(
            "%d of %d images, such as %s, cannot be read from %s. Name their folder with --images.",
            *(len(lacking), len(pictures), lacking[0], root),
        )
    return pictures


def _add_photo(picture: Picture, path: str, recorded: tuple[int, int], rules: PixelRules) -> tuple[int, int]:
    """Returns the (height, width) that the annotations refer to."""
    try:
        photo = Image.fromarray(read_pixels(path, "RGB", recorded, rules=rules))
    except (OSError, InputError) as error:
        picture.notes.append(
            "The file is missing." if isinstance(error, FileNotFoundError) else "The file cannot be read."
        )
        return recorded
    size = recorded if all(recorded) else (photo.height, photo.width)
    if size != (photo.height, photo.width):
        picture.notes.append(
            f"The file is {photo.width}x{photo.height}, but is recorded as {size[1]}x{size[0]}."
        )
    photo.thumbnail(_PHOTO_SIZE)
    photo.save(buffer := io.BytesIO(), "JPEG", quality=75)
    picture.photo = base64.b64encode(buffer.getvalue()).decode()
    return size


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
