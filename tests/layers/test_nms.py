import pytest
import torch

from tests.layers.helpers import FLOATS, rotated_boxes, spoiled, strided, torchvision_ops, upright_boxes
from toolkit.layers import batched_nms, batched_nms_rotated, nms, nms_rotated, pairwise_iou_rotated
from toolkit.layers.nms import nms_reference


@pytest.mark.parametrize(
    ("count", "scene", "threshold"),
    [(0, 9, 0.5), (1, 9, 0.5), (100, 99, 0.0), (100, 99, 1.0), (1024, 300, 0.3), (2100, 900, 0.2)],
)
def test_nms_matches_torchvision(device, count, scene, threshold):
    boxes, scores = upright_boxes(count, scene), torch.randn(count)
    boxes[::97, 2:] += 300
    found = nms(strided(boxes.to(device)), strided(scores.to(device)), threshold)
    assert found.dtype is torch.int64
    assert torch.equal(found.cpu(), torchvision_ops().nms(boxes.double(), scores.double(), threshold))


@pytest.mark.parametrize("classes", [1, 7, 3000])
def test_batched_nms_matches_torchvision(real_device, classes):
    boxes, scores = upright_boxes(8000, 500, dtype=torch.float64), torch.randperm(8000).double()
    idxs = torch.randint(classes, (8000,))
    found = batched_nms(boxes.to(real_device), scores.to(real_device), idxs.to(real_device), 0.4)
    assert torch.equal(found.cpu(), torchvision_ops().batched_nms(boxes, scores, idxs, 0.4))


@pytest.mark.parametrize("threshold", [-0.1, 0.0, 0.25, 0.5])
def test_nms_matches_reference_with_ties_and_wild_values(device, threshold):
    for make, plain, batched in (
        (upright_boxes, nms, batched_nms),
        (rotated_boxes, nms_rotated, batched_nms_rotated),
    ):
        boxes = make(120, scene=12, largest=9)
        boxes = boxes.round() if make is upright_boxes else boxes
        wild = spoiled(boxes)
        boxes = torch.cat((boxes, wild if make is upright_boxes else wild[~wild.isfinite().all(1)]))
        choices = torch.tensor([-float("inf"), -1.0, -0.0, 0.0, 0.5, float("inf"), float("nan")])
        scores, idxs = choices[torch.randint(7, boxes.shape[:1])], torch.randint(-1, 2, boxes.shape[:1])
        given = [x.to(device) for x in (boxes, scores, idxs)]
        assert torch.equal(plain(*given[:2], threshold).cpu(), nms_reference(boxes, scores, None, threshold))
        assert torch.equal(batched(*given, threshold).cpu(), nms_reference(boxes, scores, idxs, threshold))


def test_many_rotated_boxes_are_kept_unless_a_kept_one_covers_them(device):
    boxes, idxs = rotated_boxes(1100, scene=400), torch.randint(2, (1100,))
    iou = pairwise_iou_rotated(boxes.double(), boxes)
    covers = ((iou > 0.2) & (idxs[:, None] == idxs)).triu(1)
    kept = torch.zeros(1100, dtype=torch.bool)
    kept[
        batched_nms_rotated(boxes.to(device), -torch.arange(1100, device=device), idxs.to(device), 0.2).cpu()
    ] = True
    assert torch.equal(kept, ~covers[kept].any(0))


@pytest.mark.parametrize("threshold", [0.0, 0.05, 0.3, 0.7, 0.95])
@pytest.mark.parametrize("rotated", [False, True])
def test_no_pair_of_thin_tiny_or_huge_boxes_is_missed(rotated, threshold):
    boxes = rotated_boxes(300, scene=300, dtype=torch.float64)
    boxes[:, 2:4] = 400 ** torch.rand(300, 2)
    # Copies that slide or shrink along a side, or turn a little, so that many pairs are near each limit.
    boxes = boxes.repeat(4, 1)
    slide, shrink, turn = (torch.rand(3, 1200) ** 2 * (torch.rand(3, 1200) > 0.5)).double()
    boxes[::2, 4] = 0
    boxes[:, 0] += slide * boxes[:, 2] + 1e6
    boxes[:, 2] *= 1 - shrink
    boxes[:, 4] += turn * 20
    if not rotated:
        boxes = torch.cat((boxes[:, :2] - boxes[:, 2:4] / 2, boxes[:, :2] + boxes[:, 2:4] / 2), 1)
    suppress, iou = (nms_rotated, pairwise_iou_rotated) if rotated else (nms, torchvision_ops().box_iou)
    kept = torch.zeros(1200, dtype=torch.bool)
    kept[suppress(boxes, -torch.arange(1200), threshold)] = True
    assert torch.equal(kept, ~(iou(boxes, boxes) > threshold).triu(1)[kept].any(0))


def test_every_nan_is_the_best_score(device):
    # Enough of them for torch to choose its radix sort.
    scores = torch.rand(5000)
    scores[[7, 4000]] = torch.tensor([-torch.nan, torch.nan])
    boxes = torch.tensor([[0.0, 0, 1, 1]]).expand(5000, 4)
    assert nms(boxes.to(device), scores.to(device), 0.5).tolist() == [7]


def test_a_chain_in_which_each_box_depends_on_the_last(device):
    left = torch.arange(1100.0, device=device) if device == "cuda" else torch.arange(70.0)
    boxes = torch.stack((left, left * 0, left + 4, left * 0 + 1), 1)
    assert nms(boxes, -left, 0.5).tolist() == list(range(0, len(left), 2))


def test_float_type_origin_and_class_ids_make_no_difference(device):
    # Whole numbers this small are exact in every type, and many pairs lie right on the threshold.
    boxes = upright_boxes(300, scene=30, largest=12).round().to(device)
    scores, idxs = torch.randint(200, (300,), device=device), torch.randint(4, (300,), device=device)
    wanted = batched_nms(boxes, scores, idxs, 0.3)
    assert 50 < len(wanted) < 290
    for dtype in FLOATS:
        assert torch.equal(batched_nms(boxes.to(dtype), scores.to(dtype), idxs.to(dtype) / 4, 0.3), wanted)
    for shift in -1000, 4e6:
        assert torch.equal(batched_nms(boxes + shift, scores, idxs, 0.3), wanted)
    for large in idxs + 2**62, idxs * -(2**60), idxs.int() + 2**30:
        assert torch.equal(batched_nms(boxes, scores, large, 0.3), wanted)


def test_boxes_too_close_for_float32_to_tell_apart(device):
    boxes = upright_boxes(200, scene=60, dtype=torch.float64).to(device)
    scores = torch.rand(200, dtype=torch.float64, device=device)
    assert torch.equal(nms(boxes * 1e-6 + 1e3, scores * 1e-9 + 1, 0.3), nms(boxes, scores, 0.3))


def test_whole_numbers_too_large_for_float32(device):
    boxes, scores = upright_boxes(100, scene=60).long().to(device), torch.randperm(100, device=device)
    assert torch.equal(nms(boxes + 2**40, scores + 2**40, 0.3), nms(boxes.float(), scores.float(), 0.3))
