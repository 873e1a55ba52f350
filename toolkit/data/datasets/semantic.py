"""Datasets that pair each image with a label map."""

import logging
import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from toolkit.annotations.classes import numbered_categories
from toolkit.annotations.columns import Strings
from toolkit.annotations.frames import settle_frame
from toolkit.annotations.table import Annotations, AnnotationTable, Images
from toolkit.data.catalog import DatasetCatalog, MetadataCatalog, TableSource
from toolkit.data.datasets.registrations import remembered
from toolkit.data.records.table_dataset import TableDataset
from toolkit.io.images import are_binary_masks
from toolkit.io.storage import StrPath, entries, join
from toolkit.utils.errors import InputError

logger = logging.getLogger(__name__)


class SemanticDataset(TableDataset):
    """Records with a label map, and with neither objects nor an "image_id"."""

    @classmethod
    def of(
        cls, image_root: StrPath, names: list[str], label_maps: list[str], sizes: np.ndarray
    ) -> "SemanticDataset":
        """From the images' names, their label maps' paths, and their (N, 2) int32 sizes, 0 where unknown."""
        root, none = os.fspath(image_root), np.empty(0, np.int32)
        heights, widths = sizes.T
        maps = Strings.from_rows(label_maps)
        images = Images(np.arange(len(names)), Strings.from_rows(names), heights, widths, label_maps=maps)
        objects = Annotations(none, none, np.empty((0, 4)), np.empty(0), np.empty(0, bool))
        return cls(AnnotationTable(images, numbered_categories([]), objects, root, root), none)

    def _record(self, index: int, objects: list[dict[str, Any]]) -> dict[str, Any]:
        record = super()._record(index, objects)
        del record["image_id"], record[self.objects_key]
        return record


def load_sem_seg(
    gt_root: StrPath,
    image_root: StrPath,
    gt_ext: str = "png",
    image_ext: str = "jpg",
) -> list[dict[str, Any]]:
    """Pair the images and label maps of two folders by name. Extensions match in either case.

    Returns:
        A dict with "file_name" and "sem_seg_file_name" for each pair, in order of name. Files without a
        partner are left out, with a warning.
    """
    return _load_table(gt_root, image_root, gt_ext, image_ext).records()


def _load_table(
    gt_root: StrPath, image_root: StrPath, gt_ext: str, image_ext: str, name: str = ""
) -> SemanticDataset:
    images, label_maps = _files_by_stem(image_root, image_ext), _files_by_stem(gt_root, gt_ext)
    stems = sorted(images.keys() & label_maps.keys())
    if not stems:
        raise InputError(
            f"No .{gt_ext} label map in {gt_root} (of {len(label_maps)}) has the name of a .{image_ext} "
            f"image in {image_root} (of {len(images)}). Check both folders and extensions."
        )
    if alone := images.keys() ^ label_maps.keys():
        message = "%d files of %s and %s have no partner and are left out, such as %r"
        logger.warning(message, len(alone), image_root, gt_root, min(alone))
    names, paths = [images[stem] for stem in stems], [join(gt_root, label_maps[stem]) for stem in stems]
    dataset = SemanticDataset.of(image_root, names, paths, np.zeros((len(stems), 2), np.int32))
    table = settle_frame(dataset.table)
    classes = MetadataCatalog.get(name).get("stuff_classes", ()) if name else ()
    if table.pixel_rules.binary_masks is None and len(classes) <= 2 and are_binary_masks(paths):
        table = replace(table, pixel_rules=replace(table.pixel_rules, binary_masks=True))
    return replace(dataset, table=table)


@remembered("image_root", "sem_seg_root")
def register_sem_seg(
    name: str,
    metadata: Mapping[str, Any],
    image_root: StrPath,
    sem_seg_root: StrPath,
) -> None:
    """Register a folder of JPEG images and a folder of their PNG label maps, in which 255 is unlabelled."""
    DatasetCatalog.register(
        name, TableSource(partial(_load_table, sem_seg_root, image_root, "png", "jpg", name))
    )
    known = {"image_root": image_root, "sem_seg_root": sem_seg_root, "evaluator_type": "sem_seg"}
    MetadataCatalog.get(name).set(**{**known, "ignore_label": 255, **metadata})


def _files_by_stem(folder: StrPath, extension: str) -> dict[str, str]:
    ending = extension.lower()
    return {
        name[: -len(ending)].removesuffix("."): name
        for name in entries(folder)[0]
        if name.lower().endswith(ending) and not name.startswith(".")
    }
