"""Parameter groups, and the optimiser and schedule that a yacs config's SOLVER section describes."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from fvcore.common import param_scheduler
from torch import nn

from toolkit.solver.lr_scheduler import LRMultiplier, WarmupParamScheduler
from toolkit.utils.errors import InputError, unknown_name

# These cover the lazy and synchronised variants too.
BATCH_AND_INSTANCE_NORMS = (nn.modules.batchnorm._BatchNorm, nn.modules.instancenorm._InstanceNorm)
_NORMS = (*BATCH_AND_INSTANCE_NORMS, nn.GroupNorm, nn.LayerNorm, nn.RMSNorm)


def trainable_parameters(model: nn.Module) -> list[tuple[str, nn.Module, str, nn.Parameter]]:
    """(full name, module, name in the module, parameter) in module order. Tied parameters appear once."""
    listed: dict[int, tuple[str, nn.Module, str, nn.Parameter]] = {}
    for path, module in model.named_modules():
        for name, parameter in module.named_parameters(recurse=False):
            if parameter.requires_grad and id(parameter) not in listed:
                listed[id(parameter)] = f"{path}.{name}" if path else name, module, name, parameter
    return list(listed.values())


def get_default_optimizer_params(
    model: nn.Module,
    base_lr: float | None = None,
    weight_decay: float | None = None,
    weight_decay_norm: float | None = None,
    bias_lr_factor: float | None = 1.0,
    weight_decay_bias: float | None = None,
    lr_factor_func: Callable[[str], float] | None = None,
    overrides: Mapping[str, Mapping[str, float]] | None = None,
) -> list[dict[str, Any]]:
    """Group the trainable parameters by their settings. A setting left at None is the optimiser's own.

    Args:
        weight_decay_norm: for parameters of normalisation layers.
        bias_lr_factor, weight_decay_bias: for parameters named "bias".
        lr_factor_func: from a parameter's full name to a factor on its rate.
        overrides: settings by a parameter's name in its module, as `{"pos_embed": {"weight_decay": 0}}`.
    """
    bias_factor = 1.0 if bias_lr_factor is None else bias_lr_factor
    if base_lr is None and (bias_factor != 1 or lr_factor_func):
        raise InputError("bias_lr_factor and lr_factor_func multiply base_lr, so give that too.")
    overrides = overrides or {}
    if "bias" in overrides and (bias_factor != 1 or weight_decay_bias is not None):
        raise InputError('Give either overrides["bias"], or bias_lr_factor and weight_decay_bias.')

    groups: dict[frozenset[Any], dict[str, Any]] = {}
    for path, module, name, parameter in trainable_parameters(model):
        rate, decay = base_lr, weight_decay
        if weight_decay_norm is not None and isinstance(module, _NORMS):
            decay = weight_decay_norm
        if weight_decay_bias is not None and name == "bias":
            decay = weight_decay_bias
        if rate is not None:
            rate *= (lr_factor_func(path) if lr_factor_func else 1) * (bias_factor if name == "bias" else 1)
        settings = {"lr": rate, "weight_decay": decay, **overrides.get(name, {})}
        if (key := frozenset(settings.items())) not in groups:
            groups[key] = {k: v for k, v in settings.items() if v is not None} | {"params": []}
        groups[key]["params"].append(parameter)
    return list(groups.values())


def reduce_param_groups(params: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Join groups with equal settings, since optimisers work a group at a time. For a parameter that is
    listed twice, later settings win."""
    settings_of: dict[nn.Parameter, dict[str, Any]] = {}
    for group in params:
        for parameter in group["params"]:
            settings_of.setdefault(parameter, {}).update({k: v for k, v in group.items() if k != "params"})
    joined: dict[frozenset[Any], dict[str, Any]] = {}
    for parameter, settings in settings_of.items():
        joined.setdefault(frozenset(settings.items()), {**settings, "params": []})["params"].append(parameter)
    return list(joined.values())


