"""ROIAlign and its gradient in plain PyTorch. A box with six numbers is a rotated one."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from .layout import memory_format
from .native import widened

# The image, row and column of one of the four pixels around each sample, and its weight.
Corner = tuple[tuple[Tensor, Tensor, Tensor], Tensor]


def result_type(input: Tensor) -> torch.dtype:
    return torch.float32 if input.dtype is torch.bool else input.dtype


def roi_align_reference(input: Tensor, rois: Tensor, bins: Sequence[int], *options: Any) -> Tensor:
    pixels = widened(input).permute(0, 2, 3, 1)
    # The empty sum joins the result to the graph even if no box has a sample.
    out = pixels.new_zeros(len(rois), *bins, input.shape[1]) + pixels[:0].sum()
    for k, down, across, corners in _samples(input.shape, rois, bins, *options):
        values: Any = sum(pixels[index] * weight for index, weight in corners)
        out[k] = values.unflatten(2, (bins[1], across)).unflatten(1, (bins[0], down)).mean((2, 4))
    return out.permute(0, 3, 1, 2).contiguous().to(result_type(input))


def roi_align_backward_reference(
    grad: Tensor, rois: Tensor, shape: Sequence[int], channels_last: bool, *options: Any
) -> Tensor:
    pooled = widened(grad).permute(0, 2, 3, 1)
    pixels = pooled.new_zeros(shape[0], *shape[2:], shape[1])
    for k, down, across, corners in _samples(shape, rois, grad.shape[2:], *options):
        values = (pooled[k] / (down * across)).repeat_interleave(down, 1).repeat_interleave(across, 2)
        for index, weight in corners:
            pixels.index_put_(index, values * weight, accumulate=True)
    return pixels.permute(0, 3, 1, 2).to(grad.dtype, memory_format=memory_format(channels_last), copy=True)


def _samples(
    shape: Sequence[int], rois: Tensor, bins: Sequence[int], scale: float, ratio: int, aligned: bool
) -> Iterator[tuple[Tensor, int, int, list[Corner]]]:
    """Batches of boxes: their indices, the samples down and across a bin, and where those read the map."""
    finite = rois.isfinite().all(1)
    rois = torch.where(finite[:, None], rois, 0)
    origins = rois[:, 1:3] * scale - 0.5 * aligned
    if rois.shape[1] == 6:
        sides = rois[:, 3:5] * scale
        starts, radians = -sides / 2, rois[:, 5].deg2rad()
    else:
        sides = rois[:, 3:5] * scale - 0.5 * aligned - origins
        starts, radians = torch.zeros_like(sides), torch.zeros_like(rois[:, 0])
    bin_sizes = (sides if aligned else sides.clamp(min=1)) / rois.new_tensor(bins[::-1])
    samples = bin_sizes.ceil().long() if ratio <= 0 else torch.full_like(bin_sizes, ratio, dtype=torch.int64)

    # Boxes with the same numbers of samples go together, as many at a time as memory comfortably holds.
    kinds = torch.where(finite & (samples > 0).all(1), samples[:, 0] * 2**31 + samples[:, 1], 0)
    for kind in kinds[kinds > 0].unique():
        (across, down), alike = divmod(int(kind), 2**31), (kinds == kind).nonzero()[:, 0]
        steps_x = (torch.arange(bins[1] * across).to(rois) + 0.5) / across
        steps_y = (torch.arange(bins[0] * down).to(rois)[:, None] + 0.5) / down
        for k in alike.split(2**24 // (len(steps_x) * len(steps_y) * max(shape[1], 1)) + 1):
            u = starts[k, 0, None, None] + bin_sizes[k, 0, None, None] * steps_x
            v = starts[k, 1, None, None] + bin_sizes[k, 1, None, None] * steps_y
            sin, cos = radians[k, None, None].sin(), radians[k, None, None].cos()
            x, y = (
                origins[k, 0, None, None] + u * cos + v * sin,
                origins[k, 1, None, None] + v * cos - u * sin,
            )
            image = rois[k, 0, None, None].long()
            corners = [
                ((image, row, column), (row_weight * column_weight)[..., None])
                for row, row_weight in _neighbours(y, shape[2])
                for column, column_weight in _neighbours(x, shape[3])
            ]
            yield k, down, across, corners


def _neighbours(position: Tensor, size: int) -> list[tuple[Tensor, Tensor]]:
    """The pixels on both sides, with their weights. Up to a pixel beyond the map, the edge is repeated."""
    inside = (position >= -1) & (position <= size)
    position = position.clamp(0, size - 1)
    low, fraction = position.long(), position.frac()
    return [(low, (1 - fraction) * inside), ((low + 1).clamp(max=size - 1), fraction * inside)]
