"""Detectron2's path to `toolkit.visualization.VideoVisualizer`."""

from toolkit.visualization.video import VideoVisualizer, _DetectedInstance

__all__ = ["VideoVisualizer", "_DetectedInstance"]
