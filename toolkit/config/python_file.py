"""Configs as Python: run a file, with relative imports that read other config files, and print one."""

import builtins
import os
import sys
import types
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

from omegaconf import Container, OmegaConf

from toolkit.config.instantiate import TARGET, ConfigError
from toolkit.config.nodes import to_node
from toolkit.io import storage
from toolkit.utils.registry import import_path

_SETTING_TYPES = (Container, dict, list, tuple, str, int, float, os.PathLike, type(None))
_LINE_WIDTH = 100


def run(path: str, importers: tuple[str, ...] = ()) -> dict[str, Any]:
    """The variables of the file at `path`. `importers` are the files whose imports led here."""
    if path in importers:
        raise ConfigError(f"These configs import each other: {' -> '.join((*importers, path))}.")
    source = storage.read_bytes(path)
    try:
        code = compile(source, path, "exec", dont_inherit=True)
    except SyntaxError as error:
        raise ConfigError(f"{path}, line {error.lineno}: {error.msg}.") from error

    def import_(
        name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] = (), level: int = 0
    ) -> Any:
        if level == 0:
            return builtins.__import__(name, globals, locals, fromlist, level)
        return _import_relative(name, fromlist, level, (*importers, path))

    # The file gets an import function of its own, so nothing changes for other code or threads.
    module = types.ModuleType(f"toolkit_config_{uuid.uuid4().hex}")
    vars(module).update(__file__=path, __builtins__={**vars(builtins), "__import__": import_})
    # dataclasses look the module up while it runs. Once it is gone, cloudpickle sends its functions by value.
    sys.modules[module.__name__] = module
    try:
        exec(code, vars(module))
    finally:
        del sys.modules[module.__name__]
    return vars(module)


def _import_relative(name: str, wanted: Sequence[str], level: int, importers: tuple[str, ...]) -> Any:
    importer = importers[-1]
    folder = storage.parent(storage.absolute(importer))
    for _ in range(level - 1):
        folder = storage.parent(folder)
    stem = os.path.join(folder, *name.split("."))

    def read(stem: str) -> types.SimpleNamespace:
        if not storage.is_file(f"{stem}.py"):
            raise ConfigError(f"{importer} imports {stem}.py, which does not exist.")
        variables = run(f"{stem}.py", importers)
        return types.SimpleNamespace(**{k: exported(v) for k, v in variables.items() if k[:2] != "__"})

    if not storage.is_file(f"{stem}.py") and storage.is_folder(stem):
        return types.SimpleNamespace(**{file: read(os.path.join(stem, file)) for file in wanted})
    imported = read(stem)
    if missing := [key for key in wanted if key != "*" and not hasattr(imported, key)]:
        raise ConfigError(f"{importer} imports {missing[0]!r} from {stem}.py, which does not define it.")
    return imported


def exported(value: Any) -> Any:
    """A variable as another config sees it: a dict's keys become attributes, if they are not yet."""
    return to_node(dict(value)) if isinstance(value, dict) and not hasattr(value, "__getattr__") else value


def settings(variables: Mapping[str, Any]) -> dict[str, Any]:
    """The variables that make up the config: no modules, functions, classes or private names."""
    return {k: v for k, v in variables.items() if not k.startswith("_") and isinstance(v, _SETTING_TYPES)}


def describe(cfg: Any, prefix: str) -> str:
    """Assignments, one for each setting or outermost call."""

    def assignments(value: Any, name: str) -> list[str]:
        if isinstance(value, dict) and value and TARGET not in value:
            return [line for key, item in value.items() for line in assignments(item, f"{name}{key}.")]
        return [f"{name[:-1]} = {_expression(value, '')}\n" if name else _expression(value, "")]

    return "".join(assignments(OmegaConf.to_container(cfg, resolve=True), prefix))


def _expression(value: Any, indent: str) -> str:
    inner = indent + "    "
    if isinstance(value, dict) and TARGET in value:
        target = value[TARGET]
        opening, closing = f"{target if isinstance(target, str) else _expression(target, indent)}(", ")"
        items = [f"{key}={_expression(item, inner)}" for key, item in value.items() if key != TARGET]
    elif isinstance(value, dict):
        opening, closing = "{", "}"
        items = [f"{key!r}: {_expression(item, inner)}" for key, item in value.items()]
    elif isinstance(value, list | tuple):
        opening, closing = "[", "]"
        items = [_expression(item, inner) for item in value]
    else:
        return import_path(value) or repr(value)
    line = opening + ", ".join(items) + closing
    if len(indent + line) <= _LINE_WIDTH and "\n" not in line:
        return line
    return opening + "\n" + "".join(f"{inner}{item},\n" for item in items) + indent + closing
