import pytest
import torch

from tests.layers.helpers import rotated_boxes, run_in
from toolkit.structures import Boxes, Instances, RotatedBoxes, pairwise_iou_rotated
from toolkit.utils.errors import InputError


def test_it_is_a_container_like_boxes():
    boxes = RotatedBoxes([[5, 3, 4, 2, 90], [1, 1, 0, 2, 0]])
    assert isinstance(boxes, Boxes) and boxes.tensor.dtype is torch.float32
    assert boxes.area().tolist() == [8, 0] and boxes.nonempty().tolist() == [True, False]
    assert boxes.get_centers().tolist() == [[5, 3], [1, 1]]
    for made in boxes[0], boxes[boxes.nonempty()], boxes.clone()[:1], RotatedBoxes.cat([boxes[0]]).to("cpu"):
        assert type(made) is RotatedBoxes and made.tensor.tolist() == [[5, 3, 4, 2, 90]]
    assert RotatedBoxes.cat([]).tensor.shape == RotatedBoxes([]).tensor.shape == (0, 5)
    joined = Instances.cat([Instances((9, 9), boxes=boxes)] * 2)
    assert type(joined.boxes) is RotatedBoxes and len(joined) == 4
    with pytest.raises(InputError, match=r"\(N, 5\)"):
        RotatedBoxes(torch.zeros(2, 4))


def test_a_quarter_turn_swaps_the_sides():
    turned = RotatedBoxes([[5, 3, 4, 2, 90]])
    assert pairwise_iou_rotated(turned, RotatedBoxes([[5, 3, 2, 4, 0]])).item() == 1
    assert [turned.inside_box(size).item() for size in ((6, 7), (4, 7), (6, 5))] == [True, False, False]
    turned.scale(2, 3)
    assert turned.tensor[0].tolist() == pytest.approx([10, 9, 12, 4, 90])


def test_normalising_is_exact_and_leaves_the_given_tensor_alone():
    given = torch.zeros(8, 5)
    given[:, 4] = torch.tensor([1e-9, 33.3, 180, -180, 725, -180.00002, 179.99998, -900])
    boxes = RotatedBoxes(given)
    boxes.normalize_angles()
    angles = boxes.tensor[:, 4]
    assert torch.equal(angles[:2], given[:2, 4]) and angles[2:5].tolist() == [-180, -180, 5]
    assert ((angles >= -180) & (angles < 180)).all() and given[4, 4] == 725


def test_only_nearly_upright_boxes_are_clipped():
    boxes = RotatedBoxes([[0, 9, 4, 4, 360.5], [0, 9, 4, 4, 2]])
    boxes.clip((10, 20))
    assert boxes.tensor.tolist() == [[1, 8.5, 2, 3, 0.5], [0, 9, 4, 4, 2]]


# This covers ROIAlignRotated and pasting too, to spare other tests a Detectron2 process.
COMPARED = """
from {package}.layers import ROIAlignRotated, batched_nms_rotated, paste_masks_in_image
from {package}.structures import Boxes, RotatedBoxes, pairwise_iou_rotated
boxes, scaled, clipped = (RotatedBoxes(rows.clone()) for _ in range(3))
scaled.scale(0.7, 1.9)
clipped.clip((150, 170), 30)
out = [scaled.tensor, clipped.tensor, boxes.inside_box((150, 170), 5), pairwise_iou_rotated(boxes, scaled)]
out += [batched_nms_rotated(rows, rows[:, 0], rows[:, 1].long() % 2, 0.2)]
out += [ROIAlignRotated((3, 4), 0.1, n)(x, torch.nn.functional.pad(rows, (1, 0))) for n in (0, 2)]
out += [paste_masks_in_image(x[0], Boxes(rows[:3, :4].sort(1).values), (99, 120))]
"""


def test_matches_detectron2(detectron2_python):
    torch.manual_seed(0)
    given = {"rows": rotated_boxes(80), "x": torch.rand(1, 3, 18, 18)}
    ours = dict(given, torch=torch)
    exec(COMPARED.format(package="toolkit"), ours)
    wanted = run_in(detectron2_python, COMPARED.format(package="detectron2"), **given)
    torch.testing.assert_close(ours["out"], wanted, rtol=1e-5, atol=1e-4)


def test_gradients_flow_through_scaling_and_clipping():
    given = torch.tensor([[5.0, 5, 2, 3, 0.0], [5, 5, 2, 3, 30]], requires_grad=True)
    boxes = RotatedBoxes(given.clone())
    boxes.scale(2, 2)
    boxes.clip((99, 99))
    [grad] = torch.autograd.grad(boxes.tensor.sum(), given)
    torch.testing.assert_close(grad, torch.tensor([[2.0, 2, 2, 2, 1]] * 2))
