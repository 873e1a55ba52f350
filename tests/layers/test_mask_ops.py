import pytest
import torch

from tests.layers.helpers import FLOATS, spoiled, strided, upright_boxes
from toolkit.layers import paste_masks_in_image
from toolkit.layers.mask_ops import paste_masks_reference
from toolkit.structures import Boxes


@pytest.mark.parametrize("threshold", [0.5, 0.1, 0.0, -1.0])
@pytest.mark.parametrize("mask_shape", [(28, 28), (1, 1), (3, 7)])
def test_matches_reference(device, threshold, mask_shape):
    boxes = torch.cat((upright_boxes(8, scene=90, largest=200), upright_boxes(5, scene=60, largest=6)))
    masks = torch.rand(13, *mask_shape)
    wanted = paste_masks_reference(masks.double(), boxes.double(), 70, 150, threshold)
    for dtype in FLOATS[:2]:
        found = paste_masks_in_image(
            strided(masks.to(device, dtype)), Boxes(boxes.to(device)), (70, 150), threshold
        )
        assert found.dtype is wanted.dtype
        # Only a value within rounding of a step may fall on its other side.
        errors = (found.cpu().int() - wanted.int()).abs()
        assert errors.max() <= 1 and errors.sum() <= (30 if dtype is torch.float32 else 0)


def test_a_mask_of_the_size_of_its_box_is_copied(device):
    masks = torch.rand(1, 5, 7, device=device) > 0.5
    for dtype in *FLOATS, torch.bool:
        image = paste_masks_in_image(masks.to(dtype), torch.tensor([[2, 3, 9, 8]], device=device), (10, 10))
        assert torch.equal(image[:, 3:8, 2:9], masks) and image.sum() == masks.sum()


def test_wild_and_empty_boxes(device):
    boxes = torch.cat((spoiled(torch.tensor([[1.0, 1, 8, 8]])), torch.tensor([[3.0, 3, 3, 9], [9, 9, 1, 1]])))
    image = paste_masks_in_image(
        torch.ones(len(boxes), 4, 4, device=device), boxes.to(device), (10, 12)
    ).cpu()
    assert not image[~boxes.isfinite().all(1)].any() and not image[-2:].any()
    for count, shape in (0, (10, 12)), (2, (0, 12)):
        image = paste_masks_in_image(torch.ones(count, 4, 4, device=device), boxes[:count].to(device), shape)
        assert image.shape == (count, *shape) and image.dtype is torch.bool
