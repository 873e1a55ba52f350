import copy
import pickle

import numpy as np
import pytest

from toolkit.data import DatasetCatalog, Metadata, MetadataCatalog
from toolkit.utils.errors import InputError

pytestmark = pytest.mark.usefixtures("clean_catalogs")


def test_register_get_and_remove():
    DatasetCatalog.register("mine", lambda: [{"file_name": "a.jpg"}])
    assert DatasetCatalog.get("mine") == [{"file_name": "a.jpg"}] and DatasetCatalog.get_table("mine") is None
    assert "mine" in DatasetCatalog.list()
    with pytest.raises(InputError, match="already registered"):
        DatasetCatalog.register("mine", list)
    with pytest.raises(TypeError, match="function"):
        DatasetCatalog.register("other", [])
    DatasetCatalog.remove("mine")
    assert "mine" not in DatasetCatalog and DatasetCatalog.pop("mine", None) is None


def test_an_unknown_name_gets_the_nearest():
    with pytest.raises(KeyError, match="nearest names are: coco_2017_val,"):
        DatasetCatalog.get("coco_2017_vall")


def test_metadata_is_set_once():
    metadata = MetadataCatalog.get("mine").set(thing_classes=["a"], weights=np.ones(2))
    assert MetadataCatalog.get("mine") is metadata and metadata.name == "mine"
    metadata.set(thing_classes=["a"], weights=np.ones(2))
    with pytest.raises(InputError, match=r"already \['a'\] and cannot become \['b'\]"):
        metadata.thing_classes = ["b"]
    with pytest.raises(AttributeError, match="no 'colors'; it has thing_classes, weights"):
        metadata.colors  # noqa: B018
    assert metadata.get("colors", 3) == 3
    del metadata.weights
    assert metadata.as_dict() == {"name": "mine", "thing_classes": ["a"]}
    assert pickle.loads(pickle.dumps(metadata)) == copy.deepcopy(metadata) == metadata != Metadata()
