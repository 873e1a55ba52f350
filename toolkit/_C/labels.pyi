from numpy import ndarray

# Flat int64 triples in ascending order: a label of `first`, one of `second`, and the pixels that have both.
def count_pairs(first: ndarray, second: ndarray, /) -> ndarray: ...

# False if `rows` are not the filtered rows of an image of the shape of `labels`.
def unfilter_png(rows: ndarray, pixel_size: int, labels: ndarray, /) -> bool: ...

# The (H, W) int32 argmax of (C, H, W) float32 scores, or None if any is NaN.
def best_classes(scores: ndarray, threads: int, /) -> ndarray | None: ...
