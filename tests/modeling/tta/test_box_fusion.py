import numpy as np
import pytest
import torch

from toolkit.layers.box_iou import box_overlap_reference
from toolkit.layers.rotated_boxes import box_iou_rotated_reference
from toolkit.modeling import weighted_boxes_fusion


def noisy_views(seed):
    rng = np.random.default_rng(seed)
    count = rng.integers(1, 40)
    centres, halves = rng.uniform(0.3, 0.7, (count, 2)), rng.uniform(0.05, 0.2, (count, 2))
    objects, classes = np.hstack([centres - halves, centres + halves]), rng.integers(0, 3, count)
    picks = [rng.integers(0, count, rng.integers(0, 50)) for _ in range(rng.integers(1, 5))]
    boxes = [objects[rows] + rng.uniform(-0.03, 0.03, (len(rows), 4)) for rows in picks]
    return boxes, [rng.uniform(0, 1, len(rows)) for rows in picks], [classes[rows] for rows in picks]


@pytest.mark.parametrize("conf_type", ["avg", "max"])
def test_equal_to_ensemble_boxes(conf_type):
    peer = pytest.importorskip("ensemble_boxes")
    for seed in range(40):
        views = noisy_views(seed)
        weights = [None, [0.5 + view for view in range(len(views[0]))]][seed % 2]
        options = weights, [0.55, 0.3, 0.7][seed % 3], [0, 0.2][seed % 5 == 0], conf_type
        fused = weighted_boxes_fusion(
            *([torch.from_numpy(view) for view in part] for part in views), *options
        )
        for ours, theirs in zip(fused, peer.weighted_boxes_fusion(*views, *options), strict=False):
            np.testing.assert_allclose(ours.numpy(), theirs, atol=1e-5)


def fuse(boxes, scores, **options):
    boxes, scores = torch.tensor(boxes), torch.tensor(scores)
    return weighted_boxes_fusion(
        boxes.split(1), scores.split(1), torch.zeros(len(scores), 1).long(), **options
    )


def test_members_and_dropped_boxes():
    boxes = [[50, 0, 60, 9], [0, 0, 10, 10], [5, 5, 5, 9], [0, 0, 14, 10], [0, 0, torch.nan, 9]]
    fused = fuse(boxes, [0.5, 0.2, 1, 0.6, 1])
    torch.testing.assert_close(fused.boxes, torch.tensor([[0.0, 0, 13, 10], [50, 0, 60, 9]]))
    torch.testing.assert_close(fused.scores, torch.tensor([0.8, 0.5]) / 5)
    assert (fused.leaders.tolist(), fused.fused_into.tolist()) == ([3, 0], [1, 0, -1, 0, -1])


def test_a_views_duplicates_need_not_lower_a_score():
    scores = [torch.tensor([0.01, 0.9, 0.02]), torch.tensor([0.6]), torch.zeros(0)]
    given = (
        [torch.tensor([0.0, 0, 9, 9]).expand(len(s), 4) for s in scores],
        scores,
        [s.long() for s in scores],
    )
    assert weighted_boxes_fusion(*given).scores.item() == pytest.approx(1.53 / 4)
    assert weighted_boxes_fusion(*given, conf_type="view_avg").scores.item() == pytest.approx(1.5 / 3)


def test_rotated_boxes_are_averaged_however_they_are_spelt():
    fused = fuse(
        [[9.0, 9, 40, 10, 178], [9, 9, 10, 40, 92], [9, 9, 40, 10, -174], [9, 9, 40, 10, 90]], [0.5] * 4
    )
    torch.testing.assert_close(fused.boxes, torch.tensor([[9.0, 9, 40, 10, 182], [9, 9, 40, 10, 90]]))


def test_nothing_and_scores_of_zero():
    fused = weighted_boxes_fusion([torch.zeros(0, 4)], [torch.zeros(0)], [torch.zeros(0).long()])
    assert (fused.boxes.shape, fused.classes.dtype) == ((0, 4), torch.int64)
    assert fuse([[0.0, 0, 1, 1]] * 2, [0.0, 0]).boxes.tolist() == [[0, 0, 1, 1]]


@pytest.mark.parametrize("options", [{"weights": [1, 1]}, {"weights": [0]}, {"conf_type": "sum"}])
def test_bad_options(options):
    with pytest.raises(ValueError):
        fuse([[0.0, 0, 1, 1]], [1.0], **options)


@pytest.mark.parametrize("threshold", [0, 0.15, 0.5, 0.55])
@pytest.mark.parametrize("rotated", [False, True])
def test_a_crowd_is_clustered_as_by_comparing_all_pairs(rotated, threshold):
    """Scores of 0 keep each cluster where its first box is."""
    torch.manual_seed(0)
    centres, sides = torch.rand(600, 2).double() * 100, 2 * 25 ** torch.rand(600, 2).double()
    parts = (
        (centres, sides, torch.rand(600, 1) * 360) if rotated else (centres - sides / 2, centres + sides / 2)
    )
    boxes = torch.cat(parts, 1)
    fused = weighted_boxes_fusion([boxes], [torch.zeros(600)], [torch.zeros(600).long()], None, threshold)
    iou = (box_iou_rotated_reference if rotated else box_overlap_reference)(boxes, boxes).numpy()
    leaders, expected = [], []
    for row, overlaps in enumerate(iou):
        if overlaps[leaders].max(initial=0) <= threshold:
            leaders.append(row)
        expected.append(leaders[overlaps[leaders].argmax()])
    assert fused.leaders[fused.fused_into].tolist() == expected
