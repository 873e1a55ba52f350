"""Generators that a dataset, mapper or collate function holds are seeded like the global ones."""

import functools
import os
import random

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset

from tests.data.loading.support import Stream
from toolkit.data import Loader, MapDataset

GLOBAL = np.random.default_rng(0)


class Slotted:
    __slots__ = ["generator"]


class Holder:
    of_the_class = random.Random(0)

    def __init__(self):
        self.nested = {"a": [np.random.default_rng(0), np.random.RandomState(0)]}
        self.slotted = Slotted()
        self.slotted.generator = torch.Generator()
        self.method = random.Random(0).random
        self.partial = functools.partial(np.random.Generator.random, np.random.Generator(np.random.Philox(0)))
        enclosed = random.Random(0)
        self.closure = lambda default=random.Random(0): (enclosed.random(), default.random())  # noqa: B008

    def __len__(self):
        return 6

    def __getitem__(self, index):
        numbers = [generator.random() for generator in (*self.nested["a"], self.of_the_class, GLOBAL)]
        numbers += [torch.rand(1, generator=self.slotted.generator, dtype=torch.float64).item()]
        return [*numbers, self.method(), self.partial(), *self.closure()]


def collating():
    generator = random.Random(0)
    return lambda samples: [[*sample, generator.random()] for sample in samples]


def two_epochs(dataset, **options):
    loader = Loader(dataset, batch_size=2, seed=1, collate_fn=collating(), **options)
    return [*loader, *loader]


@pytest.mark.parametrize(
    "build",
    [
        lambda: ConcatDataset([Holder()]),
        lambda: MapDataset(range(6), Holder().__getitem__),
        lambda: MapDataset(Stream(range(6)), Holder().__getitem__),
    ],
    ids=["dataset", "mapper", "stream"],
)
def test_nothing_repeats_and_workers_make_no_difference(build):
    here = two_epochs(build())
    assert len(set(np.ravel(here))) == np.size(here) == 120
    assert two_epochs(build(), num_workers=2) == here


def test_a_worker_that_is_not_forked_finds_the_same_generators():
    dataset = MapDataset(range(6), Holder().__getitem__)
    options = {"num_workers": 1, "multiprocessing_context": "forkserver", "persistent_workers": True}
    assert two_epochs(dataset, **options) == two_epochs(dataset)


def test_the_training_process_goes_on_with_its_own_numbers():
    holder = Holder()
    two_epochs(holder)
    assert holder[0][:2] == Holder()[0][:2]


def test_albumentations():
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
    import albumentations as A

    pipeline = A.Compose([A.OneOf([A.GaussNoise(p=1), A.RandomBrightnessContrast(p=1)], p=1)], seed=0)
    image = np.linspace(0.2, 0.8, 48, dtype=np.float32).reshape(4, 4, 3)
    dataset = MapDataset(range(6), lambda _: [float(pipeline(image=image)["image"].sum())])
    here = two_epochs(dataset)
    assert len(set(np.ravel(here))) == 24
    assert two_epochs(dataset, num_workers=2) == here
