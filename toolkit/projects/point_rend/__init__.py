"""PointRend's sampling of points (Kirillov et al., 2020), and the colour jitter that it trains with."""

from toolkit.projects.point_rend.color_augmentation import ColorAugSSDTransform

__all__ = ["ColorAugSSDTransform"]
