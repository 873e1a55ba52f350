import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("path", ["portable", "avx2"])
def test_narrower_vector_paths(path, tmp_path):
    """The path is chosen once in a process, so the tests of vector code run again in another."""
    here = Path(__file__).parent
    tests = [here / "annotations/test_rle.py", here / "io/test_label_png.py"]
    tests.append(f"{here}/annotations/formats/test_coco_json.py::test_numbers_are_rounded_as_python_does")
    tests.append(f"{here}/evaluation/segmentation/test_count_pairs.py")
    command = [sys.executable, "-m", "pytest", "-q", "--noconftest", f"--basetemp={tmp_path}/inner", *tests]
    subprocess.run(command, check=True, env={**os.environ, "TOOLKIT_VECTOR_PATH": path})
