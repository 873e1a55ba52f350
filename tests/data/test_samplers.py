from collections import Counter
from itertools import islice

import numpy as np
import pytest

from tests.processes import printed_json
from toolkit.data import samplers
from toolkit.utils import comm
from toolkit.utils.errors import InputError

ENDLESS = [
    "samplers.TrainingSampler(11, seed=3)",
    "samplers.TrainingSampler(2, shuffle=False, seed=3)",
    "samplers.RandomSubsetTrainingSampler(20, 0.35, seed_shuffle=1, seed_subset=2)",
    "samplers.RepeatFactorTrainingSampler(torch.tensor([1, 2.5, 0.2, 1.7]), seed=4)",
]
MIXED = "samplers.WeightedMixSampler([5, 3], [1, 2], seed=1)"
RECORDS = [{"annotations": [{"category_id": c} for c in ids]} for ids in ([0, 0], [0, 7], [0], [0, 3], [3])]


def first(sampler, count=60):
    return list(islice(sampler, count))


def build(expression):
    import torch

    return eval(expression, {"samplers": samplers, "torch": torch})


@pytest.fixture
def on_ranks(monkeypatch):
    def run(world_size, make):
        made = []
        for rank in range(world_size):
            with monkeypatch.context() as patch:
                patch.setattr(comm, "get_rank", lambda rank=rank: rank)
                patch.setattr(comm, "get_world_size", lambda: world_size)
                patch.setattr(comm, "shared_random_seed", lambda: 9)
                patch.setattr(comm, "all_gather", lambda value: [value] * world_size)
                made.append(make())
        return made

    return run


def test_streams_and_factors_equal_detectron2s(detectron2_python):
    script = f"""
import itertools, json, torch
from detectron2.data import samplers
streams = [[int(i) for i in itertools.islice(eval(e), 60)] for e in {ENDLESS}]
factors = samplers.RepeatFactorTrainingSampler.repeat_factors_from_category_frequency({RECORDS}, 0.7)
groups = samplers.GroupedBatchSampler(samplers.InferenceSampler(20), [i % 3 for i in range(20)], 3)
print(json.dumps([streams, factors.tolist(), list(iter(groups))]))
"""
    streams, factors, groups = printed_json(detectron2_python, "-c", script)
    assert [first(build(expression)) for expression in ENDLESS] == streams
    ours = samplers.RepeatFactorTrainingSampler.repeat_factors_from_category_frequency(RECORDS, 0.7)
    assert ours.tolist() == factors
    assert list(samplers.GroupedBatchSampler(range(20), [i % 3 for i in range(20)], 3)) == groups


@pytest.mark.parametrize("expression", [*ENDLESS, MIXED])
def test_ranks_take_turns_on_one_stream(expression, on_ranks):
    whole = first(build(expression), 9000)
    sampler = build(expression)
    assert on_ranks(3, lambda: first(sampler, 3000)) == [whole[rank::3] for rank in range(3)]
    assert {type(index) for index in whole} == {int}


def test_each_round_of_the_training_sampler_is_a_new_permutation():
    rounds = np.reshape(first(samplers.TrainingSampler(20, seed=0)), (3, 20))
    assert (np.sort(rounds) == np.arange(20)).all()
    assert len({tuple(order) for order in rounds}) == 3


def test_the_subset_is_fixed():
    counts = Counter(first(samplers.RandomSubsetTrainingSampler(100, 0.1), 70))
    assert list(counts.values()) == [7] * 10


def test_repeat_factors():
    compute = samplers.RepeatFactorTrainingSampler.repeat_factors_from_category_frequency
    records = [*RECORDS, {"annotations": []}, {}, {}, {}, {}]
    assert compute(records, 0.4, sqrt=False).tolist() == pytest.approx([1, 4, 1, 2, 2, 1, 1, 1, 1, 1])
    assert compute(records, 0.4)[:4].tolist() == pytest.approx([1, 2, 1, 2**0.5])
    assert compute([{}], 0.4).tolist() == [1]
    counts = np.bincount(first(samplers.RepeatFactorTrainingSampler([1, 2.5, 0, 0.5], seed=0), 8000))
    assert counts == pytest.approx([2000, 5000, 0, 1000], rel=0.06)


def test_mixing_follows_the_weights_and_uses_each_dataset_up():
    indices = np.array(first(samplers.WeightedMixSampler([1000, 7, 5], [1, 3, 0], seed=0), 20_000))
    assert (indices < 1000).mean() == pytest.approx(0.25, abs=0.02)
    counts = np.bincount(indices)
    assert len(counts) == 1007
    assert np.ptp(counts[:1000]) <= 1
    assert np.ptp(counts[1000:]) <= 1


@pytest.mark.parametrize("size", [1, 4, 10, 12])
def test_finite_samplers_cover_the_dataset(size, on_ranks):
    def shares_of(sampler):
        shares = on_ranks(4, lambda: (len(sampler), list(sampler)))
        assert all(length == len(share) for length, share in shares)
        return [share for _, share in shares]

    shares = shares_of(samplers.InferenceSampler(size))
    assert [index for share in shares for index in share] == list(range(size))
    assert np.ptp([len(share) for share in shares]) <= 1
    exact = shares_of(samplers.DefaultSampler(range(size), round_up=False))
    assert sorted(index for share in exact for index in share) == list(range(size))
    even = shares_of(samplers.DefaultSampler(range(size)))
    assert {index for share in even for index in share} == set(range(size))
    assert {len(share) for share in even} == {-(-size // 4)}


def test_neighbouring_seeds_share_no_epoch():
    orders = set()
    for seed, epoch in np.ndindex(3, 3):
        sampler = samplers.DefaultSampler(range(30), seed=seed)
        sampler.set_epoch(epoch)
        orders.add(tuple(sampler))
    assert len(orders) == 9
    assert list(samplers.DefaultSampler(range(5), shuffle=False)) == [0, 1, 2, 3, 4]


def test_grouped_batches():
    assert list(samplers.GroupedBatchSampler(range(7), list("abaabba"), 2)) == [[0, 2], [1, 4], [3, 6]]


@pytest.mark.parametrize(
    "expression",
    [
        "samplers.TrainingSampler(0)",
        "samplers.InferenceSampler(-1)",
        "samplers.RandomSubsetTrainingSampler(5, 0.1)",
        "samplers.RandomSubsetTrainingSampler(5, 1.5)",
        "samplers.RepeatFactorTrainingSampler([0, 0])",
        "samplers.RepeatFactorTrainingSampler([1, float('nan')])",
        "samplers.WeightedMixSampler([1, 2], [1])",
        "samplers.WeightedMixSampler([1, 2], [1, -1])",
        "samplers.GroupedBatchSampler(range(2), [[0, 1]], 1)",
    ],
)
def test_bad_arguments(expression):
    with pytest.raises(InputError):
        build(expression)
