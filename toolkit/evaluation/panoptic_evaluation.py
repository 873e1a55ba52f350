"""Panoptic quality of a model's outputs."""

import json
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from toolkit.data import DatasetCatalog, MetadataCatalog
from toolkit.evaluation.common.per_image import PerImageEvaluator
from toolkit.evaluation.segmentation.label_maps import count_pairs
from toolkit.evaluation.segmentation.panoptic import VOID, PanopticTruth
from toolkit.io.images import encode_png, read_segment_ids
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

    A subclass may fill or read Detectron2's `_predictions`, and call or override `_convert_category_id`.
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
        self._thing_contiguous_id_to_dataset_id, self._stuff_contiguous_id_to_dataset_id = (
            {number: id_ for id_, number in metadata.get(f"{kind}_dataset_id_to_contiguous_id", {}).items()}
            for kind in ("thing", "stuff")
        )
        stems = [PurePosixPath(name).stem for name in self._truth.label_maps]
        distinct = len({*filter(None, stems)}) == len([*filter(None, stems)])
        self._png_names = [
            f"{stem}.png" if distinct else f"{row}-{stem}.png" for row, stem in enumerate(stems)
        ]

    @cached_property
    def _predictions(self) -> list[dict[str, Any]]:
        """Each image's record in a result file, with its PNG as "png_string"."""
        if self._records.keys() - self._encoded.keys():
            raise AttributeError(
                "The predictions were matched as they arrived. Give output_dir to keep them."
            )
        return [record | {"png_string": png} for record, png in self._encoded.values()]

    def reset(self) -> None:
        super().reset()
        vars(self).pop("_predictions", None)

    def process(self, inputs: Sequence[Mapping[str, Any]], outputs: Sequence[Mapping[str, Any]]) -> None:
        for sample, output in zip(inputs, outputs, strict=True):
            row, name = self._row(sample["image_id"]), f"Image {sample['image_id']}"
            ids, segments = as_array(output["panoptic_seg"][0]), output["panoptic_seg"][1]
            if segments is None:
                segments, ids = self._decode_segments(ids, name), np.add(ids, 1, dtype=np.int64)
            try:
                segments = [self._convert_category_id(dict(segment)) for segment in segments]
            except InputError as error:
                raise InputError(f"{name}: {error}") from None
            self._match(row, ids, segments)
            if "_predictions" in vars(self):
                record, png = self._encoded[row]
                self._predictions.append(record | {"png_string": png})

    def evaluate(self, img_ids: Iterable[Any] | None = None) -> dict[str, Any] | None:
        """Score all images, or those of `img_ids`. One that was never processed counts as missed."""
        if "_predictions" in vars(self):
            super().reset()
            for one in self._predictions:
                self._match(
                    self._row(one["image_id"]), read_segment_ids(one["png_string"]), one["segments_info"]
                )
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
        things = self._thing_contiguous_id_to_dataset_id
        return [{"id": i, "category_id": n, "isthing": n in things} for i, n in numbers.items()]

    def _convert_category_id(self, segment_info: dict[str, Any]) -> dict[str, Any]:
        """Replace the segment's "isthing" and class number with the dataset's own id, and return it."""
        if (isthing := segment_info.pop("isthing", None)) is not None:
            ids = (
                self._thing_contiguous_id_to_dataset_id
                if isthing
                else self._stuff_contiguous_id_to_dataset_id
            )
            if (number := int(segment_info["category_id"])) not in ids:
                raise InputError(self._unknown(segment_info, "thing class" if isthing else "stuff class"))
            segment_info["category_id"] = ids[number]
        return segment_info

    def _unknown(self, segment: Mapping[str, Any], kind: str) -> str:
        return (
            f"predicted segment {segment['id']} has {kind} {segment['category_id']}, which the dataset "
            f"{self._metadata.name} does not have. Check the model's classes against its metadata."
        )

    def _match(self, row: int, ids: np.ndarray, segments: Sequence[Mapping[str, Any]]) -> None:
        """Keep the record of an image whose `segments` have the dataset's own category ids."""
        table, categories = self._truth.table, {}
        name = f"Image {table.images.ids.item(row)}"
        for segment in segments:
            if (category := table.categories.index.row(segment["category_id"])) < 0:
                raise InputError(f"{name}: {self._unknown(segment, 'category id')}")
            categories[int(segment["id"])] = category
        if len(categories) < len(segments) or VOID in categories:
            raise InputError(
                f"{name}: each predicted segment needs an id of its own, and 0 means no segment."
            )
        self._records[row], drawn = self._truth.match(row, ids, categories)
        # A subclass may yet ask for `_predictions`.
        if self._output_dir or type(self) is not COCOPanopticEvaluator or "_predictions" in vars(self):
            self._encoded[row] = self._encode(row, ids, {id_: categories[id_] for id_ in sorted(drawn)})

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
