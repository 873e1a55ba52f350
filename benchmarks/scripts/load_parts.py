"""The samplers and dataset wrappers that have one name in toolkit and in Detectron2."""

import pickle
import tempfile
from collections import deque
from functools import lru_cache
from importlib import import_module
from itertools import islice

import numpy as np
import torch

SEED = 7
PARTS = (
    "TrainingSampler",
    "RandomSubsetTrainingSampler",
    "RepeatFactorTrainingSampler",
    "repeat_factors_from_category_frequency",
    "GroupedBatchSampler",
    "AspectRatioGroupedDataset",
    "DatasetFromList, build",
    "DatasetFromList, read",
    "MapDataset",
    "ToIterableDataset",
    "get_detection_dataset_dicts on a list",
    "filter_images_with_few_keypoints",
    "load_proposals_into_dataset",
)


@lru_cache(1)
def make_records(size):
    rng = np.random.default_rng(SEED)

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


def proposal_file(size):
    rng, file = np.random.default_rng(SEED), tempfile.NamedTemporaryFile()  # noqa: SIM115 (ends with the call)
    boxes, logits = rng.random((size, 20, 4), np.float32), rng.random((size, 20), np.float32)
    pickle.dump({"ids": [*range(size)], "boxes": [*boxes], "objectness_logits": [*logits]}, file)
    file.flush()
    return file


def skipping(library, size, batches):
    """The least that users of a loader that cannot resume can do: draw its batches of indices again."""
    samplers, groups = import_module(f"{library}.data").samplers, np.minimum(np.arange(size) % 3, 1)

    def first_batch():
        plan = samplers.GroupedBatchSampler(samplers.TrainingSampler(size, seed=0), groups, 16)
        return next(islice(plan, batches, None))

    return first_batch


def part(library, name, size):
    """The call that runs one epoch of a sampler or a dataset, or one pass over its records."""
    data, rng, records = import_module(f"{library}.data"), np.random.default_rng(SEED), make_records(size)
    samplers, repeating = data.samplers, data.samplers.RepeatFactorTrainingSampler
    factors, groups = torch.from_numpy(1 + rng.exponential(0.2, size)).float(), rng.integers(2, size=size)
    dataset = name == "DatasetFromList, read" and data.DatasetFromList(records, copy=False)
    proposals = name == "load_proposals_into_dataset" and proposal_file(size)
    data.DatasetCatalog.pop("parts", None)
    data.DatasetCatalog.register("parts", lambda: records)

    def epoch(items, length=size):
        deque(islice(items, length), 0)

    def shuffled():
        return samplers.TrainingSampler(size, seed=0)

    calls = (
        lambda: epoch(shuffled()),
        lambda: epoch(samplers.RandomSubsetTrainingSampler(size, 0.5)),
        lambda: epoch(repeating(factors, seed=0)),
        lambda: repeating.repeat_factors_from_category_frequency(records, 0.01),
        lambda: epoch(samplers.GroupedBatchSampler(shuffled(), groups, 16), size // 16),
        lambda: epoch(data.common.AspectRatioGroupedDataset(records, 16)),
        lambda: data.DatasetFromList(records, copy=False),
        lambda: epoch(map(dataset.__getitem__, range(size))),
        lambda: epoch(map(data.MapDataset(records, dict).__getitem__, range(size))),
        lambda: epoch(data.ToIterableDataset(records, shuffled())),
        # Under NumPy 2, Detectron2 0.6 silently skips its consistency check, so neither runs one.
        lambda: data.get_detection_dataset_dicts("parts", check_consistency=False),
        lambda: data.build.filter_images_with_few_keypoints(records, 20),
        lambda: data.load_proposals_into_dataset(records, proposals.name),
    )
    return calls[PARTS.index(name)]
