"""LazyCall and LazyConfig: configs that describe calls, to be edited before `instantiate` makes them."""

import dataclasses
import functools
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from omegaconf import DictConfig

from toolkit.config import overrides as _overrides
from toolkit.config import python_file, yaml_file
from toolkit.config.instantiate import TARGET, ConfigError
from toolkit.config.nodes import to_node
from toolkit.io.storage import StrPath, join, parent
from toolkit.utils.credentials import hide_credentials
from toolkit.utils.errors import unknown_name
from toolkit.utils.registry import import_path

Keys = str | tuple[str, ...] | None


class LazyCall:
    """`LazyCall(f)(a=1)` describes the call `f(a=1)` as a config: `{"_target_": f, "a": 1}`.

    Args:
        target: a callable, its import path, or another lazy call whose result is called.
    """

    def __init__(self, target: Callable[..., Any] | str | Mapping[str, Any]) -> None:
        if not (callable(target) or isinstance(target, str | Mapping)):
            raise TypeError(f"LazyCall takes a callable or its import path, not {target!r}.")
        container = isinstance(target, type) and issubclass(target, dict | list | tuple)
        if callable(target) and (container or dataclasses.is_dataclass(target)):
            # OmegaConf would take either for the type of a config, not for a value.
            target = import_path(target) or functools.partial(target)
        self._target = target

    def __call__(self, /, **kwargs: Any) -> Any:
        return to_node({**kwargs, TARGET: self._target})


class LazyConfig:
    """Load, change and save lazy configs."""

    @staticmethod
    def load(filename: StrPath, keys: Keys = None) -> Any:
        """Read a `.py` or `.yaml` config. Either can run code, so load only files that you trust.

        A Python file gives its public variables that hold data or lazy calls. In it, a relative import reads
        another config file afresh, by its path, and needs no package.

        Args:
            keys: return only this variable, or this tuple of variables.
        """
        path = os.fspath(filename)
        suffix = os.path.splitext(path)[1].lower()
        if suffix == ".py":
            variables = python_file.run(path)
        elif suffix in (".yaml", ".yml"):
            variables = yaml_file.read(path)
        else:
            raise ConfigError(f"{path}: a config's name ends in .py, .yaml or .yml.")
        if keys is None:
            return to_node(python_file.settings(variables) if suffix == ".py" else variables)
        found = to_node(variables) if suffix != ".py" else variables

        def pick(key: str) -> Any:
            if key not in found:
                raise unknown_name(f"variable in {path}", key, variables)
            return python_file.exported(found[key])

        return pick(keys) if isinstance(keys, str) else tuple(map(pick, keys))

    @staticmethod
    def load_rel(filename: StrPath, keys: Keys = None) -> Any:
        """`load`, with `filename` relative to the file that calls this."""
        caller = sys._getframe(1).f_code.co_filename
        return LazyConfig.load(join(parent(caller), os.fspath(filename)), keys)

    @staticmethod
    def save(cfg: Any, filename: StrPath) -> None:
        """Write a YAML file that `load` reads back, or raise an error that names the key that prevents it.

        Classes and functions are saved by import path, so lambdas and those defined in a config cannot be.
        Paths, enums, dataclasses, arrays, tensors and dtypes can. References stay references, unless `cfg`
        is only a part of a config.
        """
        path = os.fspath(filename)
        if not path.lower().endswith((".yaml", ".yml")):
            raise ConfigError(f"{path}: a saved config's name must end in .yaml or .yml.")
        yaml_file.write(cfg, path)

    @staticmethod
    def apply_overrides(cfg: DictConfig, overrides: Iterable[str]) -> DictConfig:
        """Apply each `key.path=value` to `cfg` in place, and return it.

        A value is a Python literal, `true`, `false`, `null`, a list or dict in YAML's brackets, or else
        text. A new key that looks like a misspelling of an existing one needs a `+` in front.
        """
        for override in overrides:
            _overrides.apply(cfg, override)
        return cfg

    @staticmethod
    def to_py(cfg: Any, prefix: str = "cfg.") -> str:
        """The config as Python-like text, for reading. It is not meant to be run."""
        return hide_credentials(python_file.describe(cfg, prefix))
