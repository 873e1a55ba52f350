"""Deformable convolutions, in which each tap of the kernel samples at a learned offset."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from toolkit.utils.errors import InputError

from .ops.checks import IntOrPair, as_pair, check_feature_map, check_float, check_tensor
from .ops.deform_sampling import deform_conv_operator
from .ops.native import real_dtype
from .wrappers import norm_then_activate


def deform_conv(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    stride: IntOrPair = 1,
    padding: IntOrPair = 0,
    dilation: IntOrPair = 1,
    groups: int = 1,
    deformable_groups: int = 1,
    im2col_step: int = 64,
) -> Tensor:
    """`modulated_deform_conv` without a mask or a bias. `im2col_step` is ignored: any batch size works."""
    return modulated_deform_conv(
        input, offset, None, weight, None, stride, padding, dilation, groups, deformable_groups
    )


def modulated_deform_conv(
    input: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: IntOrPair = 1,
    padding: IntOrPair = 0,
    dilation: IntOrPair = 1,
    groups: int = 1,
    deformable_groups: int = 1,
) -> Tensor:
    """Convolve bilinear samples of `input`, which is zero beyond its edges.

    Args:
        input: (N, C, H, W).
        offset: (N, deformable_groups * kernel height * kernel width * 2, output height, output width),
            in pixels, as y and then x for each tap. An offset that is not finite samples zero.
        mask: like `offset` without the 2. It multiplies each sample.
        weight: (output channels, C / groups, kernel height, kernel width), in the type of `input`.
        bias: (output channels,).
        deformable_groups: how many equal runs of the input channels have offsets of their own.

    Returns:
        (N, output channels, output height, output width), in the type of `input` or of autocast.
    """
    check_feature_map("input", input)
    check_float("input", input)
    images, channels, height, width = input.shape
    _check_groups(channels, "channels of `input`", groups, deformable_groups)
    check_tensor("weight", weight, ("C_out", channels // groups, "kH", "kW"), input)
    check_float("weight", weight)
    out_channels, _, kernel_h, kernel_w = weight.shape
    if weight.numel() == 0 or out_channels % groups:
        raise InputError(f"`weight` of shape {tuple(weight.shape)} cannot be split into {groups} `groups`.")
    steps = (*as_pair("stride", stride), *as_pair("padding", padding, 0), *as_pair("dilation", dilation))
    out_h = (height + 2 * steps[2] - steps[4] * (kernel_h - 1) - 1) // steps[0] + 1
    out_w = (width + 2 * steps[3] - steps[5] * (kernel_w - 1) - 1) // steps[1] + 1
    if out_h < 1 or out_w < 1:
        raise InputError(
            f"`input` of {height} x {width} pixels, with its padding, is smaller than the kernel."
        )
    planes = deformable_groups * kernel_h * kernel_w
    check_tensor("offset", offset, (images, 2 * planes, out_h, out_w), input)

    dtype, device = input.dtype, input.device.type
    if dtype is not torch.float64 and device != "meta" and torch.is_autocast_enabled(device):
        dtype = torch.get_autocast_dtype(device)
    elif weight.dtype is not dtype:
        raise TypeError(f"`weight` is {weight.dtype}, but `input` is {dtype}.")
    # Positions stay in float32 at least: bfloat16 cannot tell 100.5 from 100.25.
    offset = offset.to(real_dtype(dtype))
    if mask is not None:
        check_tensor("mask", mask, (images, planes, out_h, out_w), input)
        mask = mask.to(offset.dtype)
    if bias is not None:
        check_tensor("bias", bias, (out_channels,), input)
        bias = bias.to(dtype)
    return deform_conv_operator(input.to(dtype), offset, mask, weight.to(dtype), bias, steps)


def _check_groups(count: int, what: str, groups: int, deformable_groups: int = 1) -> None:
    for name, parts in (("groups", groups), ("deformable_groups", deformable_groups)):
        if parts < 1 or count % parts:
            raise InputError(f"`{name}` is {parts}, which does not divide the {count} {what}.")


class _DeformableLayer(nn.Module):
    _bias_by_default: bool

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: IntOrPair,
        stride: IntOrPair = 1,
        padding: IntOrPair = 0,
        dilation: IntOrPair = 1,
        groups: int = 1,
        deformable_groups: int = 1,
        bias: bool | None = None,
        norm: nn.Module | None = None,
        activation: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        super().__init__()
        _check_groups(in_channels, "`in_channels`", groups, deformable_groups)
        _check_groups(out_channels, "`out_channels`", groups)
        self.in_channels, self.out_channels = in_channels, out_channels
        self.kernel_size = as_pair("kernel_size", kernel_size)
        self.stride = as_pair("stride", stride)
        self.padding = as_pair("padding", padding, 0)
        self.dilation = as_pair("dilation", dilation)
        self.groups, self.deformable_groups = groups, deformable_groups
        self.with_bias = self._bias_by_default if bias is None else bias
        self.norm, self.activation = norm, activation
        self.weight = nn.Parameter(torch.empty(out_channels, in_channels // groups, *self.kernel_size))
        nn.init.kaiming_uniform_(self.weight, nonlinearity="relu")
        self.bias = nn.Parameter(torch.zeros(out_channels)) if self.with_bias else None

    def _convolve(self, x: Tensor, offset: Tensor, mask: Tensor | None) -> Tensor:
        geometry = (self.stride, self.padding, self.dilation, self.groups, self.deformable_groups)
        return norm_then_activate(
            self, modulated_deform_conv(x, offset, mask, self.weight, self.bias, *geometry)
        )

    def extra_repr(self) -> str:
        names = ("in_channels", "out_channels", "kernel_size", "stride", "padding", "dilation", "groups")
        settings = [f"{name}={getattr(self, name)}" for name in (*names, "deformable_groups")]
        return ", ".join([*settings, f"bias={self.with_bias}"])


class DeformConv(_DeformableLayer):
    """`deform_conv` with its weights, then an optional `norm` and `activation`. No bias by default."""

    _bias_by_default = False

    def forward(self, x: Tensor, offset: Tensor) -> Tensor:
        return self._convolve(x, offset, None)


class ModulatedDeformConv(_DeformableLayer):
    """`modulated_deform_conv` with its weights and bias, then an optional `norm` and `activation`."""

    _bias_by_default = True

    def forward(self, x: Tensor, offset: Tensor, mask: Tensor) -> Tensor:
        return self._convolve(x, offset, mask)
