"""Samplers that are told which images are fetched together."""

from itertools import islice

import numpy as np
import pytest

from toolkit.data import samplers
from toolkit.data.samplers.base import RankedSampler, SeededSampler

SIZE, LENGTH = 30_000, 20
# As in a zip, whose members lie in another order than their ids.
RUNS = np.random.default_rng(0).permutation(SIZE) // LENGTH
KINDS = {
    "default": lambda: samplers.DefaultSampler(range(SIZE), seed=0),
    "endless": lambda: samplers.TrainingSampler(SIZE, seed=0),
    "repeating": lambda: samplers.RepeatFactorTrainingSampler(np.ones(SIZE), seed=0),
    "mix": lambda: samplers.WeightedMixSampler([SIZE], [1], seed=0),
}


def share(sampler, count):
    sampler.offer_runs(RUNS)
    return np.array([*islice(sampler, count)])


@pytest.mark.parametrize("kind", KINDS)
def test_ranks_get_disjoint_runs_that_are_soon_over_and_well_mixed(monkeypatch, kind):
    monkeypatch.setattr(SeededSampler, "_agree_once", lambda _: None)
    shares = []
    for rank in range(3):
        monkeypatch.setattr(RankedSampler, "_group", lambda _, rank=rank: (rank, 3))
        shares.append(share(KINDS[kind](), SIZE // 3))
    assert sorted(np.concatenate(shares)) == [*range(SIZE)]
    assert sum(len({*RUNS[each]}) for each in shares) <= SIZE / LENGTH + 2
    runs = RUNS[shares[1]]
    assert max(np.ptp(np.flatnonzero(runs == run)) for run in {*runs}) < 70 * LENGTH
    assert np.mean([len({*batch}) for batch in runs.reshape(-1, 16)]) > 13


def test_each_round_has_another_order_of_runs_and_repeats_lie_apart():
    first, second = RUNS[share(KINDS["endless"](), 2 * SIZE)].reshape(2, -1)
    assert len({*first[:1000]} & {*second[:1000]}) < 20
    twice = share(samplers.RepeatFactorTrainingSampler(np.full(SIZE, 2), seed=0), 2 * SIZE)
    assert np.median(np.diff(twice.argsort(kind="stable").reshape(-1, 2))) > SIZE / 4
