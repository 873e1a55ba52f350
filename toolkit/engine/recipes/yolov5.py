"""The parameter groups, weight decay and schedule of YOLOv5's training recipe."""

import math
from collections.abc import Mapping
from typing import Any

from torch import nn

from toolkit.data.loading.source import length_of
from toolkit.engine.assembly.build import HOOKS, OPTIMIZERS, lazy_optimizer, wrap_optimizer
from toolkit.engine.hooks import Hook
from toolkit.modeling.base import unwrap_model
from toolkit.solver import OptimWrapper
from toolkit.solver.build import BATCH_AND_INSTANCE_NORMS, trainable_parameters
from toolkit.utils import comm
from toolkit.utils.errors import InputError


@OPTIMIZERS.register_module()
class YOLOv5OptimizerConstructor:
    """Builds an optimiser with three groups, any of which may be empty.

    Group 0 has the weights, and is the only one with weight decay. Group 1 has the weights of batch and
    instance norms, and scalars and vectors named neither "weight" nor "bias", such as gates and scales.
    Group 2 has the biases, and is marked with `is_bias`. As in the published recipe, the weights of layer
    and group norms are in group 0.

    Args:
        optim_wrapper_cfg: has an `optimizer`. If that has `batch_size_per_gpu`, the decay is multiplied by
            B * max(round(N / B), 1) / N, where B is the batch size over all ranks. Nothing is accumulated.
        paramwise_cfg: has `base_total_batch_size`, which is N. By default N is 64.
    """

    def __init__(
        self, optim_wrapper_cfg: Mapping[str, Any], paramwise_cfg: Mapping[str, Any] | None = None
    ) -> None:
        if not isinstance(optim_wrapper_cfg, Mapping):
            raise TypeError(f"optim_wrapper_cfg must be a dict, not {optim_wrapper_cfg!r}.")
        if not isinstance(optim_wrapper_cfg.get("optimizer"), Mapping):
            raise InputError('optim_wrapper_cfg needs an "optimizer", such as {"type": "SGD", "lr": 0.01}.')
        if paramwise_cfg is not None and not paramwise_cfg.get("base_total_batch_size", 0) > 0:
            raise InputError(f'paramwise_cfg needs a "base_total_batch_size" above 0, not {paramwise_cfg}.')
        self.optim_wrapper_cfg = optim_wrapper_cfg
        self.base_total_batch_size = paramwise_cfg["base_total_batch_size"] if paramwise_cfg else 64

    def __call__(self, model: nn.Module) -> OptimWrapper:
        optimizer = lazy_optimizer(self.optim_wrapper_cfg["optimizer"])
        decay = optimizer.get("weight_decay", 0)
        if (per_rank := optimizer.get("batch_size_per_gpu")) is not None:
            if per_rank < 1:
                raise InputError(f"batch_size_per_gpu must be at least 1, not {per_rank}.")
            batch, nominal = per_rank * comm.get_world_size(), self.base_total_batch_size
            decay *= batch * max(round(nominal / batch), 1) / nominal

        weights: list[nn.Parameter] = []
        undecayed: list[nn.Parameter] = []
        biases: list[nn.Parameter] = []
        for _, module, name, parameter in trainable_parameters(unwrap_model(model)):
            if name == "bias":
                biases.append(parameter)
            elif isinstance(module, BATCH_AND_INSTANCE_NORMS) or (name != "weight" and parameter.ndim <= 1):
                undecayed.append(parameter)
            else:
                weights.append(parameter)
        groups = [
            {"params": weights, "weight_decay": decay},
            {"params": undecayed, "weight_decay": 0.0},
            {"params": biases, "weight_decay": 0.0, "is_bias": True},
        ]
        optimizer = optimizer.without("batch_size_per_gpu", "weight_decay").given(params=groups)
        return wrap_optimizer(optimizer, self.optim_wrapper_cfg)


@HOOKS.register_module()
class YOLOv5ParamSchedulerHook(Hook):
    """Warms the learning rate and momentum up by iterations, then lowers the rate by epochs.

    The rate falls from its base value to `lr_factor` times that over `max_epochs`, on a "linear" or "cosine"
    curve. As in the published recipe, each epoch after the warm-up uses the value of the epoch before,
    so the rate never quite reaches its end.

    Args:
        warmup_epochs, warmup_mim_iter: the warm-up lasts for the longer of the two.
        warmup_bias_lr: where the rate of groups marked `is_bias` starts. That of the others starts at 0.
        warmup_momentum: where the momentum starts, in groups that have one.
    """

    priority = 9

    def __init__(
        self,
        scheduler_type: str = "linear",
        lr_factor: float = 0.01,
        max_epochs: int = 300,
        warmup_epochs: float = 3,
        warmup_bias_lr: float = 0.1,
        warmup_momentum: float = 0.8,
        warmup_mim_iter: int = 1000,
    ) -> None:
        if scheduler_type not in ("linear", "cosine"):
            raise InputError(f'scheduler_type is "linear" or "cosine", not {scheduler_type!r}.')
        if max_epochs <= 0:
            raise InputError(f"max_epochs must be above 0, not {max_epochs}.")
        self.scheduler_type, self.lr_factor, self.max_epochs = scheduler_type, lr_factor, max_epochs
        self.warmup_epochs, self.warmup_mim_iter = warmup_epochs, warmup_mim_iter
        self.warmup_bias_lr, self.warmup_momentum = warmup_bias_lr, warmup_momentum
        self._warmup_end = False

    def factor(self, epoch: int) -> float:
        """The share of the base rate that belongs to a zero-based epoch."""
        done = min(epoch / self.max_epochs, 1)
        left = 1 - done if self.scheduler_type == "linear" else (1 + math.cos(math.pi * done)) / 2
        return self.lr_factor + (1 - self.lr_factor) * left

    def before_train(self, runner: Any) -> None:
        for group in runner.optim_wrapper.optimizer.param_groups:
            group.setdefault("initial_lr", group["lr"])
            group.setdefault("initial_momentum", group.get("momentum", -1))

    def before_train_iter(self, runner: Any, batch_idx: int, data_batch: Any = None) -> None:
        per_epoch = length_of(runner.train_dataloader) or runner.iters_per_epoch
        if per_epoch is None:
            raise InputError(
                "The YOLOv5 schedule needs epochs, and the loader has no length. Give iters_per_epoch."
            )
        now, length = runner.iter, max(round(self.warmup_epochs * per_epoch), self.warmup_mim_iter)
        self._warmup_end = now > length
        if self._warmup_end:
            return

        def ramp(start: float, target: float) -> float:
            # At the end the formula can miss the target by a rounding error.
            return float(target if now == length else start + (target - start) * now / length)

        factor = self.factor(runner.epoch)
        for group in runner.optim_wrapper.optimizer.param_groups:
            group["lr"] = ramp(
                self.warmup_bias_lr if group.get("is_bias") else 0, group["initial_lr"] * factor
            )
            if "momentum" in group:
                group["momentum"] = ramp(self.warmup_momentum, group["initial_momentum"])

    def after_train_epoch(self, runner: Any) -> None:
        if self._warmup_end:
            for group in runner.optim_wrapper.optimizer.param_groups:
                group["lr"] = float(group["initial_lr"] * self.factor(runner.epoch))
