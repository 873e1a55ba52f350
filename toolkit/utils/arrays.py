"""NumPy arrays from what models and users hand over. Nothing here imports torch."""

from typing import Any

import numpy as np


def as_array(values: Any) -> np.ndarray:
    """An array from a sequence, a tensor on any device, or a structure that has a `tensor`.

    A tensor of 16-bit floats becomes float32, since NumPy has no bfloat16.
    """
    values = getattr(values, "tensor", values)
    if not hasattr(values, "detach"):
        return np.asarray(values)
    dtype = values.dtype
    values = values.float() if dtype.itemsize < 4 and dtype.is_floating_point else values
    try:
        return values.numpy()  # Forcing takes three times as long, and evaluators ask for each image.
    except (RuntimeError, TypeError):
        return values.numpy(force=True)


def distinct_labels(labels: np.ndarray) -> list[int]:
    """The values of a label map, in ascending order. Only pixels that start a run are sorted."""
    flat = labels.ravel()
    return [int(value) for value in np.unique(np.append(flat[1:][flat[1:] != flat[:-1]], flat[0])).tolist()]
