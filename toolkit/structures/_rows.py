"""What the structures that wrap one tensor share."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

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
    flags = array.flags
    # A flipped axis of length one counts as contiguous, and torch still refuses its stride.
    shareable = flags.writeable and min(array.strides, default=0) >= 0
    return torch.from_numpy(array if shareable else array.copy())


def select_rows(tensor: Tensor, item: Any) -> Tensor:
    """`tensor[item]`, except that a single index keeps the first dimension."""
    if isinstance(item, Tensor) and item.ndim == 1 and item.device == tensor.device:
        # index_select copies whole rows, several times as fast as indexing.
        if item.dtype is torch.bool and item.shape[0] == tensor.shape[0]:
            return tensor.index_select(0, item.nonzero(as_tuple=True)[0])
    elif is_single_index(item):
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
        item = item.cpu().numpy()
    return (
        item.astype(bool) if isinstance(item, np.ndarray) and item.ndim and item.dtype == np.uint8 else item
    )
