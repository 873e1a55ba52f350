"""Detectron2's path to the names of `toolkit.visualization`."""

from toolkit.utils.colormap import random_color
from toolkit.visualization.canvas import VisImage
from toolkit.visualization.masks import GenericMask
from toolkit.visualization.visualizer import ColorMode, Visualizer, _create_text_labels

__all__ = ["ColorMode", "GenericMask", "VisImage", "Visualizer", "_create_text_labels", "random_color"]
