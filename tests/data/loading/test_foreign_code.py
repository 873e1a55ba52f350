"""Samplers, streams and mappers as research projects write them for torch's DataLoader."""

import itertools
import logging
import multiprocessing
import os
import sys
import threading

import numpy as np
import pytest
import torch
from torch.utils.data import IterableDataset, default_collate, get_worker_info

from tests.data.loading.support import Stream
from toolkit.data import Loader, MapDataset
from toolkit.data.loading.transport import fingerprint
from toolkit.data.samplers import RepeatFactorTrainingSampler, TrainingSampler


def take(loader, count=None):
    return list(itertools.islice(loader, count))


class EndlessWithLength:
    def __init__(self, size):
        self.size = size

    def __len__(self):
        return self.size

    def __iter__(self):
        generator = np.random.default_rng(0)
        for _ in range(1000):
            yield from generator.permutation(self.size)
        raise RuntimeError("The loader tried to read an endless sampler to its end.")


@pytest.mark.parametrize(("size", "stop"), [(12, 2), (12, 3), (12, 7), (256, 64), (1026, 256)])
def test_an_endless_sampler_that_claims_a_length_resumes_exactly(size, stop):
    def build():
        return Loader(range(size), EndlessWithLength(size), 4, drop_last=True, seed=0)

    loader, resumed = build(), build()
    batches = iter(loader)
    take(batches, stop)
    resumed.load_state_dict(loader.state_dict())
    assert take(resumed, 5) == take(batches, 5)
    resumed.set_epoch(5)
    assert len(take(resumed, 1)) == 1


@pytest.mark.parametrize("size", [12, 256, 1026])
def test_the_last_batch_of_a_foreign_sampler_ends_its_epoch(size):
    loader = Loader(range(size), torch.utils.data.RandomSampler(range(size)), 4, drop_last=True, seed=0)
    take(loader, len(loader))
    assert (loader.state_dict()["epoch"], loader.state_dict()["batches"]) == (1, 0)


def test_a_sampler_that_keeps_its_generator_survives_a_dropped_iterator():
    class Cursor:
        indices = (index % 10 for index in itertools.count())

        def __iter__(self):
            return self.indices

    loader = Loader(range(10), Cursor(), 2, seed=0)
    assert [len(take(loader, 3)) for _ in range(2)] == [3, 3]


@pytest.mark.parametrize("attribute", ["epoch", "_epoch", "current_epoch"])
def test_an_epoch_that_was_told_to_the_sampler_is_not_undone(attribute):
    class Rolling:
        def __init__(self):
            self.set_epoch(0)

        def set_epoch(self, epoch):
            setattr(self, attribute, epoch)

        def __iter__(self):
            return iter([getattr(self, attribute)])

    loader = Loader(range(10), Rolling(), seed=0)
    loader.sampler.set_epoch(5)
    assert [take(loader), take(loader)] == [[[5]], [[6]]]


@pytest.mark.parametrize(
    ("base", "hook"),
    [(TrainingSampler, "_infinite_indices"), (RepeatFactorTrainingSampler, "_get_epoch_indices")],
)
def test_overriding_a_private_method_of_detectron2_is_not_ignored(base, hook):
    with pytest.raises(TypeError, match=f"{hook}.*__iter__"):
        type("Mine", (base,), {hook: lambda self: [0]})
    mine = type("Mine", (base,), {hook: lambda self: [0], "__iter__": lambda self: iter([7])})
    assert list(mine(3 if base is TrainingSampler else [1.0], seed=0)) == [7]


@pytest.mark.parametrize("workers", [0, 2])
def test_a_stream_may_reuse_its_record_and_its_buffer(workers):
    class Frames(IterableDataset):
        def __iter__(self):
            record = {"frame": np.empty((200, 200), np.uint8)}
            for record["id"] in range(6):
                record["frame"][:] = record["id"]
                yield record

    dataset = MapDataset(Frames(), lambda record: (record["id"], int(record["frame"].max())))
    loader = Loader(dataset, None, 3, num_workers=workers, seed=0)
    assert list(itertools.chain(*loader)) == [(i, i) for i in range(6)]


@pytest.mark.parametrize("workers", [0, 2])
def test_a_mapper_that_edits_in_place_leaves_the_records_of_a_stream(workers):
    def count(record):
        record["visits"].append(1)
        return len(record["visits"])

    loader = Loader(MapDataset(Stream([{"visits": []}]), count), num_workers=workers, seed=0)
    assert [take(loader), take(loader)] == [[[1]], [[1]]]


def test_a_record_that_cannot_be_pickled_is_mapped_as_it_is():
    loader = Loader(MapDataset(Stream([(n for n in (1, 2))]), sum), seed=0)
    assert take(loader) == [[3]]


def test_idle_workers_are_reported(caplog):
    with caplog.at_level(logging.WARNING):
        Loader(Stream([1]), num_workers=2, seed=0)
    assert "num_workers has no effect" in caplog.text


def test_equal_sets_have_one_fingerprint():
    # Between processes the order of a set of strings differs. These numbers collide, to the same effect.
    first, second, other = ({"tags": set(tags)} for tags in ([0, 8], [8, 0], [0]))
    assert list(first["tags"]) != list(second["tags"])
    assert fingerprint(first) == fingerprint(second) != fingerprint(other)


def test_a_mapper_knows_its_worker_and_torch_collates_without_dev_shm():
    def mapper(index):
        return torch.tensor([get_worker_info().id, get_worker_info().num_workers])

    def collate(samples):
        batch = default_collate(samples)
        return batch.tolist(), batch.is_shared()

    loader = Loader(MapDataset(range(3), mapper), num_workers=2, collate_fn=collate, seed=0)
    assert list(loader) == [([[0, 2]], False), ([[1, 2]], False), ([[0, 2]], False)]


def test_deep_prefetching_of_large_records_does_not_deadlock():
    # Both directions fill their socket unless one side always reads.
    loader = Loader(MapDataset(Stream(["x" * 30_000] * 100), str), num_workers=1, prefetch_factor=64, seed=0)
    batches = []
    reader = threading.Thread(target=batches.extend, args=[loader], daemon=True)
    reader.start()
    reader.join(120)
    assert len(batches) == 100


@pytest.mark.parametrize("workers", [0, 1])
def test_attributes_are_assigned_as_on_the_loader_of_torch(workers):
    loader = Loader(range(4), batch_size=2, num_workers=workers, seed=0)
    loader.collate_fn = sum
    assert list(loader) == [1, 5]
    for name in ("dataset", "sampler"):
        with pytest.raises(AttributeError):
            setattr(loader, name, range(2))


def test_a_forked_process_does_not_use_the_persistent_workers_of_its_parent():
    loader = Loader(MapDataset(range(1), lambda _: os.getppid()), num_workers=1, persistent_workers=True)
    loader.multiprocessing_context = context = multiprocessing.get_context("fork")
    assert list(loader) == [[os.getpid()]]
    child = context.Process(target=lambda: sys.exit(list(loader) != [[os.getpid()]]))
    child.start()
    child.join()
    assert child.exitcode == 0
    assert list(loader) == [[os.getpid()]]
    loader.close()
