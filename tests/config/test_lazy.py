import builtins
import dataclasses
import enum
import pickle
from fractions import Fraction
from pathlib import Path

import cloudpickle
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from omegaconf import OmegaConf

from tests.stores import FolderHandler
from toolkit.config import LazyCall as L
from toolkit.config import LazyConfig, instantiate
from toolkit.config.instantiate import ConfigError
from toolkit.config.nodes import to_node
from toolkit.utils.file_io import PathManager


class Mode(enum.Enum):
    FAST = 1


@dataclasses.dataclass
class Shape:
    channels: int


def write(folder, **files):
    for name, text in files.items():
        path = folder / f"{name.replace('__', '/')}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")


def saved_and_loaded(cfg, folder):
    LazyConfig.save(cfg, folder / "saved.yaml")
    return LazyConfig.load(folder / "saved.yaml")


def test_a_python_file_gives_its_data_and_calls(tmp_path):
    write(tmp_path, a="import os\nsize = 3\n_hidden = {}\nopts = dict(b='${size}')\ndef f(): pass\nl = [1]")
    assert LazyConfig.load(tmp_path / "a.py") == {"size": 3, "opts": {"b": 3}, "l": [1]}
    size, function = LazyConfig.load(tmp_path / "a.py", ("size", "f"))
    assert (size, function()) == (3, None)
    with pytest.raises(KeyError, match="nearest names are: size"):
        LazyConfig.load(tmp_path / "a.py", "sise")


def test_relative_imports_reach_the_root_of_a_store(tmp_path, own_stores):
    write(
        tmp_path,
        base="lr = 1",
        main=(
            "from .base import lr\nfrom toolkit.config import LazyConfig\n"
            "again = LazyConfig.load_rel('base.py', 'lr')"
        ),
        runs__deep="from ..base import lr",
    )
    PathManager.register_handler(FolderHandler("data://", tmp_path))
    assert LazyConfig.load("data://main.py") == {"lr": 1, "again": 1}
    assert LazyConfig.load("data://runs/deep.py") == {"lr": 1}


def test_relative_imports_need_no_package_and_give_fresh_copies(tmp_path, monkeypatch):
    write(
        tmp_path,
        common__base="opts = dict(lr=1)",
        runs__other="from ..common.base import *\nopts.lr = 2",
        runs__main=(
            "from ..common.base import opts\nfrom .other import opts as other\nfrom ..common import base\n"
            "from toolkit.config import LazyConfig\n"
            "opts.lr += 10\nthird = base.opts\nfourth = LazyConfig.load_rel('other.py', 'opts')"
        ),
    )
    monkeypatch.chdir(tmp_path / "runs")
    original = builtins.__import__
    cfg = LazyConfig.load("main.py")
    assert [cfg[key].lr for key in ("opts", "other", "third", "fourth")] == [11, 2, 1, 2]
    assert builtins.__import__ is original


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a": "from .b import x"}, r"a\.py imports .*b\.py, which does not exist"),
        ({"a": "from .b import x", "b": ""}, r"imports 'x' from .*b\.py"),
        ({"a": "from .b import x", "b": "from .a import y"}, "import each other"),
        ({"a": "x = 1\ny = ("}, r"a\.py, line 2"),
    ],
)
def test_broken_files_are_named(tmp_path, files, message):
    write(tmp_path, **files)
    with pytest.raises(ConfigError, match=message):
        LazyConfig.load(tmp_path / "a.py")


def test_files_saved_on_windows(tmp_path):
    (tmp_path / "a.py").write_bytes("\ufeffo = dict(name='é')\r\n".encode())
    (tmp_path / "a.YML").write_bytes("\ufeffo:\r\n  name: é\r\n".encode())
    assert LazyConfig.load(tmp_path / "a.py") == LazyConfig.load(tmp_path / "a.YML") == {"o": {"name": "é"}}


def test_what_a_config_defines_can_go_to_another_process(tmp_path):
    write(
        tmp_path,
        a="from __future__ import annotations\nimport dataclasses\n"
        "@dataclasses.dataclass\nclass P:\n    n: int\no = dict(f=lambda n: P(n).n + 1)",
    )
    assert pickle.loads(cloudpickle.dumps(LazyConfig.load(tmp_path / "a.py").o.f))(1) == 2


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("3", 3),
        ("1e-4", 1e-4),
        ("true", True),
        ("None", None),
        ("null", None),
        ("coco_2017_val", "coco_2017_val"),
        ("'3'", "3"),
        ("no", "no"),
        ("12:30", "12:30"),
        ("a=b #c", "a=b #c"),
        ("C:\\data\\new", "C:\\data\\new"),
        ("", ""),
        ("[a, b, 1e-3]", ["a", "b", 1e-3]),
        ("[1, None]", [1, None]),
        ("{k: 1}", {"k": 1}),
        ("${other}", 9),
    ],
)
def test_override_values(text, value):
    cfg = LazyConfig.apply_overrides(to_node({"a": {"b": 0}, "other": 9}), [f"a.b={text}"])
    assert cfg.a.b == value
    assert isinstance(value, list | dict) or type(cfg.a.b) is type(value)


