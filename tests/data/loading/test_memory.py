import collections
import gc
import itertools
import multiprocessing
import os
import resource
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
import torch

from tests.data.loading.support import endless_loader, records, summary, take
from toolkit.data import DatasetFromList, Loader, MapDataset
from toolkit.data.loading import loader as loader_module
from toolkit.data.loading import shared_memory
from toolkit.data.loading.pinning import pinning_thread
from toolkit.data.samplers import TrainingSampler
from toolkit.structures import Boxes, Instances
from toolkit.utils import buffers

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def shared_files():
    """The loaders' open files, by inode."""
    paths = [entry.path for entry in os.scandir("/proc/self/fd")]
    ours = [path for path in paths if os.path.lexists(path) and "toolkit-loader" in os.readlink(path)]
    return {os.stat(path).st_ino: path for path in ours}


def filled(index, size=40_000):
    array = buffers.empty((size,), np.uint8)
    array[:] = index % 251
    return torch.from_numpy(array)


def holds(tensor, index):
    return bool((np.asarray(tensor) == index % 251).all())


def numbered(mapper, count, batch_size=1, **options):
    return Loader(MapDataset(range(count), mapper), None, batch_size, **{"num_workers": 1, **options})


def test_kept_batches_are_never_overwritten():
    expected = take(endless_loader(), 60)
    loader = endless_loader(num_workers=2)
    cycle = [iter(loader)]
    cycle.append(cycle)
    kept = {number: batch for number, batch in zip(range(60), cycle[0], strict=False) if number % 7 == 0}
    del loader, cycle
    gc.collect()
    assert {number: summary(batch) for number, batch in kept.items()} == {n: expected[n] for n in kept}


@pytest.mark.parametrize(
    "view", [lambda t: t[5:], torch.Tensor.numpy, lambda t: memoryview(t.numpy()[::2]), torch.Tensor.detach]
)
def test_any_view_keeps_its_memory(view):
    kept = {
        i: view(batch[0]) for i, batch in enumerate(numbered(filled, 60, prefetch_factor=1)) if i % 9 == 0
    }
    assert all(holds(value, i) for i, value in kept.items())


def test_a_mapper_may_reuse_or_repeat_its_arrays():
    scratch = []

    def mapper(index):
        if not scratch:
            scratch.append(filled(0))
        fresh = filled(index)
        return scratch[0].fill_(index), fresh, fresh.view(2, -1), fresh[:35_000], fresh[1:]

    samples = [batch[0] for batch in numbered(mapper, 20)]
    assert all(holds(tensor, i) for i, sample in enumerate(samples) for tensor in sample)


@pytest.mark.parametrize("closes_descriptors", [False, True])
def test_a_forked_child_keeps_the_batch_that_it_was_given(closes_descriptors):
    context = multiprocessing.get_context("fork")
    ready, go = context.Event(), context.Event()

    def check(tensor):
        if closes_descriptors:
            os.closerange(3, 4096)
        ready.set()
        go.wait()
        os._exit(0 if holds(tensor, 1) else 1)

    batches = iter(numbered(filled, 40, prefetch_factor=1))
    next(batches)
    child = context.Process(target=check, args=(next(batches)[0],))
    child.start()
    ready.wait()
    collections.deque(batches, 0)
    assert shared_memory._children
    go.set()
    child.join()
    assert child.exitcode == 0
    shared_memory._forget_ended_children()
    assert not shared_memory._children


def test_the_pinning_thread_alone_is_limited_to_one_core():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    with pinning_thread() as thread, ThreadPoolExecutor(1) as later:
        counts = [pool.submit(torch.get_num_threads).result() for pool in (thread, later)]
    counts.append(torch.get_num_threads())
    torch.set_num_threads(before)
    assert counts == [1, 3, 3]


def test_values_arrive_as_they_left():
    class Local(collections.UserDict):
        pass

    def values(_):
        large = torch.arange(30_000).view(100, 300)
        return Local(
            tensors=[
                large,
                large.T,
                large[:0],
                large[0, 0],
                large.bfloat16(),
                large > 5,
                torch.ones(2).to_sparse(),
            ],
            leaf=torch.ones(2, requires_grad=True),
            arrays=[
                large.numpy().T,
                np.array(3),
                np.array(["a", None]),
                np.ones(9000, ">f8"),
                np.zeros(2, "i4,f4"),
            ],
            text="x" * 1_000_000,
        )

    ([got],), expected = numbered(values, 1), values(0)
    torch.testing.assert_close(got["tensors"], expected["tensors"], rtol=0, atol=0)
    for ours, theirs in zip(got["arrays"], expected["arrays"], strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)
        assert ours.flags.writeable
    assert type(got).__name__ == "Local"
    assert got["leaf"].requires_grad
    assert got["text"] == expected["text"]


def test_blocks_in_use_never_overlap(monkeypatch):
    monkeypatch.setattr(shared_memory, "_FIRST_MAPPING", 1 << 17)
    monkeypatch.setattr(shared_memory, "_SPARE_BYTES", 1 << 18)
    rng, file = np.random.default_rng(0), shared_memory.SharedFile()
    lender, lent = shared_memory.Lender(file), {}
    for step in range(3000):
        # Use rises and falls in waves.
        if not lent or rng.random() < (0.7 if step // 300 % 2 == 0 else 0.25):
            array = lender.allocate(int(rng.integers(1, 50_000)))
            array[:] = step % 251
            data = [array.data]
            del array
            [lent[step]] = lender.lend(data)
        else:
            index = rng.choice(list(lent))
            assert holds(file.view(lent[index]), index)
            lender.take_back([lent.pop(index)])
    assert file.size < 6_000_000


def test_arrays_larger_than_a_mapping(monkeypatch):
    monkeypatch.setattr(shared_memory, "_FIRST_MAPPING", 1 << 17)
    samples = [batch[0] for batch in numbered(lambda i: filled(i, 40_000 * (1 + i % 8)), 24)]
    assert all(holds(sample, i) for i, sample in enumerate(samples))


def test_5000_samples_can_be_kept_with_1024_descriptors():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, limits[1]))
    try:
        kept = [batch[0] for batch in numbered(filled, 5000, num_workers=2)]
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert all(holds(sample, i) for i, sample in enumerate(kept))


