"""Semantic segmentation scores, without torch."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from toolkit import _C
from toolkit.evaluation.segmentation.label_maps import (
    PREDICTED,
    TRUE,
    count_pairs,
    list_files,
    mean_percent,
    ratio,
    read_labels,
    warn_of_misses,
)
from toolkit.evaluation.text import distinct_names
from toolkit.io.images import are_binary_masks
from toolkit.io.pixel_rules import KEYS, PixelRules, read_rules
from toolkit.io.storage import StrPath, absolute
from toolkit.utils.errors import InputError, unknown_name
from toolkit.utils.threads import map_in_threads

_SUFFIXES = (".png", ".tif", ".tiff", ".bmp")
_MOST_CLASSES = 1 << 16
_NO_LABEL = np.iinfo(np.int64).min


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
        (C, 3) int64: each class's correct, true and predicted pixels. C stops at the last class present.
    """
    pairs = count_pairs(truth, truth if predicted is None else predicted, name)
    if predicted is None:
        pairs[:, 1] = _NO_LABEL if ignore_label is None else ignore_label
    return tally_pairs(pairs, num_classes, ignore_label, name)


def tally_pairs(
    pairs: np.ndarray, num_classes: int | None, ignore_label: int | None, name: object
) -> np.ndarray:
    """`count_classes`, given what `count_pairs` found."""
    ignored = _NO_LABEL if ignore_label is None else ignore_label
    limit = _MOST_CLASSES if num_classes is None else num_classes
    try:
        return _C.labels.tally_classes(pairs, limit, ignored).reshape(-1, 3)
    except ValueError as error:
        raise InputError(
            f"{name}: {error}, but classes are 0 to {limit - 1} and {ignore_label} is ignored. "
            "Check the list of classes and ignore_label."
        ) from None


def summarize_classes(counts: Iterable[np.ndarray], class_names: Sequence[str] | None) -> dict[str, float]:
    """mIoU, fwIoU, mACC, pACC and each class's IoU and ACC in percent, from `count_classes` of each image.

    IoU is NaN for a class that is neither true nor predicted anywhere, and ACC for one that is true nowhere.
    The means leave those out. Without `class_names`, the classes that occur are named by their ids.
    """
    total = np.zeros((_MOST_CLASSES if class_names is None else len(class_names), 3), np.int64)
    for image in counts:
        total[: len(image)] += image
    if class_names is None:
        present = np.flatnonzero(total.any(axis=1))
        total, class_names = total[present], [*map(str, present)]
    names = distinct_names(class_names, range(len(class_names)))
    correct, true, predicted = total.T
    iou, accuracy = ratio(correct, true + predicted - correct), ratio(correct, true)

    def by_class(key: str, values: np.ndarray) -> dict[str, float]:
        return {f"{key}-{name}": 100 * value for name, value in zip(names, values.tolist(), strict=True)}

    return {
        "mIoU": mean_percent(iou),
        "fwIoU": 100 * float(ratio(np.nansum(iou * true), true.sum())),
        **by_class("IoU", iou),
        "mACC": mean_percent(accuracy),
        "pACC": 100 * float(ratio(correct.sum(), true.sum())),
        **by_class("ACC", accuracy),
    }


def settle_masks(
    rules: PixelRules, truths: Sequence[str], num_classes: int | None, ignore_label: int | None
) -> PixelRules:
    """`rules`, with `binary_masks` where the ground truth is black and white and has at most two classes.

    Ignoring white would leave one class, on which a model that finds nothing is perfect.
    """
    if rules.binary_masks is None and (num_classes or 2) <= 2 and are_binary_masks(truths):
        rules = replace(rules, binary_masks=True)
    if rules.binary_masks and (num_classes == 1 or ignore_label in (0, 1)):
        raise InputError(
            f"Masks of black and white, such as {truths[0]}, have two classes: background and object. "
            "Name both and ignore neither, or set binary_masks to false."
        )
    return rules


def evaluate_sem_seg(
    ground_truth: StrPath,
    predictions: StrPath,
    class_names: Sequence[str] | None = None,
    ignore_label: int | None = 255,
    options: Mapping[str, Any] | None = None,
) -> dict[str, dict[str, float]]:
    """Score a folder of label maps against another, whose files have the same paths but for the extension.

    Args:
        class_names: the name of each label from 0. By default any label is a class, named by its number.
        ignore_label: pixels with this true label are not scored.
        options: `binary_masks` and `exif_frame`, as in `PixelRules`. Ground truth of only 0 and 255 is taken
            as the classes 0 and 1, unless more than two are named.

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
    if stray := (options or {}).keys() - {*KEYS}:
        raise unknown_name("option of label maps", min(stray), KEYS)
    stated = PixelRules.of(options or {}).over(read_rules(absolute(ground_truth)))
    rules = settle_masks(stated, [*truths.values()], num_classes, ignore_label)

    def count(name: str) -> np.ndarray:
        predicted = read_labels(found[name], PREDICTED, rules=rules) if name in found else None
        truth = read_labels(truths[name], TRUE, rules=rules)
        return count_classes(truth, predicted, num_classes, ignore_label, truths[name])

    return {"sem_seg": summarize_classes(map_in_threads(count, list(truths)), class_names)}


def _by_name(folder: StrPath) -> dict[str, str]:
    paths: dict[str, str] = {}
    start = len(os.path.join(folder, ""))
    for path in list_files(folder, _SUFFIXES):
        other = paths.setdefault(path[start:].rpartition(".")[0], path)
        if other is not path:
            raise InputError(f"{other} and {path} are label maps for the same image. Remove one.")
    return paths
