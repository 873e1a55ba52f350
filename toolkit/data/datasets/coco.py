"""Datasets in COCO's instance and keypoint format."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from toolkit.annotations.columns import Strings
from toolkit.annotations.formats.coco.reader import read_coco
from toolkit.annotations.repairs import TURNED, upright
from toolkit.annotations.table import AnnotationTable
from toolkit.data.catalog import DatasetCatalog, MetadataCatalog, TableSource
from toolkit.data.datasets.class_numbers import number_classes
from toolkit.data.datasets.coco_export import convert_to_coco_dict, convert_to_coco_json
from toolkit.data.datasets.registrations import remembered
from toolkit.data.datasets.semantic import load_sem_seg
from toolkit.data.records.preparing import load_table
from toolkit.data.records.table_dataset import TableDataset
from toolkit.io.storage import StrPath, keep_pipe

__all__ = [
    "convert_to_coco_dict",
    "convert_to_coco_json",
    "load_coco_json",
    "load_coco_table",
    "load_sem_seg",
    "register_coco_instances",
]


def load_coco_table(
    json_file: StrPath,
    image_root: StrPath,
    dataset_name: str | None = None,
    extra_annotation_keys: Sequence[str] | None = None,
    sem_seg_root: StrPath | None = None,
) -> TableDataset:
    """What `load_coco_json` loads, without building its dicts."""
    fields = ("masks", "keypoints", "extras") if extra_annotation_keys else ("masks", "keypoints")
    keep_pipe(json_file)  # A dataset is loaded each time that it is asked for.

    def read() -> AnnotationTable:
        table = read_coco(json_file, image_root=image_root, fields=fields)
        # A model for boxes of four numbers gets four.
        return upright(table) if TURNED in table.notes else table

    table = load_table(["coco", json_file, image_root, fields], read)
    if sem_seg_root is not None:
        label_maps = Strings.from_rows(f"{os.path.splitext(name)[0]}.png" for name in table.images.file_names)
        table = replace(table, images=replace(table.images, label_maps=label_maps))
    class_ids = table.categories.ids
    if dataset_name is not None:
        table, class_ids = number_classes(table, MetadataCatalog.get(dataset_name))
    return TableDataset(table, class_ids, tuple(extra_annotation_keys or ()), os.fspath(sem_seg_root or ""))


def load_coco_json(
    json_file: StrPath,
    image_root: StrPath,
    dataset_name: str | None = None,
    extra_annotation_keys: Sequence[str] | None = None,
) -> list[dict[str, Any]]:
    """Load a COCO file as one dict for each image, in order of image id.

    Args:
        image_root: the folder that the file's image names are relative to.
        dataset_name: if given, classes are numbered from 0, and that dataset's metadata gets `thing_classes`
            and `thing_dataset_id_to_contiguous_id`. Otherwise "category_id" is the id in the file.
        extra_annotation_keys: fields that annotations keep beside "iscrowd", "bbox", "category_id",
            "segmentation" and "keypoints".
    """
    return load_coco_table(json_file, image_root, dataset_name, extra_annotation_keys).records()


@remembered("json_file", "image_root", "sem_seg_root")
def register_coco_instances(
    name: str,
    metadata: Mapping[str, Any],
    json_file: StrPath,
    image_root: StrPath,
    *,
    extra_annotation_keys: Sequence[str] | None = None,
    sem_seg_root: StrPath | None = None,
) -> None:
    """Register a COCO file of boxes, masks or keypoints. Nothing is read until the dataset is used.

    Args:
        metadata: may be empty. With `thing_classes`, classes are numbered in that order, by name.
        extra_annotation_keys: as for `load_coco_json`.
        sem_seg_root: a folder with a PNG label map for each image, under the image's name.
    """
    load = partial(load_coco_table, json_file, image_root, name, extra_annotation_keys, sem_seg_root)
    DatasetCatalog.register(name, TableSource(load))
    paths = {"json_file": json_file, "image_root": image_root}
    if sem_seg_root is not None:
        paths["sem_seg_root"] = sem_seg_root
    MetadataCatalog.get(name).set(**{"evaluator_type": "coco", **paths, **metadata})
