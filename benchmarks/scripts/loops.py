"""Training and evaluation loops, beside the bare PyTorch loops that they replace."""

import dataclasses
import itertools
import random
import tempfile
import time
from functools import partial
from types import SimpleNamespace

import numpy as np
import torch
from fvcore.common.param_scheduler import CosineParamScheduler
from torch import nn

from benchmarks.harness import Result, compare
from benchmarks.scripts.engine_parts import layers
from benchmarks.stopwatch import Call
from toolkit import engine
from toolkit.evaluation import DatasetTask, MultiTaskEvaluator, Task, TaskConfig

YOLO = {
    "constructor": "YOLOv5OptimizerConstructor",
    "optimizer": {"type": "SGD", "lr": 0.01, "momentum": 0.937, "weight_decay": 5e-4},
}


class TenMilliseconds(nn.Module):
    """Its forward pass takes 10 ms whatever the machine, and pushes the loop's code out of the caches."""

    def __init__(self) -> None:
        super().__init__()
        self.layer, self.ballast = nn.Linear(8, 4), torch.zeros(4_000_000).numpy()

    def forward(self, batch: torch.Tensor) -> dict[str, torch.Tensor]:
        deadline = time.perf_counter() + 0.01
        self.ballast += 1
        losses = {f"loss_{n}": loss for n, loss in enumerate(self.layer(batch).square().mean(0))}
        while time.perf_counter() < deadline:
            pass
        return losses


def _overhead(ours: Call, bare: Call, steps: int) -> Result:
    result = compare(ours, **{"bare loop": bare})
    added = result.ours.seconds / result.peers["bare loop"].seconds - 1
    return dataclasses.replace(result, note=f"{steps:,} steps, adds {added:.1%}")


def training(kind: str, passes: int) -> Result:
    """With a schedule in both loops, and the Runner's default logging to a file."""
    model, batches, schedule = TenMilliseconds(), [torch.rand(4, 8)] * 1000, CosineParamScheduler(1, 0)
    optimizer, each = torch.optim.SGD(model.parameters(), 0.01, 0.9), 2 if kind == "joint" else 1

    def bare() -> None:
        for step, batch in zip(range(passes // each), itertools.cycle(batches)):
            optimizer.param_groups[0]["lr"] = 0.01 * schedule(step / 10**6)
            sum(loss for _ in range(each) for loss in model(batch).values()).backward()
            optimizer.step()
            optimizer.zero_grad()

    with tempfile.TemporaryDirectory() as folder:
        options = {"work_dir": folder, "param_scheduler": schedule, "max_iter": 10**6, "device": "cpu"}
        tasks = engine.MultiTask([DatasetTask(name, train_loader=batches) for name in "ab"])
        if kind == "joint":
            runner = engine.MultiTaskBaseTrainer(tasks, model, optimizer, options)
        elif kind == "interleaved":
            runner = engine.MultiTaskInterleavingTrainer(
                tasks, model, optimizer, {"type": "uniform"}, options
            )
        else:
            runner = engine.Runner(model, train_dataloader=batches, optim_wrapper=optimizer, **options)
        # torch imports its compiler with an optimiser's first step, whichever loop takes it.
        optimizer.step()
        return _overhead(partial(runner.train, passes // each), bare, passes // each)


def testing(steps: int) -> Result:
    model, batches = TenMilliseconds(), [torch.rand(4, 8)] * steps
    runner = engine.Runner(model, test_dataloader=batches, device="cpu")
    return _overhead(runner.test, torch.no_grad()(lambda: all(map(model, batches))), steps)


def multitask_evaluation(steps: int) -> Result:
    from torchmetrics import MeanSquaredError

    class Regression(Task):
        def build_inputs(self, params):
            return params

        def build_metrics(self, training=True):
            return {"error": MeanSquaredError()}

        def inference_step(self, inputs, model):
            return model(inputs)["loss_0"]

        def build_losses(self, labels, model_outputs, aux_losses=None):
            return model_outputs - labels

    model, batches = TenMilliseconds(), [(torch.rand(4, 8), torch.rand(()))] * (steps // 2)
    evaluator = MultiTaskEvaluator([Regression(TaskConfig(None, batches), name=name) for name in "ab"], model)

    @torch.no_grad()
    def bare() -> None:
        for _ in "ab":
            metric, total = MeanSquaredError(), 0.0
            for features, labels in batches:
                outputs = model(features)["loss_0"]
                total += (outputs - labels).item()
                metric.update(outputs, labels)
            metric.compute()

    return _overhead(evaluator.evaluate, bare, steps)


def yolo_groups(scale: int) -> Result:
    model = layers(8 * scale, 4)

    def by_hand() -> object:
        groups, seen = ([], [], []), set()
        for module in model.modules():
            for name, parameter in module.named_parameters(recurse=False):
                if parameter.requires_grad and parameter not in seen:
                    seen.add(parameter)
                    groups[2 if name == "bias" else int(isinstance(module, nn.BatchNorm1d))].append(parameter)
        pairs = zip(groups, (5e-4, 0, 0), strict=True)
        return torch.optim.SGD(
            [{"params": group, "weight_decay": decay} for group, decay in pairs], 0.01, 0.937
        )

    return compare(partial(engine.build_optim_wrapper, model, YOLO), **{"by hand": by_hand})


def yolo_schedule(scale: int) -> Result:
    """Ten epochs, of which three warm up."""
    length, wrapper = 20 * scale, engine.build_optim_wrapper(layers(8, 4), YOLO)
    hook = engine.YOLOv5ParamSchedulerHook("linear", max_epochs=10, warmup_mim_iter=0)
    runner = SimpleNamespace(optim_wrapper=wrapper, train_dataloader=range(length))

    def ours() -> None:
        hook.before_train(runner)
        for epoch in range(10):
            runner.epoch = epoch
            for runner.iter in range(epoch * length, (epoch + 1) * length):
                hook.before_train_iter(runner, 0)
            hook.after_train_epoch(runner)

    def by_hand() -> None:
        for epoch in range(10):
            rate = 0.01 * (1 - 0.099 * epoch)
            for step in range(epoch * length, (epoch + 1) * length):
                for n, group in enumerate(wrapper.param_groups if step <= 3 * length else ()):
                    group["lr"] = np.interp(step, [0, 3 * length], [0.1 * (n == 2), rate])
                    group["momentum"] = np.interp(step, [0, 3 * length], [0.8, 0.937])
            for group in wrapper.param_groups:
                group["lr"] = rate

    return compare(ours, **{"by hand": by_hand})


def task_sampling(kind: str, scale: int) -> Result:
    """The baseline, too, draws from the step's number alone, as resuming and several ranks need."""
    weights, steps = {"a": 1, "b": 2, "c": 5}, range(100 * scale)
    settings = {"steps_per_epoch": 10 * scale, "total_steps": len(steps)} if kind == "annealing" else {}
    sampler = engine.get_task_sampler({"type": kind, **settings}, weights)

    def by_hand(step: int) -> str:
        alpha = 1 - 0.8 * (step // (10 * scale) - 1) / 9 if settings else kind != "uniform"
        return random.Random(step).choices([*weights], [weight**alpha for weight in weights.values()])[0]

    return compare(
        lambda: [*map(sampler.task_at, steps)], **{"random.choices": lambda: [*map(by_hand, steps)]}
    )
