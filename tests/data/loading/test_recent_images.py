import itertools
import multiprocessing
import os
import pickle
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from toolkit.data import DatasetMapper, ImageCache, Loader, MapDataset
from toolkit.data import transforms as T
from toolkit.data.image_cache import read_recent
from toolkit.data.loading.recent_images import RecentImages
from toolkit.data.sample_context import draw_record
from toolkit.data.transforms.fusion import decoded
from toolkit.io import images


def picture(number):
    return np.full((20 + number % 7, 30, 3)[: 2 + number % 2], number, (np.uint8, np.int32)[number % 3 == 0])


def misses(ring, numbers):
    missed = []
    for number in numbers:
        ring.count_sample()
        found = ring.fetch(b"%d" % number, lambda _, n=number: missed.append(n) or picture(n))
        np.testing.assert_array_equal(found, picture(number), strict=True)
        found[...] = 0
    return missed


@pytest.mark.parametrize("limits", [(10,), (1000, 20_000)])
def test_it_keeps_the_newest_within_its_limits(limits):
    ring = RecentImages(*limits)
    ring.is_used = True
    assert misses(ring, range(100)) == [*range(100)]
    assert misses(ring, [99, 98, 97, 5]) == [5]


@pytest.mark.parametrize("others", [0, 50])
def test_a_lent_image_gives_its_pixels_even_after_it_has_left(others):
    ring, decodes = RecentImages(1000, 20_000), []
    image = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)
    _, lent = (ring.lend(b"image", lambda: decodes.append(None) or image.copy()) for _ in range(2))
    misses(ring, range(others))
    part = lent[2:, ::-1][:9, 4:]
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(part)), image[2:, ::-1][:9, 4:], strict=True)
    assert part.shape == (9, 26, 3) and len(decodes) == 1 + bool(others)


def test_an_image_larger_than_the_ring_is_not_kept():
    assert misses(RecentImages(10, 500), [1, 1]) == [1, 1]


def test_processes_that_overtake_each_other_get_the_right_pixels():
    ring, fork = RecentImages(1000, 20_000), multiprocessing.get_context("fork")
    orders = np.random.default_rng(0).integers(0, 14, (3, 1000)).tolist()
    processes = [fork.Process(target=misses, args=(ring, order)) for order in orders]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0, 0, 0]


def finds_in_ring(record):
    """A mapper that reads a partner's picture and its own, and says which it had to decode."""
    numbers, missed = (draw_record()["id"], record["id"]), []
    for number in numbers:
        found = decoded(read_recent(lambda n=number: missed.append(n) or picture(n), number))
        np.testing.assert_array_equal(found, picture(number), strict=True)
    return {"decoded": missed, "process": os.getpid()}


def test_spawned_workers_share_the_ring():
    dataset = MapDataset([{"id": number} for number in range(240)], finds_in_ring)
    loader = Loader(dataset, batch_size=4, seed=0, num_workers=2, multiprocessing_context="spawn")
    samples = list(itertools.chain(*loader))
    assert len({sample["process"] for sample in samples} - {os.getpid()}) == 2
    # With a ring each, they would decode about 360. Both may miss one picture at the same moment.
    assert 240 <= sum(len(sample["decoded"]) for sample in samples) < 280


@pytest.mark.parametrize(("sized", "cache"), [(True, None), (False, None), (False, "70KB")])
def test_a_mosaic_takes_one_decode_and_gives_the_same_pixels(tmp_path, monkeypatch, sized, cache):
    records, rng = [], np.random.default_rng(0)
    for number in range(40):
        Image.fromarray(rng.integers(0, 256, (48, 64, 3), np.uint8)).save(path := tmp_path / f"{number}.jpg")
        records.append({"file_name": str(path), **({"height": 48, "width": 64} if sized else {})})

    def mosaics(**workers):
        mapper = DatasetMapper(True, augmentations=[T.Mosaic(32)], image_format="RGB")
        mapper = ImageCache(cache).around(mapper) if cache else mapper
        loader = Loader(MapDataset(records, mapper), batch_size=4, seed=0, **workers)
        return np.stack([sample["image"] for sample in itertools.chain(*loader)])

    shared, decodes, decode = mosaics(num_workers=2), [], images.read_pixels

    def counted(*args, **kwargs):
        decodes.append(None)
        return decode(*args, **kwargs)

    def numbered(key, digest_size, salt):
        """Two real hashes of temporary paths share a slot in one run of a hundred, which costs decodes."""
        number = numbers.setdefault((key, salt), len(numbers))
        return SimpleNamespace(digest=lambda: number.to_bytes(digest_size, "little"))

    numbers = {}
    monkeypatch.setattr(f"{RecentImages.__module__}.hashlib", SimpleNamespace(blake2b=numbered))
    monkeypatch.setattr(images, "read_pixels", counted)
    np.testing.assert_array_equal(mosaics(), shared)
    # The first image is read before the loader knows that it will be wanted again.
    assert len(decodes) <= len(records) + 1
    monkeypatch.setattr(RecentImages, "_keep", lambda *_: None)
    np.testing.assert_array_equal(mosaics(), shared)
    assert len(decodes) > 2.5 * len(records)
