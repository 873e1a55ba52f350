"""Datasets that pair each image with a label map."""

import logging
import os
from collections.abc import Mapping
from functools import partial
from typing import Any

from toolkit.data.catalog import DatasetCatalog, MetadataCatalog
from toolkit.io.storage import StrPath
from toolkit.utils.errors import InputError
from toolkit.utils.file_io import PathManager

logger = logging.getLogger(__name__)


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
    return [{"file_name": images[stem], "sem_seg_file_name": label_maps[stem]} for stem in stems]


def register_sem_seg(
    name: str,
    metadata: Mapping[str, Any],
    image_root: StrPath,
    sem_seg_root: StrPath,
) -> None:
    """Register a folder of JPEG images and a folder of their PNG label maps, in which 255 is unlabelled."""
    DatasetCatalog.register(name, partial(load_sem_seg, sem_seg_root, image_root))
    known = {"image_root": image_root, "sem_seg_root": sem_seg_root, "evaluator_type": "sem_seg"}
    MetadataCatalog.get(name).set(**{**known, "ignore_label": 255, **metadata})


def _files_by_stem(folder: StrPath, extension: str) -> dict[str, str]:
    prefix, ending = os.path.join(folder, ""), extension.lower()
    return {
        name[: -len(ending)].removesuffix("."): prefix + name
        for name in PathManager.ls(os.fspath(folder))
        if name.lower().endswith(ending) and not name.startswith(".")
    }
