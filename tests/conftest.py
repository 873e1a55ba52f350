import multiprocessing
import os
from pathlib import Path

import pytest

from tests.datasets import clean_catalogs, coco_root, coco_val_100  # noqa: F401
from tests.logs import own_loggers  # noqa: F401
from tests.stores import elsewhere, own_stores  # noqa: F401

# Workers must see what a test has patched. The fork server, Python's default from 3.14, keeps an older state.
if multiprocessing.get_start_method() == "forkserver":
    multiprocessing.set_start_method("fork", force=True)
# An S3 client without credentials would ask the cloud's metadata service, in whichever process it runs.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """No test, and no process that one starts, meets the user's cache or an earlier run's."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TOOLKIT_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("TOOLKIT_CACHE_GB", raising=False)
        patch.delenv("TOOLKIT_STORE_TABLES", raising=False)
        yield


@pytest.fixture(scope="session")
def real_datasets():
    """The folder that TOOLKIT_DATASETS names, if it holds coco_2017_val_100. The test skips otherwise."""
    root = Path(os.environ.get("TOOLKIT_DATASETS", "datasets")).resolve()
    if not (root / "coco/annotations/instances_val2017_100.json").exists():
        pytest.skip("TOOLKIT_DATASETS does not point at coco_2017_val_100")
    return root


@pytest.fixture(scope="session")
def real_sample(real_datasets):
    """Find a file or folder beside the real datasets, such as "predictions" or "exports", or skip."""

    def find(name):
        path = real_datasets.parent / name
        if not path.exists():
            pytest.skip(f"there is no {name} beside TOOLKIT_DATASETS")
        return path

    return find


@pytest.fixture(scope="session")
def detectron2_python():
    """The interpreter that DETECTRON2_PYTHON names, which has real Detectron2. The test skips without it."""
    return os.environ.get("DETECTRON2_PYTHON") or pytest.skip("DETECTRON2_PYTHON is not set")
