import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import toolkit


def test_an_unbuilt_checkout_says_so(tmp_path):
    (tmp_path / "toolkit/_C").mkdir(parents=True)
    shutil.copy(toolkit.__file__, tmp_path / "toolkit")
    command = [sys.executable, "-S", "-E", "-c", "import toolkit"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert f"{Path(tmp_path, 'toolkit')} is source code whose native module is not built" in done.stderr


def test_every_module_imports_where_torch_has_no_torchscript():
    program = """
        import pkgutil, torch, toolkit
        vars(torch.jit).pop("script", None)
        for module in pkgutil.walk_packages(toolkit.__path__, "toolkit."):
            if "stand_ins" not in module.name:
                __import__(module.name)
        assert not hasattr(torch.jit, "script")

        import toolkit.cli.stand_ins.detectron2
        from fvcore.nn import sigmoid_focal_loss, sigmoid_focal_loss_jit
        assert sigmoid_focal_loss_jit is torch.jit.script(sigmoid_focal_loss) is sigmoid_focal_loss
    """
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(program)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
