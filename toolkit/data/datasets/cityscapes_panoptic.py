"""Cityscapes in COCO's panoptic format, as csCreatePanopticImgs of cityscapesscripts writes it."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from toolkit.annotations.columns import Strings
from toolkit.annotations.formats.cityscapes.reader import IMAGE_ENDING, TRAIN_IDS_ENDING, find_frames
from toolkit.annotations.table import AnnotationTable
from toolkit.data.catalog import DatasetCatalog, MetadataCatalog, TableSource
from toolkit.data.datasets.builtin_meta import _get_builtin_metadata
from toolkit.data.datasets.coco_panoptic import PanopticDataset, read_panoptic_json
from toolkit.data.records.preparing import load_table
from toolkit.io.storage import StrPath, join
from toolkit.utils.errors import InputError


class CityscapesPanopticDataset(PanopticDataset):
    """Records that also have their semantic label map, from the "gtFine" beside the images' folder."""

    def _record(self, index: int, objects: list[dict[str, Any]]) -> dict[str, Any]:
        gt_dir = "gtFine".join((self.table.image_root or "").rsplit("leftImg8bit", 1))
        label_map = self.table.images.file_names[index].removesuffix(IMAGE_ENDING) + TRAIN_IDS_ENDING
        return super()._record(index, objects) | {"sem_seg_file_name": join(gt_dir, label_map)}


def _read(image_dir: StrPath, gt_json: StrPath) -> AnnotationTable:
    files = {os.path.basename(frame): frame + IMAGE_ENDING for frame in find_frames(image_dir)}
    table = read_panoptic_json(gt_json, image_dir)
    try:
        names = Strings.from_rows(files[key] for key in table.images.ids.tolist())
    except KeyError as error:
        raise InputError(f"{gt_json}: image {error} is not in {image_dir}. Check the split.") from None
    return replace(table, images=replace(table.images, file_names=names))


def _load_table(
    image_dir: StrPath, gt_dir: StrPath, gt_json: StrPath, meta: Mapping[str, Any]
) -> PanopticDataset:
    table = load_table(["cityscapes panoptic", image_dir, gt_json], partial(_read, image_dir, gt_json))
    return CityscapesPanopticDataset.of(table, gt_dir, meta)


def load_cityscapes_panoptic(
    image_dir: StrPath, gt_dir: StrPath, gt_json: StrPath, meta: Mapping[str, Any]
) -> list[dict[str, Any]]:
    """Load one split, whose panoptic PNGs are in `gt_dir`. The id maps of `meta` number the classes."""
    return _load_table(image_dir, gt_dir, gt_json, meta).records()


def _load_registered(name: str) -> PanopticDataset:
    meta = MetadataCatalog.get(name)
    return _load_table(meta.image_root, meta.panoptic_root, meta.panoptic_json, meta.as_dict())


def register_all_cityscapes_panoptic(root: str) -> None:
    """Register the two panoptic splits of `root/cityscapes`."""
    for split in ("train", "val"):
        name = f"cityscapes_fine_panoptic_{split}"
        panoptic_root = os.path.join(root, f"cityscapes/gtFine/cityscapes_panoptic_{split}")
        DatasetCatalog.register(name, TableSource(partial(_load_registered, name)))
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
