"""The operator behind ROIAlign and ROIAlignRotated. A box with six numbers is a rotated one."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .checks import IntOrPair, as_pair, check_feature_map, check_float, check_tensor
from .layout import finish_sums, in_layout, is_channels_last, memory_format, new_sums
from .native import DTYPE_CODES, address, define_operator, launch, on_gpu, real_dtype, widened
from .roi_reference import result_type, roi_align_backward_reference, roi_align_reference


def sample_rois(
    input: Tensor, rois: Tensor, columns: int, output_size: IntOrPair, scale: float, ratio: int, aligned: bool
) -> Tensor:
    """Check the arguments and run the operator."""
    check_feature_map("input", input)
    if (dtype := input.dtype) is not torch.bool:
        check_float("input", input)
    check_tensor("rois", rois, ("K", columns), input)
    bins = as_pair("output_size", output_size)
    rois = rois.detach().to(real_dtype(dtype))
    return _roi_align(input, rois, bins, float(scale), int(ratio), bool(aligned))


def _gpu_prefers_channels_last(shape: Sequence[int], rois: Tensor, bins: Sequence[int]) -> bool:
    """Whether the boxes read each pixel often enough to pay for a channels-last copy of the whole map.

    The copy reads and writes every pixel in the GPU's main memory. It only makes the 16 or so reads of a bin
    cheaper, which mostly hit the cache. So it is made from four such reads a pixel on, which is an estimate.
    """
    images, channels, height, width = shape
    return channels >= 32 and 16 * rois.shape[0] * bins[0] * bins[1] > 4 * images * height * width


def _sizes(
    shape: Sequence[int], channels_last: bool, rois: Tensor, bins: Sequence[int], ratio: int, aligned: bool
) -> tuple[int, ...]:
    """The kernels' `RoiAlignShape`."""
    (images, channels, height, width), (count, columns), (down, across) = shape, rois.shape, bins
    return images, channels, height, width, channels_last, count, columns == 6, down, across, ratio, aligned


def _native(
    input: Tensor, rois: Tensor, bins: Sequence[int], scale: float, ratio: int, aligned: bool
) -> Tensor:
    channels_last, dtype = is_channels_last(input), result_type(input)
    # The CPU kernel reads no 16-bit floats, and the GPU kernel no flags.
    if on_gpu(input):
        channels_last = channels_last or _gpu_prefers_channels_last(input.shape, rois, bins)
        input = input.to(dtype)
    elif input.dtype is not torch.bool:
        input = widened(input)
    x, rois = in_layout(input, channels_last), rois.contiguous()
    out, sizes = _fake(x, rois, bins), _sizes(x.shape, channels_last, rois, bins, ratio, aligned)
    launch("roi_align", x, DTYPE_CODES[x.dtype], sizes, scale, rois.data_ptr(), x.data_ptr(), out.data_ptr())
    return out.to(dtype)


def _native_backward(
    grad: Tensor, rois: Tensor, shape: Sequence[int], channels_last: bool, scale: float, ratio: int,
    aligned: bool,
) -> Tensor:  # fmt: skip
    bins, rois = grad.shape[2:], rois.contiguous()

    def scatter(values: Tensor, last: bool, *outputs: int) -> None:
        given = (_sizes(shape, last, rois, bins, ratio, aligned), scale, rois.data_ptr(), values.data_ptr())
        launch("roi_align_backward", values, DTYPE_CODES[values.dtype], *given, *outputs)

    if not on_gpu(grad):
        values = widened(grad).contiguous()
        out = _fake_backward(values, rois, shape, channels_last)
        scatter(values, channels_last, out.data_ptr())
        return out.to(grad.dtype)
    grad = in_layout(grad, channels_last=False)
    summed_last = channels_last or _gpu_prefers_channels_last(shape, rois, bins)
    sums, sums_scale = new_sums(tuple(shape), summed_last, grad)
    scatter(grad, summed_last, sums.data_ptr(), address(sums_scale))
    return in_layout(finish_sums(sums, sums_scale, grad.dtype), channels_last)


def _fake(input: Tensor, rois: Tensor, bins: Sequence[int], *_: Any) -> Tensor:
    return input.new_empty((rois.shape[0], input.shape[1], *bins), dtype=result_type(input))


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
    reference_compiles=False,
)
_roi_align_backward: Any = define_operator(
    "roi_align_backward(Tensor grad, Tensor rois, SymInt[] shape, bool channels_last, float scale, int ratio,"
    " bool aligned) -> Tensor",
    _native_backward,
    _fake_backward,
    roi_align_backward_reference,
    save=_save_backward,
    backward=lambda ctx, grad: (_roi_align(grad, *ctx.saved_tensors, *ctx.options), *[None] * 6),
    reference_compiles=False,
)
