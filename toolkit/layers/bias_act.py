"""Bias, activation, gain and clamp in one pass over memory."""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from toolkit.utils.errors import InputError

from .ops.checks import check_float, check_tensor
from .ops.native import DTYPE_CODES, address, define_operator, launch, real_dtype, widened


class EasyDict(dict):
    """A dict whose keys can also be read, set and deleted as attributes."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value

    def __delattr__(self, name: str) -> None:
        if name not in self:
            raise AttributeError(name)
        del self[name]


# The function of (z, alpha), its default alpha and gain, and whether it curves. Kernels number them from 1.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], float, float, bool]] = {
    "linear": (lambda z, **_: z, 0.0, 1.0, False),
    "relu": (lambda z, **_: F.relu(z), 0.0, math.sqrt(2), False),
    "lrelu": (lambda z, alpha, **_: F.leaky_relu(z, alpha), 0.2, math.sqrt(2), False),
    "tanh": (lambda z, **_: z.tanh(), 0.0, 1.0, True),
    "sigmoid": (lambda z, **_: z.sigmoid(), 0.0, 1.0, True),
    "elu": (lambda z, **_: F.elu(z), 0.0, 1.0, True),
    "selu": (lambda z, **_: F.selu(z), 0.0, 1.0, True),
    "softplus": (lambda z, **_: F.softplus(z, threshold=40), 0.0, 1.0, True),
    "swish": (lambda z, **_: F.silu(z), 0.0, math.sqrt(2), True),
}
_NAMES = tuple(_ACTIVATIONS)
_CODES = {name: code for code, name in enumerate(_NAMES, 1)}
_NO_LIMIT = -1.0

# `ref` tells which of the input and the output is enough for the derivative. Ours always keeps the input.
activation_funcs = {
    name: EasyDict(
        func=function,
        def_alpha=alpha,
        def_gain=gain,
        cuda_idx=_CODES[name],
        ref={"linear": "", "swish": "x"}.get(name, "y"),
        has_2nd_grad=curves,
    )
    for name, (function, alpha, gain, curves) in _ACTIVATIONS.items()
}


def bias_act(
    input: Tensor,
    bias: Tensor | None = None,
    dim: int = 1,
    act: str = "linear",
    alpha: float | None = None,
    gain: float | None = None,
    clamp: float | None = None,
    use_custom_op: bool = True,
) -> Tensor:
    """`gain * act(input + bias)`, limited to [-clamp, clamp], with first and second derivatives.

    NaN stays NaN, and no gradient passes a clamped element. The backward pass keeps the input.

    Args:
        input: of any shape and float type. 16-bit types are computed in float32.
        bias: (input.shape[dim],), in any float type.
        dim: the axis that `bias` runs along, from 0. It is ignored without a bias.
        act: linear, relu, lrelu, tanh, sigmoid, elu, selu, softplus or swish.
        alpha: the slope of lrelu below zero, by default 0.2. The others ignore it.
        gain: by default the square root of 2 for relu, lrelu and swish, and 1 for the others.
        clamp: None for no limit.
        use_custom_op: False runs plain PyTorch operations, which have derivatives of any order.

    Returns:
        A new tensor with the shape, type and memory layout of `input`.
    """
    if not isinstance(input, Tensor):
        raise TypeError(f"`input` must be a tensor, not {type(input).__name__}.")
    check_float("input", input)
    if act not in _ACTIVATIONS:
        raise InputError(f"`act` must be one of {', '.join(_NAMES)}, not {act!r}.")
    if clamp is not None and not clamp >= 0:
        raise InputError(f"`clamp` must be at least 0, or None for no limit, not {clamp}.")
    if bias is None:
        dim = 0
    else:
        if not 0 <= dim < input.ndim:
            raise InputError(f"`dim` must be an axis of `input`, from 0 to {input.ndim - 1}, not {dim}.")
        check_tensor("bias", bias, (input.shape[dim],), input)
        bias = bias.to(real_dtype(input.dtype))
    _, default_alpha, default_gain, _ = _ACTIVATIONS[act]
    alpha = default_alpha if alpha is None else float(alpha)
    gain = default_gain if gain is None else float(gain)
    limit = _NO_LIMIT if clamp is None else float(clamp)
    run = _bias_act if use_custom_op else _reference
    return run(input, bias, None, dim, _CODES[act], alpha, gain, limit, 0)


def _reference(
    x: Tensor, bias: Tensor | None, factor: Tensor | None, dim: int, act: int, alpha: float, gain: float,
    limit: float, order: int,
) -> Tensor:  # fmt: skip
    z = widened(x) if bias is None else x + bias.reshape(-1, *[1] * (x.ndim - 1 - dim))

    def respond(z: Tensor, order: int) -> Tensor:
        if order:
            return torch.func.grad(lambda z: respond(z, order - 1).sum())(z)
        y = _ACTIVATIONS[_NAMES[act - 1]][0](z, alpha=alpha) * gain
        return y if limit == _NO_LIMIT else y.clamp(-limit, limit)

    return (respond(z, order) if factor is None else respond(z, order) * factor).to(x.dtype)


def _native(
    x: Tensor, bias: Tensor | None, factor: Tensor | None, dim: int, act: int, alpha: float, gain: float,
    limit: float, order: int,
) -> Tensor:  # fmt: skip
    """Order 0 is the function itself. Orders 1 and 2 are its derivatives, times `factor`."""
    # This is dense, with its axes in the order of x's, so the kernel can walk all three as flat arrays.
    out = torch.empty_like(x)
    strides = out.stride()
    if x.stride() != strides:
        x = torch.empty_like(out).copy_(x)
    if factor is not None and factor.stride() != strides:
        factor = torch.empty_like(out).copy_(factor)
    count = out.numel()
    layout = (count, 1, count)
    if bias is not None:
        bias = bias.contiguous()
        # The stride of an axis of length 1 can be anything.
        if (channels := bias.numel()) > 1:
            layout = (count, channels, strides[dim])
    launch(
        "bias_act", x, DTYPE_CODES[x.dtype], layout, x.data_ptr(), address(bias), address(factor), act, alpha,
        gain, limit, order, out.data_ptr(),
    )  # fmt: skip
    return out


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:3])
    ctx.options = inputs[3:]


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    x, bias, factor = ctx.saved_tensors
    *options, order = ctx.options
    wants_x, wants_bias, wants_factor = ctx.needs_input_grad[:3]
    grad_x = grad_bias = grad_factor = None
    if wants_x or wants_bias:
        if order == 2:
            raise NotImplementedError(
                "The bias_act kernel has no third derivative. Pass use_custom_op=False."
            )
        grad_x = _bias_act(x, bias, grad if factor is None else grad * factor, *options, order + 1)
        if wants_bias:
            others = [axis for axis in range(x.ndim) if axis != options[0]]
            grad_bias = grad_x.sum(others, dtype=bias.dtype) if others else grad_x.to(bias.dtype)
    if wants_factor:
        grad_factor = _bias_act(x, bias, grad, *options, order)
    return grad_x, grad_bias, grad_factor, None, None, None, None, None, None


_bias_act = define_operator(
    "bias_act(Tensor input, Tensor? bias, Tensor? factor, int dim, int act, float alpha, float gain,"
    " float limit, int order) -> Tensor",
    _native,
    lambda x, *_: torch.empty_like(x),
    _reference,
    save=_save,
    backward=_backward,
)
