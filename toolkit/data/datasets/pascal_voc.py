"""Datasets in Pascal VOC's layout: Annotations, JPEGImages and ImageSets/Main."""

import os
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from toolkit.annotations.classes import renumber_classes
from toolkit.annotations.formats.voc.reader import read_voc_split
from toolkit.annotations.stored.keeping import stored
from toolkit.data.catalog import DatasetCatalog, MetadataCatalog, TableSource
from toolkit.data.datasets.registrations import remembered
from toolkit.data.records.table_dataset import TableDataset
from toolkit.io.storage import StrPath
from toolkit.structures import BoxMode

CLASS_NAMES = (
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow", "diningtable"),
    *("dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor"),
)


class VocDataset(TableDataset):
    """Records with boxes as corners, and the file's stem as "image_id"."""

    def _record(self, index: int, objects: list[dict[str, Any]]) -> dict[str, Any]:
        record = super()._record(index, objects)
        record["image_id"] = str(record["image_id"])
        return record

    def _objects(self, rows: np.ndarray) -> list[dict[str, Any]]:
        boxes = self.table.annotations.boxes[rows]
        boxes[:, 2:] += boxes[:, :2]
        class_ids = self.class_ids[self.table.annotations.category[rows]]
        return [
            {"category_id": class_id, "bbox": box, "bbox_mode": BoxMode.XYXY_ABS}
            for class_id, box in zip(class_ids.tolist(), boxes.tolist(), strict=True)
        ]


def load_voc_table(dirname: StrPath, split: str, class_names: Sequence[str]) -> VocDataset:
    """What `load_voc_instances` loads, without building its dicts."""
    table = stored(
        ["voc", dirname, split, [*class_names]],
        lambda: renumber_classes(read_voc_split(os.fspath(dirname), split), class_names, "class_names"),
    )
    return VocDataset(table, np.arange(len(class_names)))


def load_voc_instances(dirname: StrPath, split: str, class_names: Sequence[str]) -> list[dict[str, Any]]:
    """Load the images of `dirname/ImageSets/Main/<split>.txt`, difficult objects included."""
    return load_voc_table(dirname, split, class_names).records()


@remembered("dirname")
def register_pascal_voc(
    name: str,
    dirname: StrPath,
    split: str,
    year: int,
    class_names: Sequence[str] = CLASS_NAMES,
) -> None:
    """Register one split. `year` (2007 or 2012) chooses how the evaluator averages precision."""
    DatasetCatalog.register(name, TableSource(partial(load_voc_table, dirname, split, class_names)))
    MetadataCatalog.get(name).set(thing_classes=list(class_names), dirname=dirname, year=year, split=split)
