import shutil
import subprocess
import sys
from pathlib import Path

import toolkit


def test_an_unbuilt_checkout_says_so(tmp_path):
    (tmp_path / "toolkit/_C").mkdir(parents=True)
    shutil.copy(toolkit.__file__, tmp_path / "toolkit")
    command = [sys.executable, "-S", "-E", "-c", "import toolkit"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert f"{Path(tmp_path, 'toolkit')} is source code whose native module is not built" in done.stderr
