"""Datasets in COCO's panoptic format: a JSON file of segments, and a PNG of segment ids for each image."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np

from toolkit.annotations.columns import Strings
from toolkit.annotations.formats.coco.reader import read_coco
from toolkit.annotations.table import AnnotationTable
from toolkit.data.catalog import DatasetCatalog, MetadataCatalog, TableSource
from toolkit.data.datasets.builtin_meta import panoptic_metadata
from toolkit.data.datasets.class_numbers import numbers_by_id
from toolkit.data.datasets.coco import load_coco_table
from toolkit.data.datasets.registrations import remembered
from toolkit.data.datasets.semantic import register_sem_seg
from toolkit.data.records.preparing import load_table
from toolkit.data.records.table_dataset import TableDataset
from toolkit.io.storage import StrPath
from toolkit.utils.errors import InputError

_THING_IDS, _STUFF_IDS = "thing_dataset_id_to_contiguous_id", "stuff_dataset_id_to_contiguous_id"


@dataclass(frozen=True, eq=False)
class PanopticDataset(TableDataset):
    """Records with "pan_seg_file_name" and "segments_info". `thing_ids` are the file's ids of things."""

    thing_ids: frozenset[int] = frozenset()

    label_map_key: ClassVar[str] = "pan_seg_file_name"
    objects_key: ClassVar[str] = "segments_info"

    @classmethod
    def of(
        cls, table: AnnotationTable, label_map_root: StrPath, meta: Mapping[str, Any]
    ) -> "PanopticDataset":
        """Number the classes by the two id maps of `meta`, or else by the file's own categories."""
        if _THING_IDS not in meta and _STUFF_IDS not in meta:
            meta = describe_segments(table)
        things, stuff = meta.get(_THING_IDS, {}), meta.get(_STUFF_IDS, {})
        class_ids = numbers_by_id(table, stuff | things, meta.get("name", "the metadata"))
        return cls(table, class_ids, (), os.fspath(label_map_root), frozenset(things))

    @cached_property
    def _is_thing(self) -> np.ndarray:
        return np.array([key in self.thing_ids for key in self.table.categories.ids.tolist()], bool)

    def _objects(self, rows: np.ndarray) -> list[dict[str, Any]]:
        segments = self.table.annotations
        category = segments.category[rows]
        columns = (
            np.asarray(segments.ids)[rows],
            self.class_ids[category],
            segments.iscrowd[rows].view(np.uint8),
            segments.boxes[rows],
            segments.areas[rows],
            self._is_thing[category],
        )
        return [
            {"id": key, "category_id": number, "iscrowd": crowd, "bbox": box, "area": area, "isthing": thing}
            for key, number, crowd, box, area, thing in zip(*(c.tolist() for c in columns), strict=True)
        ]


def describe_segments(table: AnnotationTable) -> dict[str, Any]:
    """Panoptic metadata from a file's own categories."""
    categories = table.categories
    return panoptic_metadata(
        [
            {"isthing": 1} | extras | {"id": key, "name": name}
            for key, name, extras in zip(
                categories.ids.tolist(), categories.names, categories.extras, strict=True
            )
        ]
    )


def read_panoptic_json(json_file: StrPath, image_dir: StrPath) -> AnnotationTable:
    """The table of the images that have a label map."""
    table = read_coco(json_file, image_root=image_dir, fields=())
    label_maps = table.images.label_maps
    if label_maps is None:
        raise InputError(f'{table.source}: no annotation has "segments_info", so it is no panoptic file.')
    if not table.images.file_names.data.lengths.all():
        names = zip(table.images.file_names, label_maps, strict=True)
        file_names = Strings.from_rows(name or f"{os.path.splitext(png)[0]}.jpg" for name, png in names)
        table = replace(table, images=replace(table.images, file_names=file_names))
    labelled = label_maps.data.lengths > 0
    return table if labelled.all() else table.take_images(labelled)


def _load_table(json_file: StrPath, image_dir: StrPath) -> AnnotationTable:
    return load_table(["panoptic", json_file, image_dir], partial(read_panoptic_json, json_file, image_dir))


def load_coco_panoptic_json(
    json_file: StrPath, image_dir: StrPath, gt_dir: StrPath, meta: Mapping[str, Any]
) -> list[dict[str, Any]]:
    """Load a panoptic file whose PNGs are in `gt_dir`. The id maps of `meta` number the classes."""
    return PanopticDataset.of(_load_table(json_file, image_dir), gt_dir, meta).records()


@remembered("image_root", "panoptic_root", "panoptic_json", "instances_json")
def register_coco_panoptic(
    name: str,
    metadata: Mapping[str, Any],
    image_root: StrPath,
    panoptic_root: StrPath,
    panoptic_json: StrPath,
    instances_json: StrPath | None = None,
) -> None:
    """Register a panoptic dataset whose records have "pan_seg_file_name" and "segments_info".

    `instances_json` only goes into the metadata, as the `json_file` for scoring instances.
    """

    def load() -> PanopticDataset:
        table, known = _load_table(panoptic_json, image_root), MetadataCatalog.get(name)
        if known.get(_THING_IDS) is None and known.get(_STUFF_IDS) is None:
            known.set(**describe_segments(table) | known.as_dict())
        return PanopticDataset.of(table, panoptic_root, known.as_dict())

    DatasetCatalog.register(name, TableSource(load))
    paths = _panoptic_paths(image_root, panoptic_root, panoptic_json, instances_json)
    MetadataCatalog.get(name).set(**{**paths, "label_divisor": 1000, **metadata})


@remembered("image_root", "panoptic_root", "panoptic_json", "sem_seg_root", "instances_json")
def register_coco_panoptic_separated(
    name: str,
    metadata: Mapping[str, Any],
    image_root: StrPath,
    panoptic_root: StrPath,
    panoptic_json: StrPath,
    sem_seg_root: StrPath,
    instances_json: StrPath,
) -> None:
    """Register the two datasets that Panoptic FPN trains on.

    `name + "_separated"` has the objects of `instances_json` and the label maps of `sem_seg_root`, in which 0
    stands for every thing. `name + "_stuffonly"` has the label maps alone.
    """
    separated, stuff_only = f"{name}_separated", f"{name}_stuffonly"
    load = partial(load_coco_table, instances_json, image_root, separated, sem_seg_root=sem_seg_root)
    DatasetCatalog.register(separated, TableSource(load))
    paths = _panoptic_paths(image_root, panoptic_root, panoptic_json, instances_json)
    MetadataCatalog.get(separated).set(**{**paths, "sem_seg_root": sem_seg_root, **metadata})
    register_sem_seg(stuff_only, metadata, image_root, sem_seg_root)


def merge_to_panoptic(
    detection_dicts: list[dict[str, Any]], sem_seg_dicts: list[dict[str, Any]]
) -> list[dict[str, Any]]:
    """Each of `detection_dicts` together with the one of `sem_seg_dicts` that has its "file_name"."""
    by_name = {record["file_name"]: record for record in sem_seg_dicts}
    try:
        return [record | by_name[record["file_name"]] for record in detection_dicts]
    except KeyError as error:
        raise InputError(f"The image {error} has no label map. Add one, or drop the image.") from None


def _panoptic_paths(
    image_root: StrPath, panoptic_root: StrPath, panoptic_json: StrPath, instances_json: StrPath | None
) -> dict[str, Any]:
    return {
        "image_root": image_root,
        "panoptic_root": panoptic_root,
        "panoptic_json": panoptic_json,
        "json_file": instances_json,
        "evaluator_type": "coco_panoptic_seg",
        "ignore_label": 255,
    }
