import importlib
import os
import pydoc
import subprocess
import sys

import pytest

from toolkit.cli import main
from toolkit.utils.absent import advice_on
from toolkit.utils.aliases import alias_package

SCRIPT = """
import multiprocessing, subprocess, sys
import detectron2.utils.registry as theirs
import toolkit.utils.registry as ours

def work():
    print("worker", theirs is ours)

if __name__ == "__main__":
    print(sys.argv[1:], theirs is ours, ours.__spec__.name)
    worker = multiprocessing.get_context("spawn").Process(target=work)
    worker.start()
    worker.join()
    subprocess.run([sys.executable, "-c", "import detectron2; print(detectron2.__name__)"])
    import beside
    sys.exit(7)
"""


def toolkit_run(*arguments, **options):
    command = [sys.executable, "-u", "-m", "toolkit", "run", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **options)


def test_a_script_and_its_processes_get_our_modules(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    (tmp_path / "beside.py").write_text("print('beside')")
    (tmp_path / "detectron2").mkdir()  # as an empty git submodule leaves it
    arguments = ["--", "-h", "--num-gpus", "2", "-m", "a b"]
    done = toolkit_run(tmp_path / "train.py", *arguments)
    lines = [f"{arguments} True toolkit.utils.registry", "worker True", "toolkit", "beside"]
    assert (done.stdout.splitlines(), done.stderr, done.returncode) == (lines, "", 7)


def test_a_module_that_stops_at_an_absent_name(tmp_path):
    (tmp_path / "deploy.py").write_text("from detectron2.export import TracingAdapter")
    done = toolkit_run("-m", "deploy", cwd=tmp_path)
    assert done.returncode == 1 and "deploy.py" in done.stderr
    assert "The toolkit has no `export`. Export the network with" in done.stderr.splitlines()[-1]


def test_what_cannot_run_is_refused(tmp_path, capsys):
    script = tmp_path / "train.py"
    assert main(["run"]) == 1 and "Name a script" in capsys.readouterr().err
    assert main(["run", str(script)]) == 1 and "train.py: No such file" in capsys.readouterr().err
    script.touch()
    (tmp_path / "pycocotools.py").touch()
    assert main(["run", str(script)]) == 1 and "pycocotools.py in place of" in capsys.readouterr().err


@pytest.fixture
def second_name(monkeypatch):
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    alias_package("second", "toolkit")
    yield
    for name in [name for name in sys.modules if name.partition(".")[0] == "second"]:
        del sys.modules[name]


@pytest.mark.parametrize("name", ["layers.nms", "layers.roi_align", "config.instantiate"])
def test_a_module_does_not_hide_the_function_of_its_name(second_name, name):
    package, function = name.split(".")
    module = importlib.import_module(f"second.{name}")
    assert module is sys.modules[f"toolkit.{name}"]
    assert getattr(sys.modules[f"toolkit.{package}"], function) is getattr(module, function)


@pytest.mark.parametrize(
    ("code", "advice"),
    [
        ("import second.modeling; second.modeling.ViT", "no `modeling.ViT`. Take the network from timm"),
        ("from second.modeling.roi_heads.fast_rcnn import FastRCNNOutputLayers", "no complete detector"),
        ("from second.utils.comm import get_ranks", "The nearest names are: get_rank"),
        ("import second.structures; second.structures.Boxs", "The nearest names are: Boxes"),
        ("from os import absent", None),
        ("import absent", None),
        ("(1).absent", None),
    ],
)
def test_advice_on_absent_names(second_name, code, advice):
    with pytest.raises((ImportError, AttributeError)) as caught:
        exec(code, {})
    found = advice_on(caught.value)
    assert advice in found if advice else found is None


@pytest.mark.parametrize("package", ["toolkit", "second"])
@pytest.mark.parametrize(
    ("code", "advice"),
    [
        ("from {}.modeling import ViT", "no `modeling.ViT`. Take the network from timm"),
        ("from {}.modeling.meta_arch.rcnn import GeneralizedRCNN", "adapters.Detectron2Model"),
        ("import {}.tracking.base_tracker", "no `tracking`. It has no trackers"),
    ],
)
def test_an_import_of_what_is_out_of_scope_advises_by_itself(second_name, package, code, advice):
    with pytest.raises(ModuleNotFoundError, match=advice):
        exec(code.format(package), {})


def test_programs_can_still_ask_for_names():
    assert not hasattr(importlib.import_module("toolkit.modeling"), "GeneralizedRCNN")
    assert not hasattr(importlib.import_module("toolkit.evaluation"), "rpn")
    assert callable(pydoc.locate("toolkit.modeling.build_box_head"))


def test_renamed_imports_get_advice_under_plain_python():
    code = "from toolkit.utils.errors import InputErorr"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "The nearest names are: InputError" in done.stderr.splitlines()[-1]


def test_projects_find_the_same_datasets(tmp_path):
    (tmp_path / "root.py").write_text("import os; print(os.environ['DETECTRON2_DATASETS'])")
    done = toolkit_run(tmp_path / "root.py", env=os.environ | {"TOOLKIT_DATASETS": "here"})
    assert done.stdout == "here\n"
