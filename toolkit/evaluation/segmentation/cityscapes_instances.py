"""Cityscapes' instance-level task: average precision of masks, by that benchmark's own rules."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from toolkit.annotations.formats.cityscapes.labels import INSTANCE_FACTOR, LABELS, NUM_LABEL_IDS, THINGS
from toolkit.evaluation.segmentation.cityscapes import every_frame, files_by_frame, require_known
from toolkit.evaluation.segmentation.label_maps import PREDICTED, TRUE, count_pairs, mean_percent, read_labels
from toolkit.io.images import read_label_map, read_pixels
from toolkit.io.label_png import Scratch
from toolkit.io.storage import StrPath, join, parent, read_bytes
from toolkit.utils.errors import InputError
from toolkit.utils.threads import map_in_threads

TRUTH_SUFFIX = "_instanceIds.png"
THRESHOLDS = np.arange(0.5, 1, 0.05)
SMALLEST_AREA = 100

_THING_IDS = {label.id for label in THINGS}
_VOID_IDS = set(range(NUM_LABEL_IDS)) - {label.id for label in LABELS}


class InstanceMatches(NamedTuple):
    """One image's outcome.

    Attributes:
        true_labels: the label id of each instance that must be found.
        labels, scores: (N,) of the predictions.
        hits, errors: (N, T) bool. At each threshold a prediction is a hit, an error, or ignored.
    """

    true_labels: np.ndarray
    labels: np.ndarray
    scores: np.ndarray
    hits: np.ndarray
    errors: np.ndarray


def match_instances(truth: str, predictions: Iterable[tuple[np.ndarray, int, float]]) -> InstanceMatches:
    """Match (mask, label id, score) triples with an `instanceIds` file. A mask is (H, W), 0 outside."""
    ids = read_labels(truth, TRUE)
    area_of = {id_: pixels for id_, _, pixels in count_pairs(ids, ids, truth).tolist()}
    required = [id_ for id_, area in area_of.items() if id_ >= INSTANCE_FACTOR and area >= SMALLEST_AREA]

    rows = []
    for index, (mask, label, score) in enumerate(predictions):
        if not math.isfinite(score):
            raise InputError(f"{truth}: the score of prediction {index} is {score}, not a finite number.")
        overlaps: dict[int, int] = {}
        for id_, inside, pixels in count_pairs(ids, mask, truth).tolist() if label in _THING_IDS else ():
            if inside:
                overlaps[id_] = overlaps.get(id_, 0) + pixels
        if overlaps:
            rows.append((score, label, *_judge(overlaps, label, area_of)))
    table = np.array(sorted(rows, reverse=True)).reshape(-1, 5)
    scores, labels, iou, partner, excused = table.T

    # An IoU above one half has one partner. Of the predictions that share it, the best-scoring is the hit.
    overlapping = iou[:, None] > THRESHOLDS
    candidates = overlapping & np.isin(partner, required)[:, None]
    hits = np.zeros_like(candidates)
    for column, rows_above in enumerate(map(np.flatnonzero, candidates.T)):
        hits[rows_above[np.unique(partner[rows_above], return_index=True)[1]], column] = True
    errors = (candidates & ~hits) | (~overlapping & (excused[:, None] <= THRESHOLDS))
    return InstanceMatches(np.array(required, np.int64) // INSTANCE_FACTOR, labels, scores, hits, errors)


def _judge(overlaps: Mapping[int, int], label: int, area_of: Mapping[int, int]) -> tuple[float, int, float]:
    """A prediction's best IoU within its class, that region's id, and its share on ignored regions."""
    area, best, excused = sum(overlaps.values()), (0.0, 0), 0
    for id_, pixels in overlaps.items():
        if id_ in _VOID_IDS:
            excused += pixels
        elif label in (id_, id_ // INSTANCE_FACTOR):
            best = max(best, (pixels / (area + area_of[id_] - pixels), id_))
            # The benchmark counts a region twice if it is both a crowd and small.
            excused += pixels * ((id_ == label) + (area_of[id_] < SMALLEST_AREA))
    return *best, excused / area


def summarize_instances(
    matches: Mapping[str, InstanceMatches], truths: Mapping[str, str]
) -> dict[str, float]:
    """AP and AP50 in percent. The instances of a frame without matches are missed."""
    every = every_frame(matches, truths, lambda truth: match_instances(truth, ()))
    true_labels, labels, scores, hits, errors = map(np.concatenate, zip(*every, strict=True))
    precisions = np.full((len(THINGS), len(THRESHOLDS)), np.nan)
    for row, label in enumerate(THINGS):
        if instances := int((true_labels == label.id).sum()):
            for column, (hit, error) in enumerate(zip(hits.T, errors.T, strict=True)):
                counted = (labels == label.id) & (hit | error)
                precisions[row, column] = _average_precision(scores[counted], hit[counted], instances)
    return {"AP": mean_percent(precisions), "AP50": mean_percent(precisions[:, 0])}


def _average_precision(scores: np.ndarray, hits: np.ndarray, instances: int) -> float:
    """The area under straight lines from (recall 0, precision 1) through the point of each distinct score."""
    _, level, kept = np.unique(-scores, return_inverse=True, return_counts=True)
    found = np.bincount(level, hits).cumsum()
    precision, recall = np.append(1, found / kept.cumsum()), np.append(0, found / instances)
    return float(np.diff(recall) @ (precision[1:] + precision[:-1]) / 2)


def evaluate_cityscapes_instances(ground_truth: StrPath, predictions: StrPath) -> dict[str, dict[str, float]]:
    """Score a folder in the benchmark's format against one like `gtFine/val`.

    It has a text file named after each frame, with a line for each instance: the relative path of its mask's
    PNG file, its label id and its score.

    Returns:
        `{"segm": {"AP": ..., "AP50": ...}}` in percent.
    """
    truths, found = files_by_frame(ground_truth, TRUTH_SUFFIX), files_by_frame(predictions, ".txt")
    require_known(found, truths, ground_truth)
    frames = list(found)
    matches = map_in_threads(
        lambda frame: match_instances(truths[frame], _read_instances(found[frame])), frames
    )
    return {"segm": summarize_instances(dict(zip(frames, matches, strict=True)), truths)}


def _read_instances(path: str) -> Iterator[tuple[np.ndarray, int, float]]:
    for number, line in enumerate(read_bytes(path).decode("utf-8-sig", "surrogateescape").splitlines(), 1):
        if not line.strip():
            continue
        try:
            name, label, score = line.strip().rsplit(None, 2)
            label_id, confidence = int(float(label)), float(score)
        except (ValueError, OverflowError):
            raise InputError(f"{path}, line {number}: write a mask's file, a label id and a score.") from None
        mask = join(parent(path), os.path.normpath(name.replace("\\", "/")))
        yield read_labels(mask, PREDICTED, _read_mask), label_id, confidence


def _read_mask(path: str, scratch: Scratch) -> np.ndarray:
    data = read_bytes(path)
    try:
        return read_label_map(data, name=path, scratch=scratch)
    except InputError:
        return read_pixels(data, "L", name=path)  # a mask in colour
