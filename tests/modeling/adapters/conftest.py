import pytest

from toolkit.data import DatasetCatalog, DatasetMapper, MetadataCatalog
from toolkit.data import transforms as T
from toolkit.data.datasets.shapes import register_shapes


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    register_shapes("adapted", tmp_path_factory.mktemp("adapters"), num_images=6)
    yield "adapted"
    DatasetCatalog.remove("adapted")
    MetadataCatalog.remove("adapted")


@pytest.fixture
def samples(shapes):
    """A wide and a tall image, halved, as a mapper with the given options yields them."""

    def make(**options):
        records = sorted(DatasetCatalog.get(shapes), key=lambda record: record["height"])
        defaults = {"is_train": True, "image_format": "BGR", "augmentations": [T.ResizeShortestEdge(64)]}
        return list(map(DatasetMapper(**defaults | options), (records[0], records[-1])))

    return make
