"""The operator behind ROIAlign and ROIAlignRotated. A box with six numbers is a rotated one."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .checks import IntOrPair, as_pair, check_feature_map, check_float, check_tensor
from .layout import finish_sums, in_layout, is_channels_last, memory_format, new_sums
from .native import DTYPE_CODES, address, cast, define_operator, detached, launch, on_gpu, real_dtype, widened


def sample_rois(
    input: Tensor, rois: Tensor, columns: int, output_size: IntOrPair, scale: float, ratio: int, aligned: bool
) -> Tensor:
    """Check the arguments and run the operator."""
    check_feature_map("input", input)
    if input.dtype is not torch.bool:
        check_float("input", input)
    check_tensor("rois", rois, ("K", columns), input)
    bins = as_pair("output_size", output_size)
    rois = cast(detached(rois), real_dtype(input.dtype))
    return _roi_align(input, rois, bins, float(scale), int(ratio), bool(aligned))


def roi_align_reference(
    input: Tensor, rois: Tensor, bins: Sequence[int], scale: float, ratio: int, aligned: bool
) -> Tensor:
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

    pixels = widened(input).permute(0, 2, 3, 1)
    # The empty sum joins the result to the graph even if no box has a sample.
    out = pixels.new_zeros(len(rois), *bins, input.shape[1]) + pixels[:0].sum()
    # Boxes with the same numbers of samples go together, as many at a time as memory comfortably holds.
    kinds = torch.where(finite & (samples > 0).all(1), samples[:, 0] * 2**31 + samples[:, 1], 0)
    for kind in kinds[kinds > 0].unique():
        (across, down), alike = divmod(int(kind), 2**31), (kinds == kind).nonzero()[:, 0]
        steps_x = (torch.arange(bins[1] * across).to(rois) + 0.5) / across
        steps_y = (torch.arange(bins[0] * down).to(rois)[:, None] + 0.5) / down
        for k in alike.split(2**24 // (len(steps_x) * len(steps_y) * max(input.shape[1], 1)) + 1):
            u = starts[k, 0, None, None] + bin_sizes[k, 0, None, None] * steps_x
            v = starts[k, 1, None, None] + bin_sizes[k, 1, None, None] * steps_y
            sin, cos = radians[k, None, None].sin(), radians[k, None, None].cos()
            x, y = (
                origins[k, 0, None, None] + u * cos + v * sin,
                origins[k, 1, None, None] + v * cos - u * sin,
            )
            image = rois[k, 0, None, None].long()
            values: Any = sum(
                pixels[image, row, column] * (row_weight * column_weight)[..., None]
                for row, row_weight in _neighbours(y, input.shape[2])
                for column, column_weight in _neighbours(x, input.shape[3])
            )
            out[k] = values.unflatten(2, (bins[1], across)).unflatten(1, (bins[0], down)).mean((2, 4))
    return out.permute(0, 3, 1, 2).contiguous().to(_result_type(input))


def _neighbours(position: Tensor, size: int) -> list[tuple[Tensor, Tensor]]:
    """The pixels on both sides, with their weights. Up to a pixel beyond the map, the edge is repeated."""
    inside = (position >= -1) & (position <= size)
    position = position.clamp(0, size - 1)
    low, fraction = position.long(), position.frac()
    return [(low, (1 - fraction) * inside), ((low + 1).clamp(max=size - 1), fraction * inside)]


def _result_type(input: Tensor) -> torch.dtype:
    return torch.float32 if input.dtype is torch.bool else input.dtype


def _gpu_prefers_channels_last(shape: Sequence[int], rois: Tensor, bins: Sequence[int]) -> bool:
    """Whether there are enough samples to pay for a copy of the map that they can read coalesced."""
    images, channels, height, width = shape
    return channels >= 8 and rois.shape[0] * bins[0] * bins[1] * 16 > images * height * width


def _launch(
    name: str, shape: Sequence[int], channels_last: bool, source: Tensor, rois: Tensor, bins: Sequence[int],
    options: Sequence[Any], *outputs: int,
) -> None:  # fmt: skip
    scale, ratio, aligned = options
    rois = rois.contiguous()
    count, columns = rois.shape
    sizes = (*shape, channels_last, count, columns == 6, *bins, ratio, aligned)
    launch(
        name, source, DTYPE_CODES[source.dtype], sizes, scale, rois.data_ptr(), source.data_ptr(), *outputs
    )


def _native(input: Tensor, rois: Tensor, bins: Sequence[int], *options: Any) -> Tensor:
    channels_last, dtype = is_channels_last(input), _result_type(input)
    # The CPU kernel reads no 16-bit floats, and the GPU kernel no flags.
    if on_gpu(input):
        channels_last = channels_last or _gpu_prefers_channels_last(input.shape, rois, bins)
        input = cast(input, dtype)
    elif input.dtype is not torch.bool:
        input = widened(input)
    x = in_layout(input, channels_last)
    out = _fake(x, rois, bins)
    _launch("roi_align", x.shape, channels_last, x, rois, bins, options, out.data_ptr())
    return cast(out, dtype)


def _native_backward(
    grad: Tensor, rois: Tensor, shape: Sequence[int], channels_last: bool, *options: Any
) -> Tensor:
    bins = grad.shape[2:]
    if not on_gpu(grad):
        values = widened(grad).contiguous()
        out = _fake_backward(values, rois, shape, channels_last)
        _launch("roi_align_backward", shape, channels_last, values, rois, bins, options, out.data_ptr())
        return cast(out, grad.dtype)
    grad = in_layout(grad, channels_last=False)
    summed_last = channels_last or _gpu_prefers_channels_last(shape, rois, bins)
    sums, scale = new_sums(tuple(shape), summed_last, grad)
    _launch(
        "roi_align_backward", shape, summed_last, grad, rois, bins, options, sums.data_ptr(), address(scale)
    )
    return in_layout(finish_sums(sums, scale, grad.dtype), channels_last)


def _fake(input: Tensor, rois: Tensor, bins: Sequence[int], *_: Any) -> Tensor:
    return input.new_empty(rois.shape[0], input.shape[1], *bins, dtype=_result_type(input))


def _fake_backward(grad: Tensor, rois: Tensor, shape: Sequence[int], channels_last: bool, *_: Any) -> Tensor:
    return torch.empty(
        shape, dtype=grad.dtype, device=grad.device, memory_format=memory_format(channels_last)
    )


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    input, rois, _, *options = inputs
    ctx.save_for_backward(rois)
    ctx.options = (tuple(input.shape), is_channels_last(input), *options)


def _save_backward(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    grad, rois, _, _, *options = inputs
    ctx.save_for_backward(rois)
    ctx.options = (tuple(grad.shape[2:]), *options)


# The operator is linear in the map, so each of these two is the other's derivative.
_roi_align: Any = define_operator(
    "roi_align(Tensor input, Tensor rois, SymInt[] bins, float scale, int ratio, bool aligned) -> Tensor",
    _native,
    _fake,
    roi_align_reference,
    save=_save,
    backward=lambda ctx, grad: (_roi_align_backward(grad, *ctx.saved_tensors, *ctx.options), *[None] * 5),
)
_roi_align_backward: Any = define_operator(
    "roi_align_backward(Tensor grad, Tensor rois, SymInt[] shape, bool channels_last, float scale, int ratio,"
    " bool aligned) -> Tensor",
    _native_backward,
    _fake_backward,
    save=_save_backward,
    backward=lambda ctx, grad: (_roi_align(grad, *ctx.saved_tensors, *ctx.options), *[None] * 6),
)
