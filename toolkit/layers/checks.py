"""Checks of tensor arguments. Each error names the argument."""

import operator
from collections.abc import Sequence
from typing import Any

from torch import SymInt, Tensor

from toolkit.utils.errors import InputError

from .native import DTYPE_CODES

IntOrPair = int | Sequence[int]


def check_tensor(
    name: str, value: object, shape: tuple[int | str, ...], beside: Tensor | None = None
) -> None:
    """Require a real tensor of `shape`, in which a letter is any size, on the device of `beside`."""
    if not isinstance(value, Tensor):
        raise TypeError(f"`{name}` must be a tensor, not {type(value).__name__}.")
    sizes = value.shape
    fits = len(sizes) == len(shape)
    if fits:
        for axis, wanted in enumerate(shape):
            if not isinstance(wanted, str) and sizes[axis] != wanted:
                fits = False
    if not fits:
        raise InputError(f"`{name}` must have shape ({', '.join(map(str, shape))}), not {tuple(sizes)}.")
    if value.dtype.is_complex:
        raise TypeError(f"`{name}` must hold real numbers, not {value.dtype}.")
    if beside is not None and not (value.is_cpu and beside.is_cpu) and value.device != beside.device:
        raise InputError(f"`{name}` is on {value.device}, but the other arguments are on {beside.device}.")


def check_float(name: str, value: Tensor) -> None:
    if value.dtype not in DTYPE_CODES:
        raise TypeError(f"`{name}` must be float16, bfloat16, float32 or float64, not {value.dtype}.")


def check_feature_map(name: str, value: Tensor) -> None:
    check_tensor(name, value, ("N", "C", "H", "W"))
    check_float(name, value)
    if value.shape[2] == 0 or value.shape[3] == 0:
        raise InputError(f"`{name}` has no pixels: its shape is {tuple(value.shape)}.")


def as_pair(name: str, value: IntOrPair, least: int = 1) -> tuple[int, int]:
    """One whole number or two, each at least `least`, as (for the height, for the width)."""
    if type(value) is int and value >= least:
        return value, value
    both: Any = value if isinstance(value, tuple | list) or hasattr(value, "__len__") else (value, value)
    try:
        first, second = both
        pair = _whole(first), _whole(second)
    except (TypeError, ValueError):
        raise TypeError(f"`{name}` must be an integer or a pair of integers, not {value!r}.") from None
    if pair[0] < least or pair[1] < least:
        raise InputError(f"`{name}` must be at least {least}, not {value!r}.")
    return pair


def _whole(number: Any) -> Any:
    return number if type(number) is int or isinstance(number, SymInt) else operator.index(number)
