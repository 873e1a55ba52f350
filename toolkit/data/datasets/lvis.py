"""Datasets in LVIS's format: COCO's, with lists of absent and partly labelled classes for each image."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from toolkit.annotations.formats.coco.files import names_from_urls
from toolkit.annotations.formats.coco.reader import read_coco
from toolkit.annotations.table import AnnotationTable
from toolkit.data.catalog import DatasetCatalog, MetadataCatalog, TableSource
from toolkit.data.datasets.builtin_meta import _get_coco_instances_meta, read_categories
from toolkit.data.datasets.class_numbers import class_names, numbers_by_id
from toolkit.data.datasets.registrations import remembered
from toolkit.data.records.preparing import load_table
from toolkit.data.records.table_dataset import TableDataset
from toolkit.io.storage import StrPath
from toolkit.utils.errors import InputError


def load_lvis_table(
    json_file: StrPath,
    image_root: StrPath,
    dataset_name: str | None = None,
    extra_annotation_keys: Sequence[str] | None = None,
) -> TableDataset:
    """What `load_lvis_json` loads, without building its dicts."""

    def read() -> AnnotationTable:
        table = read_coco(json_file, image_root=image_root)
        return replace(table, images=names_from_urls(table.images))

    table = load_table(["lvis", json_file, image_root], read)
    ids = table.categories.ids.tolist()
    metadata = MetadataCatalog.get(dataset_name) if dataset_name is not None else None
    number_of = metadata and metadata.get("thing_dataset_id_to_contiguous_id")
    if not number_of:
        if not all(isinstance(key, int) and key > 0 for key in ids):
            raise InputError(
                f"{table.source}: LVIS category ids count from 1. Use register_dataset for this file."
            )
        number_of = {key: key - 1 for key in ids}
    class_ids = numbers_by_id(table, number_of, str(dataset_name))
    if metadata is not None and metadata.get("thing_classes") is None:
        metadata.thing_classes = class_names(table, class_ids)
    return TableDataset(table, class_ids, tuple(extra_annotation_keys or ()))


def load_lvis_json(
    json_file: StrPath,
    image_root: StrPath,
    dataset_name: str | None = None,
    extra_annotation_keys: Sequence[str] | None = None,
) -> list[dict[str, Any]]:
    """Load an LVIS file as one dict for each image. The arguments are those of `load_coco_json`.

    `image_root` holds COCO's train2017 and val2017 folders. A class number is the category's id minus 1,
    unless the metadata has a `thing_dataset_id_to_contiguous_id`. "neg_category_ids" and
    "not_exhaustive_category_ids" keep the ids of the file.
    """
    return load_lvis_table(json_file, image_root, dataset_name, extra_annotation_keys).records()


@remembered("json_file", "image_root")
def register_lvis_instances(
    name: str, metadata: Mapping[str, Any], json_file: StrPath, image_root: StrPath
) -> None:
    """Register an LVIS file. Nothing is read until the dataset is used."""
    DatasetCatalog.register(name, TableSource(partial(load_lvis_table, json_file, image_root, name)))
    known = {"json_file": json_file, "image_root": image_root, "evaluator_type": "lvis"}
    MetadataCatalog.get(name).set(**{**known, **metadata})


def get_lvis_instances_meta(dataset_name: str) -> dict[str, Any]:
    """The metadata for a name that contains "v0.5", "v1" or "cocofied"."""
    if "cocofied" in dataset_name:
        return _get_coco_instances_meta()
    for version in ("v0.5", "v1"):
        if version in dataset_name:
            return {
                "thing_classes": [category["synonyms"][0] for category in read_categories(f"lvis_{version}")]
            }
    raise InputError(
        f'{dataset_name!r} names no version of LVIS. It must contain "v0.5", "v1" or "cocofied".'
    )
