"""What the structures that wrap one tensor share."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad

from toolkit.utils.errors import InputError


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


def is_plain(tensor: Tensor) -> bool:
    """Whether a tensor is just numbers in the CPU's memory: nothing differentiates, traces or compiles it.

    Native code or NumPy may then stand in for torch, whose every operation costs a microsecond or more.
    """
    return (
        not torch.compiler.is_compiling()
        and type(tensor) is Tensor
        and tensor.is_cpu
        and not tensor.requires_grad
        and forward_ad._current_level < 0
        and not torch._C._are_functorch_transforms_active()
        and not torch._C._len_torch_dispatch_stack()
        and not torch._C._is_tracing()
    )


def select_rows(tensor: Tensor, item: Any) -> Tensor:
    """`tensor[item]`, except that a single index keeps the first dimension."""
    if type(item) is Tensor and item.ndim == 1:
        if item.is_cpu and tensor.is_cpu:
            # index_select copies whole rows, several times as fast as indexing.
            if item.dtype is torch.bool and item.shape[0] == tensor.shape[0]:
                return tensor.index_select(0, item.nonzero(as_tuple=True)[0])
            if item.dtype is torch.int64 and not torch.compiler.is_compiling():
                try:
                    return tensor.index_select(0, item)
                except (IndexError, RuntimeError):
                    pass  # It takes no negative index.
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
