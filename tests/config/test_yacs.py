import json

import pytest

from tests.processes import printed_json
from toolkit.config import CfgNode, configurable, get_cfg, global_cfg, set_global_cfg
from toolkit.config.defaults import _C


class Head:
    @configurable
    def __init__(self, classes, width=1, name="head"):
        self.values = (classes, width, name)

    @classmethod
    def from_config(cls, cfg, scale=1):
        return {"classes": cfg.CLASSES, "width": 2 * scale}


class WideHead(Head):
    @configurable
    def __init__(self, *, depth, **kwargs):
        super().__init__(**kwargs)
        self.depth = depth

    @classmethod
    def from_config(cls, cfg):
        return {**super().from_config(cfg, 10), "depth": 4}


def test_a_class_takes_arguments_or_a_config():
    cfg = CfgNode({"CLASSES": 3})
    assert Head(5, name="a").values == (5, 1, "a")
    assert Head(cfg).values == (3, 2, "head")
    assert Head(cfg, 4).values == Head(cfg=cfg, scale=4).values == (3, 8, "head")
    assert Head(cfg, classes=9, name="b").values == (9, 2, "b")
    assert WideHead(cfg).values == (3, 20, "head")


def test_a_function_takes_arguments_or_a_config():
    @configurable(from_config=lambda cfg: {"a": cfg.A, "b": 1})
    def add(a, b):
        return a + b

    cfg = CfgNode({"A": 10})
    assert (add(1, 2), add(cfg), add(cfg, b=5), add.from_config(cfg)["a"]) == (3, 11, 15, 10)


def test_misuse_is_explained():
    class Bare:
        @configurable
        def __init__(self, a): ...

    with pytest.raises(TypeError, match="Bare needs a classmethod from_config"):
        Bare(CfgNode())
    with pytest.raises(TypeError, match="on __init__"):
        configurable(len)


def test_a_detectron2_file_with_a_base_merges(tmp_path):
    (tmp_path / "base.yaml").write_text("MODEL:\n  RESNETS:\n    DEPTH: 50\nDATASETS:\n  TRAIN: ('a',)\n")
    (tmp_path / "run.yaml").write_text("_BASE_: base.yaml\nMODEL:\n  MASK_ON: True\n")
    cfg = get_cfg()
    cfg.merge_from_file(tmp_path / "run.yaml")
    cfg.merge_from_list(["SOLVER.BASE_LR", "0.5"])
    assert (cfg.MODEL.RESNETS.DEPTH, cfg.DATASETS.TRAIN, cfg.MODEL.MASK_ON) == (50, ("a",), True)
    assert cfg.SOLVER.BASE_LR == 0.5
    assert not get_cfg().MODEL.MASK_ON
    with pytest.raises(KeyError, match=r"MODEL\.MASK_ONN"):
        cfg.merge_from_other_cfg(CfgNode({"MODEL": {"MASK_ONN": True}}))


def test_the_global_config_is_replaced_in_place():
    set_global_cfg(CfgNode({"A": 1}))
    set_global_cfg(CfgNode({"B": 2}))
    assert global_cfg == {"B": 2}


def test_defaults_equal_detectron2s(detectron2_python):
    script = "import json, detectron2.config as c; print(json.dumps(c.get_cfg()))"
    theirs = printed_json(detectron2_python, "-c", script)

    def differences(ours, theirs):
        if not isinstance(ours, dict):
            return [] if ours == theirs else [(ours, theirs)]
        return [d for key in theirs for d in differences(ours[key], theirs[key])]

    assert differences(json.loads(json.dumps(get_cfg())), theirs) == []


def test_what_a_project_adds_to_the_defaults_is_in_later_configs(monkeypatch):
    monkeypatch.setitem(_C.MODEL, "MINE", 3)
    get_cfg().MODEL.FPN.IN_FEATURES.append("res2")
    assert (get_cfg().MODEL.MINE, get_cfg().MODEL.FPN.IN_FEATURES) == (3, [])
