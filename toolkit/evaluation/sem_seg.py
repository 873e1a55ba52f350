"""Semantic segmentation scores, without torch."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from toolkit.annotations.images import read_label_map
from toolkit.evaluation.label_maps import (
    StrPath,
    count_pairs,
    list_files,
    map_in_threads,
    mean_percent,
    ratio,
    read_labels,
    warn_of_misses,
)
from toolkit.utils.errors import InputError

_SUFFIXES = (".png", ".tif", ".tiff", ".bmp")
_MOST_CLASSES = 1 << 16


def count_classes(
    truth: np.ndarray,
    predicted: np.ndarray | None,
    num_classes: int | None,
    ignore_label: int | None,
    name: object,
) -> np.ndarray:
    """Count one image's pixels, leaving out those whose true label is `ignore_label`.

    Args:
        truth, predicted: (H, W) class ids. No prediction, or `ignore_label` in one, is wrong for any class.
        name: what messages call the image.

    Returns:
        (3, C) int64: each class's correct, true and predicted pixels. C may stop at the last class present.
    """
    true, found, pixels = count_pairs(truth, truth if predicted is None else predicted, name).T
    scored = true != ignore_label
    answered = scored & (found != ignore_label) & (predicted is not None)
    limit = _MOST_CLASSES if num_classes is None else num_classes
    for labels, whose in ((true[scored], "ground truth"), (found[answered], "prediction")):
        if len(wrong := labels[(labels < 0) | (labels >= limit)]):
            raise InputError(
                f"{name}: the {whose} has label {wrong[0]}, but classes are 0 to {limit - 1} and "
                f"{ignore_label} is ignored. Check the list of classes and ignore_label."
            )
    parts = [(true, answered & (true == found)), (true, scored), (found, answered)]
    size = max(true[scored].max(initial=0), found[answered].max(initial=0)) + 1
    return np.array([np.bincount(labels[kept], pixels[kept], size) for labels, kept in parts], np.int64)


def summarize_classes(counts: Iterable[np.ndarray], class_names: Sequence[str] | None) -> dict[str, float]:
    """mIoU, fwIoU, mACC, pACC and each class's IoU and ACC in percent, from `count_classes` of each image.

    IoU is NaN for a class that is neither true nor predicted anywhere, and ACC for one that is true nowhere.
    The means leave those out. Without `class_names`, the classes that occur are named by their ids.
    """
    total = np.zeros((3, _MOST_CLASSES if class_names is None else len(class_names)), np.int64)
    for image in counts:
        total[:, : image.shape[1]] += image
    if class_names is None:
        present = np.flatnonzero(total.any(axis=0))
        total, class_names = total[:, present], [*map(str, present)]
    correct, true, predicted = total
    iou, accuracy = ratio(correct, true + predicted - correct), ratio(correct, true)

    def by_class(key: str, values: np.ndarray) -> dict[str, float]:
        return {
            f"{key}-{name}": 100 * value for name, value in zip(class_names, values.tolist(), strict=True)
        }

    return {
        "mIoU": mean_percent(iou),
        "fwIoU": 100 * float(ratio(np.nansum(iou * true), true.sum())),
        **by_class("IoU", iou),
        "mACC": mean_percent(accuracy),
        "pACC": 100 * float(ratio(correct.sum(), true.sum())),
        **by_class("ACC", accuracy),
    }


def evaluate_sem_seg(
    ground_truth: StrPath,
    predictions: StrPath,
    class_names: Sequence[str] | None = None,
    ignore_label: int | None = 255,
) -> dict[str, dict[str, float]]:
    """Score a folder of label maps against another, whose files have the same paths but for the extension.

    Args:
        class_names: the name of each label from 0. By default any label is a class, named by its number.
        ignore_label: pixels with this true label are not scored.

    Returns:
        `{"sem_seg": ...}` with the figures of `summarize_classes`.
    """
    truths, found = _by_name(ground_truth), _by_name(predictions)
    if unknown := found.keys() - truths.keys():
        raise InputError(
            f"{found[min(unknown)]} has no ground truth of that name in {os.fspath(ground_truth)}. "
            "Name each prediction like its ground truth."
        )
    warn_of_misses((path for name, path in truths.items() if name not in found), len(truths))
    num_classes = None if class_names is None else len(class_names)

    def count(name: str) -> np.ndarray:
        predicted = read_labels(read_label_map, found[name]) if name in found else None
        truth = read_labels(read_label_map, truths[name])
        return count_classes(truth, predicted, num_classes, ignore_label, truths[name])

    return {"sem_seg": summarize_classes(map_in_threads(count, list(truths)), class_names)}


def _by_name(folder: StrPath) -> dict[str, Path]:
    paths: dict[str, Path] = {}
    depth = len(Path(folder).parts)
    for path in list_files(folder, _SUFFIXES):
        other = paths.setdefault("/".join([*path.parts[depth:-1], path.stem]), path)
        if other is not path:
            raise InputError(f"{other} and {path} are label maps for the same image. Remove one.")
    return paths
