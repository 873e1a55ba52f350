"""Containers for the boxes, masks and keypoints of an image's objects.

Records hold a `BoxMode`, so that one name comes without importing torch.
"""

from typing import TYPE_CHECKING

from toolkit.structures.box_mode import BoxMode
from toolkit.utils.lazy import lazy_exports

if TYPE_CHECKING:
    from .boxes import Boxes as Boxes
    from .boxes import matched_pairwise_iou as matched_pairwise_iou
    from .boxes import pairwise_intersection as pairwise_intersection
    from .boxes import pairwise_ioa as pairwise_ioa
    from .boxes import pairwise_iou as pairwise_iou
    from .boxes import pairwise_point_box_distance as pairwise_point_box_distance
    from .image_list import ImageList as ImageList
    from .instances import Instances as Instances
    from .keypoints import Keypoints as Keypoints
    from .keypoints import heatmaps_to_keypoints as heatmaps_to_keypoints
    from .masks import BitMasks as BitMasks
    from .masks import PolygonMasks as PolygonMasks
    from .masks import ROIMasks as ROIMasks
    from .masks import polygons_to_bitmask as polygons_to_bitmask
    from .rotated_boxes import RotatedBoxes as RotatedBoxes
    from .rotated_boxes import pairwise_iou as pairwise_iou_rotated  # noqa: F401

__getattr__, _lazy = lazy_exports(
    __name__,
    {
        "boxes": [
            "Boxes",
            "matched_pairwise_iou",
            "pairwise_intersection",
            "pairwise_ioa",
            "pairwise_iou",
            "pairwise_point_box_distance",
        ],
        "image_list": ["ImageList"],
        "instances": ["Instances"],
        "keypoints": ["Keypoints", "heatmaps_to_keypoints"],
        "masks": ["BitMasks", "PolygonMasks", "ROIMasks", "polygons_to_bitmask"],
        "rotated_boxes": ["RotatedBoxes", "pairwise_iou as pairwise_iou_rotated"],
    },
)
__all__ = ["BoxMode"]
__all__ += _lazy
