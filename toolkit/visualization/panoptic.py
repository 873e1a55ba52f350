"""The segments of a panoptic map."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from toolkit.utils.arrays import as_array, distinct_labels
from toolkit.utils.errors import InputError

Segment = Mapping[str, Any]


class _PanopticPrediction:
    """An (H, W) map of segment ids, with the arguments of `Visualizer.draw_panoptic_seg`.

    Segments without a pixel are left out. The others keep their order, and gain their `area`.
    """

    def __init__(self, panoptic_seg: Any, segments_info: Sequence[Segment] | None, metadata: Any = None):
        self._ids = as_array(panoptic_seg)
        present = distinct_labels(self._ids)
        segments = _implied_segments(present, metadata or {}) if segments_info is None else segments_info
        self._segments = [segment for segment in segments if segment["id"] in present]

    def non_empty_mask(self) -> np.ndarray:
        """Which pixels belong to a segment."""
        return np.isin(self._ids, [segment["id"] for segment in self._segments])

    def semantic_masks(self) -> Iterator[tuple[np.ndarray, Segment]]:
        return self._masks(things=False)

    def instance_masks(self) -> Iterator[tuple[np.ndarray, Segment]]:
        return self._masks(things=True)

    def _masks(self, things: bool) -> Iterator[tuple[np.ndarray, Segment]]:
        for segment in self._segments:
            if bool(segment["isthing"]) == things:
                mask = self._ids == segment["id"]
                yield mask, {**segment, "area": float(np.count_nonzero(mask))}


def _implied_segments(ids: list[int], metadata: Any) -> list[Segment]:
    if not (divisor := metadata.get("label_divisor")):
        raise InputError("A panoptic map without segments_info needs `label_divisor` in the metadata.")
    things = set(metadata.get("thing_dataset_id_to_contiguous_id", {}).values())
    return [{"id": i, "category_id": i // divisor, "isthing": i // divisor in things} for i in ids if i >= 0]
