"""Load datasets with Ultralytics, in a process of its own: importing it patches Pillow, OpenCV and torch."""

import os

SPLITS = ("train", "val", "test", "minival")


def start(settings):
    """Keep it offline, with its settings in a folder of the test's."""
    os.environ.update(YOLO_CONFIG_DIR=str(settings), YOLO_OFFLINE="1", YOLO_AUTOINSTALL="false")


def load(config, task, store):
    """The class names, and each split's labels, with `store` as its folder of datasets."""
    from ultralytics.data import utils
    from ultralytics.data.dataset import YOLODataset

    os.chdir(store.parent)
    utils.DATASETS_DIR = store
    utils.check_font = lambda font: None  # It would fetch one.
    data = utils.check_det_dataset(str(config), autodownload=False)
    splits = {
        split: YOLODataset(data[split], data=data, task=task, augment=False).labels
        for split in SPLITS
        if data.get(split)
    }
    return [*data["names"].values()], splits
