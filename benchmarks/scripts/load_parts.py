"""Time the samplers and dataset wrappers of one library: `LIBRARY IMAGES`. Prints each one's seconds."""

import importlib
import json
import pickle
import sys
import tempfile
from collections import deque
from itertools import islice

import numpy as np
import torch

from benchmarks.harness import best_time

PARTS = (
    "TrainingSampler",
    "RandomSubsetTrainingSampler",
    "RepeatFactorTrainingSampler",
    "repeat_factors_from_category_frequency",
    "InferenceSampler",
    "GroupedBatchSampler",
    "AspectRatioGroupedDataset",
    "DatasetFromList, build",
    "DatasetFromList, read",
    "ToIterableDataset",
    "get_detection_dataset_dicts on a list",
    "filter_images_with_few_keypoints",
    "load_proposals_into_dataset",
)


def make_records(size, rng):
    def annotation(category):
        return {
            "category_id": category,
            "bbox": [1.0, 2.0, 3.0, 4.0],
            "iscrowd": 0,
            "keypoints": [1, 2, 1] * 17,
        }

    return [
        {
            "image_id": index,
            "width": 640,
            "height": int(rng.integers(400, 700)),
            "annotations": [annotation(c) for c in (rng.zipf(1.5, rng.integers(1, 14)) % 80).tolist()],
        }
        for index in range(size)
    ]


def main(library, size):
    data = importlib.import_module(f"{library}.data")
    samplers, size, rng = data.samplers, int(size), np.random.default_rng(0)
    records, factors = make_records(size, rng), torch.from_numpy(1 + rng.exponential(0.2, size)).float()
    groups, dataset = rng.integers(2, size=size), data.DatasetFromList(records, copy=False)
    data.DatasetCatalog.register("parts", lambda: records)

    def epoch(items, length=size):
        deque(islice(items, length), 0)

    def shuffled():
        return samplers.TrainingSampler(size, seed=0)

    with tempfile.NamedTemporaryFile() as proposals:
        boxes, logits = rng.random((size, 20, 4), np.float32), rng.random((size, 20), np.float32)
        pickle.dump({"ids": [*range(size)], "boxes": [*boxes], "objectness_logits": [*logits]}, proposals)
        proposals.flush()
        calls = (
            lambda: epoch(shuffled()),
            lambda: epoch(samplers.RandomSubsetTrainingSampler(size, 0.5)),
            lambda: epoch(samplers.RepeatFactorTrainingSampler(factors, seed=0)),
            lambda: samplers.RepeatFactorTrainingSampler.repeat_factors_from_category_frequency(
                records, 0.01
            ),
            lambda: epoch(samplers.InferenceSampler(size)),
            lambda: epoch(samplers.GroupedBatchSampler(shuffled(), groups, 16), size // 16),
            lambda: epoch(data.common.AspectRatioGroupedDataset(records, 16)),
            lambda: data.DatasetFromList(records, copy=False),
            lambda: epoch(map(dataset.__getitem__, range(size))),
            lambda: epoch(data.ToIterableDataset(records, shuffled())),
            # Under NumPy 2, Detectron2 0.6 silently skips its consistency check, so neither runs one.
            lambda: data.get_detection_dataset_dicts("parts", check_consistency=False),
            lambda: data.build.filter_images_with_few_keypoints(records, 20),
            lambda: data.load_proposals_into_dataset(records, proposals.name),
        )
        times = {name: best_time(call, 0.1).seconds for name, call in zip(PARTS, calls, strict=True)}
    print(json.dumps({"seconds": sum(times.values()), **times}))


if __name__ == "__main__":
    main(*sys.argv[1:])
