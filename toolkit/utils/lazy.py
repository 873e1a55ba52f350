"""Package exports that are imported on first use, so that light commands never pay for torch."""

import ast
import importlib
import sys
from collections.abc import Callable
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any


def lazy_exports(package: str, file: str) -> tuple[Callable[[str], Any], list[str]]:
    """The `__getattr__` and `__all__` of `package`, from the imports of the stub beside its `file`.

    So each name is listed once, for type checkers and for Python. The package's modules are attributes too.
    """
    sources = {
        alias.asname: ("." * node.level + (node.module or ""), alias.name)
        for node in ast.parse(Path(f"{file}i").read_bytes()).body
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
        if alias.asname
    }

    def get(name: str) -> Any:
        module, original = sources.get(name, (".", name))
        if module != ".":
            value = getattr(importlib.import_module(module, package), original)
            setattr(sys.modules[package], name, value)
            return value
        public = name.isidentifier() and not name.startswith("_")
        if public and PathFinder.find_spec(f"{package}.{name}", sys.modules[package].__path__):
            return importlib.import_module(f"{package}.{name}")
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return get, sorted(sources)


class LazyLogger:
    """`logging.getLogger(name)`, on first use. Most runs of `toolkit eval` log nothing, and start sooner."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __getattr__(self, attribute: str) -> Any:
        return getattr(importlib.import_module("logging").getLogger(self.name), attribute)
