"""From a config file to a Runner's arguments."""

import copy
import dataclasses
import difflib
import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from omegaconf import DictConfig, OmegaConf

from toolkit.checkpoint.detection_checkpoint import LAST
from toolkit.config import LazyConfig
from toolkit.config.nodes import to_node
from toolkit.config.yaml_file import literal
from toolkit.engine.assembly.build import lazy_loader
from toolkit.engine.assembly.calls import lazy, without
from toolkit.engine.assembly.parts import build_loader
from toolkit.engine.options import RunOptions
from toolkit.engine.state.run_config import (
    CONFIG,
    DATASETS_KEY,
    is_saved_config,
    plain,
    register_saved_datasets,
    texts_in,
)
from toolkit.io import storage
from toolkit.utils.errors import InputError

_OPTIONS = [field.name for field in dataclasses.fields(RunOptions)]
_PARTS = (
    *("model", "work_dir", "optim_wrapper", "param_scheduler", "hooks", "val_evaluator", "test_evaluator"),
    *("train_dataloader", "val_dataloader", "test_dataloader", "val_loss_dataloader", "tta"),
)
_DETECTRON2_KEYS = {
    "work_dir": "train.output_dir",
    "train_dataloader": "dataloader.train",
    "val_dataloader": "dataloader.val",
    "val_evaluator": "dataloader.val_evaluator",
    "val_loss_dataloader": "dataloader.val_loss",
    "test_dataloader": "dataloader.test",
    "test_evaluator": "dataloader.evaluator",
    "optim_wrapper": "optimizer",
    "param_scheduler": "lr_multiplier",
}


def load_config(name: str, overrides: Iterable[str] = (), edit: Callable[[Any], None] | None = None) -> Any:
    """The config in the file `name`, or else at that path in the model zoo, with `key=value` overrides.

    A run's folder stands for the config in it, and that config for the run, wherever the folder has moved.
    As under `python -m`, the config may import modules from the current folder. `edit` changes the
    config before the overrides do.
    """
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    if storage.is_folder(name):
        name = storage.join(name, CONFIG)
    elif storage.is_local(name) and not storage.exists(name):
        from toolkit import model_zoo

        try:
            name = model_zoo.get_config_file(name)
        except KeyError as error:
            raise InputError(f"{name}: there is no such file. {error}") from None
    cfg, (folder, file) = LazyConfig.load(name), storage.split(name)
    if file == CONFIG and is_saved_config(name) and storage.is_file(storage.join(folder, LAST)):
        _assign(cfg, "work_dir", literal(folder or "."))
    if edit:
        edit(cfg)
    LazyConfig.apply_overrides(cfg, overrides)
    register_saved_datasets(cfg)
    return cfg


def with_arguments(cfg: Mapping[str, Any], arguments: Mapping[str, Any]) -> Any:
    """A copy of `cfg` that has these keywords of the Runner in place of its own."""
    changed = copy.deepcopy(cfg) if isinstance(cfg, DictConfig) else to_node(dict(cfg))
    OmegaConf.set_struct(changed, False)
    OmegaConf.set_readonly(changed, False)
    for name, value in arguments.items():
        _assign(changed, name, value)
    return changed


def _assign(cfg: Any, name: str, value: Any) -> None:
    """Set the key that the Runner's keyword `name` is read from."""
    section, _, key = _DETECTRON2_KEYS.get(name, f"train.{name}").rpartition(".")
    holder = cfg.get(section) if section else cfg
    if holder and (key in holder or name in _OPTIONS):
        holder[key] = value
    else:
        cfg[name] = value


def _is_referred_to(cfg: Mapping[str, Any], key: str) -> bool:
    reference = re.compile(rf"\$\{{[^}}]*\b{re.escape(str(key))}\b")
    return any(map(reference.search, texts_in(plain(cfg))))


