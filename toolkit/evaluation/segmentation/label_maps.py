"""What the panoptic, semantic and Cityscapes scores share. All are functions of counts of pairs of labels."""

import logging
import os
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from toolkit import _C
from toolkit.annotations.formats.common.folders import Tree
from toolkit.io.images import read_label_map
from toolkit.io.label_png import Scratch
from toolkit.io.storage import StrPath, is_folder, join
from toolkit.utils.errors import InputError

logger = logging.getLogger(__name__)

TRUE, PREDICTED = Scratch(), Scratch()


def count_pairs(truth: np.ndarray, predicted: np.ndarray, name: object) -> np.ndarray:
    """Compare two (H, W) maps of integer labels, for the image that messages call `name`.

    Returns:
        (N, 3) int64 rows in ascending order: a true label, a predicted one, and the pixels that have both.
    """
    if truth.shape != predicted.shape:
        raise InputError(
            f"{name}: the prediction's size is {predicted.shape}, but the ground truth's is {truth.shape}. "
            "Resize predictions to the original image's height and width."
        )
    return _C.labels.count_pairs(_native(truth, name), _native(predicted, name)).reshape(-1, 3)


def _native(labels: np.ndarray, name: object) -> np.ndarray:
    if labels.dtype.kind not in "biu":
        raise InputError(f"{name}: labels must be integers, but these are {labels.dtype}.")
    if labels.dtype == bool:
        labels = labels.view(np.uint8)
    kept = labels.dtype in (np.uint8, np.uint16, np.int32)
    return np.ascontiguousarray(labels, None if kept else np.int64)


def read_labels(
    path: StrPath, side: Scratch, read: Callable[..., np.ndarray] = read_label_map, **reading: Any
) -> np.ndarray:
    """A label map, which holds until the thread reads the next for that `side`: `TRUE` or `PREDICTED`."""
    try:
        return read(path, scratch=side, **reading)
    except OSError as error:
        raise InputError(
            f"{os.fspath(path)}: {error.strerror or error}. Check the label maps' folder."
        ) from error


def list_files(folder: StrPath, suffixes: tuple[str, ...]) -> list[str]:
    """The visible files at any depth whose names end in one of `suffixes`, in any case. Sorted."""
    if not is_folder(folder := os.fspath(folder)):
        raise InputError(f"{folder} is not a folder. Give the one that holds the label maps.")
    endings = tuple(suffix.lower() for suffix in suffixes)
    found = [join(folder, name) for name in Tree().find(folder, "") if name.lower().endswith(endings)]
    if not found:
        raise InputError(f"{folder} has no file whose name ends in {' or '.join(suffixes)}.")
    return sorted(found)


def warn_of_misses(missing: Iterable[object], total: int) -> None:
    """Say that the `missing` images, of `total`, have no prediction."""
    if names := list(missing):
        message = "%d of %d images have no prediction, such as %s. All that they show counts as missed."
        logger.warning(message, len(names), total, names[0])


def ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """`part / whole`, and NaN where `whole` is 0."""
    return np.divide(part, whole, out=np.full(np.shape(whole), np.nan), where=whole > 0)


def mean_percent(values: np.ndarray) -> float:
    """100 times the mean of the values that are not NaN. NaN if there is none."""
    defined = values[~np.isnan(values)]
    return 100 * float(defined.mean()) if len(defined) else float("nan")
