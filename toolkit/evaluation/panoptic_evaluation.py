"""Panoptic quality of a model's outputs."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from toolkit.data import DatasetCatalog, MetadataCatalog
from toolkit.evaluation.common.per_image import PerImageEvaluator
from toolkit.evaluation.segmentation.label_maps import count_pairs
from toolkit.evaluation.segmentation.panoptic import VOID, PanopticTruth
from toolkit.io.images import encode_png
from toolkit.io.storage import StrPath
from toolkit.utils.arrays import as_array
from toolkit.utils.errors import InputError


class COCOPanopticEvaluator(PerImageEvaluator):
    """PQ, SQ and RQ, as `{"panoptic_seg": {"PQ": ..., "PQ_th": ..., "PQ_st": ..., ...}}` in percent.

    An output's "panoptic_seg" is `(ids, segments_info)`: (H, W) segment ids with 0 for none, and a dict with
    "id" and "category_id" for each segment. With "isthing", that category is a class number of the things or
    of the stuff, and without it the dataset's own id. If `segments_info` is None, an id is the class number
    times the metadata's `label_divisor` plus an instance number, and -1 is none.

    Args:
        dataset_name: its metadata has `panoptic_json`, `panoptic_root` and the two mappings
            `thing_dataset_id_to_contiguous_id` and `stuff_dataset_id_to_contiguous_id`.
        output_dir: where to write `predictions.json`, and its PNG files in `predictions/`.
        distributed: whether `evaluate` gathers all ranks' images. It is then called on every rank.
    """

    def __init__(
        self, dataset_name: str, output_dir: StrPath | None = None, *, distributed: bool = True
    ) -> None:
        super().__init__(distributed, output_dir)
        self.dataset_name = dataset_name
        self._metadata = metadata = MetadataCatalog.get(dataset_name)
        if not hasattr(metadata, "panoptic_json"):
            DatasetCatalog.get(dataset_name)  # A dataset that is registered by its path fills it in now.
        self._truth = PanopticTruth(metadata.panoptic_json, metadata.panoptic_root)
        self._dataset_ids = {
            isthing: {
                number: id_ for id_, number in metadata.get(f"{kind}_dataset_id_to_contiguous_id", {}).items()
            }
            for isthing, kind in ((True, "thing"), (False, "stuff"))
        }
        stems = [PurePosixPath(name).stem for name in self._truth.label_maps]
        distinct = len({*filter(None, stems)}) == len([*filter(None, stems)])
        self._png_names = [
            f"{stem}.png" if distinct else f"{row}-{stem}.png" for row, stem in enumerate(stems)
        ]

    def process(self, inputs: Sequence[Mapping[str, Any]], outputs: Sequence[Mapping[str, Any]]) -> None:
        for sample, output in zip(inputs, outputs, strict=True):
            row, name = self._row(sample["image_id"]), f"Image {sample['image_id']}"
            ids, segments = as_array(output["panoptic_seg"][0]), output["panoptic_seg"][1]
            if segments is None:
                segments, ids = self._decode_segments(ids, name), np.add(ids, 1, dtype=np.int64)
            categories = {int(segment["id"]): self._category(segment, name) for segment in segments}
            if len(categories) < len(segments) or VOID in categories:
                raise InputError(
                    f"{name}: each predicted segment needs an id of its own, and 0 means no segment."
                )
            self._records[row], drawn = self._truth.match(row, ids, categories)
            if self._output_dir:
                self._encoded[row] = self._encode(row, ids, {id_: categories[id_] for id_ in sorted(drawn)})

    def evaluate(self, img_ids: Iterable[Any] | None = None) -> dict[str, Any] | None:
        """Score all images, or those of `img_ids`. One that was never processed counts as missed."""
        if (gathered := self._gather(self._truth.table)) is None:
            return None
        matches, encoded = gathered
        if self._output_dir:
            self._write({f"predictions/{record['file_name']}": png for record, png in encoded})
            self._write(
                {"predictions.json": json.dumps({"annotations": [one for one, _ in encoded]}).encode()}
            )
        return {
            "panoptic_seg": self._truth.summarize(
                matches, None if img_ids is None else map(self._row, img_ids)
            )
        }

    def _row(self, image_id: Any) -> int:
        if (row := self._truth.table.images.index.row(image_id)) < 0:
            raise InputError(
                f"Image {image_id} is not in {self._truth.table.source}. Check the dataset's name."
            )
        return row

    def _decode_segments(self, ids: np.ndarray, name: str) -> list[dict[str, Any]]:
        present = count_pairs(ids, ids, name)[:, 0].tolist()
        numbers = {id_ + 1: id_ // self._metadata.label_divisor for id_ in present if id_ != -1}
        return [
            {"id": i, "category_id": n, "isthing": n in self._dataset_ids[True]} for i, n in numbers.items()
        ]

    def _category(self, segment: Mapping[str, Any], name: str) -> int:
        given, isthing = segment["category_id"], segment.get("isthing")
        dataset_id = given if isthing is None else self._dataset_ids[bool(isthing)].get(int(given))
        if dataset_id is None or (row := self._truth.table.categories.index.row(dataset_id)) < 0:
            kind = "category id" if isthing is None else "thing class" if isthing else "stuff class"
            raise InputError(
                f"{name}: predicted segment {segment['id']} has {kind} {given}, which the dataset "
                f"{self._metadata.name} does not have. Check the model's classes against its metadata."
            )
        return row

    def _encode(self, row: int, ids: np.ndarray, categories: dict[int, int]) -> tuple[dict[str, Any], bytes]:
        """The image's record in a result file, and its PNG."""
        if not all(0 < id_ < 1 << 24 for id_ in categories):
            # Those ids do not fit in a colour.
            ids = np.where(ids == VOID, VOID, np.searchsorted([*categories], ids) + 1)
            categories = dict(enumerate(categories.values(), 1))
        table = self._truth.table
        segments = [{"id": i, "category_id": table.categories.ids.item(c)} for i, c in categories.items()]
        record = {
            "image_id": table.images.ids.item(row),
            "file_name": self._png_names[row],
            "segments_info": segments,
        }
        return record, encode_png(np.ascontiguousarray(ids, "<u4")[..., None].view(np.uint8)[..., :3])
