"""Predicting on a large image in overlapping tiles."""

from toolkit.modeling.tiles.detector import TiledDetector
from toolkit.modeling.tiles.masks import EncodedMasks

__all__ = ["EncodedMasks", "TiledDetector"]
