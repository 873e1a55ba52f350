"""Cityscapes in COCO's panoptic format, as csCreatePanopticImgs of cityscapesscripts writes it."""

import os
from collections.abc import Mapping
from functools import partial
from typing import Any

from toolkit.data.catalog import DatasetCatalog, MetadataCatalog
from toolkit.data.datasets.builtin_meta import _get_builtin_metadata
from toolkit.data.datasets.cityscapes import find_images
from toolkit.data.datasets.coco_panoptic import load_coco_panoptic_json
from toolkit.utils.errors import InputError


def load_cityscapes_panoptic(
    image_dir: str, gt_dir: str, gt_json: str, meta: Mapping[str, Any]
) -> list[dict[str, Any]]:
    """Load one split, whose panoptic PNGs are in `gt_dir`. The id maps of `meta` number the classes."""
    semantic_dir = "gtFine".join(os.fspath(image_dir).rsplit("leftImg8bit", 1))
    files = {
        start.rpartition("/")[2]: (image, start) for image, start in find_images(image_dir, semantic_dir)
    }
    records = load_coco_panoptic_json(gt_json, image_dir, gt_dir, meta)
    for record in records:
        if record["image_id"] not in files:
            raise InputError(
                f"{gt_json}: image {record['image_id']!r} is not in {image_dir}. Check the split."
            )
        record["file_name"], start = files[record["image_id"]]
        record["sem_seg_file_name"] = f"{start}_gtFine_labelTrainIds.png"
    return records


def _load_registered(name: str) -> list[dict[str, Any]]:
    meta = MetadataCatalog.get(name)
    return load_cityscapes_panoptic(meta.image_root, meta.panoptic_root, meta.panoptic_json, meta.as_dict())


def register_all_cityscapes_panoptic(root: str) -> None:
    """Register the two panoptic splits of `root/cityscapes`."""
    for split in ("train", "val"):
        name = f"cityscapes_fine_panoptic_{split}"
        panoptic_root = os.path.join(root, f"cityscapes/gtFine/cityscapes_panoptic_{split}")
        DatasetCatalog.register(name, partial(_load_registered, name))
        MetadataCatalog.get(name).set(
            image_root=os.path.join(root, f"cityscapes/leftImg8bit/{split}"),
            gt_dir=os.path.join(root, f"cityscapes/gtFine/{split}"),
            panoptic_root=panoptic_root,
            panoptic_json=f"{panoptic_root}.json",
            evaluator_type="cityscapes_panoptic_seg",
            ignore_label=255,
            label_divisor=1000,
        )
        MetadataCatalog.defer(name, partial(_get_builtin_metadata, "cityscapes_panoptic"))
