"""The operator behind multi-scale deformable attention.

`levels` is int64 (L, 3): height, width and first pixel. Locations and weights are in the type that kernels
compute in.
"""

from typing import Any

import torch
from torch import Tensor

from toolkit.utils.errors import InputError

from .bilinear import corners
from .layout import finish_sums, new_sums
from .native import DTYPE_CODES, address, define_operator, launch, on_gpu, widened


def attention_reference(value: Tensor, levels: Tensor, locations: Tensor, weights: Tensor) -> Tensor:
    images, _, heads, _ = value.shape
    height, width, first = levels[:, :, None].unbind(1)
    x, y = locations[..., 0] * width - 0.5, locations[..., 1] * height - 0.5
    image = torch.arange(images, device=value.device).view(-1, 1, 1, 1, 1)
    head = torch.arange(heads, device=value.device).view(-1, 1, 1)
    out: Any = 0
    for pixel, inside, share in corners(y, x, height, width):
        samples = torch.where(inside[..., None], widened(value)[image, (first + pixel) * inside, head], 0)
        out = out + (samples * (share * weights)[..., None]).sum((3, 4))
    return out.flatten(2).to(value.dtype)


def _check_levels(levels: Tensor, pixels: int) -> None:
    for level, (height, width, first) in enumerate(levels.tolist()):
        if min(height, width, first) < 0 or first + height * width > pixels:
            raise InputError(
                f"`spatial_shapes` and `level_start_index` give level {level} {height} x {width} pixels from"
                f" pixel {first} on, but `value` has {pixels}."
            )


def _run(name: str, value: Tensor, levels: Tensor, locations: Tensor, weights: Tensor, *more: int) -> None:
    if not on_gpu(value):
        _check_levels(levels, value.shape[1])
    inputs = [tensor.contiguous() for tensor in (value, levels, locations, weights)]
    sizes = (*value.shape, weights.shape[1], *weights.shape[3:])
    launch(name, value, DTYPE_CODES[value.dtype], sizes, *map(address, inputs), *more)


def _for_kernels(tensor: Tensor) -> Tensor:
    return tensor if on_gpu(tensor) else widened(tensor)


def _native(value: Tensor, levels: Tensor, locations: Tensor, weights: Tensor) -> Tensor:
    source = _for_kernels(value)
    out = _fake(source, levels, locations, weights)
    _run("deformable_attention", source, levels, locations, weights, address(out))
    return out.to(value.dtype)


def _native_backward(
    grad: Tensor, value: Tensor, levels: Tensor, locations: Tensor, weights: Tensor
) -> tuple[Tensor, ...]:
    if not grad.numel():
        return tuple(tensor.new_zeros(tensor.shape) for tensor in (value, locations, weights))
    source, grad = _for_kernels(value), _for_kernels(grad).contiguous()
    sums, grad_locations, grad_weights = _fake_backward(grad, source, levels, locations, weights)
    scale = None
    if on_gpu(value):
        sums, scale = new_sums(value.shape, False, grad, weights.abs().sum((3, 4)))
    more = [grad, grad_locations, grad_weights, sums, *([scale] if on_gpu(value) else [])]
    _run("deformable_attention_backward", source, levels, locations, weights, *map(address, more))
    return finish_sums(sums, scale, value.dtype), grad_locations, grad_weights


def _fake(value: Tensor, levels: Tensor, locations: Tensor, weights: Tensor) -> Tensor:
    return value.new_empty((*weights.shape[:2], value.shape[2] * value.shape[3]))


def _fake_backward(
    grad: Tensor, value: Tensor, levels: Tensor, locations: Tensor, weights: Tensor
) -> tuple[Tensor, ...]:
    return tuple(tensor.new_empty(tensor.shape) for tensor in (value, locations, weights))


def _reference_backward(
    grad: Tensor, value: Tensor, levels: Tensor, locations: Tensor, weights: Tensor
) -> tuple[Tensor, ...]:
    def of_floats(value: Tensor, locations: Tensor, weights: Tensor) -> Tensor:
        return attention_reference(value, levels, locations, weights)

    return torch.func.vjp(of_floats, value, locations, weights)[1](grad)


def _save(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    grad_value, grad_locations, grad_weights = attention_backward_operator(grad, *ctx.saved_tensors)
    return grad_value, None, grad_locations, grad_weights


def _no_second_derivative(ctx: Any, *grads: Tensor) -> None:
    raise NotImplementedError("Deformable attention has no second derivative, except under torch.func.")


attention_operator = define_operator(
    "deformable_attention(Tensor value, Tensor levels, Tensor locations, Tensor weights) -> Tensor",
    _native,
    _fake,
    attention_reference,
    save=_save,
    backward=_backward,
)
attention_backward_operator = define_operator(
    "deformable_attention_backward(Tensor grad, Tensor value, Tensor levels, Tensor locations,"
    " Tensor weights) -> (Tensor, Tensor, Tensor)",
    _native_backward,
    _fake_backward,
    _reference_backward,
    backward=_no_second_derivative,
)
