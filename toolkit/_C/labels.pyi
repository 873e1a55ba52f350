from numpy import ndarray

# Flat int64 triples in ascending order: a label of `first`, one of `second`, and the pixels that have both.
def count_pairs(first: ndarray, second: ndarray, /) -> ndarray: ...

# Flat int64 triples: each class's correct, true and predicted pixels. ValueError for a label out of range.
def tally_classes(pairs: ndarray, classes: int, ignored: int, /) -> ndarray: ...

# The (H, W) int32 argmax of (C, H, W) float32 scores, or None if any is NaN.
def best_classes(scores: ndarray, threads: int, /) -> ndarray | None: ...