def test_overrides_reach_into_sequences_and_add_keys():
    cfg = to_node({"call": L(dict)(steps=[L(dict)(size=(1, 2))]), "train": {"out": "x", "max_iter": 1}})
    overrides = [
        "call.steps.0.size[1]=5",
        "call.step=1",
        "new.key=2",
        "train.out=2024_01",
        "+train.max_iters=3",
    ]
    LazyConfig.apply_overrides(cfg, overrides)
    assert list(cfg.call.steps[0].size) == [1, 5]
    assert (cfg.call.step, cfg.new.key) == (1, 2)
    assert cfg.train == {"out": "2024_01", "max_iter": 1, "max_iters": 3}


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.max_itr=5", "Did you mean train.max_iter"),
        ("trian.max_iter=5", "Did you mean train"),
        ("train.max_iter.x=5", "train.max_iter is 1, which has no keys"),
        ("sizes.2=5", "sizes is a list of 2"),
        ("sizes=[1,", "sizes: cannot be set"),
        ("train", "key.path=value"),
    ],
)
def test_bad_overrides_name_the_key_and_change_nothing(override, message):
    content = {"train": {"max_iter": 1}, "sizes": [1, 2]}
    cfg = to_node(content)
    with pytest.raises(ConfigError, match=message):
        LazyConfig.apply_overrides(cfg, [override])
    assert cfg == content


def test_a_saved_config_builds_the_same_objects(tmp_path):
    values = {
        "layer": torch.nn.ReLU,
        "maker": Fraction.from_float,
        "mode": Mode.FAST,
        "dtype": torch.float16,
        "path": Path("a/b"),
        "shape": Shape(3),
        "scalar": np.float32(0.5),
        "texts": ["1e3", "no", "007", "2020-01-01", "名前"],
        "ratio": L(Fraction)(numerator="${size}"),
        "by_id": {1: "a"},
    }
    cfg = to_node(
        {"size": 2, "all": L(dict)(**values), "arrays": [np.arange(3.0), torch.ones(2)], "todo": "???"}
    )
    loaded = saved_and_loaded(cfg, tmp_path)
    assert instantiate(loaded.all) == instantiate(cfg.all)
    array, tensor = instantiate(loaded.arrays)
    assert (array.dtype, array.tolist(), tensor.dtype, tensor.tolist()) == (
        float,
        [0, 1, 2],
        torch.float,
        [1, 1],
    )
    assert OmegaConf.is_missing(loaded, "todo")
    loaded.size = 5
    assert instantiate(loaded.all.ratio) == 5
    assert "torch.nn.ReLU" in (tmp_path / "saved.yaml").read_text(encoding="utf-8")


def test_a_part_of_a_config_is_saved_with_what_it_refers_to(tmp_path):
    cfg = to_node({"size": 2, "part": {"size": "${..size}", "text": r"\${kept}"}})
    loaded = saved_and_loaded(cfg.part, tmp_path)
    assert (loaded.size, loaded.text) == (2, "${kept}")


TEXT = st.text(st.characters(exclude_characters="$\\", exclude_categories=["Cs"]), max_size=8)
DATA = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=8,
)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(DATA)
def test_plain_data_survives_saving(tmp_path_factory, value):
    loaded = saved_and_loaded({"value": value}, tmp_path_factory.getbasetemp())
    assert repr(OmegaConf.to_container(loaded)) == repr({"value": value})


@pytest.mark.parametrize("value", [lambda: 0, object(), torch.nn.ReLU()])
def test_what_cannot_be_saved_is_named_and_the_old_file_stays(tmp_path, value):
    saved_and_loaded({"a": 1}, tmp_path)
    with pytest.raises(ConfigError, match=r"model\.heads\.1: .* cannot be saved"):
        LazyConfig.save(to_node({"model": L(dict)(heads=[0, value])}), tmp_path / "saved.yaml")
    assert LazyConfig.load(tmp_path / "saved.yaml") == {"a": 1}
    assert [path.name for path in tmp_path.iterdir()] == ["saved.yaml"]


def test_format_version_1_loads_and_a_later_one_is_refused(tmp_path):
    text = (
        "_format_version_: 1\nsize: 2\ncall:\n  _target_: builtins.dict\n  lr: 1e-4\n  n: ${size}\n"
        "  kind: !!python/name:fractions.Fraction ''\n  pair: !!python/tuple [1, 2]\n  at: !path a/b\n"
    )
    (tmp_path / "a.yaml").write_text(text)
    built = instantiate(LazyConfig.load(tmp_path / "a.yaml", "call"))
    assert list(built.pop("pair")) == [1, 2]
    assert built == {"lr": 1e-4, "n": 2, "kind": Fraction, "at": Path("a/b")}
    (tmp_path / "a.yaml").write_text(text.replace(": 1\n", ": 2\n", 1))
    with pytest.raises(ConfigError, match="format version 2"):
        LazyConfig.load(tmp_path / "a.yaml")


def test_to_py():
    cfg = to_node({"train": {"n": 1}, "ratio": L(Fraction)(numerator="${train.n}", tags=[{"a": "b"}])})
    expected = "cfg.train.n = 1\ncfg.ratio = fractions.Fraction(numerator=1, tags=[{'a': 'b'}])\n"
    assert LazyConfig.to_py(cfg) == expected
