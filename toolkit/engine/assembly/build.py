"""Make a Runner's parts from objects, lazy configs or `{"type": ...}` dicts."""

import functools
import inspect
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

import torch
from torch import nn

from toolkit import data
from toolkit.config import DATASETS, Registry, instantiate
from toolkit.config.instantiate import ArgumentError, ConfigError
from toolkit.data import samplers
from toolkit.modeling.base import unwrap_model
from toolkit.solver import OptimWrapper, get_default_optimizer_params
from toolkit.utils.errors import InputError, unknown_name
from toolkit.utils.registry import locate

HOOKS = Registry("hooks")
EVALUATORS = Registry("evaluators")
OPTIMIZERS = Registry("optimizers")


def build(spec: Any, *sources: Registry | ModuleType, **defaults: Any) -> Any:
    """Build `spec` if it is a lazy call or has a "type", which is looked up in `sources`. Else return it."""
    if not isinstance(spec, Mapping):
        return spec
    if "_target_" in spec:
        return instantiate({**defaults, **spec} if defaults else spec)
    if "type" not in spec:
        return instantiate(spec)
    return instantiate({**defaults, **without(spec, "type"), "_target_": resolve(spec["type"], *sources)})


def resolve(kind: Any, *sources: Registry | ModuleType) -> Any:
    """The class or function that `kind` names in the first of `sources` to have it."""
    if not isinstance(kind, str):
        return kind
    known: list[str] = []
    for source in sources:
        if isinstance(source, Registry):
            if kind in source:
                return source.get(kind)
            known += source.module_dict
        elif hasattr(source, kind):
            return getattr(source, kind)
        else:
            known += getattr(source, "__all__", ())
    raise unknown_name("registered type", kind, known)


def target_of(spec: Any) -> Any:
    """What a lazy call calls, or None for anything else."""
    target = spec.get("_target_") if isinstance(spec, Mapping) else None
    try:
        return locate(target) if isinstance(target, str) else target
    except ImportError as error:
        raise ConfigError(f"_target_: {error}") from error


def without(spec: Mapping[str, Any], *keys: str) -> dict[str, Any]:
    return {key: spec[key] for key in spec if key not in keys}


def as_list(value: Any) -> list[Any]:
    """None as no items, a list as its items, and anything else as one."""
    if value is None:
        return []
    return list(value) if isinstance(value, Sequence) and not isinstance(value, str) else [value]


def build_dataloader(cfg: Any, seed: int | None = None, training: bool = True, **defaults: Any) -> Any:
    """A loader from a lazy config, or from a dict of `dataset`, `sampler` and the other arguments of Loader.

    Batches are made by `pseudo_collate` unless there is a `collate_fn`. Without a sampler, the order is the
    dataset's. With `training=False`, ranks are not padded to equal length, so no sample is scored twice.
    """
    if not isinstance(cfg, Mapping) or "_target_" in cfg:
        return build(cfg)
    if "dataset" not in cfg:
        raise InputError(f'A dataloader\'s config needs a "dataset", but has only {list(cfg)}.')
    arguments = {"collate_fn": data.pseudo_collate, "seed": seed, "training": training, **defaults, **cfg}
    dataset = build(arguments.pop("dataset"), DATASETS)
    sampler = arguments.pop("sampler", None) or {"type": "DefaultSampler", "shuffle": False}
    if isinstance(dataset, torch.utils.data.IterableDataset):
        sampler = cfg.get("sampler")
    elif isinstance(sampler, Mapping) and "type" in sampler:
        kind = resolve(sampler["type"], samplers)
        given = {"dataset": dataset, "data_source": dataset, "size": len(dataset), "round_up": training}
        accepted = inspect.signature(kind).parameters
        sampler = build({**sampler, "type": kind}, **{k: v for k, v in given.items() if k in accepted})
    if isinstance(collate := arguments["collate_fn"], Mapping) and "type" in collate:
        function = resolve(collate["type"], data, torch.utils.data)
        arguments["collate_fn"] = functools.partial(function, **without(collate, "type"))
    return instantiate({"_target_": functools.partial(data.Loader, dataset, build(sampler)), **arguments})


def build_optim_wrapper(model: nn.Module, cfg: Any) -> OptimWrapper:
    """Wrap an optimiser for `model`'s parameters. `cfg` is not changed.

    Args:
        cfg: an optimiser or its config, a wrapper, or a dict with an `optimizer`, OptimWrapper's other
            arguments, and optionally a `constructor` with its `paramwise_cfg`. Without a constructor,
            `paramwise_cfg` holds arguments of `get_default_optimizer_params`.
    """
    if isinstance(cfg, OptimWrapper):
        return cfg
    model = unwrap_model(model)
    if not isinstance(cfg, Mapping) or not {"optimizer", "constructor"} & cfg.keys():
        cfg = {"optimizer": cfg}
    wrapper, paramwise = without(cfg, "constructor", "paramwise_cfg"), cfg.get("paramwise_cfg")
    if cfg.get("constructor"):
        return resolve(cfg["constructor"], OPTIMIZERS)(wrapper, paramwise)(model)
    optimizer = wrapper["optimizer"]
    if paramwise and not (isinstance(optimizer, Mapping) and optimizer.get("params") is None):
        raise InputError(
            "paramwise_cfg groups the parameters, so the optimiser is a config without `params`."
        )
    if isinstance(optimizer, Mapping):
        params = optimizer.get("params")
        if params is None:
            settings = {"base_lr": optimizer.get("lr"), **paramwise} if paramwise else {}
            params = {"_target_": get_default_optimizer_params, **settings}
        if isinstance(params, Mapping):
            params = instantiate({**without(params, "model"), "model": model})
        wrapper["optimizer"] = {**without(optimizer, "params"), "params": params}
    return wrap_optimizer(wrapper)


def wrap_optimizer(cfg: Mapping[str, Any]) -> OptimWrapper:
    """Build a wrapper whose optimiser's config already holds its `params`."""
    try:
        optimizer = build(cfg["optimizer"], OPTIMIZERS, torch.optim)
    except ArgumentError:
        raise
    except (ValueError, TypeError) as error:  # how PyTorch refuses a rate, or a model without parameters
        raise InputError(f"optimizer: {error}") from error
    if not hasattr(optimizer, "param_groups"):
        raise InputError(
            f'An optimiser is an object, a lazy call or a dict with a "type", not {optimizer!r:.80}.'
        )
    kind = {} if "_target_" in cfg else {"type": OptimWrapper}
    return build({**kind, **without(cfg, "optimizer"), "optimizer": optimizer}, OPTIMIZERS)


OPTIMIZERS.register_module(module=OptimWrapper)
