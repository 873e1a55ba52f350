"""Write any registered dataset in COCO's format."""

import io
import json
import logging
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from toolkit.annotations import rle
from toolkit.annotations.formats.coco.reader import read_coco
from toolkit.annotations.formats.coco.writer import write_coco
from toolkit.annotations.table import AnnotationTable
from toolkit.data.catalog import DatasetCatalog, Metadata, MetadataCatalog
from toolkit.io.storage import StrPath, atomic_write, exists, read_bytes
from toolkit.structures import BoxMode
from toolkit.utils.collector import collector_paused
from toolkit.utils.errors import InputError

logger = logging.getLogger(__name__)

_INFO = {"description": "Written by toolkit's convert_to_coco_json."}
_IMAGE_KEYS = ("height", "width", "neg_category_ids", "not_exhaustive_category_ids")


def convert_to_coco_dict(dataset_name: str) -> dict[str, Any]:
    """A registered dataset as the document that `convert_to_coco_json` writes."""
    write_coco(_table_of(dataset_name), file := io.BytesIO())
    with collector_paused():
        return json.loads(file.getvalue())


def convert_to_coco_json(dataset_name: str, output_file: StrPath, allow_cached: bool = True) -> None:
    """Write a registered dataset as a COCO file.

    A file from an earlier call is written anew, since the dataset may have changed. Any other file at
    `output_file` is kept if `allow_cached`, and replaced if not.
    """
    start = json.dumps({"info": _INFO})[:-1].encode()
    if allow_cached and exists(output_file) and read_bytes(output_file, 0, len(start)) != start:
        logger.warning("%s exists and is kept. Pass allow_cached=False to replace it.", output_file)
        return
    table = _table_of(dataset_name)
    with atomic_write(output_file) as file:
        write_coco(table, file)


def _table_of(dataset_name: str) -> AnnotationTable:
    with collector_paused():
        document = records_to_coco(DatasetCatalog.get(dataset_name), MetadataCatalog.get(dataset_name))
        table = read_coco(document, name=dataset_name)
    for key in ("images", "categories"):
        listed = getattr(table, key)
        ids = np.array(listed.written_ids(), object)
        table = replace(table, **{key: replace(listed, ids=ids)})
    return table


def records_to_coco(records: Iterable[Mapping[str, Any]], metadata: Metadata | None = None) -> dict[str, Any]:
    """Dataset dicts as input for `read_coco`, with the dataset's own category ids where `metadata` maps them.

    An image without "image_id" gets its position.
    """
    metadata = metadata or Metadata()
    id_of = {number: key for key, number in metadata.get("thing_dataset_id_to_contiguous_id", {}).items()}
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for position, record in enumerate(records):
        image_id = record.get("image_id", position)
        image = {"id": image_id, "file_name": os.fspath(record.get("file_name", ""))}
        images.append(image | {key: record[key] for key in _IMAGE_KEYS if key in record})
        for fields in record.get("annotations", ()):
            try:
                annotations.append(_annotation(fields, len(annotations) + 1, image_id))
            except KeyError as error:
                raise InputError(
                    f"{metadata.name}: an annotation of image {image_id!r} has no {error}."
                ) from None
            except (TypeError, ValueError) as error:
                raise InputError(
                    f"{metadata.name}: an annotation of image {image_id!r} is malformed: {error}. Correct it."
                ) from error

    used = {annotation["category_id"] for annotation in annotations}
    names = metadata.get("thing_classes") or [*map(str, range(max(used, default=-1) + 1))]
    numbers = sorted(id_of) if id_of else range(len(names))
    if unknown := used - set(numbers):
        raise InputError(
            f"{metadata.name}: category_id {min(unknown)} is none of its {len(numbers)} classes. "
            "In records, classes are numbered from 0."
        )
    for annotation in annotations if id_of else ():
        annotation["category_id"] = id_of[annotation["category_id"]]
    categories = [{"id": id_of.get(n, n), "name": names[n] if n < len(names) else str(n)} for n in numbers]
    return {"info": dict(_INFO), "images": images, "categories": categories, "annotations": annotations}


def _annotation(fields: Mapping[str, Any], own_id: int, image_id: Any) -> dict[str, Any]:
    box, mode = fields["bbox"], fields["bbox_mode"]
    box = box.tolist() if hasattr(box, "tolist") else box
    box = [*map(float, box[0] if len(box) == 1 else box)]
    if len(box) != (expected := 5 if mode == BoxMode.XYWHA_ABS else 4):
        raise ValueError(f'its "bbox" has {len(box)} numbers, where its "bbox_mode" means {expected}')
    if mode == BoxMode.XYXY_ABS:
        box[2:] = box[2] - box[0], box[3] - box[1]
    elif mode not in (BoxMode.XYWH_ABS, BoxMode.XYWHA_ABS):
        box = BoxMode.convert(box, mode, BoxMode.XYWH_ABS)
    annotation = {
        "id": own_id,
        "image_id": image_id,
        "bbox": box,
        "iscrowd": int(fields.get("iscrowd", 0)),
        "category_id": int(fields["category_id"]),
    }
    annotation |= {key: fields[key] for key in ("area", "num_keypoints") if key in fields}
    if (mask := fields.get("segmentation")) is not None:
        is_bitmap = isinstance(mask, np.ndarray) and mask.ndim == 2
        annotation["segmentation"] = rle.encode(mask) if is_bitmap else mask
    if fields.get("ignore") or fields.get("difficult"):
        annotation["ignore"] = 1
    if "keypoints" in fields:
        # Records give the centre of a pixel, and files the pixel.
        points = np.asarray(fields["keypoints"], float).reshape(-1, 3) - (0.5, 0.5, 0)
        annotation["keypoints"] = points.ravel().tolist()
    return annotation
