"""The dataset loaders that have one name in toolkit and in Detectron2."""

import os
import tempfile
from functools import partial
from importlib import import_module

import numpy as np


def loader(library, name, folder, images=""):
    """The call that loads the generated dataset in `folder`."""
    if library == "detectron2":
        vars(np)["str"] = str  # Its VOC loader predates NumPy 1.24.
    data, folder, images = import_module(f"{library}.data"), os.fspath(folder), os.fspath(images)
    datasets, truth, classes = data.datasets, f"{folder}/truth.json", [f"class-{n}" for n in range(80)]
    photographs, labels = f"{folder}/leftImg8bit/val", f"{folder}/gtFine/val"
    numbers = {
        "thing_dataset_id_to_contiguous_id": {n + 1: n for n in range(50)},
        "stuff_dataset_id_to_contiguous_id": {n + 1: n for n in range(50, 80)},
    }

    def registered(register):
        if "timed" in data.DatasetCatalog:
            data.DatasetCatalog.remove("timed")
            data.MetadataCatalog.remove("timed")
        register("timed")
        return "timed"

    def as_coco(dataset):
        datasets.register_coco_instances(dataset, {}, truth, images)

    def from_path(dataset):
        if library == "detectron2":
            return as_coco(dataset)
        datasets.register_dataset(dataset, truth, images)

    def export():
        with tempfile.TemporaryDirectory() as scratch:
            datasets.convert_to_coco_json(registered(as_coco), f"{scratch}/out.json")

    instances = partial(datasets.cityscapes.load_cityscapes_instances, photographs, labels)
    return {
        "load_coco_json": lambda: datasets.load_coco_json(truth, images, registered(as_coco)),
        "load_lvis_json": lambda: datasets.load_lvis_json(truth, images),
        "load_coco_panoptic_json": lambda: datasets.coco_panoptic.load_coco_panoptic_json(
            truth, images, folder, numbers
        ),
        "load_voc_instances": lambda: datasets.load_voc_instances(folder, "train", classes),
        "load_sem_seg": lambda: datasets.load_sem_seg(f"{folder}/masks", images),
        "load_cityscapes_instances, polygons": instances,
        "load_cityscapes_instances, id maps": partial(instances, from_json=False),
        "load_cityscapes_semantic": lambda: datasets.cityscapes.load_cityscapes_semantic(photographs, labels),
        "load_cityscapes_panoptic": lambda: datasets.cityscapes_panoptic.load_cityscapes_panoptic(
            photographs, f"{folder}/panoptic", f"{folder}/panoptic.json", numbers
        ),
        "register_dataset": lambda: data.get_detection_dataset_dicts(registered(from_path)),
        "convert_to_coco_json": export,
    }[name]
