"""Detectron2's path to `toolkit.visualization.VideoVisualizer`."""

from toolkit.visualization.video import VideoVisualizer

__all__ = ["VideoVisualizer"]
