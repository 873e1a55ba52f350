"""Loaders and optimisers, whose configs may be dicts of further parts."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from toolkit import data
from toolkit.config import DATASETS, Registry
from toolkit.config.instantiate import ArgumentError
from toolkit.data import samplers
from toolkit.engine.assembly.calls import Call, Ready, is_settings, lazy, resolve, without
from toolkit.modeling.base import unwrap_model
from toolkit.solver import OptimWrapper, get_default_optimizer_params
from toolkit.utils.errors import InputError

HOOKS = Registry("hooks")
EVALUATORS = Registry("evaluators")
OPTIMIZERS = Registry("optimizers")


def build_dataloader(cfg: Any, seed: int | None = None, training: bool = True) -> Any:
    """A loader from a lazy config, or from a dict of `dataset`, `sampler` and the other arguments of Loader.

    Batches are made by `pseudo_collate` unless there is a `collate_fn`. Without a sampler, the order is the
    dataset's. With `training=False`, ranks are not padded to equal length, so no sample is scored twice.
    """
    return lazy_loader(cfg)(seed=seed, training=training)


def lazy_loader(spec: Any) -> Callable[..., Any]:
    """A call whose keywords are the defaults for a dict of Loader's arguments. Other loaders need none."""
    if is_settings(spec):
        return functools.partial(_assemble_loader, spec)
    call = lazy(spec)
    return lambda **_: call()


def _assemble_loader(cfg: Mapping[str, Any], training: bool, shuffle: bool = False, **defaults: Any) -> Any:
    if "dataset" not in cfg:
        raise InputError(f'A dataloader\'s config needs a "dataset", but has only {list(cfg)}.')
    dataset, sampler = lazy(cfg["dataset"], DATASETS)(), cfg.get("sampler")
    if not isinstance(dataset, torch.utils.data.IterableDataset):
        sampler = sampler or {"type": "DefaultSampler", "shuffle": shuffle and "sampler" not in cfg}
        if is_settings(sampler) and "type" in sampler:
            given = {"dataset": dataset, "data_source": dataset, "size": len(dataset), "round_up": training}
            call = lazy(sampler, samplers)
            sampler = call(**{k: given[k] for k in inspect.signature(call.target).parameters if k in given})
    loader = Call(cfg, data.Loader).given(dataset=dataset, sampler=lazy(sampler)())
    if is_settings(collate := cfg.get("collate_fn", {})) and "type" in collate:
        function = resolve(collate["type"], data, torch.utils.data)
        loader = loader.given(collate_fn=functools.partial(function, **without(collate, "type")))
    return loader(**{"collate_fn": data.pseudo_collate, "training": training, **defaults})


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
    optimizer = lazy_optimizer(wrapper["optimizer"])
    params = optimizer.get("params")
    if paramwise and (params is not None or isinstance(optimizer, Ready)):
        raise InputError(
            "paramwise_cfg groups the parameters, so the optimiser is a config without `params`."
        )
    if params is None:
        settings = {"base_lr": optimizer.get("lr"), **paramwise} if paramwise else {}
        params = Call(settings, get_default_optimizer_params)
    if not isinstance(groups := lazy(params), Ready):
        optimizer = optimizer.given(params=groups.given(model=model)())
    return wrap_optimizer(optimizer, wrapper)


def lazy_optimizer(spec: Any) -> Call:
    return lazy(spec, OPTIMIZERS, torch.optim)


def wrap_optimizer(call: Call, wrapper_cfg: Mapping[str, Any]) -> OptimWrapper:
    """Build an optimiser that has been given its `params`, and the wrapper around it."""
    try:
        optimizer = call()
    except ArgumentError:
        raise
    except (ValueError, TypeError) as error:  # how PyTorch refuses a rate, or a model without parameters
        raise InputError(f"optimizer: {error}") from error
    if not hasattr(optimizer, "param_groups"):
        raise InputError(
            f'An optimiser is an object, a lazy call or a dict with a "type", not {optimizer!r:.80}.'
        )
    return lazy(wrapper_cfg, OPTIMIZERS, default=OptimWrapper).given(optimizer=optimizer)()


OPTIMIZERS.register_module(module=OptimWrapper)
