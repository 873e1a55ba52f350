"""Panoptic quality (Kirillov et al., "Panoptic Segmentation", 2019), without torch."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from toolkit.annotations.coco import read_coco, read_coco_results
from toolkit.annotations.table import AnnotationTable
from toolkit.evaluation.segmentation.label_maps import (
    PREDICTED,
    TRUE,
    count_pairs,
    mean_percent,
    ratio,
    read_labels,
    warn_of_misses,
)
from toolkit.io.images import read_segment_ids
from toolkit.io.storage import StrPath, join
from toolkit.utils.errors import InputError
from toolkit.utils.threads import map_in_threads

VOID = 0


class PanopticMatches(NamedTuple):
    """One image's outcome, as the category row of each segment."""

    matched: list[int]
    ious: list[float]
    false: list[int]
    missed: list[int]


class PanopticTruth:
    """A COCO panoptic JSON and its folder of PNG files, by default the JSON's path without `.json`."""

    def __init__(self, source: StrPath | Mapping[str, Any], folder: StrPath | None = None) -> None:
        self.table = table = read_coco(source, fields=())
        if table.images.label_maps is None:
            raise InputError(
                f'{table.source}: this is not panoptic ground truth, since it has no "segments_info".'
            )
        self.folder = _folder_of(source, folder)
        self.label_maps = list(table.images.label_maps)
        things = [extras.get("isthing") for extras in table.categories.extras]
        if None in things:
            name = table.categories.names[things.index(None)]
            raise InputError(
                f'{table.source}: category {name!r} has no "isthing". Give it 1, or 0 for stuff.'
            )
        self.is_thing = np.array([thing not in (0, "0") for thing in things], bool)

    def match(
        self, row: int, ids: np.ndarray, categories: Mapping[int, int]
    ) -> tuple[PanopticMatches, set[int]]:
        """Match the prediction for one image row.

        Args:
            ids: (H, W) segment ids, 0 where nothing is predicted.
            categories: the category row of each of those ids.

        Returns:
            The outcome, and the predicted ids that have any pixels.
        """
        name = f"Image {self.table.images.ids[row]}"
        if not self.label_maps[row]:
            raise InputError(f'{self.table.source} has no annotation with a "file_name" for {name.lower()}.')
        true_ids = read_labels(join(self.folder, self.label_maps[row]), TRUE, read_segment_ids)
        pairs = count_pairs(true_ids, ids, name).tolist()
        objects, crowds = self._segments(row)

        true_area, area = Counter[int](), Counter[int]()
        for true, found, pixels in pairs:
            true_area[true] += pixels
            area[found] += pixels
        area.pop(VOID, None)
        if unknown := area.keys() - categories.keys():
            raise InputError(
                f'{name}: the prediction has segment {min(unknown)}, which is not in its "segments_info".'
            )
        on_void = {found: pixels for true, found, pixels in pairs if true == VOID}

        outcome = PanopticMatches([], [], [], [])
        excused, unmatched = dict(on_void), dict(area)
        for true, found, pixels in pairs:
            if found == VOID or true == VOID:
                continue
            if crowds.get(true) == categories[found]:
                excused[found] = excused.get(found, 0) + pixels
            elif objects.get(true) == categories[found]:
                # Segments do not overlap, so above one half a match is the only one for both.
                iou = pixels / (true_area[true] + area[found] - pixels - on_void.get(found, 0))
                if iou > 0.5:
                    outcome.matched.append(objects.pop(true))
                    outcome.ious.append(iou)
                    del unmatched[found]
        outcome.missed.extend(objects.values())
        outcome.false.extend(categories[i] for i, size in unmatched.items() if 2 * excused.get(i, 0) <= size)
        return outcome, set(area)

    def summarize(
        self, matches: Mapping[int, PanopticMatches], rows: Iterable[int] | None = None
    ) -> dict[str, float]:
        """PQ, SQ and RQ in percent, over all classes, things (`_th`) and stuff (`_st`).

        Args:
            matches: by image row. The segments of an image that is not among them are missed.
            rows: the images to score. By default all that have a label map.
        """
        rows = (
            [row for row, name in enumerate(self.label_maps) if name] if rows is None else sorted(set(rows))
        )
        warn_of_misses(
            (f"image {self.table.images.ids[row]}" for row in rows if row not in matches), len(rows)
        )
        total = PanopticMatches([], [], [], [])
        for row in rows:
            outcome = matches.get(row) or PanopticMatches([], [], [], [*self._segments(row)[0].values()])
            for joined, part in zip(total, outcome, strict=True):
                joined.extend(part)  # type: ignore[attr-defined]

        def per_class(classes: list[int], weights: list[float] | None = None) -> np.ndarray:
            return np.bincount(np.array(classes, np.int64), weights, len(self.is_thing))

        matched, iou = per_class(total.matched), per_class(total.matched, total.ious)
        segments = matched + per_class(total.false + total.missed) / 2
        quality = {
            "PQ": ratio(iou, segments),
            "SQ": np.where(segments > 0, iou / np.maximum(matched, 1), np.nan),
            "RQ": ratio(matched, segments),
        }
        groups = {"": np.ones_like(self.is_thing), "_th": self.is_thing, "_st": ~self.is_thing}
        return {
            key + end: mean_percent(of[group]) for end, group in groups.items() for key, of in quality.items()
        }

    def _segments(self, row: int) -> tuple[dict[int, int], dict[int, int]]:
        """The category row of each segment id of one image: of those that are no crowd, and of crowds."""
        objects = segment_categories(self.table, row)
        crowd = self.table.annotations.iscrowd[self.table.by_image[row]].tolist()
        return objects, {id_: objects.pop(id_) for id_, flag in zip([*objects], crowd, strict=True) if flag}


