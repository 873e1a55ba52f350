import numpy as np

def fuse(
    boxes: np.ndarray, weights: np.ndarray, labels: np.ndarray, threshold: float, /
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each cluster's mean box (flat), summed weight, size and heaviest member, and each box's cluster."""

def resize(scores: np.ndarray, height: int, width: int, threads: int, /) -> np.ndarray:
    """float32 (C, H, W), whose pixels within a row are adjacent, resized bilinearly."""
