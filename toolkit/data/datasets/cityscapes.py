"""Cityscapes: instances from its polygons or its id maps, and semantic label maps."""

import os
from typing import Any

import numpy as np

from toolkit.annotations.formats.cityscapes.labels import THINGS
from toolkit.annotations.formats.cityscapes.reader import (
    IMAGE_ENDING,
    TRAIN_IDS_ENDING,
    find_frames,
    read_instances,
)
from toolkit.annotations.stored.keeping import stored
from toolkit.data.datasets.semantic import SemanticDataset
from toolkit.data.records.table_dataset import TableDataset
from toolkit.io.headers import read_sizes
from toolkit.io.storage import StrPath, is_file, join
from toolkit.structures import BoxMode
from toolkit.utils.errors import InputError


class CityscapesDataset(TableDataset):
    """Records with boxes as corners."""

    def _objects(self, rows: np.ndarray) -> list[dict[str, Any]]:
        objects = super()._objects(rows)
        for fields in objects:
            x, y, width, height = fields["bbox"]
            corners = (x, y, x + width, y + height)
            fields.update(bbox=corners, bbox_mode=BoxMode.XYXY_ABS, iscrowd=bool(fields["iscrowd"]))
        return objects


def load_semantic_table(image_dir: StrPath, gt_dir: StrPath) -> SemanticDataset:
    """What `load_cityscapes_semantic` loads, without building its dicts."""
    frames = find_frames(image_dir)
    label_maps = [join(gt_dir, frame + TRAIN_IDS_ENDING) for frame in frames]
    if not is_file(label_maps[0]):
        raise InputError(
            f"{label_maps[0]} is missing. Write the labelTrainIds maps with csCreateTrainIdLabelImgs, "
            "from the package cityscapesscripts."
        )
    names = [frame + IMAGE_ENDING for frame in frames]
    return SemanticDataset.of(image_dir, names, label_maps, read_sizes(label_maps))


def load_cityscapes_semantic(image_dir: StrPath, gt_dir: StrPath) -> list[dict[str, Any]]:
    """Pair the images of a folder such as "leftImg8bit/val" with the `labelTrainIds` maps of "gtFine/val"."""
    return load_semantic_table(image_dir, gt_dir).records()


def load_instance_table(
    image_dir: StrPath, gt_dir: StrPath, from_json: bool = True, to_polygons: bool = True
) -> CityscapesDataset:
    """What `load_cityscapes_instances` loads, without building its dicts."""
    image_dir, gt_dir = os.fspath(image_dir), os.fspath(gt_dir)
    table = stored(
        ["cityscapes", image_dir, gt_dir, from_json, to_polygons],
        lambda: read_instances(
            gt_dir, find_frames(image_dir), image_dir, from_json=from_json, to_polygons=to_polygons
        ),
    )
    return CityscapesDataset(table, np.arange(len(THINGS)))


def load_cityscapes_instances(
    image_dir: StrPath, gt_dir: StrPath, from_json: bool = True, to_polygons: bool = True
) -> list[dict[str, Any]]:
    """Load the people and vehicles of one split, as classes 0 to 7. Groups of them are crowds.

    Args:
        from_json: take each object's visible part from `*_polygons.json`, and not from `*_instanceIds.png`.
        to_polygons: give the masks of the PNGs as polygons and not as RLEs. Polygons cannot hold holes.
    """
    return load_instance_table(image_dir, gt_dir, from_json, to_polygons).records()
