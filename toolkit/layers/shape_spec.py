"""A description of a feature map."""

from dataclasses import dataclass


@dataclass
class ShapeSpec:
    """What a module tells the next about its output. Whatever is not known is None."""

    channels: int | None = None
    height: int | None = None
    width: int | None = None
    stride: int | None = None
