"""The helpers that projects import from Detectron2's utils to build their own tools on."""

import numpy as np
import pytest
import torch

from toolkit import _C
from toolkit.utils import collect_env
from toolkit.utils.env import fixup_module_metadata
from toolkit.utils.video_visualizer import VideoVisualizer, _DetectedInstance
from toolkit.utils.visualizer import Visualizer, _PanopticPrediction


def test_how_things_were_built():
    assert _C.get_compiler_version() in collect_env.collect_env_info()
    assert _C.has_cuda() == _C.with_cuda == _C.get_cuda_version()[0].isdigit()
    assert "PyTorch built with" in collect_env.collect_torch_env()


def test_the_architectures_of_a_library(tmp_path):
    assert collect_env.detect_compute_compatibility(str(tmp_path), "a b.so").startswith("a b.so; ")
    tool = tmp_path / "bin/cuobjdump"
    tool.parent.mkdir()
    lines = [
        f"echo 'ELF file {n}: a.{n}.sm_{arch}.cubin'" for n, arch in enumerate(["100", "90a", "86", "86"])
    ]
    tool.write_text("\n".join(["#!/bin/sh", *lines]))
    tool.chmod(0o755)
    assert collect_env.detect_compute_compatibility(str(tmp_path), "a b.so") == "8.6, 9.0, 10.0"


@pytest.mark.parametrize(("building", "module"), [("", "net.layers.conv"), ("1", "net.layers")])
def test_modules_are_renamed_only_for_documentation(monkeypatch, building, module):
    monkeypatch.setenv("_DOC_BUILDING", building)
    own, foreign = (type("Conv", (), {"__module__": name}) for name in ("net.layers.conv", "other"))
    fixup_module_metadata("net.layers", {"Conv": own, "Other": foreign, "SIZE": 3})
    assert (own.__module__, foreign.__module__) == (module, "other")


def test_the_segments_of_a_panoptic_map():
    segments = [{"id": i, "category_id": 0, "isthing": i > 1} for i in (1, 2, 3)]
    prediction = _PanopticPrediction(torch.tensor([[0, 1, 2, 2]]), segments)
    [(stuff, _)], [(thing, info)] = prediction.semantic_masks(), prediction.instance_masks()
    found = np.concatenate([stuff, thing, prediction.non_empty_mask()])
    assert found.tolist() == [[0, 1, 0, 0], [0, 0, 1, 1], [0, 1, 1, 1]]
    assert info == segments[1] | {"area": 2}


def test_a_subclass_can_follow_its_own_objects():
    video = VideoVisualizer({})
    square = {"size": [2, 2], "counts": [0, 4]}
    [first] = video._assign_colors([_DetectedInstance(1, None, mask_rle=square, color=None, ttl=8)])
    other, same = video._assign_colors([_DetectedInstance(label, [0, 0, 2, 2]) for label in (0, 1)])
    assert same == first != other


@pytest.mark.parametrize(("factor", "expected"), [(-0.5, (0.5, 0, 0)), (0.5, (1, 0.5, 0.5)), (3, (1, 1, 1))])
def test_lighter_and_darker_colours(factor, expected):
    visualizer = Visualizer(np.zeros((2, 2, 3), np.uint8))
    assert visualizer._change_color_brightness((1.0, 0.0, 0.0), factor) == pytest.approx(expected)
