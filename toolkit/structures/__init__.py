"""Containers for the boxes, masks and keypoints of an image's objects."""

from toolkit.structures.boxes import (
    Boxes,
    BoxMode,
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
