"""Let a class or function that takes explicit arguments also be called with a yacs config."""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

_CONFIG_TYPES = (("yacs.config", "CfgNode"), ("omegaconf", "DictConfig"))


def configurable(init_func: Any = None, *, from_config: Callable[..., dict[str, Any]] | None = None) -> Any:
    """Decorate an `__init__` (as `@configurable`) or a function (as `@configurable(from_config=f)`).

    When the first argument, or `cfg=`, is a config, the arguments come from `from_config(cfg, ...)`: the
    class's classmethod of that name, or `f`. It receives the keywords that it has parameters for. Any other
    keyword replaces the value that it returned.
    """
    if init_func is not None:
        if from_config is not None or getattr(init_func, "__name__", None) != "__init__":
            raise TypeError(
                "Use @configurable on __init__, and @configurable(from_config=...) on a function."
            )

        @functools.wraps(init_func)
        def init(self: Any, *args: Any, **kwargs: Any) -> None:
            if _has_config(args, kwargs):
                translate = getattr(type(self), "from_config", None)
                if not inspect.ismethod(translate):
                    raise TypeError(
                        f"{type(self).__name__} needs a classmethod from_config to take a config."
                    )
                args, kwargs = (), _translate(translate, args, kwargs)
            init_func(self, *args, **kwargs)

        return init

    if from_config is None:
        return configurable

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            if _has_config(args, kwargs):
                args, kwargs = (), _translate(from_config, args, kwargs)
            return function(*args, **kwargs)

        call.__dict__["from_config"] = from_config
        return call

    return decorate


def _has_config(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    # No config can exist before its library is imported, so there is no need to import either.
    kinds = tuple(
        getattr(sys.modules[module], name) for module, name in _CONFIG_TYPES if module in sys.modules
    )
    return isinstance(kwargs.get("cfg"), kinds) or (bool(args) and isinstance(args[0], kinds))


def _translate(
    from_config: Callable[..., dict[str, Any]], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> dict[str, Any]:
    parameters = inspect.signature(from_config).parameters
    if next(iter(parameters), None) != "cfg":
        raise TypeError(f"The first parameter of {from_config.__qualname__} must be named cfg.")
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    taken = {key: value for key, value in kwargs.items() if takes_any or key in parameters}
    return {**from_config(*args, **taken), **{key: kwargs[key] for key in kwargs if key not in taken}}
