"""From `evalImgs`, whoever made them, to the arrays of `eval`, and from those to the printed summary."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, compress
from typing import Any

import numpy as np

from toolkit import _C
from toolkit.annotations.columns import Ragged, offsets_of
from toolkit.evaluation.detection.matching import Records
from toolkit.pycocotools.params import Params, classes_of
from toolkit.utils.errors import InputError


def accumulate(cells: Sequence[Any], evaluated: Params, wanted: Params) -> dict[str, np.ndarray]:
    """The arrays of `eval` for `wanted`, with -1 for whatever `evaluated` does not cover.

    `cells` has an entry for each class, area range and image of `evaluated`, nested in that order.
    """
    classes, areas = classes_of(wanted), [tuple(ends) for ends in wanted.areaRng]
    images, ranges = len(evaluated.imgIds), len(evaluated.areaRng)
    if len(cells) < (needed := len(classes_of(evaluated)) * ranges * images):
        raise InputError(f"evalImgs has {len(cells)} entries, but _paramsEval describes {needed}.")
    chosen = set(wanted.imgIds)
    is_chosen = [key in chosen for key in evaluated.imgIds]
    class_places = _places(classes, classes_of(evaluated))
    area_places = _places(areas, [tuple(ends) for ends in evaluated.areaRng])

    shape = len(wanted.iouThrs), len(wanted.recThrs), len(classes), len(areas), len(wanted.maxDets)
    precision, scores = np.full(shape, -1.0), np.full(shape, -1.0)
    recall = np.full(shape[:1] + shape[2:], -1.0)
    for k, class_place in class_places:
        for a, area_place in area_places:
            start = (class_place * ranges + area_place) * images
            if own := [*filter(None, compress(cells[start : start + images], is_chosen))]:
                recall[:, k, a], precision[:, :, k, a], scores[:, :, k, a] = _curves(own, wanted)
    arrays = {"precision": precision, "recall": recall, "scores": scores}
    for array in arrays.values():
        array[..., np.greater(wanted.maxDets, max(evaluated.maxDets))] = -1
    return arrays


def _places(wanted: list[Any], evaluated: list[Any]) -> list[tuple[int, int]]:
    """The place in each list of whatever both have."""
    if wanted == evaluated:
        return [(place, place) for place in range(len(wanted))]
    return [(place, evaluated.index(key)) for place, key in enumerate(wanted) if key in evaluated]


def _curves(cells: list[Mapping[str, Any]], params: Params) -> tuple[np.ndarray, ...]:
    """(T, M) recall, and (T, R, M) precision and scores, of one class in one area range."""
    levels, caps = len(params.iouThrs), [int(cap) for cap in params.maxDets]
    objects = np.count_nonzero(np.concatenate([cell["gtIgnore"] for cell in cells]) == 0)
    listed = [cell["dtScores"] for cell in cells]
    scores = np.fromiter(chain.from_iterable(listed), np.float64)
    partners, ignored = (
        np.concatenate([cell[key] for cell in cells], 1) for key in ("dtMatches", "dtIgnore")
    )
    if not partners.shape == ignored.shape == (levels, len(scores)):
        raise InputError(f"evalImgs were not made for these {levels} iouThrs. Call evaluate() again.")
    # A partner with the id 0 is written as -0.0.
    matched, counted = (partners != 0) | np.signbit(partners), ignored == 0
    starts = offsets_of([*map(len, listed)])
    rank = np.arange(len(scores)) - np.repeat(starts[:-1], np.diff(starts))
    unused = np.zeros(len(scores), np.int32)
    records = Records(
        unused, unused, scores, rank, unused, _bits(matched & counted), _bits(~matched & counted)
    )
    ranking = Ragged(np.argsort(-scores, kind="stable"), np.array([0, len(scores)]))
    grid = 1, levels, caps, list(params.recThrs), 0, True
    recall, _, *samples = _C.scoring.accumulate(records, ranking, np.array([objects]), *grid, 1)
    by_recall = (each.reshape(len(caps), levels, -1).transpose(1, 2, 0) for each in samples)
    return recall.reshape(len(caps), levels).T, *by_recall


def _bits(outcomes: np.ndarray) -> np.ndarray:
    """(T, N) bool as the engine's flat (N, words) uint64."""
    words = np.zeros((outcomes.shape[1], -(-len(outcomes) // 64)), np.uint64)
    for lane, row in enumerate(outcomes):
        words[:, lane // 64] |= row.astype(np.uint64) << np.uint64(lane % 64)
    return words.ravel()


def summary(arrays: Mapping[str, Any], params: Params, first_cap: int | None) -> Iterator[tuple[float, str]]:
    """Each of the 12 standard figures, or 10 for poses, with its line of text. -1 stands for undefined.

    The first figure is at `first_cap` if that is among the caps, and otherwise at the third.
    """
    thresholds, names = np.asarray(params.iouThrs), params.areaRngLbl[: len(params.areaRng)]
    for kind, iou, area, cap in _figures(params, first_cap):
        values = arrays[kind.lower()][slice(None) if iou is None else thresholds == iou]
        areas = np.array([a for a, name in enumerate(names) if name == area], np.intp)
        values = values[(..., *np.ix_(areas, np.equal(params.maxDets, cap)))]
        defined = values[values > -1]
        figure = float(defined.mean()) if defined.size else -1.0
        span = f"{thresholds[0]:.2f}:{thresholds[-1]:.2f}" if iou is None else f"{iou:.2f}"
        where = f"IoU={span:<9} | area={area:>6} | maxDets={cap:>3}"
        yield figure, f" Average {kind:<10} (A{kind[0]}) @[ {where} ] = {figure:.3f}"


def _figures(params: Params, first_cap: int | None) -> list[tuple[str, float | None, str, int]]:
    caps = list(params.maxDets)
    if params.iouType == "keypoints":
        cap = 20 if 20 in caps else max(caps)
        parts = [(None, "all"), (0.5, "all"), (0.75, "all"), (None, "medium"), (None, "large")]
        return [(kind, iou, area, cap) for kind in ("Precision", "Recall") for iou, area in parts]
    caps, sizes = [*caps, caps[-1], caps[-1]][:3], ("small", "medium", "large")
    return [
        ("Precision", None, "all", first_cap if first_cap and first_cap in params.maxDets else caps[2]),
        *(("Precision", iou, "all", caps[2]) for iou in (0.5, 0.75)),
        *(("Precision", None, size, caps[2]) for size in sizes),
        *(("Recall", None, "all", cap) for cap in caps),
        *(("Recall", None, size, caps[2]) for size in sizes),
    ]
