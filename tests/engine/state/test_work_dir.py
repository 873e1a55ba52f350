"""A run's folder may lie in any store that writes."""

import json
import logging
import os
import sys

import pytest
import torch
from iopath.common.file_io import NativePathHandler

from tests.annotations.stores import MemoryStore
from tests.engine.support import Regressor, make_runner, weights
from tests.engine.test_commands import CONFIG
from toolkit.checkpoint import DetectionCheckpointer, PeriodicCheckpointer
from toolkit.cli import main
from toolkit.io import register_store, storage
from toolkit.utils.file_io import PathHandler, PathManager
from toolkit.utils.logger import setup_logger


def handler_for(prefix, folder):
    class Files(NativePathHandler):
        def _open(self, path, mode="r", **options):
            if "a" in mode and prefix == "bucket://":
                raise OSError(f"Unsupported open mode {mode}")
            return super()._open(path, mode, **options)

    def forward(name):
        method = getattr(Files(), name)
        return lambda self, path, *args, **kwargs: method(f"{folder}/{path[len(prefix) :]}", *args, **kwargs)

    methods = {name: forward(name) for name in ("_open", "_isfile", "_isdir", "_ls", "_mkdirs", "_rm")}
    return type("Handler", (PathHandler,), {**methods, "_get_supported_prefixes": lambda self: [prefix]})()


@pytest.fixture(params=["memory://", "bucket://", "prefix"])
def folder(request, tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "STORES", [*storage.STORES])
    monkeypatch.setattr(PathManager, "_path_handlers", PathManager._path_handlers.copy())
    (here := tmp_path / "here").mkdir()
    monkeypatch.chdir(here)
    prefix = f"{here}/store/" if request.param == "prefix" else request.param
    if prefix == "memory://":
        register_store(MemoryStore())
    else:
        PathManager.register_handler(handler_for(prefix, tmp_path / "behind"))
    yield f"{prefix}run"
    assert os.listdir(here) == []


def logged(folder):
    lines = map(json.loads, storage.read_text(f"{folder}/metrics.json").splitlines())
    return [(line["iteration"], line.get("lr"), line.get("fit/error")) for line in lines]


def test_a_run_is_resumed_and_then_set_aside(folder, tmp_path):
    options = {"checkpointer": {"period": 4, "max_to_keep": 1}, "eval_period": 4, "log_period": 2}
    options |= {"best_metric": "fit/error", "max_iter": 9}
    (unbroken := make_runner(tmp_path / "local", **options)).train()
    make_runner(folder, **options).train(7)
    (resumed := make_runner(folder, resume=True, seed=99, **options)).train()
    assert weights(resumed.model) == weights(unbroken.model)
    assert logged(folder) == logged(tmp_path / "local")
    assert storage.entries(folder) == storage.entries(tmp_path / "local")
    make_runner(folder, max_iter=1).train()
    assert storage.entries(f"{folder}/earlier_run_1") == storage.entries(tmp_path / "local")
    assert storage.entries(folder)[0] == ["last_checkpoint", "metrics.json", "model_final.pth"]


def test_the_commands_keep_their_config_and_log_there(folder, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "path", [*sys.path])
    (config := tmp_path / "config.py").write_text(CONFIG)
    try:
        assert main(["train", str(config), f"train.output_dir={folder}", "train.max_iter=3"]) == 0
        assert main(["train", f"{folder}/config.yaml", "--resume", "train.max_iter=5"]) == 0
        assert main(["test", f"{folder}/config.yaml"]) == 0
    finally:
        setup_logger(configure_stdout=False, enable_propagation=True).setLevel(logging.NOTSET)
    assert f"results of {folder}/model_final.pth" in capsys.readouterr().out
    assert "Resuming after 3 iterations" in storage.read_text(f"{folder}/log.txt")


def test_tensorboard_files_reach_the_store(folder):
    pytest.importorskip("tensorboard")
    make_runner(folder, max_iter=2, tensorboard=True).train()
    [name] = [name for name in storage.entries(folder)[0] if name.startswith("events")]
    assert b"loss_square" in storage.read_bytes(f"{folder}/{name}")


def test_fvcores_periodic_checkpointer(folder):
    checkpointer = DetectionCheckpointer(model := Regressor(), folder)
    periodic = PeriodicCheckpointer(checkpointer, 1, max_to_keep=1)
    for iteration in range(3):
        periodic.step(iteration)
    assert checkpointer.get_all_checkpoint_files() == [f"{folder}/model_0000002.pth"]
    assert DetectionCheckpointer(other := Regressor(), folder).resume_or_load("")["iteration"] == 2
    assert weights(other) == weights(model)


def test_torchs_older_format_is_read(folder):
    with storage.atomic_write(f"{folder}/old") as file:
        torch.save((model := Regressor()).state_dict(), file, _use_new_zipfile_serialization=False)
    DetectionCheckpointer(other := Regressor()).load(f"{folder}/old")
    assert weights(other) == weights(model)
