import copy
import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import numpy as np
import pytest
import torch
from PIL import Image

from toolkit.data import DatasetMapper, ImageCache, build_detection_test_loader, build_detection_train_loader
from toolkit.data import detection_utils as utils
from toolkit.data import transforms as T
from toolkit.data.loading import shared_memory
from toolkit.io import images
from toolkit.io.pixel_rules import PixelRules
from toolkit.utils.errors import InputError


@pytest.fixture
def records(tmp_path):
    rng, made = np.random.default_rng(0), []
    for number, ending in enumerate(["jpg", "jpg", "jpg", "png"] * 2):
        paths = str(tmp_path / f"{number}.{ending}"), str(tmp_path / f"{number}-labels.png")
        Image.fromarray(rng.integers(0, 256, (90, 121, 3), np.uint8)).save(paths[0])
        Image.fromarray(rng.integers(0, 999, (90, 121), np.uint16)).save(paths[1])
        made.append({"file_name": paths[0], "sem_seg_file_name": paths[1], "height": 90, "width": 121})
    return made


@pytest.fixture
def decodes(monkeypatch):
    """The names of the files that this process decodes."""
    names, decode = [], images._decode
    monkeypatch.setattr(images, "_decode", lambda *args: names.append(args[1]) or decode(*args))
    return names


def samples(records, passes, **options):
    steps = [
        T.ResizeShortestEdge((10, 20, 40, 80), sample_style="choice"),
        T.RandomCrop("relative", (0.4, 1)),
    ]
    mapper = DatasetMapper(True, augmentations=steps, image_format="BGR")
    loader = build_detection_train_loader(records, mapper=mapper, total_batch_size=8, seed=0, **options)
    batches = list(islice(loader, passes))
    return [sample[key] for batch in batches for sample in batch for key in ("image", "sem_seg")]


def same(ours, theirs):
    return all(torch.equal(a, b) for a, b in zip(ours, theirs, strict=True))


@pytest.mark.parametrize("size", ["100kB", "10MB"])
def test_results_are_the_same_and_the_bound_holds(records, size):
    cache = ImageCache(size)
    assert same(samples(records, 4, image_cache=cache), samples(records, 4))
    assert 50_000 < os.fstat(cache._file.fd).st_size <= cache.used <= cache.size


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_workers_share_it_with_each_other_and_their_parent(records, decodes, start):
    cache = ImageCache("10MB")
    workers = {"num_workers": 2 if start == "fork" else 1, "multiprocessing_context": start}
    from_workers = samples(records, 3, image_cache=cache, **workers)
    assert same(samples(records, 3, image_cache=cache), from_workers)
    assert not decodes
    assert same(samples(records, 3), from_workers)


def test_one_pass_prepares_every_size_that_has_been_asked_for(records, decodes):
    cache = ImageCache("10MB")
    small, large = (
        cache.around(DatasetMapper(True, augmentations=[T.Resize(side)], image_format="RGB"))
        for side in (20, 40)
    )
    small(records[0]), large(records[1]), small(records[2])
    decodes.clear()
    small(records[1]), large(records[2])
    assert not decodes


def test_a_changed_file_is_not_served(tmp_path):
    path, read = tmp_path / "a.bmp", ImageCache("1MB").around(utils.read_image)
    for value in range(3):
        Image.new("L", (9, 9), value).save(path)
        os.utime(path, (0, 0))
        assert (read(path) == value).all()
    path.unlink()
    with pytest.raises(FileNotFoundError):
        read(path)


def test_each_way_of_reading_is_kept_apart_and_callers_may_write(records, decodes):
    def mapper(record):
        ways = [{"format": "RGB"}, {"format": "BGR"}, {"format": "L"}, {"format": "YUV-BT.601"}]
        found = [utils.read_image(record["file_name"], **way) for way in ways]
        for high in (999, 5000):
            rules = PixelRules((0, high))
            found.append(utils.read_image(record["sem_seg_file_name"], "RGB", rules=rules))
        copies = [torch.tensor(each) for each in found]
        for each in found:
            each[...] = 0
        return copies

    expected = mapper(records[0])
    decodes.clear()
    for [found] in build_detection_test_loader(records[:1] * 3, mapper=mapper, image_cache="1MB"):
        assert same(found, expected)
    assert len(decodes) == 5


def test_threads_and_chains_of_entries():
    cache = ImageCache("1MB")

    def check(number):
        pixels = np.full((1 + number % 5, 7), number, np.int32)
        return np.array_equal(cache.fetch(str(number).encode(), lambda _: pixels), pixels)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(check, [*range(200)] * 2))
    assert all(cache.fetch(str(number).encode(), None)[0, 0] == number for number in range(200))


@pytest.mark.parametrize("has_memfd", [True, False])
def test_its_file_has_no_name_and_closes_with_it(records, monkeypatch, has_memfd):
    if not has_memfd:
        monkeypatch.setattr(shared_memory, "_libc", object())
    cache = ImageCache("1MB")
    first, second = (cache.around(utils.read_image)(records[0]["file_name"]) for _ in range(2))
    assert np.array_equal(first, second)
    assert cache.used > first.nbytes
    descriptor = cache._file.fd
    assert os.fstat(descriptor).st_nlink == 0
    del cache
    with pytest.raises(OSError, match="Bad file"):
        os.fstat(descriptor)


def test_a_full_disk_only_stops_it_from_keeping(records, monkeypatch):
    def no_room(*args):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "pwritev", no_room)
    assert same(samples(records, 2, image_cache="10MB"), samples(records, 2))


def test_a_mapper_keeps_its_attributes():
    mapper = ImageCache("1MB").around(DatasetMapper(True, augmentations=[], image_format="L"))
    assert pickle.loads(pickle.dumps(mapper)).image_format == "L"


def test_copies(records):
    cache = ImageCache("1 MiB")
    cache.around(utils.read_image)(records[0]["file_name"])
    assert copy.deepcopy(cache) is cache
    stored = pickle.loads(pickle.dumps(cache))
    assert (stored.size, stored.used) == (1 << 20, ImageCache(1 << 20).used)


@pytest.mark.parametrize("size", [True, -1, 8, "ram", "8 GBs", float("inf")])
def test_a_size_that_makes_no_sense_is_refused(size):
    with pytest.raises(InputError, match='such as "8GB"'):
        build_detection_train_loader([{}], mapper=dict, total_batch_size=1, image_cache=size)
