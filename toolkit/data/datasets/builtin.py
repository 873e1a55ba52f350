"""Register the built-in datasets under Detectron2's names. Nothing is read until one is used."""

import os
from functools import partial

from toolkit.data.catalog import DatasetCatalog, MetadataCatalog, TableSource
from toolkit.data.datasets.builtin_meta import _get_builtin_metadata
from toolkit.data.datasets.cityscapes import load_instance_table, load_semantic_table
from toolkit.data.datasets.cityscapes_panoptic import register_all_cityscapes_panoptic
from toolkit.data.datasets.coco import register_coco_instances
from toolkit.data.datasets.coco_panoptic import register_coco_panoptic, register_coco_panoptic_separated
from toolkit.data.datasets.lvis import get_lvis_instances_meta, register_lvis_instances
from toolkit.data.datasets.pascal_voc import register_pascal_voc
from toolkit.data.datasets.semantic import register_sem_seg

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
_LVIS_SPLITS = {
    "v1": ("train", "val", "test_dev", "test_challenge"),
    "v0.5": ("train", "val", "val_rand_100", "test", "train_cocofied", "val_cocofied"),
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
    for split in ("train", "val", "val_100"):
        name = f"coco_2017_{split}_panoptic"
        images, ending = _COCO_SPLITS[f"2017_{split}"]
        paths = f"{coco}/{images}", f"{coco}/panoptic_{ending}", f"{coco}/annotations/panoptic_{ending}.json"
        instances = f"{coco}/annotations/instances_{ending}.json"
        register_coco_panoptic(name, {}, *paths, instances)
        register_coco_panoptic_separated(name, {}, *paths, f"{coco}/panoptic_stuff_{ending}", instances)
        _describe(name, "coco_panoptic_standard")
        _describe(f"{name}_separated", "coco_panoptic_separated")
        _describe(f"{name}_stuffonly", "coco_panoptic_separated")


def register_all_lvis(root: str) -> None:
    """Register the LVIS splits, whose annotations lie in `root/lvis` and whose images are COCO's."""
    for version, splits in _LVIS_SPLITS.items():
        for split in splits:
            name = f"lvis_{version}_{split}"
            stem = f"lvis_{version}_image_info_{split}" if split.startswith("test") else name
            register_lvis_instances(
                name, {}, os.path.join(root, f"lvis/{stem}.json"), os.path.join(root, "coco/")
            )
            MetadataCatalog.defer(name, partial(get_lvis_instances_meta, name))


def register_all_cityscapes(root: str) -> None:
    """Register the instance and semantic splits of `root/cityscapes`."""
    for split in ("train", "val", "test"):
        image_dir = os.path.join(root, f"cityscapes/leftImg8bit/{split}/")
        gt_dir = os.path.join(root, f"cityscapes/gtFine/{split}/")
        folders = {"image_dir": image_dir, "gt_dir": gt_dir}
        instances, semantic = (f"cityscapes_fine_{task}_seg_{split}" for task in ("instance", "sem"))
        DatasetCatalog.register(instances, TableSource(partial(load_instance_table, image_dir, gt_dir)))
        DatasetCatalog.register(semantic, TableSource(partial(load_semantic_table, image_dir, gt_dir)))
        MetadataCatalog.get(instances).set(**folders, evaluator_type="cityscapes_instance")
        MetadataCatalog.get(semantic).set(**folders, evaluator_type="cityscapes_sem_seg", ignore_label=255)
        _describe(instances, "cityscapes")
        _describe(semantic, "cityscapes")


def register_all_pascal_voc(root: str) -> None:
    """Register the splits of `root/VOC2007` and `root/VOC2012`."""
    for year, splits in {
        2007: ("trainval", "train", "val", "test"),
        2012: ("trainval", "train", "val"),
    }.items():
        for split in splits:
            register_pascal_voc(f"voc_{year}_{split}", os.path.join(root, f"VOC{year}"), split, year)
            MetadataCatalog.get(f"voc_{year}_{split}").evaluator_type = "pascal_voc"


def register_all_ade20k(root: str) -> None:
    """Register the semantic splits of `root/ADEChallengeData2016`."""
    ade = os.path.join(root, "ADEChallengeData2016")
    for split, folder in {"train": "training", "val": "validation"}.items():
        name = f"ade20k_sem_seg_{split}"
        register_sem_seg(name, {}, f"{ade}/images/{folder}", f"{ade}/annotations_detectron2/{folder}")
        _describe(name, "ade20k")


def register_all(root: str) -> None:
    """Register every built-in dataset below `root`."""
    register_all_coco(root)
    register_all_lvis(root)
    register_all_cityscapes(root)
    register_all_cityscapes_panoptic(root)
    register_all_pascal_voc(root)
    register_all_ade20k(root)


register_all(datasets_root())
BUILT_IN = dict(DatasetCatalog.data)
"""The loading function that each built-in name came with."""
