"""Tell which detections in overlapping views of an image are one object."""

from typing import NamedTuple

import numpy as np

from toolkit import _C
from toolkit.annotations import geometry
from toolkit.annotations.columns import Ragged


class Merged(NamedTuple):
    """K objects, best first."""

    boxes: np.ndarray
    scores: np.ndarray
    parts: Ragged  # the detections that make up the shape of each, best first


def merge_detections(
    boxes: np.ndarray,
    scores: np.ndarray,
    classes: np.ndarray,
    views: np.ndarray,
    windows: np.ndarray,
    iou_threshold: float,
) -> Merged:
    """Two detections of a class are one object if they agree within the area that both views show, or if
    one is cut by a seam and lies within the other there.

    An object has at most one detection from each view, so neighbours that the model told apart stay apart.
    Its shape is that of a view that shows all of it, a tile before the whole image, or else the union of its
    pieces. A piece that no other view confirms gets half its score.

    Args:
        boxes: (N, 4) corners or (N, 5) rotated boxes, in the image's frame.
        views: (N,) rows of `windows`, which are (V, 4) corners and together cover the image.
    """
    merged_scores, rows, offsets = _C.predictions.merge_views(
        boxes, scores, classes, views, windows, iou_threshold
    )
    parts, starts = Ragged(rows, offsets), offsets[:-1]
    pieces = boxes.take(rows, axis=0)
    if boxes.shape[1] == 4:
        merged = np.minimum.reduceat(pieces, starts)
        merged[:, 2:] = np.maximum.reduceat(pieces[:, 2:], starts)
    else:
        merged = pieces[starts]
        for number in np.flatnonzero(parts.lengths > 1):
            merged[number] = _turned_around(boxes[parts[number]], windows[views[parts[number]]])
    return Merged(merged, merged_scores, parts)


def _turned_around(pieces: np.ndarray, windows: np.ndarray) -> np.ndarray:
    """The smallest rotated box around these, each of which was seen through one of `windows`."""
    import shapely

    # The box of a small corner may lie at any angle, and stick out of the object. So each place is told by
    # the largest piece whose view shows it.
    order = np.argsort(-pieces[:, 2] * pieces[:, 3], kind="stable")
    shapes, frames = (
        shapely.polygons(geometry.rotated_box_corners(pieces[order])),
        shapely.box(*windows[order].T),
    )
    shapes = shapely.intersection(shapes, frames)
    for number, frame in enumerate(frames[:-1], 1):
        shapes[number:] = shapely.difference(shapes[number:], frame)
    corners = shapely.get_coordinates(shapely.oriented_envelope(shapely.geometrycollections(shapes)))
    return geometry.enclosing_rotated_boxes(corners[None, :4])[0] if len(corners) >= 4 else pieces[0]
