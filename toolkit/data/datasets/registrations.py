"""Remember the call that registered each dataset, so that another process can repeat it."""

import functools
import inspect
import os
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from toolkit.data.catalog import DatasetCatalog
from toolkit.io import storage

P = ParamSpec("P")
R = TypeVar("R")

_calls: dict[str, tuple[Any, Callable[..., Any], dict[str, Any]]] = {}


def remembered(*paths: str) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Decorate a function that registers datasets. Its parameters `paths` are remembered as absolute."""

    def decorate(register: Callable[P, R]) -> Callable[P, R]:
        signature = inspect.signature(register)

        @functools.wraps(register)
        def remembering(*args: P.args, **kwargs: P.kwargs) -> R:
            before = set(DatasetCatalog)
            result = register(*args, **kwargs)
            arguments = dict(signature.bind(*args, **kwargs).arguments)
            named = [key for key in paths if isinstance(arguments.get(key), str | os.PathLike)]
            arguments |= {key: storage.absolute(arguments[key]) for key in named if arguments[key]}
            for name in DatasetCatalog.keys() - before:
                _calls[name] = DatasetCatalog[name], remembering, arguments
            return result

        return remembering

    return decorate


def registration_of(name: str) -> tuple[Callable[..., Any], dict[str, Any]] | None:
    """The function and the keywords that registered `name`, unless it was given a loading function."""
    if name in _calls and DatasetCatalog.data.get(name) is _calls[name][0]:
        return _calls[name][1:]
    return None
