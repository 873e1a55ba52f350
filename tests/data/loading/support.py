"""Small datasets and mappers that workers can import under any start method."""

import itertools
import random

import numpy as np
import torch
from torch.utils.data import IterableDataset

from toolkit.data import DatasetFromList, Loader, MapDataset
from toolkit.data.samplers import TrainingSampler
from toolkit.utils import buffers


def records(count=23):
    return [
        {"file_name": f"{i}.jpg", "id": i, "width": 40, "height": 30 if i % 3 else 50} for i in range(count)
    ]


def noisy(record):
    """Draws from all three global generators, rejects some records, and returns a large image."""
    if random.random() < 0.1:
        return None
    image = buffers.empty((3, 128, 128), np.uint8)
    image[:] = np.random.randint(256)
    return {**record, "image": torch.from_numpy(image), "noise": (np.random.rand(), torch.rand(1).item())}


def endless_loader(mapper=noisy, batch_size=4, sampler=None, **options):
    dataset = MapDataset(DatasetFromList(records()), mapper)
    options = {"seed": 5, "aspect_ratio_grouping": True, **options}
    return Loader(dataset, sampler or TrainingSampler(len(dataset)), batch_size, **options)


def summary(batch):
    return [(sample["id"], sample["noise"], int(sample["image"].sum())) for sample in batch]


def take(loader, count=None):
    return [summary(batch) for batch in itertools.islice(loader, count)]


class Stream(IterableDataset):
    """Knows nothing of workers, ranks or resuming."""

    shards_itself = False

    def __init__(self, items):
        self.items = items

    def __iter__(self):
        return iter(self.items)


class ResumableStream(Stream):
    cursor = 0

    def __iter__(self):
        while self.cursor < len(self.items):
            self.cursor += 1
            yield {**self.items[self.cursor - 1], "drawn": np.random.rand()}
        self.cursor = 0

    def state_dict(self):
        return {"cursor": self.cursor}

    def load_state_dict(self, state):
        self.cursor = state["cursor"]
