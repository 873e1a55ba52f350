"""The operator behind the deformable convolutions: kernels sample and scatter, and torch multiplies.

`steps` is the stride, the padding and the dilation, each as height and width. Offsets and masks are in
the type that kernels compute in. Columns are (images, output pixels, taps, channels).
"""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from .bilinear import corners
from .layout import finish_sums, in_layout, is_channels_last, memory_format, new_sums
from .native import DTYPE_CODES, address, define_operator, launch, on_gpu, widened

# Images go through in batches whose columns have about this many elements.
CPU_COLUMNS, GPU_COLUMNS = 2**21, 2**27


def deform_conv_reference(
    input: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    weight: Tensor,
    bias: Tensor | None,
    steps: Sequence[int],
) -> Tensor:
    images, channels, height, width = input.shape
    out_channels, group_channels, kernel_h, kernel_w = weight.shape
    out_h, out_w = offset.shape[2:]
    offset = offset.unflatten(1, (offset.shape[1] // (2 * kernel_h * kernel_w), kernel_h, kernel_w, 2))

    def base(axis: int, taps: int, size: int) -> Tensor:
        stride, padding, dilation = steps[axis::2]
        places = torch.arange(taps)[:, None] * dilation + torch.arange(size) * stride - padding
        return places.to(offset)

    y = offset[:, :, :, :, 0] + base(0, kernel_h, out_h)[:, None, :, None]
    x = offset[:, :, :, :, 1] + base(1, kernel_w, out_w)[:, None, :]
    y, x = y.flatten(2)[:, :, None], x.flatten(2)[:, :, None]
    planes = widened(input).flatten(2).unflatten(1, (offset.shape[1], channels // offset.shape[1]))
    columns: Any = 0
    for pixel, inside, share in corners(y, x, height, width):
        samples = planes.gather(3, pixel.expand(-1, -1, planes.shape[2], -1))
        columns = columns + torch.where(inside, samples, 0) * share
    if mask is not None:
        columns = columns * mask.reshape(y.shape)
    groups, depth = channels // group_channels, group_channels * kernel_h * kernel_w
    columns = columns.reshape(images, groups, depth, out_h * out_w).to(input.dtype)
    out = (weight.reshape(groups, -1, depth) @ columns).reshape(images, out_channels, out_h, out_w)
    return out if bias is None else out + bias[:, None, None]


class _Problem:
    """The arguments of one convolution, in the types and layouts that the kernels take."""

    def __init__(
        self, input: Tensor, offset: Tensor, mask: Tensor | None, weight: Tensor, steps: Sequence[int]
    ):
        self.gpu = on_gpu(input)
        if not self.gpu:
            input, weight = widened(input), widened(weight)
        self.map = in_layout(input, channels_last=True)
        self.offset, self.mask = offset.contiguous(), None if mask is None else mask.contiguous()
        out_channels, self.group_channels, kernel_h, kernel_w = weight.shape
        self.images, self.channels, height, width = input.shape
        _, planes, out_h, out_w = offset.shape
        self.taps, self.pixels = kernel_h * kernel_w, out_h * out_w
        self.groups = self.channels // self.group_channels
        offset_groups = planes // (2 * self.taps)
        self.sizes = (self.channels, height, width, out_h, out_w, offset_groups, kernel_h, kernel_w, *steps)
        # (groups, output channels of a group, taps * input channels of a group)
        self.matrix = weight.permute(0, 2, 3, 1).reshape(self.groups, out_channels // self.groups, -1)

    def batches(self) -> Iterator[tuple[int, int]]:
        """The first image and the size of each batch."""
        per_image = self.taps * self.channels * max(self.pixels, self.matrix.shape[1])
        size = max((GPU_COLUMNS if self.gpu else CPU_COLUMNS) // per_image, 1)
        return ((first, min(size, self.images - first)) for first in range(0, self.images, size))

    def run(self, name: str, first: int, count: int, *outputs: int) -> None:
        inputs = (_image_address(tensor, first) for tensor in (self.map, self.offset, self.mask))
        launch(name, self.map, DTYPE_CODES[self.map.dtype], (count, *self.sizes), *inputs, *outputs)

    def by_group(self, columns: Tensor) -> Tensor:
        """Columns as (images * groups, pixels, taps * channels of a group). One group needs no copy."""
        if self.groups > 1:
            columns = columns.view(-1, self.pixels, self.taps, self.groups, self.group_channels).movedim(3, 1)
        return columns.reshape(-1, self.pixels, self.taps * self.group_channels)

    def by_tap(self, grouped: Tensor) -> Tensor:
        """The inverse of `by_group`."""
        if self.groups == 1:
            return grouped
        split = grouped.view(-1, self.groups, self.pixels, self.taps, self.group_channels)
        return split.movedim(1, 3).contiguous()

    def matrices(self, count: int) -> Tensor:
        return self.matrix if count == 1 else self.matrix.expand(count, -1, -1, -1).flatten(0, 1)

    def rows(self, maps: Tensor, first: int, count: int) -> Tensor:
        """A batch of contiguous output maps as (images * groups, output channels of a group, pixels)."""
        batch = maps if count == self.images else maps[first : first + count]
        return batch.view(count * self.groups, -1, self.pixels)


def _image_address(tensor: Tensor | None, image: int) -> int:
    return address(tensor) if tensor is None or image == 0 else tensor[image].data_ptr()


def _product(a: Tensor, b: Tensor) -> Tensor:
    """With `out`, autocast leaves the types alone."""
    return torch.bmm(a, b, out=a.new_empty((a.shape[0], a.shape[1], b.shape[2])))


def _native(
    input: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    weight: Tensor,
    bias: Tensor | None,
    steps: Sequence[int],
) -> Tensor:
    p = _Problem(input, offset, mask, weight, steps)
    out = _fake(p.map, offset, mask, weight)
    columns = None
    for first, count in p.batches():
        if columns is None or len(columns) != count:
            columns = p.map.new_empty(count, p.pixels, p.taps, p.channels)
        p.run("deform_sample", first, count, columns.data_ptr())
        torch.bmm(p.matrices(count), p.by_group(columns).mT, out=p.rows(out, first, count))
    if bias is not None:
        out += bias.view(-1, 1, 1)
    return out.to(input.dtype)


def _native_backward(
    grad: Tensor, input: Tensor, offset: Tensor, mask: Tensor | None, weight: Tensor, steps: Sequence[int],
    wants_input: bool, wants_weight: bool,
) -> tuple[Tensor, ...]:  # fmt: skip
    p = _Problem(input, offset, mask, weight, steps)
    grad = in_layout(grad.to(p.map.dtype), channels_last=False)
    results = _fake_backward(grad, input, offset, mask, weight, steps, wants_input, wants_weight)
    grad_input, grad_offset, grad_mask, grad_weight = results
    grad_matrix = offset.new_zeros(p.matrix.shape) if wants_weight else None
    for first, count in p.batches():
        rows = p.rows(grad, first, count)
        columns = p.by_tap(_product(rows.mT, p.matrices(count)))
        sums = scale = None
        if wants_input:
            sums, scale = new_sums((count, *input.shape[1:]), True, columns, p.mask)
        # The kernel reads the gradient of the columns, and leaves the columns in its place.
        p.run(
            "deform_sample_backward", first, count, columns.data_ptr(), _image_address(grad_offset, first),
            _image_address(None if mask is None else grad_mask, first), address(sums),
            *([address(scale)] if p.gpu else []),
        )  # fmt: skip
        if sums is not None:
            finished = finish_sums(sums, scale, input.dtype)
            if p.gpu:
                finished = in_layout(finished, is_channels_last(input))
            grad_input[first : first + count] = finished
        if grad_matrix is not None:
            per_image = _product(rows, p.by_group(columns)).view(count, *p.matrix.shape)
            grad_matrix += per_image.sum(0, dtype=grad_matrix.dtype)
    if grad_matrix is not None:
        in_order = grad_weight.permute(0, 2, 3, 1)
        in_order.copy_(grad_matrix.view(in_order.shape))
    return results


def _fake(input: Tensor, offset: Tensor, mask: Tensor | None, weight: Tensor, *_: Any) -> Tensor:
    return input.new_empty((input.shape[0], weight.shape[0], *offset.shape[2:]))


def _fake_backward(
    grad: Tensor, input: Tensor, offset: Tensor, mask: Tensor | None, weight: Tensor, steps: Sequence[int],
    wants_input: bool, wants_weight: bool,
) -> tuple[Tensor, ...]:  # fmt: skip
    """A gradient that is not wanted has no elements."""
    layout = memory_format(is_channels_last(input))
    return (
        torch.empty_like(input, memory_format=layout) if wants_input else input.new_empty(0),
        offset.new_empty(offset.shape),
        offset.new_empty(0 if mask is None else mask.shape),
        weight.new_empty(weight.shape if wants_weight else 0),
    )


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:4])
    ctx.steps = tuple(inputs[5])


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    wanted = ctx.needs_input_grad
    grads = _deform_conv_backward(grad, *ctx.saved_tensors, ctx.steps, wanted[0], wanted[3])
    grad_bias = grad.sum((0, 2, 3)) if wanted[4] else None
    return *(g if wants else None for g, wants in zip(grads, wanted, strict=False)), grad_bias, None


def _no_second_derivative(ctx: Any, *grads: Tensor) -> None:
    raise NotImplementedError("Deformable convolution has no second derivative, except under torch.func.")


deform_conv_operator = define_operator(
    "deform_conv(Tensor input, Tensor offset, Tensor? mask, Tensor weight, Tensor? bias, int[] steps)"
    " -> Tensor",
    _native,
    _fake,
    deform_conv_reference,
    save=_save,
    backward=_backward,
)
_deform_conv_backward = define_operator(
    "deform_conv_backward(Tensor grad, Tensor input, Tensor offset, Tensor? mask, Tensor weight, int[] steps,"
    " bool wants_input, bool wants_weight) -> (Tensor, Tensor, Tensor, Tensor)",
    _native_backward,
    _fake_backward,
    backward=_no_second_derivative,
)
