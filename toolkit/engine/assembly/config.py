"""From a config file to a Runner's arguments."""

import dataclasses
import difflib
import logging
import os
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from toolkit.config import LazyConfig
from toolkit.engine.assembly.build import lazy_loader
from toolkit.engine.assembly.calls import lazy, without
from toolkit.engine.assembly.parts import build_loader
from toolkit.engine.options import RunOptions
from toolkit.io import storage
from toolkit.utils.errors import InputError

logger = logging.getLogger(__name__)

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


def load_config(name: str, overrides: Iterable[str] = ()) -> Any:
    """The config in the file `name`, or else at that path in the model zoo, with `key=value` overrides.

    As under `python -m`, the config may import modules from the current folder.
    """
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    if storage.is_local(name) and not storage.exists(name):
        from toolkit import model_zoo

        try:
            name = model_zoo.get_config_file(name)
        except KeyError as error:
            raise InputError(f"{name}: there is no such file. {error}") from None
    return LazyConfig.apply_overrides(LazyConfig.load(name), overrides)


def runner_arguments(cfg: Mapping[str, Any]) -> dict[str, Any]:
    """The Runner's keywords, from Detectron2's keys and from the keywords' own names. Nothing is built."""
    for section in ("train", "dataloader"):
        if not isinstance(cfg.get(section) or {}, Mapping):
            raise InputError(f"The config's `{section}` is a dict of settings, not {cfg[section]!r:.80}.")
    train = cfg.get("train") or {}
    for key in train:
        # Projects keep settings of their own here, so only a near miss is suspect.
        known = [*_OPTIONS, "output_dir"]
        if key not in known and (near := difflib.get_close_matches(key, known, 1, 0.75)):
            logger.warning("The runner does not read train.%s. Did you mean train.%s?", key, near[0])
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
