"""Configs as YAML.

Beyond plain YAML there are three tags, `!!python/name:` for an importable object, `!!python/tuple` and
`!path`, and a top-level `_format_version_`. An array, tensor or dataclass is saved as the call that makes it.
"""

import dataclasses
import enum
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from omegaconf import Container, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from toolkit.config.instantiate import TARGET, ConfigError, child_path, config_error, key_path
from toolkit.config.moved import present_path
from toolkit.config.nodes import to_node
from toolkit.io.storage import atomic_write, open_binary
from toolkit.utils.credentials import hide_credentials, hide_setting
from toolkit.utils.registry import import_path, locate

FORMAT_VERSION = 1
VERSION_KEY = "_format_version_"
_TAG = "tag:yaml.org,2002:"


@dataclasses.dataclass
class _Name:
    path: str


class Loader(yaml.CSafeLoader):
    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        if isinstance(mapping.get(TARGET), str):
            mapping[TARGET] = present_path(mapping[TARGET])
        return mapping


class _Dumper(yaml.SafeDumper):
    pass


def _tuple(loader: Loader, node: Any) -> tuple[Any, ...]:
    return tuple(loader.construct_sequence(node, deep=True))


def _path(loader: Loader, node: Any) -> Path:
    return Path(loader.construct_scalar(node))


for _side in (Loader, _Dumper):
    # PyYAML alone reads a learning rate of 1e-4 as text.
    _exponent = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$")
    _side.add_implicit_resolver(f"{_TAG}float", _exponent, list("-+.0123456789"))
Loader.add_constructor(f"{_TAG}python/tuple", _tuple)
Loader.add_multi_constructor(f"{_TAG}python/name:", lambda y, name, node: locate(present_path(name)))
Loader.add_constructor("!path", _path)
_Dumper.add_multi_representer(Path, lambda y, path: y.represent_scalar("!path", hide_credentials(str(path))))
_Dumper.add_representer(str, lambda y, text: y.represent_str(hide_credentials(text)))
_Dumper.add_representer(tuple, lambda y, items: y.represent_sequence(f"{_TAG}python/tuple", items))
_Dumper.add_representer(_Name, lambda y, name: y.represent_scalar(f"{_TAG}python/name:{name.path}", ""))


def read(path: str) -> dict[str, Any]:
    with open_binary(path) as file:
        try:
            content = yaml.load(file, Loader)
        except (yaml.YAMLError, ImportError) as error:
            raise ConfigError(f"{path}: {error}") from error
    if not isinstance(content, dict):
        raise ConfigError(f"{path}: a config is a mapping of keys to values.")
    version = content.pop(VERSION_KEY, FORMAT_VERSION)
    if not isinstance(version, int) or version > FORMAT_VERSION:
        raise ConfigError(f"{path} has format version {version}, not {FORMAT_VERSION}. Upgrade toolkit.")
    return content


def write(cfg: Any, path: str) -> None:
    if not isinstance(cfg, Mapping):
        raise TypeError(f"Only a mapping can be saved as a config, not {type(cfg).__name__}.")
    node = cfg if isinstance(cfg, Container) else to_node(dict(cfg))
    # A part of a config may refer to keys outside itself, which the file will not have.
    content = _plain(node, key_path(node), resolve=bool(key_path(node)))
    with atomic_write(path, "w") as file:
        document = {VERSION_KEY: FORMAT_VERSION, **content}
        yaml.dump(document, file, _Dumper, sort_keys=False, allow_unicode=True, default_flow_style=None)


def _plain(value: Any, path: str, resolve: bool) -> Any:
    """`value` in the types that the dumper writes."""
    if isinstance(value, Container):
        return _plain_node(value, path, resolve)
    if isinstance(value, enum.Enum):
        return _Name(f"{_import_path(type(value), path)}.{value.name}")
    if isinstance(value, np.generic):
        value = value.item()
    if type(value) in (str, int, float, bool, bytes, type(None)) or isinstance(value, Path):
        return value
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.size:
        return {TARGET: "numpy.array", "object": value.tolist(), "dtype": value.dtype.name}
    if torch := sys.modules.get("torch"):
        if isinstance(value, torch.dtype):
            return _Name(str(value))
        if isinstance(value, torch.device):
            return str(value)
        if type(value) is torch.Tensor and value.numel():
            return {TARGET: "torch.tensor", "data": value.tolist(), "dtype": _Name(str(value.dtype))}
    return _Name(_import_path(value, path))


def _plain_node(node: Any, path: str, resolve: bool) -> Any:
    raw: Any = OmegaConf.to_container(node)
    content = {}
    for key in raw if isinstance(raw, dict) else range(len(raw)):
        where = child_path(path, key)
        if OmegaConf.is_missing(node, key) or (OmegaConf.is_interpolation(node, key) and not resolve):
            content[key] = raw[key]
            continue
        try:
            value = _plain(node[key], where, resolve)
        except OmegaConfBaseException as error:
            raise config_error(where, error) from error
        if not isinstance(key, str | int | float | bytes) or isinstance(key, enum.Enum):
            raise ConfigError(f"{where}: a key of type {type(key).__name__} cannot be saved.")
        if isinstance(value, str):
            value = literal(hide_setting(key, value, raw))  # resolved text must not be resolved again
        content[key] = value.path if key == TARGET and isinstance(value, _Name) else value
    kind: Any = OmegaConf.get_type(node)
    if not isinstance(raw, dict):
        return tuple(content.values()) if kind is tuple else list(content.values())
    if dataclasses.is_dataclass(kind):
        content = {field.name: content[field.name] for field in dataclasses.fields(kind) if field.init}
        content[TARGET] = _import_path(kind, path)
    return {TARGET: content.pop(TARGET), **content} if TARGET in content else content


def literal(text: str) -> str:
    """`text` as a config's value, in which "${" refers to nothing."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def _import_path(value: Any, path: str) -> str:
    if found := import_path(value):
        return found
    raise ConfigError(
        f"{path}: {value!r} cannot be saved, because it cannot be imported by name. Define a function or "
        "class in a module, and describe an object with LazyCall."
    )