def _refuse_unread(cfg: Mapping[str, Any], section: str, known: list[str]) -> None:
    """A key that is switched off asks for nothing, and one that another refers to is read by that."""
    for key, value in plain(cfg.get(section) or {}).items():
        switch = value.get("enabled", True) if isinstance(value, dict) else value
        if key in known or switch is None or switch is False or _is_referred_to(cfg, key):
            continue
        near = difflib.get_close_matches(str(key), known, 1, 0.7) or [k for k in known if k in str(key)]
        hint = f"Did you mean {section}.{near[0]}? If not, remove it" if near else "Remove it"
        raise InputError(f"Nothing reads {section}.{key}. {hint}, or move it out of `{section}`.")


def check_overrides(cfg: Mapping[str, Any], overrides: Iterable[str]) -> None:
    """Refuse an override of a top-level key that a Runner would pass over."""
    read = {*_PARTS, "train", "dataloader", "optimizer", "lr_multiplier", "trainer", DATASETS_KEY}
    for override in overrides:
        key = re.split(r"[.\[=]", override.strip().lstrip("+"))[0].strip()
        if key in read or (key in _OPTIONS and not cfg.get("train")) or _is_referred_to(cfg, key):
            continue
        hint = f"Write train.{key}=..." if key in _OPTIONS else f'Refer to it in the config as "${{{key}}}".'
        raise InputError(f"Nothing reads {key}, so {override} would change nothing. {hint}")


def runner_arguments(cfg: Mapping[str, Any]) -> dict[str, Any]:
    """The Runner's keywords, from Detectron2's keys and from the keywords' own names. Nothing is built."""
    for section in ("train", "dataloader"):
        if not isinstance(cfg.get(section) or {}, Mapping):
            raise InputError(f"The config's `{section}` is a dict of settings, not {cfg[section]!r:.80}.")
    train = cfg.get("train") or {}
    _refuse_unread(cfg, "train", [*_OPTIONS, "output_dir"])
    loaders = [path.partition(".")[2] for path in _DETECTRON2_KEYS.values() if path.startswith("dataloader.")]
    _refuse_unread(cfg, "dataloader", loaders)
    arguments = {name: train[name] for name in _OPTIONS if name in train}
    for name, path in _DETECTRON2_KEYS.items():
        section, _, key = path.rpartition(".")
        holder = (cfg.get(section) or {}) if section else cfg
        if key in holder:
            arguments[name] = holder[key]
    # Beside a `train` section, a top-level `max_iter` or `seed` is a variable that the file used.
    own_names = _PARTS if train else (*_PARTS, *_OPTIONS)
    for name in own_names:
        if name in cfg and arguments.get(name) is None:
            arguments[name] = cfg[name]
    # A wrapper's dict is often written around the variable `optimizer`, and then one of the two is lost.
    if cfg.get("optim_wrapper") is not None and cfg.get("optimizer") is not None:
        if not _is_referred_to({"optim_wrapper": cfg["optim_wrapper"]}, "optimizer"):
            raise InputError(
                'The config has both `optimizer` and `optim_wrapper`. Keep one, or write "${optimizer}" in '
                "the wrapper."
            )
        arguments["optim_wrapper"] = cfg["optim_wrapper"]
    if isinstance(arguments.get("work_dir"), int | float):  # as from train.output_dir=2027
        arguments["work_dir"] = str(arguments["work_dir"])
    return arguments


def build_train_loader(cfg: Mapping[str, Any]) -> Any:
    """The training loader of a config as a Runner would build and seed it, without building the model."""
    arguments = runner_arguments(cfg)
    if arguments.get("train_dataloader") is None:
        raise InputError("The config has no `dataloader.train`.")
    call = lazy_loader(arguments["train_dataloader"])
    return build_loader(call, "train", arguments.get("seed"), takes_lists=True)


def build_trainer(call: Mapping[str, Any], arguments: Mapping[str, Any]) -> Any:
    """Complete the lazy call of a multitask trainer with the Runner's `arguments`."""
    if (trainer := lazy(call).target) is None:
        raise InputError(f"The config's `trainer` is a lazy call of a multitask trainer, not {call!r:.80}.")
    return trainer(
        multi_task_model=arguments["model"],
        optimizer=arguments.get("optim_wrapper"),
        trainer_options=without(arguments, "model", "optim_wrapper"),
        **without(call, "_target_"),
    )
