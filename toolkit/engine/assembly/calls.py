"""The one form that a part has behind the engine's entrances: a call that has yet to be made."""

import copy
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any, TypeGuard

from toolkit.config import Registry, instantiate
from toolkit.config.instantiate import TARGET, build_child, call_target, find_target, key_path
from toolkit.utils.errors import unknown_name

Source = Registry | ModuleType


class Call:
    """Builds a part from the config `cfg`. Nothing is imported, looked up or resolved before it is needed."""

    def __init__(self, cfg: Mapping[str, Any], target: Any, sources: Sequence[Source] | None = None) -> None:
        """`target` is a callable, a name in `sources` or, without those, an import path."""
        self._cfg, self._target, self._sources = cfg, target, sources
        self._keys = [key for key in cfg if key != (TARGET if sources is None else "type")]
        self._given: dict[str, Any] = {}

    @property
    def target(self) -> Any:
        if self._sources is None:
            return find_target(self._target, key_path(self._cfg))
        return resolve(self._target, *self._sources)

    def makes(self, kind: type) -> bool:
        """Whether it will construct a `kind`, or a subclass."""
        return isinstance(target := self.target, type) and issubclass(target, kind)

    def get(self, key: str, default: Any = None) -> Any:
        """An argument as the config has it."""
        return self._cfg[key] if key in self._keys else default

    def without(self, *keys: str) -> "Call":
        changed = copy.copy(self)
        changed._keys = [key for key in self._keys if key not in keys]
        return changed

    def given(self, **values: Any) -> "Call":
        """The call with these arguments in place of the config's. They are passed on as they are."""
        changed = self.without(*values)
        changed._given = self._given | values
        return changed

    def __call__(self, **defaults: Any) -> Any:
        path = key_path(self._cfg)
        built = {key: build_child(self._cfg, key, path) for key in self._keys}
        return call_target(self.target, defaults | built | self._given, path)


class Ready(Call):
    """A part that takes no arguments, such as one that came as an object."""

    def __init__(self, value: Any) -> None:
        super().__init__({}, None, ())
        self._value = value

    def __call__(self, **defaults: Any) -> Any:
        return instantiate(self._value) if isinstance(self._value, Mapping) else self._value


def lazy(spec: Any, *sources: Source, default: Any = None) -> Call:
    """An object, a lazy config or a dict whose "type" is in `sources`, as a Call.

    Args:
        default: the type of a dict that names none. Without it, such a dict is the part itself.
    """
    if isinstance(spec, Call):
        return spec
    if not isinstance(spec, Mapping):
        return Ready(spec)
    if TARGET in spec:
        return Call(spec, spec[TARGET])
    kind = spec.get("type", default)
    return Ready(spec) if kind is None else Call(spec, kind, sources)


def lazy_list(specs: Any, *sources: Source) -> list[Call]:
    """`lazy` of none, one or a list of parts."""
    if not isinstance(specs, Sequence) or isinstance(specs, str):
        specs = [] if specs is None else [specs]
    return [lazy(spec, *sources) for spec in specs]


def is_settings(spec: Any) -> TypeGuard[Mapping[str, Any]]:
    """Whether `spec` is a dict that is no lazy config."""
    return isinstance(spec, Mapping) and TARGET not in spec


def resolve(kind: Any, *sources: Source) -> Any:
    """The class or function that `kind` names in the first of `sources` to have it."""
    if not isinstance(kind, str):
        return kind
    known: list[str] = []
    for source in sources:
        if isinstance(source, Registry):
            if kind in source:
                return source.get(kind)
            known += source.module_dict
        elif hasattr(source, kind):
            return getattr(source, kind)
        else:
            known += getattr(source, "__all__", ())
    raise unknown_name("registered type", kind, known)


def without(spec: Mapping[str, Any], *keys: str) -> dict[str, Any]:
    return {key: spec[key] for key in spec if key not in keys}
