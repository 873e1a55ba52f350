"""A run that is broken off and resumed ends with the weights of an unbroken one, to the bit."""

import functools
import itertools
import json
import os
import signal
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader

from tests.engine.support import NoisyData, Regressor, make_runner, weights
from tests.processes import PROCESSES
from toolkit.engine import Hook, YOLOv5ParamSchedulerHook
from toolkit.utils.errors import InputError


class Crash(Hook):
    def __init__(self, iteration):
        self.iteration = iteration

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        if runner.iter == self.iteration:
            raise KeyboardInterrupt


class Plateau(Hook):
    """Has state, draws random numbers, and acts on validation."""

    def __init__(self):
        self.seen = []

    def before_train(self, runner):
        torch.rand(1)

    def after_val(self, runner, metrics):
        self.seen.append(metrics["fit"]["error"])
        runner.optim_wrapper.param_groups[0]["momentum"] = 0.9 / (1 + sum(self.seen))

    def state_dict(self):
        return {"seen": self.seen}

    def load_state_dict(self, state):
        self.seen = state["seen"]


def torch_loader(**options):
    return {"train_dataloader": DataLoader(NoisyData(), 4, shuffle=True, collate_fn=list, **options)}


def stream():
    data = NoisyData()
    return ([data[(i + j) % 20] for j in range(4)] for i in itertools.count())


class OwnLoader:
    """Keeps its own place, shuffles by the epoch that it is told, and augments with the global generators."""

    def __init__(self):
        self.data, self.epoch, self.place, self.start = NoisyData(), 0, 0, 0

    def __len__(self):
        return 5

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        start, self.start = self.start, 0
        order = torch.randperm(20, generator=torch.Generator().manual_seed(self.epoch)).view(5, 4).tolist()
        for self.place, indices in enumerate(order[start:], start + 1):
            yield [self.data[index] for index in indices]

    def state_dict(self):
        return {"epoch": self.epoch, "place": self.place}

    def load_state_dict(self, state):
        self.epoch, self.start = state["epoch"], state["place"]


class LogsLikeValidation(Hook):
    def after_train_iter(self, runner, batch_idx, data_batch=None, outputs=None):
        runner.storage.put_scalar("fit/error", 0)


WARM_THEN_COSINE = {
    "type": "SequentialLR",
    "schedulers": [{"type": "LinearLR", "total_iters": 1}, {"type": "CosineAnnealingLR", "T_max": 3}],
    "milestones": [1],
}
YOLO = {
    "optimizer": {"type": "SGD", "lr": 0.01, "momentum": 0.9},
    "constructor": "YOLOv5OptimizerConstructor",
}
SETUPS = {
    "iterations": dict,
    "epochs": lambda: {"max_epochs": 4, "checkpointer": {"period": 1}},
    "workers": lambda: {"train_dataloader": {"dataset": NoisyData(), "batch_size": 4, "num_workers": 1}},
    "endless": lambda: {
        "train_dataloader": {"dataset": NoisyData(), "sampler": {"type": "TrainingSampler"}, "batch_size": 4}
    },
    "torch loader": torch_loader,
    "torch loader at an epoch's end": lambda: {**torch_loader(), "checkpointer": {"period": 5}},
    "torch loader with workers": lambda: torch_loader(num_workers=1),
    "torch loader with a generator": lambda: torch_loader(generator=torch.Generator().manual_seed(1)),
    "generator": lambda: {"train_dataloader": stream()},
    "accumulation, clipping, average": lambda: {"accumulate": 4, "clip_grad": 1, "ema": {"warmup": 5}},
    "float16": lambda: {"amp": "float16"},
    "adam, torch scheduler": lambda: {
        "optim_wrapper": {"type": "AdamW", "lr": 0.01},
        "param_scheduler": {"type": "CosineAnnealingLR", "T_max": 17},
    },
    "yolov5": lambda: {
        "optim_wrapper": YOLO,
        "param_scheduler": YOLOv5ParamSchedulerHook(
            "cosine", max_epochs=4, warmup_epochs=1, warmup_mim_iter=0
        ),
    },
    "stateful loader": lambda: {"train_dataloader": OwnLoader()},
    "stateful loader at an epoch's end": lambda: {
        "train_dataloader": OwnLoader(),
        "checkpointer": {"period": 5},
    },
    "all at once": lambda: {
        **torch_loader(),
        "max_epochs": 4,
        "checkpointer": {"period": 1},
        "eval_period": 1,
        "accumulate": 3,
        "ema": 0.9,
        "val_loss_dataloader": {"dataset": NoisyData(8), "batch_size": 4},
        "param_scheduler": WARM_THEN_COSINE,
    },
    "one cycle": lambda: {"param_scheduler": {"type": "OneCycleLR", "max_lr": 0.05, "total_steps": 17}},
    "plateau": lambda: {
        "param_scheduler": {"type": "ReduceLROnPlateau", "patience": 1, "factor": 0.5},
        "best_metric": "fit/count",
        "eval_period": 3,
    },
    "one name in training and validation": lambda: {"hooks": [LogsLikeValidation()], "eval_period": 3},
    "hook with state": lambda: {"hooks": [Plateau()], "eval_period": 3},
}


