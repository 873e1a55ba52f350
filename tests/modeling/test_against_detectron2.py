import pickle
import subprocess

import numpy as np
import pytest

from tests.modeling import scenario


@pytest.fixture(scope="module")
def theirs(detectron2_python, tmp_path_factory):
    path = tmp_path_factory.mktemp("blocks") / "seen.pkl"
    done = subprocess.run([detectron2_python, scenario.__file__, path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return pickle.loads(path.read_bytes())


def assert_same(ours, theirs, where):
    if isinstance(theirs, dict):
        assert list(ours) == list(theirs), where
        for key in theirs:
            assert_same(ours[key], theirs[key], f"{where}/{key}")
    elif isinstance(theirs, list):
        assert len(ours) == len(theirs), where
        for index, pair in enumerate(zip(ours, theirs, strict=True)):
            assert_same(*pair, f"{where}/{index}")
    elif isinstance(theirs, np.ndarray):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5, err_msg=where, strict=True)
    else:
        assert ours == (pytest.approx(theirs) if isinstance(theirs, float) else theirs), where


@pytest.mark.parametrize("part", scenario.PARTS)
def test_same_keys_and_numbers(theirs, part):
    assert_same(scenario.observe("toolkit", part), theirs[part.__name__], part.__name__)


def test_colours_differ_only_by_opencvs_rounding_of_hues(theirs):
    errors = np.abs(scenario.observe("toolkit", scenario.colours).astype(int) - theirs["colours"])
    assert errors.mean() < 1
    assert errors.max() <= 12
