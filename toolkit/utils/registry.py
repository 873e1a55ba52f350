"""Find objects by name: in a Registry, or by their import path."""

import builtins
import contextlib
import inspect
import pkgutil
from collections.abc import Iterator, Mapping
from typing import Any

from toolkit.utils.errors import InputError, unknown_name


class Registry:
    """Names for classes and functions, under both Detectron2's and mmengine's method names.

    Attributes:
        module_dict: the entries by name. Deleting one unregisters it.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.module_dict: dict[str, Any] = {}

    def register_module(self, name: str | None = None, force: bool = False, module: Any = None) -> Any:
        """Register `module` under `name` or its own, and return it. Without it, return a decorator."""
        if name is not None and not isinstance(name, str):
            raise TypeError(f"name must be a string, not {name!r}. As a decorator, write register_module().")
        if module is None:
            return lambda decorated: self.register_module(name, force, decorated)
        name = name or module.__name__
        if name in self.module_dict and not force:
            raise InputError(f"{name!r} is already in the {self.name} registry; force=True replaces it.")
        self.module_dict[name] = module
        return module

    def register(self, obj: Any = None) -> Any:
        """Register `obj` under its own name, or return a decorator that does."""
        return self.register_module(module=obj)

    def get(self, name: str) -> Any:
        if name not in self.module_dict:
            raise unknown_name(f"entry in the {self.name} registry", name, self.module_dict)
        return self.module_dict[name]

    def build(self, cfg: Mapping[str, Any], **defaults: Any) -> Any:
        """Call `cfg["type"]`, a registered name or a callable, with `defaults` and its other keys."""
        if not isinstance(cfg, Mapping):
            raise TypeError(f'The {self.name} registry builds from a dict with a "type", not from {cfg!r}.')
        arguments = {**defaults, **cfg}
        if "type" not in arguments:
            raise InputError(f'To build from the {self.name} registry, add a "type" to {dict(cfg)!r}.')
        kind = arguments.pop("type")
        return (self.get(kind) if isinstance(kind, str) else kind)(**arguments)

    def __contains__(self, name: object) -> bool:
        return name in self.module_dict

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        return iter(self.module_dict.items())

    def __repr__(self) -> str:
        return f"Registry({self.name!r}: {', '.join(self.module_dict) or 'empty'})"


def locate(name: str) -> Any:
    """The object at an import path such as "torch.nn.Conv2d". A bare name is a built-in or a module."""
    try:
        return pkgutil.resolve_name(f"builtins.{name}" if hasattr(builtins, name) else name)
    except (AttributeError, ValueError) as error:
        raise ImportError(f"Cannot import {name!r}: {error}") from error


def import_path(obj: Any) -> str | None:
    """The shortest path that `locate` finds `obj` at from any process, or None if there is none.

    The shortest is the public one, which stays valid when a package moves its files.
    """
    module, name = getattr(obj, "__module__", None), getattr(obj, "__qualname__", None)
    if not isinstance(module, str) or not isinstance(name, str) or module == "__main__":
        return None
    packages = module.split(".")
    for depth in range(1, len(packages) + 1):
        for leaf in dict.fromkeys([name, name.rpartition(".")[2]]):
            path = ".".join([*packages[:depth], leaf])
            with contextlib.suppress(ImportError):
                found = locate(path)
                if found is obj or (inspect.ismethod(obj) and inspect.ismethod(found) and found == obj):
                    return path
    return None
