"""What the structures that wrap one tensor share."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from toolkit import _C
from toolkit.layers.ops.native import is_unwatched
from toolkit.utils.errors import InputError

# From this size on, the allocator hands out memory that was never touched.
_FRESH_BYTES = 1 << 25
_DTYPES = {getattr(torch, name): np.dtype(name) for name in ("float32", "float64", "int64", "bool", "uint8")}


def as_float32(values: Any) -> Tensor:
    """A tensor on the device where `values` lie, without a copy where that is possible."""
    if isinstance(values, Tensor):
        return values if values.dtype is torch.float32 else values.float()
    try:
        return from_array(np.asarray(values, np.float32))
    except (TypeError, RuntimeError):
        # NumPy cannot read numbers that are tensors on a GPU or with gradients.
        return torch.as_tensor(values, dtype=torch.float32, device="cpu")


def from_array(array: np.ndarray) -> Tensor:
    """Like `torch.from_numpy`, but copies the flipped and read-only arrays that it cannot share."""
    if array.flags.writeable:
        try:
            return torch.from_numpy(array)
        except ValueError:
            pass  # A stride is negative.
    return torch.from_numpy(array.copy())


def plain_address(tensor: Tensor) -> int:
    """Where a tensor lies, if it is contiguous CPU memory that nothing differentiates or traces. Else 0.

    Native code may then stand in for torch, whose every operation costs a microsecond or more.
    """
    is_plain = is_unwatched() and type(tensor) is Tensor and tensor.is_cpu and not tensor.requires_grad
    return tensor.data_ptr() if is_plain and tensor.is_contiguous() else 0


def new_empty(like: Tensor, shape: Sequence[int]) -> Tensor:
    """`like.new_empty(shape)`. Large ones come from NumPy, whose huge pages are far quicker to touch."""
    if is_unwatched() and type(like) is Tensor and like.is_cpu:
        size = math.prod(shape) * like.itemsize
        if size >= _FRESH_BYTES:
            return torch.from_numpy(np.empty(size, np.uint8)).view(like.dtype).view(shape).detach()
    return like.new_empty(shape)


def select_rows(tensor: Tensor, item: Any) -> Tensor:
    """`tensor[item]`, except that a single index keeps the first dimension."""
    if type(item) is Tensor and item.ndim == 1:
        kind = item.dtype
        is_readable = (kind is torch.bool or kind is torch.int64) and item.is_cpu and item.is_contiguous()
        if (
            is_readable
            and (address := plain_address(tensor))
            and (dtype := _DTYPES.get(tensor.dtype)) is not None
        ):
            chosen = item.data_ptr(), item.numel(), kind is torch.bool
            taken = _C.objects.take_rows(address, tensor.shape, dtype, *chosen, torch.get_num_threads())
            if taken is not None:
                return torch.from_numpy(taken)
        return tensor[item]
    if is_single_index(item):
        return tensor[item].unsqueeze(0)
    rows = tensor[item]
    if rows.ndim != tensor.ndim:
        raise InputError(f"Select with an integer, a slice, or a vector of indices or flags, not {item!r}.")
    return rows


def is_single_index(item: Any) -> bool:
    return isinstance(item, (int, np.integer)) or (isinstance(item, Tensor) and item.ndim == 0)


def selected_indices(item: Any, length: int) -> list[int]:
    """The positions that `item` selects from a sequence, by the rules of tensor indexing."""
    if isinstance(item, slice):
        return list(range(length)[item])
    return np.arange(length)[as_numpy_index(item)].reshape(-1).tolist()


def as_numpy_index(item: Any) -> Any:
    """An index that selects from an array what `item` selects from a tensor, to which bytes are flags."""
    if isinstance(item, Tensor):
        # NumPy would take a tensor of one element for a single index.
        item = item.numpy(force=True)
    return (
        item.astype(bool) if isinstance(item, np.ndarray) and item.ndim and item.dtype.char == "B" else item
    )
