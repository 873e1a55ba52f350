"""Change a config from the command line: `dataloader.train.num_workers=2`."""

import ast
import difflib
import re
import warnings
from collections.abc import Mapping
from typing import Any

import yaml
from omegaconf import Container, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from toolkit.config.instantiate import TARGET, ConfigError, child_path, config_error
from toolkit.config.yaml_file import Loader

_WORDS = {"true": True, "false": False, "null": None, "inf": float("inf"), "-inf": float("-inf")}


class NoSuchKeyError(ConfigError, KeyError):
    """An override whose key is not, and cannot be, in the config."""

    __str__ = Exception.__str__


def apply(cfg: Any, override: str) -> None:
    key, equals, text = override.partition("=")
    steps = re.findall(r"[^.\[\]]+", key.strip().lstrip("+"))
    if not equals or not steps:
        raise ConfigError(f"{override!r} is not an override. Write key.path=value.")
    try:
        _assign(cfg, steps, text, "", check_spelling=not key.startswith("+"))
    except (OmegaConfBaseException, yaml.YAMLError) as error:
        raise config_error(f"{key}: cannot be set to {text!r}", error) from error


def _assign(node: Any, steps: list[str], text: str, path: str, check_spelling: bool) -> Any:
    """Set what `steps` lead to from `node`. Returns `node`, or a changed copy if it is a tuple."""
    if not isinstance(node, Container):
        raise NoSuchKeyError(f"{child_path(path, steps[0])}: {path} is {node!r}, which has no keys.")
    key = _key(node, steps[0], path, check_spelling)
    present = not isinstance(node, Mapping) or key in list(node)
    if len(steps) == 1:
        known = present and not (OmegaConf.is_missing(node, key) or OmegaConf.is_interpolation(node, key))
        value = _parse(text, node[key] if known else None)
    else:
        child = node[key] if present else OmegaConf.create(flags={"allow_objects": True})
        value = _assign(child, steps[1:], text, child_path(path, key), check_spelling)
        if present and value is child:
            return node
    if OmegaConf.get_type(node) is tuple:
        items: Any = OmegaConf.to_container(node)
        items = list(items)
        items[key] = value
        return tuple(items)
    node[key] = value
    return node


def _key(node: Any, step: str, path: str, check_spelling: bool) -> Any:
    where = child_path(path, step)
    if not isinstance(node, Mapping):
        if not re.fullmatch(r"-?\d+", step) or not -len(node) <= int(step) < len(node):
            raise NoSuchKeyError(f"{where}: {path} is a list of {len(node)}. Give an index into it.")
        return int(step)
    keys = {str(key): key for key in node}
    if step in keys:
        return keys[step]
    # A call checks its own keywords when it is made.
    if check_spelling and TARGET not in keys and (near := difflib.get_close_matches(step, keys, 1, 0.8)):
        raise NoSuchKeyError(
            f"{where} is not in the config. Did you mean {child_path(path, near[0])}? "
            "To add a new key, put + in front of the override."
        )
    return step


def _parse(text: str, current: Any) -> Any:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about Python syntax, in what is often plain text
            value = ast.literal_eval(text)
    except (SyntaxError, ValueError, TypeError):
        return yaml.load(text, Loader) if text.startswith(("[", "{")) else text
    # A name such as 2024_01 or 1e3 that replaces text stays as it was typed.
    reworded = isinstance(value, int | float) and isinstance(current, str) and str(value) != text
    return text if reworded or isinstance(value, complex | type(...)) else value
