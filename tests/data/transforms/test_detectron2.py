import json
import pickle
import subprocess

import numpy as np
import pytest

from tests.data.transforms import scenarios


@pytest.fixture(scope="module")
def results(tmp_path_factory, detectron2_python):
    folder = tmp_path_factory.mktemp("scenarios")
    record = scenarios.write_record(folder)
    (folder / "record.json").write_text(json.dumps(record))
    subprocess.run([detectron2_python, scenarios.__file__, folder], check=True)
    return scenarios.run("toolkit", record), pickle.loads((folder / "detectron2.pickle").read_bytes())


def assert_same(ours, theirs, path):
    if isinstance(theirs, dict):
        assert ours.keys() == theirs.keys(), path
        for key in theirs:
            assert_same(ours[key], theirs[key], (*path, key))
        return
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), path
    if path[-1] == "sem_seg" and ("rotation" in path[0] or path[0] == "extent"):
        # Detectron2 pads with the label 0.
        ours = np.where((ours == 255) & (theirs == 0), theirs, ours)
    if ours.dtype.kind == "f":
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-4, err_msg=str(path))
    elif path[-1] == "image":
        assert abs(ours.astype(int) - theirs).max() <= 1, path
    elif path[-1] in ("sem_seg", "gt_masks") and "rotation" in path[0]:
        # The last bit of a sine decides the pixels whose centre lies on an edge.
        assert (ours != theirs).mean() < 1e-3, path
    elif path[-1] == "sem_seg" and path[0] == "extent":
        # Detectron2 blends the labels along their borders.
        assert (ours != theirs).mean() < 0.1, path
    else:
        np.testing.assert_array_equal(ours, theirs, err_msg=str(path))


@pytest.mark.parametrize("name", [*scenarios.AUGMENTATIONS, *scenarios.MAPPERS, "structures", "utilities"])
def test_equal_to_detectron2_from_the_same_seed(results, name):
    ours, theirs = results
    if name not in theirs:
        pytest.skip("Detectron2's environment has no OpenCV")
    assert_same(ours[name], theirs[name], (name,))
