"""Memory layouts of (N, C, H, W) feature maps, and of the sums that become their gradients."""

import torch
from torch import Tensor

from .native import DTYPE_CODES, launch, on_gpu, real_dtype


def is_channels_last(x: Tensor) -> bool:
    """False where the two layouts are the same."""
    return not x.is_contiguous() and x.is_contiguous(memory_format=torch.channels_last)


def memory_format(channels_last: bool) -> torch.memory_format:
    return torch.channels_last if channels_last else torch.contiguous_format


def in_layout(x: Tensor, channels_last: bool) -> Tensor:
    """`x`, dense in the one layout or the other. On a GPU torch's own copy would not be coalesced."""
    if x.is_contiguous(memory_format=torch.channels_last) if channels_last else x.is_contiguous():
        return x
    wanted = memory_format(channels_last)
    if not (on_gpu(x) and x.is_contiguous(memory_format=memory_format(not channels_last))):
        return x.contiguous(memory_format=wanted)
    out = torch.empty_like(x, memory_format=wanted)
    images, channels, height, width = x.shape
    rows, columns = (channels, height * width) if channels_last else (height * width, channels)
    launch("transpose", x, DTYPE_CODES[x.dtype], x.data_ptr(), images, rows, columns, out.data_ptr())
    return out


def new_sums(
    shape: tuple[int, ...], channels_last: bool, values: Tensor, weights: Tensor | None = None
) -> tuple[Tensor, Tensor | None]:
    """Zeros into which a kernel adds parts of `values`, times `weights`, and their scale if they have one.

    For a deterministic result on a GPU they are integers, whose sum is the same in any order. The scale
    is as fine as it can be while the sum of everything still fits.
    """
    scale = None
    if on_gpu(values) and torch.are_deterministic_algorithms_enabled():
        most = values.abs().sum(dtype=torch.float64)
        if weights is not None:
            most = most * weights.abs().max()
        scale = 2.0**61 / most.clamp(min=1e-280)
    dtype = real_dtype(values.dtype) if scale is None else torch.int64
    sums = torch.empty(shape, dtype=dtype, device=values.device, memory_format=memory_format(channels_last))
    return sums.zero_(), scale


def finish_sums(sums: Tensor, scale: Tensor | None, dtype: torch.dtype) -> Tensor:
    return (sums if scale is None else sums.double() / scale).to(dtype)
