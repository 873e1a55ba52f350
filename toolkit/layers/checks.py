"""Checks of tensor arguments. Each error names the argument."""

from torch import Tensor

from toolkit.utils.errors import InputError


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