def segment_categories(table: AnnotationTable, row: int) -> dict[int, int]:
    """The category row of each segment id of one image."""
    rows, segments = table.by_image[row], table.annotations
    ids = [] if segments.ids is None else segments.ids[rows].tolist()
    categories = dict(zip(ids, segments.category[rows].tolist(), strict=True))
    if len(categories) < len(ids):
        raise InputError(
            f"{table.source}: image {table.images.ids[row]} has several segments with id "
            f"{Counter(ids).most_common(1)[0][0]}. Give each an id of its own."
        )
    return categories


def evaluate_panoptic(
    ground_truth: StrPath | Mapping[str, Any],
    predictions: StrPath | Mapping[str, Any],
    ground_truth_folder: StrPath | None = None,
    predictions_folder: StrPath | None = None,
) -> dict[str, dict[str, float]]:
    """Score COCO panoptic results. Each JSON is a path or parsed, and its folder holds its PNG files.

    Returns:
        `{"panoptic_seg": {"PQ": ..., "SQ": ..., "RQ": ..., "PQ_th": ..., "PQ_st": ..., ...}}` in percent.
        A group with no segment, true or predicted, is NaN.
    """
    truth = PanopticTruth(ground_truth, ground_truth_folder)
    found = read_coco_results(predictions, truth.table, fields=())
    if found.annotations.scores is not None and len(found.annotations):
        raise InputError(
            f'{found.source}: these are not panoptic results, since they have no "segments_info".'
        )
    folder = _folder_of(predictions, predictions_folder)
    names = list(found.images.label_maps or ()) if found.annotations.scores is None else []

    def match(row: int) -> PanopticMatches:
        path, categories = join(folder, names[row]), segment_categories(found, row)
        outcome, drawn = truth.match(row, read_labels(path, PREDICTED, read_segment_ids), categories)
        if absent := categories.keys() - drawn - {VOID}:
            raise InputError(
                f"{path} has no pixel of segment {absent.pop()}, which {found.source} lists for it."
            )
        return outcome

    rows = [row for row, name in enumerate(names) if name]
    return {"panoptic_seg": truth.summarize(dict(zip(rows, map_in_threads(match, rows), strict=True)))}


def _folder_of(source: StrPath | Mapping[str, Any], folder: StrPath | None) -> str:
    if folder is not None:
        return os.fspath(folder)
    if isinstance(source, Mapping):
        raise InputError("With parsed panoptic JSON, also give the folder of its PNG files.")
    return os.path.splitext(source)[0]
