"""The interface of a network that turns images into named feature maps."""

from abc import ABCMeta, abstractmethod
from typing import Any

from torch import nn

from toolkit.layers import ShapeSpec


class Backbone(nn.Module, metaclass=ABCMeta):
    """A subclass writes `forward`, and either `output_shape` or the three attributes that it reads."""

    _out_features: list[str]
    _out_feature_channels: dict[str, int]
    _out_feature_strides: dict[str, int]

    @abstractmethod
    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """From images (N, C, H, W) to a dict of feature maps (N, channels, H / stride, W / stride)."""

    @property
    def size_divisibility(self) -> int:
        """What the height and width of the input must be a multiple of, or 0 if any size will do."""
        return 0

    @property
    def padding_constraints(self) -> dict[str, int]:
        """Further needs for padding, as `ImageList.from_tensors` takes them."""
        return {}

    def output_shape(self) -> dict[str, ShapeSpec]:
        """The channels and the stride of each feature map that `forward` returns."""
        channels, strides = self._out_feature_channels, self._out_feature_strides
        return {name: ShapeSpec(channels=channels[name], stride=strides[name]) for name in self._out_features}
