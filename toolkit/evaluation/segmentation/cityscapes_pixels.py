"""Cityscapes' pixel-level task: IoU, and iIoU, which weighs pixels so that each instance counts alike."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from toolkit.annotations.formats.cityscapes.labels import INSTANCE_FACTOR, LABELS, NUM_LABEL_IDS
from toolkit.evaluation.segmentation.cityscapes import every_frame, files_by_frame, require_known
from toolkit.evaluation.segmentation.label_maps import (
    PREDICTED,
    TRUE,
    count_pairs,
    mean_percent,
    ratio,
    read_labels,
)
from toolkit.io.storage import StrPath
from toolkit.utils.errors import InputError
from toolkit.utils.threads import map_in_threads

TRUTH_SUFFIX = "_labelIds.png"

_SCORED = [label.id for label in LABELS]
_MEAN_SIZE = np.zeros(NUM_LABEL_IDS)
_MEAN_SIZE[_SCORED] = [label.mean_size for label in LABELS]
# Caravans and trailers are not scored, but as answers they count for the iIoU of vehicles.
_ALSO_PREDICTS = {"vehicle": [29, 30]}


class PixelCounts(NamedTuple):
    """Confusion matrices over label ids, true by predicted: of all pixels, and of instances, weighted."""

    plain: np.ndarray
    weighted: np.ndarray


def count_pixels(truth: str, predicted: np.ndarray | None) -> PixelCounts:
    """Compare (H, W) label ids with a `labelIds` file and the `instanceIds` file beside it."""
    labels = read_labels(truth, TRUE)
    predicted = np.zeros_like(labels) if predicted is None else predicted
    pairs = count_pairs(labels, predicted, truth)
    if len(wrong := pairs[:, :2][(pairs[:, :2] < 0) | (pairs[:, :2] >= NUM_LABEL_IDS)]):
        raise InputError(
            f"{truth} or its prediction has label {wrong[0]}, but Cityscapes' label ids are 0 to "
            f"{NUM_LABEL_IDS - 1}. Use label ids, not train ids."
        )
    counts = PixelCounts(np.zeros((NUM_LABEL_IDS,) * 2, np.int64), np.zeros((NUM_LABEL_IDS,) * 2))
    counts.plain[pairs[:, 0], pairs[:, 1]] = pairs[:, 2]

    beside = truth[: -len(TRUTH_SUFFIX)] + "_instanceIds.png"
    pairs = count_pairs(read_labels(beside, TRUE), predicted, beside)
    label = pairs[:, 0] // INSTANCE_FACTOR
    instance, found, pixels = pairs[(label > 0) & (label < NUM_LABEL_IDS)].T
    label = instance // INSTANCE_FACTOR
    np.add.at(
        counts.weighted, (label, found), pixels * _MEAN_SIZE[label] / np.bincount(instance, pixels)[instance]
    )
    return counts


def summarize_pixels(counts: Mapping[str, PixelCounts], truths: Mapping[str, str]) -> dict[str, float]:
    """IoU and iIoU in percent, over classes and over their groups (`_sup`). Other frames are missed."""
    every = every_frame(counts, truths, lambda truth: count_pixels(truth, None))
    plain, weighted = (np.sum(matrices, axis=0) for matrices in zip(*every, strict=True))

    def iou(matrix: np.ndarray, true: list[int], answers: list[int]) -> np.ndarray:
        others = [id_ for id_ in _SCORED if id_ not in true]
        return ratio(
            matrix[np.ix_(true, answers)].sum(), matrix[true].sum() + plain[np.ix_(others, answers)].sum()
        )

    groups: dict[str, list[int]] = {}
    for label in LABELS:
        groups.setdefault(label.group, []).append(label.id)
    results = {}
    for end, sets in (("", {label.name: [label.id] for label in LABELS}), ("_sup", groups)):
        things = {name: ids for name, ids in sets.items() if _MEAN_SIZE[ids].all()}
        by_instance = [iou(weighted, ids, ids + _ALSO_PREDICTS.get(name, [])) for name, ids in things.items()]
        results[f"IoU{end}"] = mean_percent(np.array([iou(plain, ids, ids) for ids in sets.values()]))
        results[f"iIoU{end}"] = mean_percent(np.array(by_instance))
    return results


def evaluate_cityscapes_sem_seg(ground_truth: StrPath, predictions: StrPath) -> dict[str, dict[str, float]]:
    """Score a folder of PNG files of label ids, each named after its frame, against one like `gtFine/val`.

    Returns:
        `{"sem_seg": {"IoU": ..., "iIoU": ..., "IoU_sup": ..., "iIoU_sup": ...}}` in percent.
    """
    truths, found = files_by_frame(ground_truth, TRUTH_SUFFIX), files_by_frame(predictions, ".png")
    require_known(found, truths, ground_truth)
    frames = list(found)
    counts = map_in_threads(lambda f: count_pixels(truths[f], read_labels(found[f], PREDICTED)), frames)
    return {"sem_seg": summarize_pixels(dict(zip(frames, counts, strict=True)), truths)}
