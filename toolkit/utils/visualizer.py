"""Detectron2's path to the names of `toolkit.visualization`."""

from toolkit.utils.colormap import random_color
from toolkit.visualization.canvas import VisImage
from toolkit.visualization.masks import GenericMask
from toolkit.visualization.panoptic import _PanopticPrediction
from toolkit.visualization.visualizer import _OFF_WHITE, ColorMode, Visualizer, _create_text_labels

__all__ = [
    "_OFF_WHITE",
    "ColorMode",
    "GenericMask",
    "VisImage",
    "Visualizer",
    "_PanopticPrediction",
    "_create_text_labels",
    "random_color",
]
