"""Ranks and collectives on torch.distributed. Without a process group, this is the only rank of one."""

import os
import weakref
from datetime import timedelta
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist

T = TypeVar("T")

_cpu_groups: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
_local_groups: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


def _distributed() -> bool:
    return dist.is_available() and dist.is_initialized()


def get_world_size() -> int:
    return dist.get_world_size() if _distributed() else 1


def get_rank() -> int:
    return dist.get_rank() if _distributed() else 0


def is_main_process() -> bool:
    return get_rank() == 0


def create_local_process_group(num_workers_per_machine: int) -> None:
    """Group the ranks of each machine. All ranks call it. Under torchrun only the group itself needs it."""
    _local_groups[dist.group.WORLD], _ = dist.new_subgroups(num_workers_per_machine)


def get_local_process_group() -> Any:
    """The group of this machine's ranks."""
    if (group := _local_group()) is None:
        raise RuntimeError("Call create_local_process_group(ranks per machine) on every rank first.")
    return group


def _local_group() -> Any:
    """Projects with a launcher of their own assign `_LOCAL_PROCESS_GROUP`."""
    if not _distributed():
        return None
    return globals().get("_LOCAL_PROCESS_GROUP") or _local_groups.get(dist.group.WORLD)


def __getattr__(name: str) -> Any:
    if name == "_LOCAL_PROCESS_GROUP":
        return _local_group()
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def get_local_rank() -> int:
    """This rank's index on its machine."""
    if get_world_size() == 1:
        return 0
    if _local_group() is None and "LOCAL_RANK" in os.environ:
        return int(os.environ["LOCAL_RANK"])
    return dist.get_rank(get_local_process_group())


def get_local_size() -> int:
    """The number of ranks on this machine."""
    if get_world_size() == 1:
        return 1
    if _local_group() is None and "LOCAL_WORLD_SIZE" in os.environ:
        return int(os.environ["LOCAL_WORLD_SIZE"])
    return dist.get_world_size(get_local_process_group())


def create_object_group(timeout: timedelta | None = None) -> None:
    """Beside NCCL, make the gloo group in which ranks wait for each other. It inherits no `timeout`."""
    _cpu_groups[dist.group.WORLD] = dist.new_group(backend="gloo", timeout=timeout)


def _object_group(group: Any) -> Any:
    """`group`, or else all ranks over gloo, so that pickled objects take no GPU memory."""
    if group is not None or "gloo" in dist.get_backend():
        return group
    if dist.group.WORLD not in _cpu_groups:
        create_object_group()
    return _cpu_groups[dist.group.WORLD]


def synchronize() -> None:
    """Wait until every rank has called this."""
    if get_world_size() > 1:
        dist.barrier(_object_group(None))


def all_gather(data: T, group: Any = None) -> list[T]:
    """Every rank's picklable `data`, in rank order, on every rank."""
    if get_world_size() == 1:
        return [data]
    group = _object_group(group)
    everyone: list[Any] = [None] * dist.get_world_size(group)
    dist.all_gather_object(everyone, data, group)
    return everyone


def gather(data: T, dst: int = 0, group: Any = None) -> list[T]:
    """Every rank's picklable `data`, in rank order, on the global rank `dst`. The others get `[]`."""
    if get_world_size() == 1:
        return [data]
    group = _object_group(group)
    everyone: list[Any] = [None] * dist.get_world_size(group) if get_rank() == dst else []
    dist.gather_object(data, everyone or None, dst, group)
    return everyone


def shared_random_seed() -> int:
    """A number from rank 0's global NumPy generator, the same on all ranks. All ranks call it."""
    return all_gather(int(np.random.randint(2**31)))[0]


def reduce_dict(input_dict: dict[str, torch.Tensor], average: bool = True) -> dict[str, torch.Tensor]:
    """The mean over ranks (or the sum) of each scalar tensor, on every rank. All ranks have the same keys."""
    if get_world_size() == 1 or not input_dict:
        return input_dict
    keys = sorted(input_dict)
    totals = torch.stack([input_dict[key].detach() for key in keys])
    dist.all_reduce(totals)
    return dict(zip(keys, totals / get_world_size() if average else totals, strict=True))
