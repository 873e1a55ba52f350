import argparse
import pickle

import numpy as np
import pytest
import torch
from omegaconf import ListConfig
from torch import nn

from tests.engine.support import weights
from toolkit.checkpoint import DetectionCheckpointer, PeriodicCheckpointer
from toolkit.modeling.backbone import BasicStem
from toolkit.utils.errors import InputError


def network(outputs=2):
    return nn.Sequential(nn.BatchNorm1d(2), nn.Linear(2, outputs))


def test_a_round_trip_that_plain_torch_can_read_safely(tmp_path):
    model, other = network(), network()
    optimizer = torch.optim.SGD(model.parameters(), lr=np.float64(0.5))
    saver = DetectionCheckpointer(model, tmp_path / "ü new", optimizer=optimizer)
    periodic = PeriodicCheckpointer(saver, 2, max_iter=5, max_to_keep=1)
    for iteration in range(5):
        periodic.step(iteration, betas=ListConfig([1, 2]))
    assert {path.name for path in (tmp_path / "ü new").glob("*.pth")} == {
        "model_0000003.pth",
        "model_final.pth",
    }
    stored = torch.load(saver.get_checkpoint_file(), weights_only=True)
    assert (stored["format_version"], stored["model"]._metadata["0"]) == (2, {"version": 2})
    optimizer = torch.optim.SGD(other.parameters(), lr=1)
    rest = DetectionCheckpointer(other, tmp_path / "ü new", optimizer=optimizer).resume_or_load("")
    assert rest == {"iteration": 4, "betas": [1, 2]}
    assert (weights(other), optimizer.param_groups[0]["lr"]) == (weights(model), 0.5)


def test_a_failed_save_keeps_the_old_checkpoint(tmp_path):
    saver = DetectionCheckpointer(network(), tmp_path)
    saver.save("model", version=1, counts=np.arange(3))
    with pytest.raises((AttributeError, pickle.PicklingError)):
        saver.save("model", version=lambda: 2)
    rest = saver.resume_or_load("")
    assert (rest["version"], rest["counts"].tolist()) == (1, [0, 1, 2])
    assert {path.name for path in tmp_path.iterdir()} == {"model.pth", "last_checkpoint"}


@pytest.mark.parametrize("layout", ["bare", "state_dict", "distributed", "pkl 2", "pkl 5", "backbone"])
def test_weights_as_others_save_them(tmp_path, layout):
    source, model = network(), network()
    state, path = source.state_dict(), tmp_path / "weights.pth"
    arrays = {"model": {name: tensor.numpy() for name, tensor in state.items()}, "__author__": "someone"}
    if layout.startswith("pkl"):
        (path := tmp_path / "weights.pkl").write_bytes(pickle.dumps(arrays, int(layout[-1])))
    elif layout == "backbone":
        torch.save({"model": state, "matching_heuristics": True}, path)
    else:
        wrapped = {"model": {f"module.{name}": tensor for name, tensor in state.items()}}
        torch.save({"bare": state, "state_dict": {"state_dict": state}, "distributed": wrapped}[layout], path)
    DetectionCheckpointer(nn.ModuleDict({"backbone": model}) if layout == "backbone" else model).load(path)
    assert weights(model) == weights(source)


def test_a_head_of_another_shape_is_left_out_unless_strict(tmp_path):
    source, model = network(2), network(3)
    nn.init.normal_(source[0].weight)
    DetectionCheckpointer(source, tmp_path).save("model")
    DetectionCheckpointer(model).load(tmp_path / "model.pth")
    assert weights(model[0]) == weights(source[0])
    with pytest.raises(InputError, match=r"1\.weight"):
        DetectionCheckpointer(model).load(tmp_path / "model.pth", strict=True)


class Touching:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize("name", ["model.pth", "model.pkl"])
def test_loading_runs_no_code(tmp_path, name):
    contents = {"model": {}, "extra": Touching(tmp_path / "touched")}
    with open(tmp_path / name, "wb") as file:
        (torch.save if name.endswith("pth") else pickle.dump)(contents, file)
    with pytest.raises(InputError, match=r"io\.open"):
        DetectionCheckpointer(network()).load(tmp_path / name)
    assert not (tmp_path / "touched").exists()


def test_objects_load_once_the_user_allows_them(tmp_path):
    saver = DetectionCheckpointer(network(), tmp_path)
    saver.save("model", args=argparse.Namespace(a=1))
    with pytest.raises(InputError, match=r"argparse\.Namespace.*add_safe_globals"):
        saver.resume_or_load("")
    with torch.serialization.safe_globals([argparse.Namespace]):
        assert saver.resume_or_load("")["args"].a == 1


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ({"model": {}, "format_version": 3}, "format version is 3.*Upgrade"),
        ({"model": {"other.weight": torch.ones(1)}}, "none of its weights fits"),
        ({"net": {}, "epoch": 3}, "no weights"),
        ({"model": "resnet"}, "no weights"),
        (torch.ones(1), "holds a Tensor"),
        (b"", "not a complete checkpoint"),
        (b"<html>Not found</html>", "not a complete checkpoint"),
        ("half", "not a complete checkpoint"),
    ],
)
def test_bad_files(tmp_path, contents, message):
    path = tmp_path / "model.pth"
    torch.save(contents, path)
    if isinstance(contents, (bytes, str)):
        path.write_bytes(path.read_bytes()[:500] if contents == "half" else contents)
    with pytest.raises(InputError, match=f"model.pth: .*{message}"):
        DetectionCheckpointer(network()).load(path)


def test_nothing_loaded_depends_on_the_file_afterwards(tmp_path):
    source, model = network(), network()
    DetectionCheckpointer(source, tmp_path).save("model", extra=torch.ones(9))
    rest = DetectionCheckpointer(model).load(tmp_path / "model.pth")
    with open(tmp_path / "model.pth", "r+b") as file:
        file.write(bytes((tmp_path / "model.pth").stat().st_size))
    assert (weights(model), rest["extra"].tolist()) == (weights(source), [1] * 9)


def test_a_caffe2_backbone_finds_its_place_without_the_solvers_state(tmp_path):
    stem = BasicStem(3, 2, "FrozenBN")
    model = nn.ModuleDict({"backbone": nn.ModuleDict({"stem": stem})})
    kernel, scale = np.full((2, 3, 7, 7), 2, np.float32), np.float32([3, 4])
    blobs = {"conv1_w": kernel, "conv1_w_momentum": kernel * 0, "res_conv1_bn_s": scale, "lr": 0.1}
    (tmp_path / "R-50.pkl").write_bytes(pickle.dumps({"blobs": blobs | {"res_conv1_bn_b": -scale}}, 2))
    DetectionCheckpointer(model).load(tmp_path / "R-50.pkl", strict=True)
    assert (stem.conv1.weight == 2).all()
    assert (stem.conv1.norm.weight.tolist(), stem.conv1.norm.bias.tolist()) == ([3, 4], [-3, -4])
