"""States that release 0.1.0 saved after five batches, with a digest of the eight that it gave next."""

import hashlib
import json
from pathlib import Path

import pytest
from torch.utils.data import ConcatDataset

from tests.data.loading.support import take
from tests.data.loading.test_determinism import PIPELINES, mapped, passes
from toolkit.data import Loader
from toolkit.data.samplers import TrainingSampler


class Joined(ConcatDataset):
    pass


class Inheriting(TrainingSampler):
    pass


STORED = PIPELINES | {
    "a dataset's subclass": lambda: (Joined([mapped()]), TrainingSampler(23)),
    "a sampler's subclass": lambda: (mapped(), Inheriting(23)),
}


def build(name):
    return Loader(*STORED[name](), 4, aspect_ratio_grouping=True)


def digest(batches):
    return hashlib.sha256(repr(take(batches, 8)).encode()).hexdigest()[:16]


@pytest.mark.parametrize("name", STORED)
def test_it_resumes_with_the_same_batches(name):
    stored = json.loads(Path(__file__).with_name("states_0.1.0.json").read_text())[name]
    loader = build(name)
    loader.load_state_dict(stored["state"])
    assert digest(passes(loader)) == stored["next"]