@pytest.mark.parametrize("setup", SETUPS)
def test_resuming_is_exact(tmp_path, setup):
    def run(folder, crash_at=None, **changes):
        arguments = {"checkpointer": {"period": 3}, "resume": True, **SETUPS[setup](), **changes}
        runner = make_runner(tmp_path / folder, **arguments)
        runner.register_hook(Crash(crash_at))
        return runner.train(), weights(runner.model), weights(tmp_path / folder / "model_final.pth")

    unbroken = run("unbroken")
    with pytest.raises(KeyboardInterrupt):
        run("broken", 7)
    # With another seed, so that all must come from the checkpoint.
    with pytest.raises(KeyboardInterrupt):
        run("broken", 14, seed=None)
    assert run("broken", seed=99) == unbroken
    assert run("broken") == unbroken


KILLED = {"checkpointer": {"period": 4, "max_to_keep": 1}, "eval_period": 4, "log_period": 2, "max_iter": 9}
KILLED |= {"best_metric": "fit/error", "best_mode": "min", "ema": 0.9, "resume": True}


def train_until_killed(folder, moment):
    """Die just before the `moment`-th operation that makes a write lasting."""
    torch.set_num_threads(1)
    count = itertools.count()

    def operation(real, *args, **kwargs):
        if next(count) == moment:
            os.kill(os.getpid(), signal.SIGKILL)
        return real(*args, **kwargs)

    for name in ("fsync", "replace"):
        setattr(os, name, functools.partial(operation, getattr(os, name)))
    unlink = Path.unlink  # under Python 3.10 it does not look os.unlink up again
    Path.unlink = lambda path, **options: operation(unlink, path, **options)
    make_runner(folder, **KILLED).train()


def outcome(folder):
    lines = [json.loads(line) for line in (folder / "metrics.json").read_text().splitlines()]
    logged = [(line["iteration"], line.get("lr"), line.get("fit/error")) for line in lines]
    stored = {path.name: weights(path) for path in folder.glob("*.pth") if path.name != "model_0000003.pth"}
    return logged, stored, [path.name for path in folder.glob(".*")]


def test_kill_9_at_every_step_of_writing(tmp_path):
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        make_runner(tmp_path / "unbroken", **KILLED).train()
        for moment in itertools.count():
            process = PROCESSES.Process(target=train_until_killed, args=(tmp_path / str(moment), moment))
            process.start()
            process.join()
            if process.exitcode != -signal.SIGKILL:
                break
            make_runner(tmp_path / str(moment), **KILLED).train()
            assert outcome(tmp_path / str(moment)) == outcome(tmp_path / "unbroken"), moment
    finally:
        torch.set_num_threads(threads)
    assert process.exitcode == 0
    assert moment > 15


def test_a_finished_run_can_be_extended(tmp_path):
    make_runner(tmp_path, max_iter=6, param_scheduler=None).train()
    longer = make_runner(tmp_path, max_iter=11, param_scheduler=None, resume=True)
    longer.train()
    unbroken = make_runner(max_iter=11, param_scheduler=None)
    unbroken.train(4)
    unbroken.train()
    assert weights(longer.model) == weights(unbroken.model)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"ema": 0.9}, "`ema` must be as it was"),
        ({"train_dataloader": {"dataset": NoisyData(), "batch_size": 5}}, "An epoch had 5 iterations"),
        (torch_loader(), "another kind of loader"),
        ({"optim_wrapper": YOLO}, "another optimiser"),
        ({"optim_wrapper": {"type": "AdamW"}}, "another optimiser"),
        ({"model": torch.nn.ModuleDict({"net": Regressor().net[:2]})}, "do not match the model's"),
    ],
)
def test_a_different_run_is_not_resumed(tmp_path, changes, message):
    make_runner(tmp_path, max_iter=2).train()
    before = weights(tmp_path / "model_final.pth")
    with pytest.raises(InputError, match=message):
        make_runner(tmp_path, resume=True, **changes).train()
    assert weights(tmp_path / "model_final.pth") == before


def test_a_new_best_metric_starts_its_own_record(tmp_path):
    plateau = {"type": "ReduceLROnPlateau", "patience": 0}
    shared = {"eval_period": 2, "checkpointer": {"period": 3}, "param_scheduler": plateau, "resume": True}
    make_runner(tmp_path, best_metric="fit/count", **shared).train(3)
    # Every error is below the count of 7, so none would be a new maximum.
    runner = make_runner(tmp_path, best_metric="fit/error", **shared)
    error = runner.train(1)["fit"]["error"]
    assert error < 7
    assert torch.load(tmp_path / "model_best.pth", weights_only=True)["metrics"] == {"fit/error": error}
    assert runner.optim_wrapper.param_groups[0]["lr"] == 0.02


def test_a_resuming_runner_scores_the_last_checkpoint(tmp_path):
    make_runner(tmp_path / "start", max_iter=1).train()
    options = {"init_checkpoint": tmp_path / "start/model_final.pth", "resume": True}
    trained = make_runner(tmp_path, **options).train()
    assert make_runner(tmp_path, **options).test() == trained != make_runner(**options).test()
