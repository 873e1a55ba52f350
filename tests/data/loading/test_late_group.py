"""Loaders and samplers that are built before the process group, as each rank of a script builds them."""

import itertools
import pickle

import numpy as np
import pytest
import torch.distributed as dist
from torch.utils.data import DataLoader, DistributedSampler

from tests.data.loading.support import Stream
from tests.processes import on_ranks
from toolkit.data import Loader, ToIterableDataset, build_batch_data_loader, samplers
from toolkit.data import build_detection_test_loader as build_test
from toolkit.data import build_detection_train_loader as build_train
from toolkit.utils import comm
from toolkit.utils.errors import InputError

DATA = list(range(24))
SAMPLERS = {
    "training": lambda seed: samplers.TrainingSampler(24, seed=seed),
    "subset": lambda seed: samplers.RandomSubsetTrainingSampler(24, 1, seed_shuffle=0, seed_subset=seed),
    "repeat": lambda seed: samplers.RepeatFactorTrainingSampler([1] * 24, seed=seed),
    "mix": lambda seed: samplers.WeightedMixSampler([24], [1], seed=seed),
    "epoch": lambda seed: samplers.DefaultSampler(DATA, seed=seed),
}


class Shuffling(Stream):
    def __iter__(self):
        return iter(np.random.permutation(self.items).tolist())


def train(dataset=DATA, **options):
    return build_train(dataset, mapper=int, total_batch_size=8, aspect_ratio_grouping=False, **options)


def peeked():
    loader = train()
    next(iter(loader))
    return loader


BUILDERS = {
    "train": train,
    "peeked": peeked,
    "seed of its rank": lambda: train(seed=np.random.randint(99)),
    "stream": lambda: train(Shuffling(DATA), seed=np.random.randint(99)),
    "test": lambda: build_test(DATA, mapper=int, batch_size=4),
    "plain": lambda: Loader(DATA, batch_size=4),
    "for each rank": lambda: build_batch_data_loader(DATA, None, 0, single_gpu_batch_size=4),
    **{name: lambda make=make: train(sampler=make(None)) for name, make in SAMPLERS.items()},
    **{
        f"torch, {name}": lambda make=make: DataLoader(DATA, 4, sampler=make(None))
        for name, make in SAMPLERS.items()
    },
}


def refusal(loader):
    with pytest.raises(InputError) as caught:
        next(iter(loader))
    return str(caught.value)


def observe(built):
    rank = comm.get_rank()
    loaders, undivided, undeclared, loaded, in_worker = built[rank]
    # torch's workers can hang if they are forked just after a collective, so this comes first.
    refused_in_worker = refusal(in_worker)
    seen = {name: [[*map(int, b)] for b in itertools.islice(each, 3)] for name, each in loaders.items()}
    seen["lengths"] = len(loaders["test"]), len(loaders["epoch"]), loaders["train"].batch_size
    unequal = [train(sampler=make(42 + rank), seed=0) for make in SAMPLERS.values()]
    unequal += [make(42 + rank) for make in SAMPLERS.values()]
    unequal += [train(sampler=DistributedSampler(DATA, seed=rank), seed=0)]
    unequal += [samplers.TrainingSampler(24 + rank, seed=0)]
    seen["unequal"] = [*map(refusal, unequal)]
    seen["refused"] = [*map(refusal, [undivided, undeclared, loaded]), refused_in_worker]
    seen["pickled"] = pickle.dumps(samplers.InferenceSampler(24))
    return seen


@pytest.fixture(scope="module")
def ranks():
    assert not dist.is_initialized()
    built = []
    for rank in range(2):
        np.random.seed(rank)
        loaded = train()
        loaded.load_state_dict(peeked().state_dict())
        in_worker = DataLoader(ToIterableDataset(DATA, samplers.TrainingSampler(24)), num_workers=1)
        loaders = {name: build() for name, build in BUILDERS.items()}
        built.append((loaders, Loader(DATA, total_batch_size=3), train(iter(DATA)), loaded, in_worker))
    return on_ranks(2, observe, built)


@pytest.mark.parametrize("name", BUILDERS)
def test_the_shares_are_disjoint(ranks, name):
    assert sorted(np.ravel([seen[name] for seen in ranks])) == DATA


def test_sizes_follow_the_group(ranks):
    assert [seen["lengths"] for seen in ranks] == [(3, 3, 4)] * 2


def test_orders_that_differ_are_refused_on_every_rank(ranks):
    assert all("different orders" in message for seen in ranks for message in seen["unequal"])


def test_what_cannot_follow_the_group_is_refused(ranks):
    causes = [
        "multiple of the number of ranks",
        "shards_itself",
        "once the process group exists",
        "Give it one",
    ]
    assert all(cause in message for cause, message in zip(causes, ranks[1]["refused"], strict=True))


def test_a_sampler_keeps_its_rank_only_in_a_worker_without_a_group(ranks):
    sampler = pickle.loads(ranks[1]["pickled"])
    assert list(sampler) == DATA
    assert list(DataLoader(ToIterableDataset(DATA, sampler), None, num_workers=1)) == DATA[12:]
