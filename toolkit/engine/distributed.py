"""Join the ranks that torchrun started, and keep their copies of a model in step."""

import inspect
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook
from torch.nn.parallel import DistributedDataParallel

from toolkit.modeling.base import predict
from toolkit.utils import comm
from toolkit.utils.devices import device_of
from toolkit.utils.errors import InputError


def join_ranks(wanted: str | torch.device | None, **group: Any) -> torch.device:
    """Choose this rank's device, and start the process group if torchrun's variables ask for one.

    Args:
        group: further arguments of `init_process_group`.
    """
    try:
        device = torch.device(wanted or ("cuda" if torch.cuda.is_available() else "cpu"))
    except RuntimeError as error:
        raise InputError(f'{wanted!r} is not a device. Use "cpu", "cuda" or "cuda:N".') from error
    if device.type == "cuda":
        if not torch.cuda.is_available():
            raise InputError(f"The device is {wanted}, but torch finds no GPU. Set train.device=cpu.")
        if device.index is None:
            device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", torch.cuda.current_device())))
        if device.index >= (count := torch.cuda.device_count()):
            raise InputError(f"There is no {device}: torch finds {count} GPUs. Start one rank for each.")
        torch.cuda.set_device(device)
    elif not getattr(getattr(torch, device.type, None), "is_available", lambda: True)():
        raise InputError(f"The device is {wanted}, but torch finds none. Set train.device=cpu.")
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and not dist.is_initialized():
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo", **group)
        if device.type == "cuda":
            comm.create_object_group(group.get("timeout"))
    return device


def copy_from_first_rank(tensors: Iterable[Tensor]) -> None:
    if comm.get_world_size() > 1:
        for tensor in tensors:
            dense = tensor.detach().contiguous()
            dist.broadcast(dense, 0)
            tensor.detach().copy_(dense)


@contextmanager
def first_ranks_buffers(model: nn.Module) -> Iterator[None]:
    """Within the block every rank has rank 0's buffers, so all score the model that would be saved."""
    buffers = list(model.buffers()) if comm.get_world_size() > 1 else []
    own = [buffer.clone() for buffer in buffers]
    copy_from_first_rank(buffers)
    try:
        yield
    finally:
        for buffer, values in zip(buffers, own, strict=True):
            buffer.detach().copy_(values)


class DistributedModel(DistributedDataParallel):
    """DistributedDataParallel on the model's own device. Prediction goes straight to the wrapped model."""

    def __init__(self, module: nn.Module, *, fp16_compression: bool = False, **kwargs: Any) -> None:
        device = device_of(module)
        # Detectron2's configs have the name that newer versions of torch warn about.
        renamed = "forward_sync_buffers" in inspect.signature(DistributedDataParallel).parameters
        if renamed and "broadcast_buffers" in kwargs:
            kwargs["forward_sync_buffers"] = kwargs.pop("broadcast_buffers")
        super().__init__(module, **{"device_ids": None if device.type == "cpu" else [device], **kwargs})
        if fp16_compression:
            self.register_comm_hook(None, fp16_compress_hook)
        elif device.type == "cpu" and comm.get_world_size() > 2:
            self.register_comm_hook(None, _mean_in_rank_order)
        # Attributes are freed in order, so this one outlives the reducer. As the group's last owner, the
        # reducer would wait for gloo's threads while holding the GIL that they wait for.
        self._last_owner = self.process_group

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_last_owner"}

    def test_step(self, data: Any) -> Any:
        return predict(self.module, data)

    def val_step(self, data: Any) -> Any:
        return getattr(self.module, "val_step", self.test_step)(data)


def create_ddp_model(model: nn.Module, *, fp16_compression: bool = False, **kwargs: Any) -> nn.Module:
    """On several ranks, `model` as a DistributedModel with these arguments. On one, `model` itself."""
    if comm.get_world_size() == 1:
        return model
    return DistributedModel(model, fp16_compression=fp16_compression, **kwargs)


def _mean_in_rank_order(_: object, bucket: dist.GradBucket) -> torch.futures.Future[Tensor]:
    """In an all-reduce the order of three or more terms depends on the place in the bucket, and DDP lays its
    buckets out anew after its first step. A resumed run would then differ in the last bit."""
    own = bucket.buffer()
    parts = [torch.empty_like(own) for _ in range(comm.get_world_size())]
    gathered = dist.all_gather(parts, own, async_op=True).get_future()

    def mean(done: torch.futures.Future[Any]) -> Tensor:
        done.wait()
        return sum(parts[1:], parts[0]).div_(len(parts))

    return gathered.then(mean)
