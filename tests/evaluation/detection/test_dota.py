"""The protocol `dota`, against shapely and a plain statement of the challenge's rules."""

import numpy as np
import pytest
import shapely

from tests.annotations.files import write
from toolkit.annotations import read_dataset, read_predictions
from toolkit.evaluation import evaluate_detections, get_protocol
from toolkit.evaluation.detection.matching import Scorer


def files(root, task, objects, found):
    """From (image, corners, difficult) and (image, score, coordinates)."""

    def numbers(values):
        return " ".join(map(str, np.ravel(values).tolist()))

    labels = {f"labelTxt/P{image}.txt": "" for image, *_ in (*objects, *found)}
    for image, corners, difficult in objects:
        labels[f"labelTxt/P{image}.txt"] += f"{numbers(corners)} ship {difficult}\n"
    rows = "".join(f"P{image} {score} {numbers(shape)}\n" for image, score, shape in found)
    return write(root / "truth", labels), write(root / "found", {f"Task{task}_ship.txt": rows})


def polygon_iou(one, other):
    one, other = shapely.Polygon(one), shapely.Polygon(other)
    return (one & other).area / (one | other).area


def pixel_iou(one, other):
    return polygon_iou(*(shapely.box(*np.min(ends, 0), *np.max(ends, 0) + 1) for ends in (one, other)))


def quadrilateral(rng):
    """Convex or concave, in either direction."""
    while not shapely.Polygon(corners := rng.uniform(0, 60, (4, 2))).is_valid:
        pass
    return corners


@pytest.mark.parametrize(
    ("task", "corners", "shape", "iou"),
    [
        (1, [10, 10, 110, 10, 75, 50, 45, 50], [35, 10, 85, 10, 85, 48, 35, 48], 0.68),
        (2, [10, 10, 20, 10, 20, 20, 10, 20], [13.5, 10, 23.5, 20], 0.517),
    ],
)
def test_it_is_the_default_for_dota(tmp_path, task, corners, shape, iou):
    paths = files(tmp_path, task, [(0, corners, 0)], [(0, 0.9, shape)])
    result = evaluate_detections(*paths)
    assert result.protocol.name == "dota" and result.summary["AP50"] == pytest.approx(100)
    near = evaluate_detections(*paths, iou_thresholds=[iou - 0.005, iou + 0.005])
    assert near.summary["AP"] == pytest.approx(50)
    assert evaluate_detections(*paths, protocol="coco").summary["AP50"] == 0


def test_half_is_not_enough(tmp_path):
    paths = files(
        tmp_path, 1, [(0, [3, 3, 33, 3, 33, 13, 3, 13], 0)], [(0, 1, [13, 3, 43, 3, 43, 13, 13, 13])]
    )
    assert evaluate_detections(*paths).summary["AP50"] == 0


def test_the_overlap_is_shapelys(tmp_path):
    rng = np.random.default_rng(0)
    pairs = [(quadrilateral(rng), quadrilateral(rng)) for _ in range(300)]
    pairs += [(one, one[::-1]) for one, _ in pairs[:30]]
    objects = [(image, one, 0) for image, (one, _) in enumerate(pairs)]
    paths = files(tmp_path, 1, objects, [(image, 1, other) for image, (_, other) in enumerate(pairs)])
    truth = read_dataset(paths[0], fields=())
    scorer = Scorer(truth, get_protocol("dota").configured("rotated"))
    overlaps, _ = scorer.nearest(read_predictions(paths[1], truth).annotations, 0, np.ones(len(pairs), bool))
    np.testing.assert_allclose(overlaps[0].clip(0), [polygon_iou(*pair) for pair in pairs], atol=1e-12)


@pytest.mark.parametrize("task", [1, 2])
@pytest.mark.parametrize("seed", range(3))
def test_the_figure_follows_the_challenges_rules(tmp_path, task, seed):
    rng = np.random.default_rng(seed)
    objects = [(image % 4, quadrilateral(rng), int(rng.random() < 0.2)) for image in range(24)]
    found = [(i, rng.random(), corners + rng.normal(0, 3, 2)) for i, corners, _ in objects[:21] * 2]
    if task == 2:
        found = [(image, score, [shape.min(0), shape.max(0)]) for image, score, shape in found]

    # A prediction goes to its nearest object. A difficult one excuses it, and one already taken does not.
    iou, taken, hits = {1: polygon_iou, 2: pixel_iou}[task], set(), []
    for image, _, shape in sorted(found, key=lambda each: -each[1]):
        best, row = max((iou(shape, o[1]), row) for row, o in enumerate(objects) if o[0] == image)
        if best <= 0.5:
            hits.append(False)
        elif not objects[row][2]:
            hits.append(row not in taken)
            taken.add(row)
    precision = np.cumsum(hits) / np.arange(1, len(hits) + 1)
    recall = np.cumsum(hits) / sum(not difficult for *_, difficult in objects)
    expected = 100 * np.mean([precision[recall >= step * 0.1].max(initial=0) for step in range(11)])
    assert 0 < expected < 100
    assert evaluate_detections(*files(tmp_path, task, objects, found)).summary["AP50"] == pytest.approx(
        expected
    )
