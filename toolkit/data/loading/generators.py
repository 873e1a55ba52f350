"""Find and seed the random generators that a dataset or mapper holds, as albumentations' pipelines do."""

import itertools
import logging
import random
import sysconfig
import types
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from toolkit.utils.seeding import loader_seeds
from toolkit.utils.serialize import PicklableWrapper

_GENERATORS = (random.Random, np.random.RandomState, np.random.BitGenerator, torch.Generator)
_LEAVES = (str, bytes, int, float, types.NoneType, np.ndarray, torch.Tensor, types.ModuleType, logging.Logger)
_LIBRARIES = (
    *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")),
    str(Path(__file__).parents[2]),
    "<frozen",
)
# A longer container is data. Reading all of it would take long, and copy its pages into each worker.
_MOST_ITEMS = 256


class HeldGenerators:
    """The generators that `roots` reach through attributes, containers, closures and the user's globals.

    Each is known by its path, which is the same in every process.
    """

    def __init__(self, *roots: Any) -> None:
        self._found: dict[str, Any] = {}
        seen = {id(value): value for value in _global_generators()}
        queue: deque[tuple[str, Any]] = deque([("", roots)])
        while queue:
            path, value = queue.popleft()
            if type(value) is PicklableWrapper:
                value = value._obj
            if id(value) in seen:
                continue
            seen[id(value)] = value
            if not issubclass(type(value), _GENERATORS):
                parts = (part for part in _parts(value) if not issubclass(type(part[1]), _LEAVES))
                queue.extend((f"{path}/{name}", part) for name, part in parts)
            elif not isinstance(value, random.SystemRandom):
                self._found[path] = value

    def seed(self, *key: int) -> None:
        """Give each generator its own stream for `key`."""
        for path, generator in self._found.items():
            seeds = loader_seeds("held", path, *key)
            if isinstance(generator, torch.Generator):
                generator.manual_seed(seeds.python)
            elif isinstance(generator, np.random.BitGenerator):
                generator.state = type(generator)(seeds.python).state
            elif isinstance(generator, np.random.RandomState):
                generator.seed(seeds.numpy)
            else:
                generator.seed(seeds.python)

    @contextmanager
    def restored(self) -> Iterator[None]:
        """After the block, the generators go on as before it. A sampler or a model may share them."""
        states = [(generator, _get_state(generator)) for generator in self._found.values()]
        try:
            yield
        finally:
            for generator, state in states:
                _set_state(generator, state)


def _global_generators() -> tuple[Any, ...]:
    """These have seeds of their own."""
    modules: Any = random, np.random
    own = [module.random.__self__ for module in modules]
    return *own, modules[1].get_bit_generator(), torch.default_generator


def _get_state(generator: Any) -> Any:
    if isinstance(generator, np.random.BitGenerator):
        return generator.state
    return generator.getstate() if isinstance(generator, random.Random) else generator.get_state()


def _set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.BitGenerator):
        generator.state = state
    elif isinstance(generator, random.Random):
        generator.setstate(state)
    else:
        generator.set_state(state)


def _parts(value: Any) -> Iterator[tuple[Any, Any]]:
    """What `value` refers to, by name. None of its own code runs."""
    kind: Any = type(value)
    for base in (list, tuple):
        if issubclass(kind, base):
            yield from enumerate(_some(base.__iter__(value), base.__len__(value)))
    if issubclass(kind, dict):
        yield from enumerate(_some(dict.values(value), dict.__len__(value)))
    if issubclass(kind, np.random.Generator):
        yield "bits", value.bit_generator
    elif issubclass(kind, type):
        yield from ((name, part) for name, part in vars(value).items() if not name.startswith("_abc"))
        yield from enumerate(value.__bases__)
    elif kind is types.FunctionType:
        yield from _parts_of_function(value)
    elif kind in (types.MethodType, types.BuiltinMethodType):
        yield "self", value.__self__
        yield "function", getattr(value, "__func__", None)
    else:
        yield "class", kind
        with suppress(AttributeError):
            yield from object.__getattribute__(value, "__dict__").items()
        for slot in _slots(kind):
            with suppress(AttributeError):
                yield slot.__name__, slot.__get__(value)


def _some(items: Iterable[Any], length: int) -> Iterable[Any]:
    return items if length <= _MOST_ITEMS else itertools.islice(items, 1)


def _slots(kind: type) -> list[Any]:
    members = (member for base in kind.__mro__ for member in vars(base).values())
    return [member for member in members if type(member) is types.MemberDescriptorType]


def _parts_of_function(function: Any) -> Iterator[tuple[str, Any]]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The cell is empty.
            yield name, cell.cell_contents
    yield "defaults", (function.__defaults__, function.__kwdefaults__)
    # A library's globals lead through all of it, and its generators are not there to augment samples.
    if not function.__code__.co_filename.startswith(_LIBRARIES):
        names = _names(function.__code__)
        yield from ((name, function.__globals__[name]) for name in names if name in function.__globals__)


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _names(inner)
