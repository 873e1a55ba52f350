"""Normalisation layers, and choosing one by name."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn

from toolkit.utils import comm
from toolkit.utils.errors import InputError, unknown_name

from .ops.native import widened

_STATE = ("weight", "bias", "running_mean", "running_var")


class FrozenBatchNorm2d(nn.Module):
    """BatchNorm2d whose statistics and affine parameters are fixed buffers. It starts as the identity."""

    # Detectron2 rescales the variances of a state dict that is marked as older than this.
    _version = 3
    weight: Tensor
    bias: Tensor
    running_mean: Tensor
    running_var: Tensor

    def __init__(
        self, num_features: int, eps: float = 1e-5, *, device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__()
        self.num_features, self.eps = num_features, eps
        for name, start in zip(_STATE, (1.0, 0.0, 0.0, 1.0 - eps), strict=True):
            self.register_buffer(name, torch.full((num_features,), start, device=device, dtype=dtype))

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim != 4 or x.shape[1] != self.num_features:
            raise InputError(f"`x` must have shape (N, {self.num_features}, H, W), not {tuple(x.shape)}.")
        weight, bias, mean, variance = self.weight, self.bias, self.running_mean, self.running_var
        if not (x.requires_grad and torch.is_grad_enabled()):
            return F.batch_norm(x, mean, variance, weight, bias, eps=self.eps)
        # batch_norm would keep x for the backward pass, which has no use for it.
        scale = weight / (variance + self.eps).sqrt_()
        shift = torch.addcmul(bias, mean, scale, value=-1)
        return (x * scale.to(x.dtype).view(-1, 1, 1)).add_(shift.to(x.dtype).view(-1, 1, 1))

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, metadata: Any, *args: Any
    ) -> None:
        state_dict.pop(f"{prefix}num_batches_tracked", None)
        # Checkpoints converted from Caffe2 carry no version, and have the statistics folded into the weights.
        if metadata.get("version", 0) < 2 and f"{prefix}weight" in state_dict:
            state_dict.setdefault(f"{prefix}running_mean", torch.zeros_like(self.running_mean))
            state_dict.setdefault(f"{prefix}running_var", torch.ones_like(self.running_var))
        super()._load_from_state_dict(state_dict, prefix, metadata, *args)

    def extra_repr(self) -> str:
        return f"num_features={self.num_features}, eps={self.eps}"

    @classmethod
    def convert_frozen_batchnorm(cls, module: nn.Module) -> nn.Module:
        """Replace each BatchNorm2d and SyncBatchNorm within `module`. Returns it, or its replacement."""
        return _replace(module, (nn.BatchNorm2d, nn.SyncBatchNorm), cls)

    @classmethod
    def convert_frozenbatchnorm2d_to_batchnorm2d(cls, module: nn.Module) -> nn.Module:
        """The reverse of `convert_frozen_batchnorm`."""
        return _replace(module, (FrozenBatchNorm2d,), nn.BatchNorm2d)


def _replace(module: Any, kinds: tuple[type, ...], build: Callable[[int, float], nn.Module]) -> nn.Module:
    old: Any = module
    if not isinstance(module, kinds):
        for name, child in list(old._modules.items()):
            if child is not None:
                old.add_module(name, _replace(child, kinds, build))
        return old
    if old.running_mean is None:
        raise InputError(f"Cannot freeze {old}: it has no running statistics.")
    new = build(old.num_features, old.eps).to(old.running_mean).train(old.training)
    for name in _STATE:
        if (values := getattr(old, name)) is not None:
            getattr(new, name).data.copy_(values.data)
    return new


class _SumOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        total = values.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total)
        return total

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return _SumOverRanks.apply(grad)


class NaiveSyncBatchNorm(nn.BatchNorm2d):
    """BatchNorm2d over the batches of all ranks, on any device. Its running variance is the biased one.

    Args:
        stats_mode: "" gives each rank the same weight. "N" weighs ranks by their number of images,
            which may be zero.
    """

    def __init__(self, *args: Any, stats_mode: str = "", **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if stats_mode not in ("", "N"):
            raise InputError(f'`stats_mode` must be "" or "N", not {stats_mode!r}.')
        self.stats_mode = stats_mode

    def forward(self, input: Tensor) -> Tensor:
        if not self.training or comm.get_world_size() == 1:
            return super().forward(input)
        images, channels, height, width = input.shape
        if images == 0 and self.stats_mode == "":
            raise InputError('A rank has no images. NaiveSyncBatchNorm allows that with stats_mode="N".')
        x, share = widened(input), images if self.stats_mode == "N" else 1
        sums = torch.cat((x.sum((0, 2, 3)), x.square().sum((0, 2, 3)))) * (
            share / max(images * height * width, 1)
        )
        totals = _SumOverRanks.apply(F.pad(sums, (0, 1), value=share))
        shares = totals[-1].detach()
        mean, mean_square = (totals[:-1] / shares.clamp(min=1)).split(channels)
        variance = (mean_square - mean.square()).clamp(min=0)
        if self.running_mean is not None and self.running_var is not None:
            count: Any = self.num_batches_tracked
            count += shares > 0
            rate = shares.clamp(max=1) * (1 / count.clamp(min=1) if self.momentum is None else self.momentum)
            self.running_mean += rate * (mean.detach() - self.running_mean)
            self.running_var += rate * (variance.detach() - self.running_var)
        y = (x - mean[:, None, None]) * (variance + self.eps).rsqrt()[:, None, None]
        return (y * self.weight[:, None, None] + self.bias[:, None, None] if self.affine else y).to(
            input.dtype
        )


class LayerNorm(nn.LayerNorm):
    """Layer normalisation of each pixel of (N, C, H, W) over its channels."""

    def __init__(self, normalized_shape: int, eps: float = 1e-6) -> None:
        super().__init__(normalized_shape, eps)

    def forward(self, input: Tensor) -> Tensor:
        out = super().forward(input.movedim(1, -1)).movedim(-1, 1)
        return out.contiguous() if input.is_contiguous() else out


_NORMS: dict[str, Callable[[int], nn.Module]] = {
    "BN": nn.BatchNorm2d,
    "FrozenBN": FrozenBatchNorm2d,
    "GN": partial(nn.GroupNorm, 32),
    "LN": LayerNorm,
    "SyncBN": nn.SyncBatchNorm,
    "nnSyncBN": nn.SyncBatchNorm,
    "naiveSyncBN": NaiveSyncBatchNorm,
    "naiveSyncBN_N": partial(NaiveSyncBatchNorm, stats_mode="N"),
}


def get_norm(norm: str | Callable[[int], nn.Module] | None, out_channels: int) -> nn.Module | None:
    """A normalisation layer for `out_channels`, or None if `norm` is None or "".

    Args:
        norm: BN, FrozenBN, GN (32 groups), LN, SyncBN, nnSyncBN, naiveSyncBN, naiveSyncBN_N, or a
            function of the number of channels.
    """
    if norm is None or norm == "":
        return None
    if isinstance(norm, str) and norm not in _NORMS:
        raise unknown_name("norm", norm, _NORMS)
    return (_NORMS[norm] if isinstance(norm, str) else norm)(out_channels)
