"""Containers for the boxes, masks and keypoints of an image's objects.

Records hold a `BoxMode`, so that one name comes without importing torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

from toolkit.structures.box_mode import BoxMode

if TYPE_CHECKING:
    from toolkit.structures._with_torch import *  # noqa: F403
else:

    def __getattr__(name: str) -> Any:
        if not name.startswith("_"):
            # This also makes the modules, such as `boxes`, attributes of the package.
            loaded = vars(importlib.import_module(f"{__name__}._with_torch"))
            globals().update({each: loaded[each] for each in __all__ if each in loaded})
        if name not in globals():
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals()[name]


# ruff: noqa: F405
__all__ = [
    "BitMasks",
    "BoxMode",
    "Boxes",
    "ImageList",
    "Instances",
    "Keypoints",
    "PolygonMasks",
    "ROIMasks",
    "RotatedBoxes",
    "heatmaps_to_keypoints",
    "matched_pairwise_iou",
    "pairwise_intersection",
    "pairwise_ioa",
    "pairwise_iou",
    "pairwise_iou_rotated",
    "pairwise_point_box_distance",
    "polygons_to_bitmask",
]
