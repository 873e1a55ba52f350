"""Build the objects that a lazy config describes."""

import dataclasses
import inspect
import logging
from collections.abc import Mapping
from typing import Any

from toolkit.utils.errors import InputError, ToolkitError
from toolkit.utils.registry import locate

TARGET = "_target_"


class ConfigError(InputError):
    """A config that cannot be read, changed, saved or built. The message names the key's path."""


class ArgumentError(ConfigError, TypeError):
    """A call in a config whose keys do not fit its target's parameters."""


def config_error(where: object, cause: Exception) -> ConfigError:
    """An error of OmegaConf's or YAML's as ours. Their later lines only repeat the place."""
    return ConfigError(f"{where}: {str(cause).splitlines()[0]}")


def instantiate(cfg: Any) -> Any:
    """Replace each mapping that has a `_target_` by the result of calling it with the other keys, inside out.

    Sequences come back as lists or tuples. A mapping without `_target_` comes back as a dict if there are
    calls inside it, and otherwise as it is. So does any other value. `cfg` is not changed.

    An error from a target keeps its type, and its message or its notes name the key.
    """
    return _build(cfg, key_path(cfg))


def key_path(cfg: Any) -> str:
    """Where a part of a config is in the whole, such as "dataloader.train"."""
    return cfg._get_full_key(None) if _is_node(cfg) else ""


def child_path(path: str, key: object) -> str:
    return f"{path}.{key}" if path else str(key)


def _is_node(value: Any) -> bool:
    from omegaconf import Container

    return isinstance(value, Container)


def build_child(cfg: Any, key: Any, path: str) -> Any:
    """`instantiate(cfg[key])`, where `cfg` is at `path`."""
    from omegaconf.errors import OmegaConfBaseException

    try:
        child = cfg[key]
    except OmegaConfBaseException as error:
        raise config_error(child_path(path, key), error) from error
    return _build(child, child_path(path, key))


def _holds_calls(cfg: Any) -> bool:
    from omegaconf import OmegaConf

    if _is_node(cfg):
        cfg = OmegaConf.to_container(cfg)
    if isinstance(cfg, dict):
        return TARGET in cfg or any(map(_holds_calls, cfg.values()))
    return isinstance(cfg, list | tuple) and any(map(_holds_calls, cfg))


def _build(cfg: Any, path: str) -> Any:
    from omegaconf import OmegaConf

    node, mapping = _is_node(cfg), isinstance(cfg, Mapping)
    if not (node or mapping or type(cfg) in (list, tuple) or _holds_calls(cfg)):
        return cfg
    kind: Any = OmegaConf.get_type(cfg) if node else type(cfg)
    structured = mapping and dataclasses.is_dataclass(kind)
    if mapping and not (structured or TARGET in cfg or _holds_calls(cfg)):
        return cfg
    keys: Any = cfg if mapping else range(len(cfg))
    built = {key: build_child(cfg, key, path) for key in keys}
    if not mapping:
        return getattr(kind, "_make", tuple if issubclass(kind, tuple) else list)(built.values())
    if structured:
        return call_target(kind, {f.name: built[f.name] for f in dataclasses.fields(kind) if f.init}, path)
    if TARGET not in built:
        return built
    return call_target(find_target(built.pop(TARGET), path), built, path)


def find_target(target: Any, path: str) -> Any:
    """What the `_target_` of the call at `path` stands for."""
    target = _build(target, child_path(path, TARGET))
    if isinstance(target, str):
        try:
            target = locate(target)
        except ImportError as error:
            raise ConfigError(f"{child_path(path, TARGET)}: {error}") from error
    if not callable(target):
        raise ConfigError(f"{child_path(path, TARGET)}: {target!r} cannot be called.")
    return target


def call_target(target: Any, arguments: dict[str, Any], path: str) -> Any:
    """`target(**arguments)`, whose errors name `path`."""
    try:
        return target(**arguments)
    except Exception as error:
        where = f"{path or 'config'} ({getattr(target, '__qualname__', target)})"
        if isinstance(error, TypeError) and (mismatch := _signature_mismatch(target, arguments)):
            raise ArgumentError(f"{where}: {mismatch}.") from error
        if isinstance(error, ToolkitError) and len(error.args) == 1:
            error.args = (f"{where}: {error}",)
        elif hasattr(error, "add_note"):
            error.add_note(f"while building {where}")
        else:  # Python 3.10 has no notes
            logging.getLogger(__name__).error("while building %s", where)
        raise


def _signature_mismatch(target: Any, arguments: dict[str, Any]) -> str | None:
    try:
        signature = inspect.signature(target)
        # An unknown key comes first: it is often the missing one, misspelt.
        signature.bind_partial(**arguments)
        signature.bind(**arguments)
    except TypeError as mismatch:
        return f"{mismatch}. It takes: {', '.join(signature.parameters)}"
    except ValueError:  # a built-in without a signature
        pass
    return None
