"""What the structures that wrap one tensor share."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from toolkit.utils.errors import InputError


def as_float32(values: Any) -> Tensor:
    """A tensor on the device where `values` lie, without a copy where that is possible."""
    if isinstance(values, Tensor):
        return values.float()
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


def select_rows(tensor: Tensor, item: Any) -> Tensor:
    """`tensor[item]`, except that a single index keeps the first dimension."""
    if isinstance(item, Tensor) and item.ndim == 1 and tensor.ndim > 2:
        # Indexing copies masks pixel by pixel, which takes many times as long.
        return tensor.index_select(0, torch.arange(len(tensor), device=tensor.device)[item])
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
