import itertools

import numpy as np
import pytest
import shapely

from toolkit.annotations import geometry
from toolkit.modeling.tiles.detector import tile_windows
from toolkit.modeling.tiles.merging import merge_detections

WINDOWS = np.array([*tile_windows(100, 130, 50, 0.2), (0, 0, 130, 100)], float)


def plain_merge(shapes, scores, classes, views):
    """The score and the parts of each object, by comparing every pair."""
    frames = shapely.box(*WINDOWS[views].T)
    inside = (shapely.bounds(shapes) - WINDOWS[views]) * [1, 1, -1, -1]
    cut = ((WINDOWS[views] != WINDOWS[-1]) & (inside < 0.5)).any(1)
    links = []
    for a, b in itertools.combinations(range(len(shapes)), 2):
        if classes[a] == classes[b]:
            one, other = shapes[a] & frames[a] & frames[b], shapes[b] & frames[a] & frames[b]
            both = (one & other).area
            iou = both / max(one.area + other.area - both, 1e-9)
            if iou > 0.5 or (cut[a] and both > 0.8 * one.area) or (cut[b] and both > 0.8 * other.area):
                links.append((iou * min(scores[a], scores[b]), a, b))
    groups = [frozenset([row]) for row in range(len(shapes))]
    for _, a, b in sorted(links, reverse=True):
        if not {views[row] for row in groups[a]} & {views[row] for row in groups[b]}:
            for row in (joined := groups[a] | groups[b]):
                groups[row] = joined
    objects = []
    for group in set(groups):
        best = max(scores[row] for row in group)
        credible = sorted((row for row in group if scores[row] >= best / 2), key=lambda row: -scores[row])
        entire = sorted(
            (row for row in credible if not cut[row]), key=lambda row: views[row] == len(WINDOWS) - 1
        )
        objects.append((best if entire or len(credible) > 1 else best / 2, entire[:1] or credible))
    return sorted(objects, reverse=True)


@pytest.mark.parametrize("rotated", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_merging_agrees_with_comparing_every_pair(seed, rotated):
    rng = np.random.default_rng(seed)
    truth = rng.uniform([0, 0, 5, 5, -180], [130, 100, 40, 40, 180], (14, 5))
    owners, views = (
        ((truth[:, None, :2] > WINDOWS[:, :2] - 9) & (truth[:, None, :2] < WINDOWS[:, 2:] + 9))
        .all(2)
        .nonzero()
    )
    boxes, scores = truth[owners] + rng.normal(0, 1, (len(owners), 5)), rng.random(len(owners))
    if rotated:
        shapes = shapely.polygons(geometry.rotated_box_corners(boxes))
    else:
        boxes = np.hstack([boxes[:, :2] - boxes[:, 2:4] / 2, boxes[:, :2] + boxes[:, 2:4] / 2])
        shapes = shapely.box(*boxes.T)
    merged = merge_detections(boxes, scores, owners % 2, views, WINDOWS, 0.5)
    found = [(score, merged.parts[number].tolist()) for number, score in enumerate(merged.scores)]
    assert len(found) < len(boxes)
    assert found == plain_merge(shapes, scores, owners % 2, views)
