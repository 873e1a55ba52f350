"""The names of this package that need torch, which it imports on first use."""

# ruff: noqa: F401
from toolkit.structures.boxes import (
    Boxes,
    matched_pairwise_iou,
    pairwise_intersection,
    pairwise_ioa,
    pairwise_iou,
    pairwise_point_box_distance,
)
from toolkit.structures.image_list import ImageList
from toolkit.structures.instances import Instances
from toolkit.structures.keypoints import Keypoints, heatmaps_to_keypoints
from toolkit.structures.masks import BitMasks, PolygonMasks, ROIMasks, polygons_to_bitmask
from toolkit.structures.rotated_boxes import RotatedBoxes
from toolkit.structures.rotated_boxes import pairwise_iou as pairwise_iou_rotated
