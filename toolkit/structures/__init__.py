"""Containers for the boxes, masks and keypoints of an image's objects. `BoxMode` needs no torch."""

from toolkit.utils.lazy import lazy_exports

__getattr__, __all__ = lazy_exports(__name__, __file__)