def maybe_add_gradient_clipping(cfg: Any, optimizer: Any) -> Any:
    """Make an optimiser, or a subclass of an optimiser class, clip as `cfg.SOLVER.CLIP_GRADIENTS` says.

    `CLIP_TYPE` is "value", "norm" (each parameter by itself) or "full_model".
    """
    options = cfg.SOLVER.CLIP_GRADIENTS
    if not options.ENABLED:
        return optimizer
    kind, limit, order = options.CLIP_TYPE, options.CLIP_VALUE, options.NORM_TYPE
    if kind not in (kinds := ("value", "norm", "full_model")):
        raise unknown_name("SOLVER.CLIP_GRADIENTS.CLIP_TYPE", kind, kinds)

    def clip(instance: torch.optim.Optimizer, *_: object) -> None:
        parameters = [p for group in instance.param_groups for p in group["params"] if p.grad is not None]
        if not parameters:
            return
        if kind == "norm":
            _clip_each([parameter.grad for parameter in parameters], limit, float(order))
        elif kind == "value":
            nn.utils.clip_grad_value_(parameters, limit)
        else:
            nn.utils.clip_grad_norm_(parameters, limit, order)

    if not isinstance(optimizer, type):
        optimizer.register_step_pre_hook(clip)
        return optimizer
    base: Any = optimizer

    def construct(self: Any, *args: Any, **kwargs: Any) -> None:
        base.__init__(self, *args, **kwargs)
        self.register_step_pre_hook(clip)

    return type(f"{base.__name__}WithGradientClip", (base,), {"__init__": construct})


@torch.no_grad()
def _clip_each(gradients: list[torch.Tensor], limit: float, order: float) -> None:
    """What `clip_grad_norm_` does to each gradient by itself, in a few calls for all of them."""
    factors = torch._foreach_norm(gradients, order)
    torch._foreach_add_(factors, 1e-6)
    torch._foreach_reciprocal_(factors)
    torch._foreach_mul_(factors, limit)
    torch._foreach_clamp_max_(factors, 1.0)
    torch._foreach_mul_(gradients, factors)


def build_optimizer(cfg: Any, model: nn.Module) -> torch.optim.Optimizer:
    """SGD as `cfg.SOLVER` describes it."""
    solver = cfg.SOLVER
    groups = get_default_optimizer_params(
        model, solver.BASE_LR, None, solver.WEIGHT_DECAY_NORM, solver.BIAS_LR_FACTOR, solver.WEIGHT_DECAY_BIAS
    )
    optimizer = torch.optim.SGD(
        groups, solver.BASE_LR, solver.MOMENTUM, weight_decay=solver.WEIGHT_DECAY, nesterov=solver.NESTEROV
    )
    return maybe_add_gradient_clipping(cfg, optimizer)


def build_lr_scheduler(cfg: Any, optimizer: torch.optim.Optimizer) -> LRMultiplier:
    """The schedule that `cfg.SOLVER.LR_SCHEDULER_NAME` names, with its warm-up."""
    solver, total = cfg.SOLVER, cfg.SOLVER.MAX_ITER

    def steps() -> param_scheduler.ParamScheduler:
        reached = [step for step in solver.STEPS if step < total]
        values = [solver.GAMMA**drops for drops in range(len(reached) + 1)]
        return param_scheduler.MultiStepParamScheduler(values, milestones=[*reached, total])

    schedules = {
        "WarmupMultiStepLR": steps,
        "WarmupCosineLR": lambda: param_scheduler.CosineParamScheduler(
            1, solver.get("BASE_LR_END", 0) / solver.BASE_LR
        ),
        "WarmupStepWithFixedGammaLR": lambda: param_scheduler.StepWithFixedGammaParamScheduler(
            1.0, solver.NUM_DECAYS, solver.GAMMA, total
        ),
    }
    if solver.LR_SCHEDULER_NAME not in schedules:
        raise unknown_name("SOLVER.LR_SCHEDULER_NAME", solver.LR_SCHEDULER_NAME, schedules)
    multiplier = WarmupParamScheduler(
        schedules[solver.LR_SCHEDULER_NAME](),
        solver.WARMUP_FACTOR,
        # A run that is shorter than its warm-up only warms up.
        min(solver.WARMUP_ITERS / total, 1 - 1e-9),
        solver.WARMUP_METHOD,
        solver.get("RESCALE_INTERVAL", False),
    )
    return LRMultiplier(optimizer, multiplier, total)
