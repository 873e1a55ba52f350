"""Find a model's device, work on it, and move nested batches there."""

import copy
import itertools
from collections.abc import MutableMapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch


def move_to(data: Any, device: torch.device) -> Any:
    """`data` in the same structure, with tensors and everything else that has `.to` on `device`."""
    if isinstance(data, torch.Tensor):
        return data.to(device, non_blocking=device.type == "cuda")
    if isinstance(data, MutableMapping):
        moved = copy.copy(data)
        moved.update({key: move_to(value, device) for key, value in data.items()})
        return moved
    if isinstance(data, (list, tuple)):
        items = [move_to(item, device) for item in data]
        return data._make(items) if hasattr(data, "_make") else type(data)(items)
    return data.to(device) if hasattr(data, "to") else data


def device_of(model: Any) -> torch.device:
    """Where a model's first parameter or buffer is. Without any, the CPU."""
    tensors = (
        itertools.chain(model.parameters(), model.buffers()) if isinstance(model, torch.nn.Module) else ()
    )
    return next((tensor.device for tensor in tensors), torch.device("cpu"))


def as_current(device: torch.device) -> AbstractContextManager[Any]:
    """A block in which a GPU is the current one, whose generator is saved and whose memory is logged."""
    return torch.cuda.device(device) if device.type == "cuda" else nullcontext()
