import pytest
import shapely
import torch
from shapely import affinity

from tests.layers.helpers import FLOATS, rotated_boxes, spoiled, strided, torchvision_ops, upright_boxes
from toolkit.layers import pairwise_intersection, pairwise_ioa, pairwise_iou, pairwise_iou_rotated
from toolkit.layers.box_iou import box_overlap_reference
from toolkit.layers.rotated_boxes import box_iou_rotated_reference


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (1, 1), (300, 1), (131, 7), (33, 31), (70, 129)])
def test_upright_overlap_matches_reference_and_torchvision(device, shape):
    pairs = []
    for dtype in FLOATS:
        a, b = (upright_boxes(n).to(dtype) for n in shape)
        wide = [x if dtype is torch.float64 else x.float() for x in (a, b)]
        for kind, function in enumerate((pairwise_iou, pairwise_ioa, pairwise_intersection)):
            found = function(strided(a.to(device)), b.to(device)).cpu()
            assert torch.equal(found, box_overlap_reference(*wide, kind))
        pairs.append(wide)
    for wide in pairs:
        torch.testing.assert_close(box_overlap_reference(*wide), torchvision_ops().box_iou(*wide))


def test_a_large_matrix_matches_reference():
    for shape in (700, 1000), (40_000, 20), (9, 18_437):
        a, b = map(upright_boxes, shape)
        assert torch.equal(pairwise_iou(a, b), box_overlap_reference(a, b))


def test_many_rotated_columns_give_what_a_few_at_a_time_do():
    a, b = rotated_boxes(3), rotated_boxes(18_433)
    wanted = torch.cat([pairwise_iou_rotated(a, some) for some in b.split(5000)], 1)
    assert torch.equal(pairwise_iou_rotated(a, b), wanted)


@pytest.mark.parametrize(
    ("function", "make"), [(pairwise_ioa, upright_boxes), (pairwise_iou_rotated, rotated_boxes)]
)
def test_zeros_that_are_not_in_memory_overlap_nothing(function, make):
    boxes = make(6, 40)
    assert not function(boxes, torch._efficientzerotensor(boxes.shape)).any()


def test_upright_overlap_has_gradients():
    a, b = (upright_boxes(4, scene=40, dtype=torch.float64).requires_grad_() for _ in range(2))
    assert torch.autograd.gradcheck(pairwise_iou, (a, b))


def test_empty_and_non_finite_boxes_overlap_nothing(device):
    for function, good, empty in (
        (pairwise_iou, [0, 0, 9, 9], [[5, 5, 5, 5], [9, 9, 0, 0], [0, 9, 9, 0]]),
        (pairwise_iou_rotated, [5, 5, 9, 9, 30], [[5, 5, 0, 0, 0], [5, 5, -9, -9, 0], [5, 5, 9, 0, 30]]),
    ):
        wild = spoiled(torch.tensor([good]).float())
        boxes = torch.cat((torch.tensor(empty), wild, torch.tensor([good])))
        iou = function(boxes.to(device), boxes.to(device)).cpu()
        assert ((iou >= 0) & (iou <= 1)).all()
        unusable = ~boxes.isfinite().all(1) | (torch.arange(len(boxes)) < len(empty))
        assert not iou[unusable].any() and not iou[:, unusable].any() and iou[-1, -1] == 1


def shapely_iou(boxes1, boxes2):
    def outline(x, y, w, h, degrees):
        turned = affinity.rotate(shapely.box(-w / 2, -h / 2, w / 2, h / 2), -degrees, origin=(0, 0))
        return affinity.translate(turned, x, y)

    a, b = ([outline(*box) for box in boxes.tolist()] for boxes in (boxes1, boxes2))
    shared = torch.from_numpy(shapely.area(shapely.intersection([[p] for p in a], [b])))
    return shared / (boxes1[:, 2:4].prod(1)[:, None] + boxes2[:, 2:4].prod(1) - shared)


def test_rotated_iou_matches_reference_and_shapely(device):
    a, b = rotated_boxes(40, dtype=torch.float64), rotated_boxes(270, dtype=torch.float64)
    slivers = rotated_boxes(40, scene=20, dtype=torch.float64) * torch.tensor([1, 1, 20, 1e-4, 1])
    for first, second in (a, b), (slivers, slivers.flip(0) + 1e-5), (slivers, a), (a, slivers):
        found = pairwise_iou_rotated(first.to(device), strided(second.to(device))).cpu()
        wanted = shapely_iou(first, second)
        torch.testing.assert_close(found, wanted, rtol=0, atol=1e-9)
        torch.testing.assert_close(box_iou_rotated_reference(first, second), wanted, rtol=0, atol=1e-9)
        assert torch.equal(found == 0, wanted == 0)


def test_quarter_turns_of_whole_boxes_are_exact(device):
    boxes = rotated_boxes(80, scene=8, largest=8, dtype=torch.float64).round()
    quarters = torch.randint(-5, 5, (80,))
    sides = torch.where(quarters[:, None] % 2 == 1, boxes[:, 2:4].flip(1), boxes[:, 2:4])
    upright = torch.cat((boxes[:, :2] - sides / 2, boxes[:, :2] + sides / 2), 1)
    boxes[:, 4] = quarters * 90
    found = pairwise_iou_rotated(boxes.to(device), boxes.to(device)).cpu()
    torch.testing.assert_close(found, box_overlap_reference(upright, upright), rtol=1e-15, atol=0)


@pytest.mark.parametrize(
    ("first", "second", "iou"),
    [
        (
            (296.6620178222656, 458.73883056640625, 23.515729904174805, 47.677001953125, 0.08795166015625),
            (296.66201, 458.73882, 23.51573, 47.67702, 0.087951),
            0.999999,
        ),
        ((160, 153, 230, 23, -37), (190, 127, 80, 21, -46), 0),
        ((1, 1, 2, 2, 0), (1, 1, 2, 2, 45), 0.5**0.5),
        ((0, 0, 2e-20, 2e-20, 30), (0, 0, 1e-20, 1e-20, 70), 0.25),
        ((4e6, -8e6, 2, 2, 0), (4e6 + 1, -8e6, 2, 2, 180), 1 / 3),
        ((7, 7, 1e4, 1e-4, 33), (7, 7, 1e-4, 1e4, 123), 1),
    ],
)
def test_hard_rotated_pairs(device, first, second, iou):
    for dtype in FLOATS[:2]:
        boxes = torch.tensor([first, second], dtype=dtype, device=device)
        found = pairwise_iou_rotated(boxes, boxes)
        assert found.diagonal().tolist() == [1, 1]
        assert [found[0, 1].item(), found[1, 0].item()] == pytest.approx([iou, iou], abs=1e-6 if iou else 0)


def test_rotated_iou_is_continuous_near_identical_boxes(device):
    boxes = rotated_boxes(64, scene=1e4, dtype=torch.float64)
    for step in 1e-15, 1e-12, 1e-9, 1e-6:
        moved = boxes + step * torch.randn_like(boxes)
        iou = pairwise_iou_rotated(boxes.to(device), moved.to(device)).diagonal()
        assert iou.max() <= 1 and iou.min() >= 1 - 10 * step - 1e-11


def test_rotated_iou_of_no_boxes(device):
    boxes = rotated_boxes(3).to(device)
    assert pairwise_iou_rotated(boxes, boxes[:0]).shape == (3, 0)
    assert pairwise_iou_rotated(boxes[:0], boxes).shape == (0, 3)
