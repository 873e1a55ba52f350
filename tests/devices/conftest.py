"""What the toolkit does beyond its kernels with a model or tensors on a device.

Each file here is a step of `make gpu`, so it needs only the toolkit's own dependencies, and skips what needs
more. Some test of each file must run without more.
"""

import pytest

from tests.devices.fixtures import cpu, cuda, deterministic, real_device, seeded  # noqa: F401
from toolkit.data.datasets.shapes import register_shapes


@pytest.fixture
def device(real_device):  # noqa: F811
    return real_device


@pytest.fixture
def shapes(tmp_path, clean_catalogs):
    """The name of a small dataset with boxes, polygons, keypoints and label maps."""
    return register_shapes("on_device", tmp_path, num_images=6).name
