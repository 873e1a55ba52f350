"""The stem and the residual blocks of ResNet (He et al., 2016) and ResNeXt (Xie et al., 2017)."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from toolkit.layers import CNNBlockBase, Conv2d, DeformConv, ModulatedDeformConv, get_norm
from toolkit.utils.torchscript import fvcore_nn


def normalised_convolution(
    inputs: int, outputs: int, size: int, norm: Any, dilation: int = 1, kind: Any = Conv2d, **options: Any
) -> Any:
    """A normalised convolution, padded so that only its stride changes the size."""
    options |= {"padding": dilation * (size // 2), "dilation": dilation, "bias": False}
    layer = kind(inputs, outputs, size, norm=get_norm(norm, outputs), **options)
    fvcore_nn.c2_msra_fill(layer)
    return layer


class BasicStem(CNNBlockBase):
    """A 7x7 convolution and a 3x3 maximum, each of stride 2."""

    def __init__(self, in_channels: int = 3, out_channels: int = 64, norm: Any = "BN") -> None:
        super().__init__(in_channels, out_channels, 4)
        self.conv1 = normalised_convolution(in_channels, out_channels, 7, norm, stride=2)

    def forward(self, x: Tensor) -> Tensor:
        return F.max_pool2d(self.conv1(x).relu_(), 3, stride=2, padding=1)


class _ResidualBlock(CNNBlockBase):
    """Adds a branch to its input, which is projected first if the two differ in shape."""

    def __init__(self, in_channels: int, out_channels: int, stride: int, norm: Any) -> None:
        super().__init__(in_channels, out_channels, stride)
        self.shortcut = None
        if in_channels != out_channels or stride != 1:
            self.shortcut = normalised_convolution(in_channels, out_channels, 1, norm, stride=stride)

    def _join(self, branch: Tensor, x: Tensor) -> Tensor:
        return branch.add_(x if self.shortcut is None else self.shortcut(x)).relu_()


class BasicBlock(_ResidualBlock):
    """Two 3x3 convolutions, as in ResNet-18 and ResNet-34."""

    def __init__(self, in_channels: int, out_channels: int, *, stride: int = 1, norm: Any = "BN") -> None:
        super().__init__(in_channels, out_channels, stride, norm)
        self.conv1 = normalised_convolution(in_channels, out_channels, 3, norm, stride=stride)
        self.conv2 = normalised_convolution(out_channels, out_channels, 3, norm)

    def forward(self, x: Tensor) -> Tensor:
        return self._join(self.conv2(self.conv1(x).relu_()), x)


class BottleneckBlock(_ResidualBlock):
    """A 3x3 convolution on `bottleneck_channels` between two 1x1 convolutions, as from ResNet-50 up.

    Args:
        num_groups, dilation: of the 3x3 convolution.
        stride_in_1x1: stride in the first convolution, as the original weights need. Those of torchvision
            stride in the second.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        bottleneck_channels: int,
        stride: int = 1,
        num_groups: int = 1,
        norm: Any = "BN",
        stride_in_1x1: bool = False,
        dilation: int = 1,
    ) -> None:
        super().__init__(in_channels, out_channels, stride, norm)
        early, late = (stride, 1) if stride_in_1x1 else (1, stride)
        self.conv1 = normalised_convolution(in_channels, bottleneck_channels, 1, norm, stride=early)
        self._add_middle(bottleneck_channels, norm, dilation, late, num_groups)
        self.conv3 = normalised_convolution(bottleneck_channels, out_channels, 1, norm)

    def _add_middle(self, width: int, norm: Any, dilation: int, stride: int, groups: int) -> None:
        self.conv2 = normalised_convolution(width, width, 3, norm, dilation, stride=stride, groups=groups)

    def _middle(self, x: Tensor) -> Tensor:
        return self.conv2(x)

    def forward(self, x: Tensor) -> Tensor:
        return self._join(self.conv3(self._middle(self.conv1(x).relu_()).relu_()), x)


class DeformBottleneckBlock(BottleneckBlock):
    """A BottleneckBlock whose 3x3 convolution learns where to sample (Dai et al., 2017).

    Args:
        deform_modulated: also learn a weight for each sample (Zhu et al., 2019).
        deform_num_groups: how many groups of channels have offsets of their own.
    """

    def __init__(
        self, *args: Any, deform_modulated: bool = False, deform_num_groups: int = 1, **kwargs: Any
    ) -> None:
        self.deform_modulated, self.deform_num_groups = deform_modulated, deform_num_groups
        super().__init__(*args, **kwargs)

    def _add_middle(self, width: int, norm: Any, dilation: int, stride: int, groups: int) -> None:
        kind, per_sample = (ModulatedDeformConv, 3) if self.deform_modulated else (DeformConv, 2)
        self.conv2_offset = Conv2d(
            width, 9 * per_sample * self.deform_num_groups, 3, stride, dilation, dilation
        )
        for parameter in self.conv2_offset.parameters():
            nn.init.zeros_(parameter)
        options = {"stride": stride, "groups": groups, "deformable_groups": self.deform_num_groups}
        self.conv2 = normalised_convolution(width, width, 3, norm, dilation, kind, **options)

    def _middle(self, x: Tensor) -> Tensor:
        learned = self.conv2_offset(x)
        if not self.deform_modulated:
            return self.conv2(x, learned)
        offsets, weights = learned.split(18 * self.deform_num_groups, dim=1)
        return self.conv2(x, offsets, weights.sigmoid())
