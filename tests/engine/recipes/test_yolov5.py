import copy
import math
from unittest.mock import Mock

import pytest
import torch
from torch import nn

from tests.engine.support import NoisyData, make_runner
from toolkit.engine import Runner, YOLOv5OptimizerConstructor, YOLOv5ParamSchedulerHook, build_optim_wrapper

SGD = {"type": "SGD", "lr": 0.01, "momentum": 0.937, "weight_decay": 0.0005, "nesterov": True}


def wrapper_for(model, optimizer=SGD, **extra):
    cfg = {
        "type": "OptimWrapper",
        "optimizer": optimizer,
        "constructor": "YOLOv5OptimizerConstructor",
        **extra,
    }
    before = copy.deepcopy(cfg)
    wrapper = build_optim_wrapper(model, cfg)
    assert cfg == before
    return wrapper


def test_every_trainable_parameter_is_in_one_group():
    layers = {"conv": nn.Conv2d(1, 1, 1), "norm": nn.BatchNorm2d(1), "bare": nn.BatchNorm2d(1, affine=False)}
    layers |= {
        "instance": nn.InstanceNorm1d(1, affine=True),
        "sync": nn.SyncBatchNorm(1),
        "layer": nn.LayerNorm(1),
    }
    model = nn.ModuleDict({**layers, "tied": nn.Conv2d(1, 1, 1, bias=False), "frozen": nn.Linear(1, 1)})
    model.tied.weight = model.conv.weight
    model.frozen.requires_grad_(False)
    model.gate, model.positions = nn.Parameter(torch.ones(2)), nn.Parameter(torch.ones(2, 2))
    name_of = {parameter: name for name, parameter in model.named_parameters()}
    groups = wrapper_for(model, {"type": "AdamW", "weight_decay": 0.5}).param_groups
    assert [[name_of[p] for p in group["params"]] for group in groups] == [
        ["positions", "conv.weight", "layer.weight"],
        ["gate", "norm.weight", "instance.weight", "sync.weight"],
        ["conv.bias", "norm.bias", "instance.bias", "sync.bias", "layer.bias"],
    ]
    assert [group["weight_decay"] for group in groups] == [0.5, 0, 0]
    assert [group["weight_decay"] for group in wrapper_for(model, {"type": "AdamW"}).param_groups] == [
        0,
        0,
        0,
    ]


@pytest.mark.parametrize(
    ("batch", "factor"), [(1, 1), (3, 0.984375), (16, 1), (24, 1.125), (48, 0.75), (96, 1.5), (128, 2)]
)
def test_decay_follows_the_batch_size(batch, factor):
    wrapper = wrapper_for(nn.Linear(2, 1), {**SGD, "batch_size_per_gpu": batch})
    assert wrapper.param_groups[0]["weight_decay"] == pytest.approx(0.0005 * factor)
    assert (wrapper.param_groups[0]["lr"], wrapper.accumulative_counts) == (0.01, 1)


def test_options_of_the_wrapper_and_the_constructor():
    options = {"paramwise_cfg": {"base_total_batch_size": 10}, "accumulative_counts": 4}
    wrapper = wrapper_for(nn.Linear(2, 1), {**SGD, "batch_size_per_gpu": 4}, **options)
    # 10 / 4 rounds to the even 2.
    assert (wrapper.param_groups[0]["weight_decay"], wrapper.accumulative_counts) == (
        pytest.approx(0.0004),
        4,
    )


def test_bad_arguments():
    for error, call in [
        (TypeError, lambda: YOLOv5OptimizerConstructor([])),
        (ValueError, lambda: YOLOv5OptimizerConstructor({})),
        (ValueError, lambda: YOLOv5OptimizerConstructor({"optimizer": SGD}, {"other": 1})),
        (ValueError, lambda: YOLOv5ParamSchedulerHook("step")),
        (TypeError, lambda: YOLOv5ParamSchedulerHook(other=1)),
    ]:
        with pytest.raises(error):
            call()


def test_warm_up_on_a_mock_runner():
    runner = Mock(
        iter=0, epoch=0, optim_wrapper=wrapper_for(nn.Linear(2, 1), {**SGD, "batch_size_per_gpu": 1})
    )
    sampler = {"type": "DefaultSampler", "shuffle": True}
    runner.train_dataloader = Runner.build_dataloader(
        {"dataset": NoisyData(12), "sampler": sampler, "batch_size": 3}
    )
    hook = YOLOv5ParamSchedulerHook()

    def values(iteration=None):
        if iteration is not None:
            runner.iter = iteration
            hook.before_train_iter(runner, 0)
        return [
            (group["lr"], group["momentum"]) for group in runner.optim_wrapper.param_groups
        ], hook._warmup_end

    hook.before_train(runner)
    assert values() == ([(0.01, 0.937)] * 3, False)
    rates = [pytest.approx(rate) for rate in (0.0001, 0.0001, 0.0991)]
    assert values(10) == ([(rate, 0.80137) for rate in rates], False)
    assert values(1000) == ([(0.01, 0.937)] * 3, False)
    assert values(1001) == ([(0.01, 0.937)] * 3, True)
    hook.after_train_epoch(runner)
    assert values() == ([(0.01, 0.937)] * 3, True)
    assert hook.priority == 9


@pytest.mark.parametrize("kind", ["linear", "cosine"])
@pytest.mark.parametrize("warmup_epochs", [0, 1.4])
def test_the_whole_curve(kind, warmup_epochs):
    def f(epoch):
        return 0.1 + 0.9 * (1 - epoch / 5 if kind == "linear" else (1 + math.cos(math.pi * epoch / 5)) / 2)

    schedule = {"type": "YOLOv5ParamSchedulerHook", "scheduler_type": kind, "lr_factor": 0.1, "max_epochs": 5}
    runner = make_runner(
        optim_wrapper={
            "optimizer": {"type": "Adam", "lr": 0.01},
            "constructor": "YOLOv5OptimizerConstructor",
        },
        param_scheduler={**schedule, "warmup_epochs": warmup_epochs, "warmup_mim_iter": 0},
        max_epochs=5,
    )
    runner.train()
    length = round(5 * warmup_epochs)
    expected = [f(t // 5) * t / length if t < length else f(max(t // 5 - 1, length // 5)) for t in range(25)]
    assert [rate / 0.01 for rate, _ in runner.storage.history("lr").values()] == pytest.approx(expected)
    assert {(g["betas"], g["initial_momentum"]) for g in runner.optim_wrapper.param_groups} == {
        ((0.9, 0.999), -1)
    }
