"""Checks of tensor arguments. Each error names the argument."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import SymInt, Tensor

from toolkit.utils.errors import InputError

from .native import DTYPE_CODES

IntOrPair = int | Sequence[int]

_FLOATS = frozenset(DTYPE_CODES) - {torch.bool}


def check_tensor(
    name: str, value: object, shape: tuple[int | str, ...], beside: Tensor | None = None
) -> None:
    """Require a real tensor of `shape`, in which a letter is any size, on the device of `beside`."""
    if not isinstance(value, Tensor):
        raise TypeError(f"`{name}` must be a tensor, not {type(value).__name__}.")
    sizes = value.shape
    if len(sizes) != len(shape) or any(
        not isinstance(wanted, str) and size != wanted for size, wanted in zip(sizes, shape, strict=True)
    ):
        raise InputError(f"`{name}` must have shape ({', '.join(map(str, shape))}), not {tuple(sizes)}.")
    if value.dtype.is_complex:
        raise TypeError(f"`{name}` must hold real numbers, not {value.dtype}.")
    if beside is not None and value.device != beside.device:
        raise InputError(f"`{name}` is on {value.device}, but the other arguments are on {beside.device}.")


def check_float(name: str, value: Tensor) -> None:
    if value.dtype not in _FLOATS:
        raise TypeError(f"`{name}` must be float16, bfloat16, float32 or float64, not {value.dtype}.")


def check_feature_map(name: str, value: Tensor) -> None:
    check_tensor(name, value, ("N", "C", "H", "W"))
    _, _, height, width = value.shape
    if height == 0 or width == 0:
        raise InputError(f"`{name}` has no pixels: its shape is {tuple(value.shape)}.")


def as_pair(name: str, value: IntOrPair, least: int = 1) -> tuple[int, int]:
    """One whole number or two, each at least `least`, as (for the height, for the width)."""
    both: Any = value if hasattr(value, "__len__") else (value, value)
    try:
        first, second = both
        pair = _whole(first), _whole(second)
    except (TypeError, ValueError):
        raise TypeError(f"`{name}` must be an integer or a pair of integers, not {value!r}.") from None
    if pair[0] < least or pair[1] < least:
        raise InputError(f"`{name}` must be at least {least}, not {value!r}.")
    return pair


def _whole(number: Any) -> Any:
    return number if isinstance(number, (int, SymInt)) else operator.index(number)
