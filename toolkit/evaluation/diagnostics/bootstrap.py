"""Whether one model's AP is really above another's: a paired bootstrap over images."""

from typing import NamedTuple

import numpy as np

from toolkit import _C
from toolkit.annotations.columns import Ragged, offsets_of
from toolkit.evaluation.detection.summary import Summary
from toolkit.utils.errors import InputError
from toolkit.utils.threads import get_num_threads

# Each batch of draws arranges all records anew, so the number of batches must not grow with the dataset.
# At this size its counts take 1 kB an image, a quarter of what 100 records do.
_BATCH = 1000


class Comparison(NamedTuple):
    """A difference in AP, in percent, with its percentile interval and the (resamples,) draws behind that."""

    difference: float
    low: float
    high: float
    differences: np.ndarray


def resampled_ap(summary: Summary, copies: np.ndarray) -> np.ndarray:
    """(D,) AP in percent of D datasets with (D, I) uint8 `copies` of each image. NaN without objects."""
    protocol, objects = summary.protocol, summary.ground_truth.annotations
    counted = summary.counted()
    by_class = np.argsort(summary.scorer.class_of[objects.category[counted]], kind="stable")
    object_images = Ragged(objects.image[counted][by_class], offsets_of(summary.objects[:, 0]))
    grid = len(protocol.area_ranges), len(protocol.iou_thresholds), protocol.recall_thresholds
    flat = _C.scoring.resample(
        summary.records, summary.ranking, object_images, *grid, copies, get_num_threads()
    )
    per_class = flat.reshape(len(copies), summary.scorer.num_classes)
    with np.errstate(invalid="ignore"):
        return 100 * np.maximum(per_class, 0).sum(axis=1) / (per_class >= 0).sum(axis=1)


def paired_bootstrap(
    first: Summary, second: Summary, resamples: int, confidence: float, seed: int
) -> Comparison:
    """Score both on the same `resamples` draws of the images, with replacement."""
    same_data = (
        np.array_equal(first.ground_truth.images.ids, second.ground_truth.images.ids)
        and np.array_equal(first.images, second.images)
        and np.array_equal(first.objects, second.objects)
    )
    if not same_data or first.protocol != second.protocol:
        raise InputError("Two results can be compared only on the same ground truth, images and protocol.")
    if resamples < 1 or not 0 < confidence < 1:
        raise InputError(
            f"Give 1 or more resamples and a confidence in (0, 1), not {resamples} and {confidence}."
        )
    if not first.objects[:, 0].any():
        raise InputError(f"{first.ground_truth.source} has no objects in these images, so AP is undefined.")

    rng, rows, images = np.random.default_rng(seed), np.flatnonzero(first.images), len(first.images)
    parts = []
    for start in range(0, resamples, _BATCH):
        # Bytes keep a draw in the cache. No image comes up 256 times where one is expected.
        copies = np.empty((min(_BATCH, resamples - start), images), np.uint8)
        for draw in copies:
            draw[:] = np.bincount(rng.choice(rows, len(rows)), minlength=images)
        parts.append(resampled_ap(first, copies) - resampled_ap(second, copies))
    differences = np.concatenate(parts)
    low, high = np.nanquantile(differences, [(1 - confidence) / 2, (1 + confidence) / 2]).tolist()
    return Comparison(first.summary["AP"] - second.summary["AP"], low, high, differences)
