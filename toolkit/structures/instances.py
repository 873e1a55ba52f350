"""The objects of one image, as named fields of equal length."""

import itertools
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor

from toolkit.structures._rows import as_numpy_index, is_single_index, select_rows, selected_indices
from toolkit.utils.errors import InputError


class Instances:
    """Fields such as `gt_boxes` or `scores`, each with one entry per object, read and set as attributes.

    Indexing selects objects from every field: `instances[instances.scores > 0.5]`.
    """

    _image_size: tuple[int, int]
    _fields: dict[str, Any]

    def __init__(self, image_size: tuple[int, int], **kwargs: Any) -> None:
        """Start with the image's (height, width) and any fields."""
        self._image_size = image_size
        self._fields = kwargs
        if len(set(map(len, kwargs.values()))) > 1:
            lengths = {name: len(value) for name, value in kwargs.items()}
            raise InputError(f"The fields of instances must be of one length, unlike {lengths}.")

    @property
    def image_size(self) -> tuple[int, int]:
        """Height and width."""
        return self._image_size

    def set(self, name: str, value: Any) -> None:
        """Add or replace a field. It must be as long as the others."""
        if self._fields and len(value) != len(self):
            raise InputError(f"Field {name!r} has {len(value)} entries, but there are {len(self)} instances.")
        self._fields[name] = value

    def has(self, name: str) -> bool:
        return name in self._fields

    def get(self, name: str) -> Any:
        return self._fields[name]

    def remove(self, name: str) -> None:
        del self._fields[name]

    def get_fields(self) -> dict[str, Any]:
        """The fields by name. Changing this dict changes the instances."""
        return self._fields

    def to(self, *args: Any, **kwargs: Any) -> "Instances":
        """New instances, with `.to(...)` applied to each field that has it."""
        return self._with_fields(
            {k: v.to(*args, **kwargs) if hasattr(v, "to") else v for k, v in self._fields.items()}
        )

    @staticmethod
    def cat(instance_lists: Sequence["Instances"]) -> "Instances":
        """Join instances of one image size that have the same fields."""
        if not instance_lists:
            raise InputError("Instances.cat needs at least one Instances, to know the image size.")
        first, *others = instance_lists
        if not others:
            return first
        for other in others:
            if tuple(other._image_size) != tuple(first._image_size):
                raise InputError(f"Cannot join instances of sizes {first.image_size} and {other.image_size}.")
            if missing := [name for name in first._fields if name not in other._fields]:
                raise InputError(f"Cannot join instances: not all of them have the field {missing[0]!r}.")
        return first._with_fields(
            {name: _join(name, [each._fields[name] for each in instance_lists]) for name in first._fields}
        )

    def _with_fields(self, fields: dict[str, Any]) -> "Instances":
        made = Instances(self._image_size)
        made._fields = fields
        return made

    def __getitem__(self, item: Any) -> "Instances":
        """Select by an integer (which gives one instance), a slice, indices or a mask."""
        if is_single_index(item):
            if not -len(self) <= item < len(self):
                raise IndexError(f"There is no instance {int(item)} among {len(self)}.")
            start = int(item) % len(self)
            item = slice(start, start + 1)
        return self._with_fields({name: _select(value, item) for name, value in self._fields.items()})

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_"):
            object.__setattr__(self, name, value)
        else:
            self.set(name, value)

    def __getattr__(self, name: str) -> Any:
        try:
            return self.__dict__["_fields"][name]
        except KeyError:
            known = list(self.__dict__.get("_fields", ()))
            raise AttributeError(f"These instances have no field {name!r}, only {known}.") from None

    def __len__(self) -> int:
        for value in self._fields.values():
            return len(value)
        raise NotImplementedError("Instances without any field have no length.")

    def __iter__(self) -> NoReturn:
        raise NotImplementedError("Instances are not iterable. Loop over a field or over range(len(...)).")

    def __repr__(self) -> str:
        height, width = self._image_size
        count = len(self) if self._fields else 0
        fields = ", ".join(f"{name}: {value}" for name, value in self._fields.items())
        size = f"image_height={height}, image_width={width}"
        return f"{type(self).__name__}(num_instances={count}, {size}, fields=[{fields}])"


def _select(value: Any, item: Any) -> Any:
    if isinstance(item, slice):
        return value[item]
    if isinstance(value, Tensor) and isinstance(item, Tensor) and item.ndim == 1:
        return select_rows(value, item)
    if isinstance(value, (list, tuple)):
        return [value[i] for i in selected_indices(item, len(value))]
    if isinstance(value, np.ndarray):
        return value[as_numpy_index(item)]
    return value[item]


def _join(name: str, values: list[Any]) -> Any:
    first = values[0]
    if isinstance(first, Tensor):
        return torch.cat(values)
    if isinstance(first, np.ndarray):
        return np.concatenate(values)
    if isinstance(first, (list, tuple)):
        return list(itertools.chain.from_iterable(values))
    if hasattr(type(first), "cat"):
        return type(first).cat(values)
    raise InputError(f"Cannot join the field {name!r}: give {type(first).__name__} a static method `cat`.")
