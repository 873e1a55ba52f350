"""Names that projects import from Detectron2's data modules, and that the toolkit itself has no use for."""

import io

import numpy as np
import pytest
from PIL import ExifTags, Image

from toolkit.data import detection_utils as utils
from toolkit.data import samplers
from toolkit.data.samplers import distributed_sampler, grouped_batch_sampler


@pytest.mark.parametrize("orientation", range(10))
def test_exif_orientation_is_applied_as_in_read_image(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(np.arange(18, dtype=np.uint8).reshape(2, 3, 3)).save(
        file := io.BytesIO(), "PNG", exif=exif
    )
    turned = utils._apply_exif_orientation(Image.open(file))
    np.testing.assert_array_equal(turned, utils.read_image(file.getvalue(), "RGB"))


def test_damaged_exif_data_is_ignored():
    image = Image.new("RGB", (3, 2))
    image.info["exif"] = b"Exif\0\0nonsense"
    assert utils._apply_exif_orientation(image).size == (3, 2)


def test_sampler_modules():
    assert distributed_sampler.TrainingSampler is samplers.TrainingSampler
    assert grouped_batch_sampler.GroupedBatchSampler is samplers.GroupedBatchSampler
