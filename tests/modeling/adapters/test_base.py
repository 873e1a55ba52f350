import pytest
import torch

from toolkit.modeling.adapters.base import Adapter
from toolkit.utils.errors import InputError


def test_no_predictions_are_made_on_a_cropped_or_padded_image():
    adapter, image = Adapter(torch.nn.Identity(), [0], "RGB").eval(), torch.zeros(3, 4, 4)
    assert adapter.rgb({"image": image, "reframed": False}).shape == (3, 4, 4)
    with pytest.raises(InputError, match="only resize"):
        adapter.rgb({"image": image, "reframed": True})
