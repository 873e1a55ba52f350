"""Tell which detections in overlapping views of an image are one object."""

from typing import NamedTuple

import numpy as np
import shapely

from toolkit.annotations import geometry

_SEAM = 0.01  # of a tile's side: a box that ends so near its edge may be cut
_CREDIBLE = 0.5  # of the best score among an object's detections
_LONE_PIECE = 0.5
_WITHIN = 0.8  # of a piece that lies in another box


class Merged(NamedTuple):
    """K objects, best first."""

    boxes: np.ndarray
    scores: np.ndarray
    parts: list[list[int]]  # the detections that make up the shape of each, best first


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
    corners = geometry.rotated_box_corners(boxes) if boxes.shape[1] == 5 else None
    bounds = boxes if corners is None else np.hstack([corners.min(1), corners.max(1)])
    own = windows[views]
    at_seam = own != np.hstack([windows[:, :2].min(0), windows[:, 2:].max(0)])
    inside_by = (bounds - own) * [1, 1, -1, -1]
    is_cut = (at_seam & (inside_by < np.tile(own[:, 2:] - own[:, :2], 2) * _SEAM)).any(1)

    first, second = _touching(bounds, classes, views)
    shared = _common(own[first], own[second])
    if corners is None:
        areas = _areas(_common(boxes[first], shared), _common(boxes[second], shared))
    else:
        areas = _rotated_areas(corners[first], corners[second], shared)
    one, other, both = areas
    ious = both / np.maximum(one + other - both, 1e-9)
    # The corner of a round or slanted object fills little of the box that the rest of it has there.
    is_part = (is_cut[first] & (both > one * _WITHIN)) | (is_cut[second] & (both > other * _WITHIN))
    strength = ious * np.minimum(scores[first], scores[second])
    order = np.argsort(-strength, kind="stable")
    order = order[((ious > iou_threshold) | is_part)[order]]
    groups = _groups(first[order].tolist(), second[order].tolist(), views.tolist())

    score, cut, is_whole = scores.tolist(), is_cut.tolist(), (~at_seam.any(1)).tolist()
    parts, merged_scores = [], []
    for group in groups:
        best, *others = sorted(group, key=lambda row: -score[row])
        credible = [best, *(row for row in others if score[row] >= score[best] * _CREDIBLE)]
        entire = [row for row in credible if not cut[row]]
        parts.append([min(entire, key=is_whole.__getitem__)] if entire else credible)
        merged_scores.append(score[best] * (_LONE_PIECE if len(credible) == 1 and not entire else 1))
    ranks = np.argsort(-np.array(merged_scores), kind="stable")
    parts = [parts[rank] for rank in ranks]
    merged = boxes[[rows[0] for rows in parts]]
    for number, rows in enumerate(parts):
        if len(rows) > 1:
            merged[number] = _around(boxes[rows]) if corners is None else _turned_around(corners[rows])
    return Merged(merged, np.array(merged_scores)[ranks], parts)


def _touching(bounds: np.ndarray, classes: np.ndarray, views: np.ndarray) -> np.ndarray:
    """(2, P) pairs of one class and different views whose bounds meet."""
    # Classes are laid side by side, so that one search serves them all.
    apart = classes * (np.ptp(bounds) + 1 if len(bounds) else 0)
    shapes = shapely.box(*(bounds + apart[:, None] * [1, 0, 1, 0]).T)
    pairs = shapely.STRtree(shapes).query(shapes)
    return pairs[:, views[pairs[0]] < views[pairs[1]]]


def _groups(first: list[int], second: list[int], views: list[int]) -> list[list[int]]:
    """Join each pair in turn, unless their groups have a view in common."""
    group_of = [{view: row} for row, view in enumerate(views)]
    for one, other in zip(first, second, strict=True):
        kept, added = group_of[one], group_of[other]
        if kept.keys().isdisjoint(added):
            kept.update(added)
            for row in added.values():
                group_of[row] = kept
    return [[*group.values()] for group in {id(group): group for group in group_of}.values()]


def _common(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    low = np.maximum(first[:, :2], second[:, :2])
    return np.hstack([low, np.maximum(low, np.minimum(first[:, 2:], second[:, 2:]))])


def _areas(first: np.ndarray, second: np.ndarray) -> list[np.ndarray]:
    """Of each of two boxes, and of what they have in common."""
    return [(boxes[:, 2:] - boxes[:, :2]).prod(1) for boxes in (first, second, _common(first, second))]


def _rotated_areas(first: np.ndarray, second: np.ndarray, within: np.ndarray) -> list[np.ndarray]:
    window = shapely.box(*within.T)
    one, other = (shapely.intersection(shapely.polygons(corners), window) for corners in (first, second))
    return [shapely.area(shapes) for shapes in (one, other, shapely.intersection(one, other))]


def _around(boxes: np.ndarray) -> np.ndarray:
    return np.hstack([boxes[:, :2].min(0), boxes[:, 2:].max(0)])


def _turned_around(corners: np.ndarray) -> np.ndarray:
    rectangle = shapely.oriented_envelope(shapely.multipoints(corners.reshape(-1, 2)))
    return geometry.enclosing_rotated_boxes(shapely.get_coordinates(rectangle)[None, :4])[0]
