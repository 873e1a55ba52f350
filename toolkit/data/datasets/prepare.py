"""Write the label maps that two built-in datasets need beyond their downloads.

python -m toolkit.data.datasets.prepare ade20k
python -m toolkit.data.datasets.prepare coco_2017_val_panoptic
"""

import argparse
import os

import numpy as np

from toolkit.annotations.formats.common.folders import Tree
from toolkit.data.catalog import DatasetCatalog, MetadataCatalog
from toolkit.io.images import encode_png, read_label_map, read_segment_ids
from toolkit.io.storage import atomic_write, join, parent, split
from toolkit.utils.errors import InputError, ToolkitError
from toolkit.utils.threads import map_in_threads


def prepare_ade20k() -> None:
    """ADE20K numbers its classes from 1, and 0 is unlabelled. Training numbers them from 0, with 255."""

    def write(paths: tuple[str, str]) -> None:
        _save(read_label_map(paths[0]).astype(np.uint8) - np.uint8(1), paths[1])

    for part in ("train", "val"):
        target = MetadataCatalog.get(f"ade20k_sem_seg_{part}").sem_seg_root
        labels, split_folder = split(target)
        folder = join(parent(labels), f"annotations/{split_folder}")
        if not (names := Tree().files(folder, ".png")):
            raise InputError(
                f"{folder} holds no label maps. Unpack ADEChallengeData2016 in the datasets' root."
            )
        map_in_threads(write, [(join(folder, name), join(target, name)) for name in names])


def prepare_panoptic_stuff(name: str) -> None:
    """Write the label maps of `name + "_separated"`: 0 for things, stuff from 1, 255 for unlabelled."""
    separated = MetadataCatalog.get(f"{name}_separated")
    stuff_ids = MetadataCatalog.get(name).stuff_dataset_id_to_contiguous_id
    label_of = {number: separated.stuff_dataset_id_to_contiguous_id[key] for key, number in stuff_ids.items()}

    def write(record: dict) -> None:
        ids = read_segment_ids(record["pan_seg_file_name"])
        labels = np.full(ids.shape, 255, np.uint8)
        for segment in record["segments_info"]:
            labels[ids == segment["id"]] = 0 if segment["isthing"] else label_of[segment["category_id"]]
        _save(labels, join(separated.sem_seg_root, os.path.basename(record["pan_seg_file_name"])))

    map_in_threads(write, DatasetCatalog.get(name))


def _save(labels: np.ndarray, path: str) -> None:
    with atomic_write(path) as file:
        file.write(encode_png(labels))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Write the label maps of a built-in dataset.")
    parser.add_argument(
        "dataset", choices=["ade20k", *(name for name in DatasetCatalog if name.endswith("_panoptic"))]
    )
    dataset = parser.parse_args().dataset
    try:
        prepare_ade20k() if dataset == "ade20k" else prepare_panoptic_stuff(dataset)
    except (ToolkitError, OSError) as error:
        parser.exit(1, f"{error}\n")
