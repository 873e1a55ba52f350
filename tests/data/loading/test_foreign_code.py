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
from torch.utils.data import ConcatDataset, IterableDataset, default_collate, get_worker_info

from tests.data.loading.support import Stream, records
from toolkit.data import Loader, MapDataset
from toolkit.data.loading.pinning import pin
from toolkit.data.records.statistics import LANDSCAPE, UPRIGHT
from toolkit.data.samplers import RepeatFactorTrainingSampler, TrainingSampler, repeatable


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


class Inheriting(TrainingSampler):
    pass


class Declaring:
    @repeatable
    def __iter__(self):
        return itertools.cycle(range(10))


@pytest.mark.parametrize("build", [lambda: Inheriting(10, seed=1), Declaring])
def test_a_repeatable_endless_sampler_goes_on_when_iterated_again(build):
    loader, unbroken = (Loader(range(10), build(), 2, seed=0) for _ in range(2))
    assert take(loader, 2) + take(loader, 2) == take(unbroken, 4)


def test_a_subclass_with_its_own_order_is_seeded_like_any_other_sampler():
    class Drawing(TrainingSampler):
        def __iter__(self):
            return iter(np.random.permutation(100))

    first, second = (take(Loader(range(100), Drawing(100), 5, seed=0), 2) for _ in range(2))
    assert first == second


class Joined(ConcatDataset):
    pass


class Reversed(ConcatDataset):
    def __getitem__(self, index):
        return super().__getitem__(len(self) - 1 - index)


class Oriented(Reversed):
    image_orientations = (*[LANDSCAPE, LANDSCAPE, UPRIGHT] * 4,)


@pytest.mark.parametrize(("kind", "planned"), [(Joined, True), (Reversed, False), (Oriented, True)])
def test_batches_are_planned_where_the_orientations_are_declared_or_inherited(kind, planned):
    loader = Loader(kind([records(12)]), None, 2, aspect_ratio_grouping=True, seed=0)
    assert loader.state_dict()["layout"]["batches formed before loading"] == planned
    assert [len({sample["height"] for sample in batch}) for batch in loader] == [1] * 6


def test_pinning_looks_into_subclasses_of_list_and_tuple():
    class Pinnable:
        def pin_memory(self):
            return "pinned"

    for base in (list, tuple):
        kind = type("Views", (base,), {})
        pinned = pin(kind([Pinnable()]))
        assert (type(pinned), pinned[0]) == (kind, "pinned")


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
