import io
import logging
import multiprocessing
import pickle
import random

import numpy as np
import pytest
import torch
from torch.utils.data import RandomSampler, Subset

from tests.data.loading.support import ResumableStream, Stream, endless_loader, noisy, records, summary, take
from toolkit.data import DatasetFromList, Loader, MapDataset, ToIterableDataset
from toolkit.data.samplers import DefaultSampler, RepeatFactorTrainingSampler, TrainingSampler
from toolkit.utils.env import seed_all_rng
from toolkit.utils.errors import InputError


def through_a_checkpoint(state):
    file = io.BytesIO()
    torch.save(state, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
@pytest.mark.parametrize("workers", [1, 3])
def test_batches_do_not_depend_on_the_workers(method, workers):
    multiprocessing.set_forkserver_preload(["tests.data.loading.support"])
    offset = np.arange(10_000)

    def mapper(record):
        return noisy({**record, "id": record["id"] + int(offset[-1])})

    here = endless_loader(mapper)
    there = endless_loader(mapper, num_workers=workers, multiprocessing_context=method)
    assert take(there, 15) == take(here, 15)
    assert there.retries == here.retries > 0


def test_each_seed_and_position_has_its_own_random_numbers():
    batches = take(endless_loader(seed=0), 20) + take(endless_loader(seed=1), 20)
    numbers = [number for batch in batches for _, noise, _ in batch for number in noise]
    assert len(set(numbers)) == len(numbers)


def test_without_a_seed_the_global_generator_decides(caplog):
    def run(global_seed):
        seed_all_rng(global_seed)
        loader = endless_loader(seed=None)
        return loader.seed, take(loader, 3)

    with caplog.at_level(logging.INFO, "toolkit"):
        seed, batches = run(1)
    assert str(seed) in caplog.text
    assert (seed, batches) == run(1) != run(2)
    assert batches == take(endless_loader(seed=seed), 3)


@pytest.mark.parametrize("workers", [0, 1])
def test_iterating_leaves_the_global_generators_alone(workers):
    def draws(loader):
        seed_all_rng(3)
        np.random.randn()  # This leaves a second normal number waiting in the state.
        take(loader, 3)
        return np.random.randn(), np.random.rand(), random.random(), torch.rand(1).item()

    assert draws(endless_loader(sampler=RandomSampler(range(23)), num_workers=workers)) == draws([])
    assert draws(Loader(MapDataset(ResumableStream(records()), noisy), num_workers=workers)) == draws([])


def test_grouped_batches_have_one_orientation_even_after_retries():
    for batch in take(endless_loader(), 40):
        assert len({index % 3 == 0 for index, _, _ in batch}) == 1


def mapped():
    return MapDataset(DatasetFromList(records()), noisy)


def drawn(record):
    return (sample := noisy(record)) and {**sample, "id": (record["id"], record["drawn"])}


PIPELINES = {
    "endless": lambda: (mapped(), TrainingSampler(23)),
    "repeat factors": lambda: (mapped(), RepeatFactorTrainingSampler(torch.linspace(1, 2, 23))),
    "epochs": lambda: (mapped(), DefaultSampler(range(23))),
    "torch's sampler": lambda: (mapped(), RandomSampler(range(23))),
    "own generator": lambda: (mapped(), RandomSampler(range(23), generator=torch.Generator().manual_seed(1))),
    "sizes unknown": lambda: (Subset(mapped(), range(23)), TrainingSampler(23)),
    "to iterable": lambda: (MapDataset(ToIterableDataset(records(), TrainingSampler(23)), noisy), None),
    "finite iterable": lambda: (
        MapDataset(ToIterableDataset(records(), DefaultSampler(range(23))), noisy),
        None,
    ),
    "stream": lambda: (MapDataset(ResumableStream(records()), drawn), None),
}


def passes(loader):
    while True:
        yield from loader


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("name", PIPELINES)
def test_resuming_after_any_batch_continues_exactly(name, grouped):
    def build(**options):
        return Loader(*PIPELINES[name](), 4, aspect_ratio_grouping=grouped, **options)

    unbroken = build(num_workers=2, persistent_workers=True)
    states, batches = [unbroken.state_dict()], []
    for _, batch in zip(range(19), passes(unbroken), strict=False):
        batches.append(summary(batch))
        states.append(through_a_checkpoint(unbroken.state_dict()))
    unbroken.close()
    assert len({repr(batch) for batch in batches}) == 19
    for done, state in enumerate(states[:15]):
        resumed = build()
        resumed.load_state_dict(state)
        assert resumed.state_dict() == state
        assert take(passes(resumed), 5) == batches[done : done + 5]
        assert resumed.state_dict()["epoch"] == states[done + 5]["epoch"]


def test_resuming_loads_none_of_the_skipped_samples():
    loaded = []

    def mapper(record):
        loaded.append(record["id"])
        return record

    first, second = endless_loader(mapper), endless_loader(mapper)
    for _ in zip(range(50), first, strict=False):
        pass
    second.load_state_dict(first.state_dict())
    loaded.clear()
    batch = next(iter(second))
    assert loaded == [sample["id"] for sample in batch]


def test_an_endless_loader_goes_on_where_its_last_iterator_stopped():
    loader = endless_loader(num_workers=1)
    assert take(loader, 3) + take(loader, 3) == take(endless_loader(), 6)


def test_a_stream_with_a_state_loses_nothing_to_prefetching():
    loader = Loader(MapDataset(ResumableStream(records(9)), dict), num_workers=1)
    assert [next(iter(loader))[0]["id"] for _ in range(9)] == list(range(9))


def test_a_sampler_that_cannot_repeat_itself_can_be_iterated_twice():
    loader = endless_loader(sampler=iter(TrainingSampler(23, seed=0)))
    assert take(loader, 2) != take(loader, 2)


def test_a_loader_can_be_pickled_while_it_runs():
    loader = endless_loader(num_workers=1)
    batches = iter(loader)
    take(batches, 2)
    assert take(pickle.loads(pickle.dumps(loader)), 2) == take(batches, 2)


def test_epochs():
    def build():
        return Loader(mapped(), DefaultSampler(range(23)), 4, seed=1)

    loader = build()
    epochs = [take(loader) for _ in range(3)]
    assert len(loader) == 6
    assert [len(batch) for batch in epochs[0]] == [4, 4, 4, 4, 4, 3]
    assert epochs[0] != epochs[1] != epochs[2]
    loader.set_epoch(1)
    assert take(loader) == epochs[1]
    loader.sampler.set_epoch(0)
    assert take(loader, 2) == epochs[0][:2]
    state = loader.state_dict()
    assert take(loader) == epochs[1]
    for epoch, expected in [(0, epochs[0][2:]), (2, epochs[2])]:
        resumed = build()
        resumed.load_state_dict(state)
        resumed.set_epoch(epoch)
        assert take(resumed) == expected


def test_each_pass_of_a_test_loader_is_the_same():
    loader = Loader(MapDataset(records(), lambda _: np.random.rand()), training=False)
    next(iter(loader))
    assert list(loader) == list(loader)
    assert len(list(loader)) == 23


def test_a_test_loader_starts_its_stream_again_after_a_pass_that_was_cut_short():
    loader = Loader(MapDataset(ResumableStream(records(5)), lambda record: record["id"]), training=False)
    next(iter(loader))
    assert list(loader) == [[0], [1], [2], [3], [4]]


def test_a_stream_without_a_state_resumes_between_passes():
    first, second = (Loader(MapDataset(Stream(records()), noisy), None, 4) for _ in range(2))
    take(first)
    second.load_state_dict(first.state_dict())
    assert take(second) == take(first)


@pytest.mark.parametrize("name", PIPELINES)
def test_iterating_from_a_number(name):
    first, second = (Loader(*PIPELINES[name](), 4, seed=1, aspect_ratio_grouping=True) for _ in range(2))
    assert take(second.iterate_from(2), 2) == take(first, 4)[2:]
    assert second.state_dict() == first.state_dict()


def test_states_that_cannot_be_honoured_are_refused():
    loader = endless_loader(sampler=TrainingSampler(23, seed=1))
    take(loader, 2)
    state = loader.state_dict()
    with pytest.raises(InputError, match="format version 2"):
        loader.load_state_dict({**state, "version": 2})
    with pytest.raises(InputError, match="not a loader's state"):
        loader.load_state_dict({"model": {}})
    with pytest.raises(InputError, match="batch size 4, which is now 2"):
        endless_loader(batch_size=2).load_state_dict(state)
    other = endless_loader(sampler=TrainingSampler(23, seed=2))
    other.load_state_dict(state)
    with pytest.raises(InputError, match="does not repeat the order"):
        next(iter(other))
    stream = Loader(Stream(records()))
    next(iter(stream))
    with pytest.raises(InputError, match="cannot resume the stream Stream"):
        stream.load_state_dict(stream.state_dict())
