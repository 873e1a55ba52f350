import numpy as np

def fuse(
    boxes: np.ndarray, weights: np.ndarray, labels: np.ndarray, threshold: float, /
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each cluster's mean box (flat), summed weight, size and heaviest member, and each box's cluster."""

def merge_views(
    boxes: np.ndarray,
    scores: np.ndarray,
    labels: np.ndarray,
    views: np.ndarray,
    windows: np.ndarray,
    threshold: float,
    /,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each object's score, and the values and offsets of the rows that make up its shape."""

def resize(scores: np.ndarray, height: int, width: int, threads: int, /) -> np.ndarray:
    """float32 (C, H, W), whose pixels within a row are adjacent, resized bilinearly."""