@linux_only
def test_batches_take_no_room_in_dev_shm():
    """So its size, 64 MB in a container by default, cannot matter."""
    [batch] = numbered(lambda i: filled(i, 1 << 20), 80, 80, collate_fn=torch.utils.data.default_collate)
    with open("/proc/self/maps") as maps:
        spans = [([int(end, 16) for end in line.split()[0].split("-")], line) for line in maps]
    [mapping] = [line for (start, end), line in spans if start <= batch.data_ptr() < end]
    assert "/memfd:toolkit-loader" in mapping
    assert batch.nbytes > 64 << 20
    assert holds(batch[79], 79)


@linux_only
def test_memory_of_dropped_samples_goes_back(monkeypatch):
    monkeypatch.setattr(shared_memory, "_SPARE_BYTES", 1 << 20)
    before = shared_files()
    batches = iter(numbered(filled, 1000))
    kept = list(itertools.islice(batches, 500))
    new = [path for inode, path in shared_files().items() if inode not in before]
    with open(max(new, key=os.path.getsize), "rb") as file:

        def samples_in_memory():
            return os.fstat(file.fileno()).st_blocks * 512 / 40_000

        assert samples_in_memory() >= 500
        del kept[20:]
        collections.deque(itertools.islice(batches, 30), 0)
        assert samples_in_memory() < 75
        del batches
        assert samples_in_memory() == pytest.approx(20, rel=0.1)
        del kept[1:]
        assert samples_in_memory() == pytest.approx(1, rel=0.1)
    assert holds(kept[0][0], 0)


@linux_only
@pytest.mark.parametrize("workers", [2, 3])
def test_the_batch_in_use_counts_as_prefetched(workers):
    before, size = shared_files(), 1 << 20
    batches = iter(numbered(lambda i: filled(i, size), 100, num_workers=workers, prefetch_factor=2))
    for index, [sample] in zip(range(40), batches, strict=False):
        assert holds(sample, index)
    files = [path for inode, path in shared_files().items() if inode not in before]
    assert sum(os.stat(path).st_blocks for path in files) * 512 // size == 2 * workers


@linux_only
def test_worker_memory_is_flat_over_100000_samples():
    dataset = DatasetFromList([{**record, "text": f"{record['id']:300}"} for record in records(100_000)])

    def mapper(record):
        return os.getpid(), filled(record["id"]) if record["id"] % 8 == 0 else None

    loader = Loader(MapDataset(dataset, mapper), TrainingSampler(100_000), 250, num_workers=1, seed=0)
    sizes = []
    for number, batch in zip(range(1, 401), loader, strict=False):
        if number in (40, 400):
            sizes.append(psutil.Process(batch[0][0]).memory_full_info().uss)
    # Reading a plain list would copy 60 MB of the parent's pages.
    assert sizes[1] - sizes[0] < 4_000_000


@pytest.mark.parametrize("method", ["fork", "forkserver"])
@linux_only
def test_workers_share_the_records(method):
    multiprocessing.set_forkserver_preload(["tests.data.loading.support"])

    def private_bytes(record_size):
        dataset = MapDataset(
            DatasetFromList([bytes([i]) * record_size for i in range(100)]), lambda _: os.getpid()
        )
        # Each batch reads all the records.
        batches = iter(
            Loader(dataset, TrainingSampler(100), 100, num_workers=2, multiprocessing_context=method)
        )
        first, second = next(batches)[0], next(batches)[0]
        assert first != second
        return psutil.Process(first).memory_full_info().uss

    assert private_bytes(1_000_000) - private_bytes(1) < 20_000_000


def detection(index):
    instances = Instances((8, 8), gt_boxes=Boxes(torch.ones(2, 4)), gt_classes=torch.tensor([index, 0]))
    return {"image": filled(index), "instances": instances, "name": "a"}


def pinned_tensors(sample):
    return sample["image"], sample["instances"].gt_boxes.tensor, sample["instances"].gt_classes


@pytest.mark.parametrize("workers", [0, 1])
def test_pin_memory(workers, monkeypatch):
    if not loader_module.can_pin():
        # Without a GPU, a marked copy stands in for a pinned tensor.
        def pin_memory(tensor):
            copy = tensor.clone()
            copy.is_pinned = lambda: True
            return copy

        monkeypatch.setattr(torch.Tensor, "pin_memory", pin_memory)
        monkeypatch.setattr(loader_module, "can_pin", lambda: True)
        monkeypatch.setattr(torch.accelerator, "current_device_index", lambda: 0)
        monkeypatch.setattr(torch.accelerator, "set_device_index", lambda _: None)
    loader = numbered(detection, 5, num_workers=workers, pin_memory=True)
    for index, [sample] in enumerate(loader):
        assert all(tensor.is_pinned() for tensor in pinned_tensors(sample))
        assert holds(sample["image"], index)
        assert sample["name"] == "a"
        assert loader.state_dict()["batches"] == (index + 1) % 5
    assert index == 4


def test_pin_memory_without_an_accelerator_only_warns(monkeypatch, caplog):
    monkeypatch.setattr(loader_module, "can_pin", lambda: False)
    assert len(list(numbered(detection, 3, num_workers=0, pin_memory=True))) == 3
    assert "no effect" in caplog.text
