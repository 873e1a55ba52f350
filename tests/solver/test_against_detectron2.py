import numpy as np

from tests.processes import printed_json
from tests.solver import scenario


def test_same_results(detectron2_python):
    theirs = printed_json(detectron2_python, scenario.__file__, "detectron2")
    for name, ours in scenario.observe("toolkit").items():
        np.testing.assert_allclose(ours, theirs[name], 1e-6, 1 if name == "pixels" else 1e-6, err_msg=name)
