"""How well mosaics are mixed over one pass: `JSON IMAGE_ROOT BATCH_SIZE WORKERS`. No image is decoded."""

import itertools
import json
import sys
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

from benchmarks.loaders.mosaics import ultralytics_dataset, yolo_copy


def mixing(batches):
    """Figures of batches of mosaics, each of which is a list of its images."""
    uses, companions = Counter(), defaultdict(set)
    for mosaic in itertools.chain(*batches):
        uses.update(mosaic)
        for image in mosaic:
            companions[image].update(set(mosaic) - {image})
    tiles = [[*itertools.chain(*batch)] for batch in batches]
    return {
        "distinct partners": np.mean([*map(len, companions.values())]),
        "repeats in a batch": np.mean([1 - len(set(each)) / len(each) for each in tiles]),
        "spread of an image's uses": np.std([*uses.values()]),
        "most uses": max(uses.values()),
    }


def ours(count, batch_size):
    from toolkit.data import Loader, MapDataset
    from toolkit.data.sample_context import draw_record
    from toolkit.data.samplers import DefaultSampler

    dataset = MapDataset(range(count), lambda own: [own, *(draw_record() for _ in range(3))])
    return list(Loader(dataset, DefaultSampler(dataset), batch_size, seed=0))


def theirs(dataset, batch_size, workers):
    """Each worker has a buffer of its own, and they take turns on the batches."""
    from unittest.mock import patch

    from ultralytics.data.augment import Mosaic

    order = np.random.default_rng(0).permutation(len(dataset)).tolist()
    plan = [order[start : start + batch_size] for start in range(0, len(order), batch_size)]
    mosaic, batches = Mosaic(dataset), []

    def tiles(index):
        dataset.load_image(index)
        return [index, *mosaic.get_indexes()]

    with patch("ultralytics.data.base.imread", lambda *_, **__: np.zeros((1, 640, 3), np.uint8)):
        for worker in range(workers):
            dataset.buffer.clear()
            batches += [[*map(tiles, batch)] for batch in plan[worker::workers]]
    return batches


if __name__ == "__main__":
    batch_size, workers = map(int, sys.argv[3:])
    dataset = ultralytics_dataset("coco_mosaic", yolo_copy(*map(Path, sys.argv[1:3]), "detect"), batch_size)
    both = {"toolkit": ours(len(dataset), batch_size), "Ultralytics": theirs(dataset, batch_size, workers)}
    print(json.dumps({"seconds": 0, **{name: mixing(batches) for name, batches in both.items()}}))
