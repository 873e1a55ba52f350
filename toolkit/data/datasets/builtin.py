"""Register the built-in datasets under Detectron2's names. Nothing is read until one is used."""

import os
from functools import partial

from toolkit.data.catalog import MetadataCatalog
from toolkit.data.datasets.builtin_meta import _get_builtin_metadata
from toolkit.data.datasets.coco import register_coco_instances

# Split -> (its folder of images, the end of its annotation file's name).
_COCO_SPLITS = {
    "2014_train": ("train2014", "train2014"),
    "2014_val": ("val2014", "val2014"),
    "2014_minival": ("val2014", "minival2014"),
    "2014_minival_100": ("val2014", "minival2014_100"),
    "2014_valminusminival": ("val2014", "valminusminival2014"),
    "2017_train": ("train2017", "train2017"),
    "2017_val": ("val2017", "val2017"),
    "2017_val_100": ("val2017", "val2017_100"),
}


def datasets_root() -> str:
    """The folder of the built-in datasets: TOOLKIT_DATASETS, else DETECTRON2_DATASETS, else ./datasets."""
    root = os.environ.get("TOOLKIT_DATASETS") or os.environ.get("DETECTRON2_DATASETS") or "datasets"
    return os.path.expanduser(root)


def _describe(name: str, family: str) -> None:
    MetadataCatalog.defer(name, partial(_get_builtin_metadata, family))


def register_all_coco(root: str) -> None:
    """Register COCO's instance, keypoint and panoptic splits, which lie in `root/coco`."""
    coco = os.path.join(root, "coco")

    def register(name: str, family: str, images: str, stem: str) -> None:
        register_coco_instances(name, {}, f"{coco}/annotations/{stem}.json", f"{coco}/{images}")
        _describe(name, family)

    for split, (images, ending) in _COCO_SPLITS.items():
        register(f"coco_{split}", "coco", images, f"instances_{ending}")
        register(f"keypoints_coco_{split}", "coco_person", images, f"person_keypoints_{ending}")
    for split in ("test", "test-dev"):
        register(f"coco_2017_{split}", "coco", "test2017", f"image_info_{split}2017")


register_all_coco(datasets_root())
