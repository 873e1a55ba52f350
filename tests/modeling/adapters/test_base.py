import albumentations as A
import numpy as np
import pytest
import torch
from torchvision.transforms import v2

from toolkit.data import DatasetMapper
from toolkit.modeling.adapters.base import Adapter
from toolkit.utils.errors import InputError


def test_no_predictions_are_made_on_a_cropped_or_padded_image():
    adapter, image = Adapter(torch.nn.Identity(), [0], "RGB").eval(), torch.zeros(3, 4, 4)
    assert adapter.rgb({"image": image, "reframed": False}).shape == (3, 4, 4)
    with pytest.raises(InputError, match="only resize"):
        adapter.rgb({"image": image, "reframed": True})


def mapped(step, dtype):
    mapper = DatasetMapper(True, augmentations=[step], image_format="RGB")
    return mapper({"image": np.full((4, 4, 3), 200, dtype)})


@pytest.mark.parametrize(
    ("step", "dtype"),
    [
        (A.Normalize(), np.uint8),
        (A.ToFloat(), np.uint8),
        (A.Compose([A.HorizontalFlip(), A.Normalize()]), np.float32),
        (v2.ToDtype(torch.float32, scale=True), np.uint8),
        (v2.Compose([v2.Normalize([100] * 3, [50] * 3)]), np.float32),
    ],
)
def test_an_image_that_a_pipeline_has_scaled_is_not_scaled_again(step, dtype):
    with pytest.raises(InputError, match="Leave Normalize"):
        Adapter(torch.nn.Identity(), [0], "RGB").rgb(mapped(step, dtype))


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize("step", [A.HorizontalFlip(), v2.RandomHorizontalFlip()])
def test_an_image_that_a_pipeline_has_only_moved_is_taken(step, dtype):
    assert (Adapter(torch.nn.Identity(), [0], "RGB").rgb(mapped(step, dtype)) == 200).all()
