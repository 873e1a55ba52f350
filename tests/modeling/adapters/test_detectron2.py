import importlib.util
import subprocess
from pathlib import Path

import pytest

from toolkit.modeling.adapters import Detectron2Model


def test_a_real_model_trains_and_is_scored(detectron2_python, tmp_path):
    if subprocess.run(
        [detectron2_python, "-c", "import toolkit._C as c; c.with_cuda"], cwd=tmp_path
    ).returncode:
        pytest.skip("toolkit is not installed in Detectron2's environment")
    script = Path(__file__).with_name("with_detectron2.py")
    done = subprocess.run([detectron2_python, script, tmp_path], capture_output=True, text=True, cwd=tmp_path)
    assert done.stdout.endswith("agreed\n"), done.stderr


@pytest.mark.skipif(importlib.util.find_spec("detectron2") is not None, reason="Detectron2 is installed")
def test_its_absence_is_explained():
    with pytest.raises(ImportError, match="Install Detectron2"):
        Detectron2Model(None)
