"""The loader's promises, and what is fetched, where images lie behind a server."""

import itertools
import shutil
from collections import Counter
from pathlib import Path
from threading import get_ident

import pytest

from tests.annotations.files import write
from tests.io.remote.shards import COUNT, KINDS, jpeg, pack
from toolkit.annotations import read_dataset
from toolkit.cli import main
from toolkit.data import (
    DatasetMapper,
    build_detection_test_loader,
    build_detection_train_loader,
    get_detection_dataset_dicts,
)
from toolkit.data import transforms as T
from toolkit.data.datasets import register_dataset
from toolkit.data.loading.workers import WorkerPool
from toolkit.data.samplers import DefaultSampler
from toolkit.evaluation import COCOEvaluator
from toolkit.io import storage
from toolkit.io.archives.parquet import Parquet
from toolkit.io.headers import read_sizes

pytestmark = pytest.mark.usefixtures("clean_catalogs")


@pytest.fixture(autouse=True)
def small(server, monkeypatch):
    """Runs of about four images, and a window of three runs."""
    server.ranges = True
    monkeypatch.setattr("toolkit.io.archives.archive.RUN_BYTES", 4 * len(jpeg(0)))
    monkeypatch.setattr("toolkit.data.samplers.runs.RUNS_IN_WINDOW", 3)
    monkeypatch.setattr("toolkit.data.loading.ahead.SAMPLES_AHEAD", 4)


def records_of(kind, root, tmp_path):
    path = pack(kind, tmp_path)
    [name] = register_dataset("birds", f"{root}/{path}", f"{root}/loose/images" if kind == "loose" else None)
    return get_detection_dataset_dicts(name)


def contents(record):
    return record["image_id"] - 1, storage.read_bytes(record["file_name"])


def one_pass(records, mapper=contents, **options):
    sampler = DefaultSampler(records, seed=1)
    return build_detection_train_loader(
        records, mapper=mapper, sampler=sampler, total_batch_size=4, seed=0, **options
    )


def images_sent(server):
    """How often the middle of each image was sent. Zip and Snappy leave noise nearly as it is."""
    parts = [path.read_bytes()[start:stop] for path, start, stop in server.sent]
    return +Counter({n: sum(jpeg(n)[9000:9012] in part for part in parts) for n in range(COUNT)})


@pytest.mark.parametrize("kind", KINDS)
def test_each_image_is_fetched_once_for_all_workers_and_never_stale(server, tmp_path, kind):
    records, server.sent = records_of(kind, server.url, tmp_path), []
    forked = [*one_pass(records, num_workers=2)]
    assert sorted(itertools.chain(*forked)) == [(n, jpeg(n)) for n in range(COUNT)]
    assert kind == "loose" or sum(stop - start > 1 for _, start, stop in server.sent) < COUNT / 3
    assert sum(stop - start for _, start, stop in server.sent) < 1.2 * COUNT * len(jpeg(0))
    server.sent = []
    loader = one_pass(records)
    assert [*loader] == forked
    assert {stop - start for _, start, stop in server.sent} == {1}
    pack(kind, tmp_path, seed=1)
    if kind != "loose":
        with pytest.raises(OSError, match="has changed since the loader was made"):
            next(iter(loader))
        loader = one_pass(records)
    assert sorted(itertools.chain(*loader)) == [(n, jpeg(n + 1)) for n in range(COUNT)]


@pytest.mark.parametrize("kind", ["loose", "tar", "parquet"])
def test_workers_that_go_on_see_a_change_after_an_unfinished_pass(server, tmp_path, monkeypatch, kind):
    # A worker goes on only if it owes no batch. It has still fetched the images of the next.
    monkeypatch.setattr("toolkit.data.loading.workers.WorkerPool.run", run_without_prefetching)
    records = records_of(kind, server.url, tmp_path)
    options = {"num_workers": 1, "persistent_workers": True}
    loader = build_detection_test_loader(records, mapper=contents, batch_size=COUNT // 2, **options)
    next(iter(loader))
    pack(kind, tmp_path, seed=1)
    if kind == "loose":
        assert [*itertools.chain(*loader)] == [(n, jpeg(n + 1)) for n in range(COUNT)]
    else:
        with pytest.raises(OSError, match="has changed"):
            next(iter(loader))


def run_without_prefetching(pool, tasks, depth, timeout, run=WorkerPool.run):
    for task in tasks:
        yield from [*run(pool, [task], 1, timeout)]


@pytest.mark.parametrize("cache_gb", ["0", "1"])
@pytest.mark.parametrize(("kind", "workers"), [("zip", 0), ("tar", 2), ("parquet", 0), ("their parquet", 2)])
def test_no_pass_mixes_two_versions(server, tmp_path, monkeypatch, kind, workers, cache_gb):
    monkeypatch.setenv("TOOLKIT_CACHE_GB", cache_gb)
    records = records_of(kind, server.url, tmp_path)
    batches = iter(build_detection_test_loader(records, mapper=contents, num_workers=workers))
    seen = next(batches)
    # As an upload does, this replaces each file at once.
    pack(kind, new := tmp_path / "new", seed=1)
    for file in [*filter(Path.is_file, new.rglob("*"))]:
        file.replace(tmp_path / file.relative_to(new))
    with pytest.raises(OSError, match="has changed"):
        for batch in batches:
            seen += batch
    assert seen == [(n, jpeg(n)) for n in range(len(seen))]


@pytest.mark.parametrize("kind", ["loose", "tar", "parquet"])
def test_resuming_fetches_nothing_that_is_over(server, tmp_path, monkeypatch, kind):
    loader = one_pass(records := records_of(kind, server.url, tmp_path))
    batches = [(batch, loader.state_dict()) for batch in loader]
    shutil.rmtree(tmp_path / "cache")
    (resumed := one_pass(records, num_workers=1)).load_state_dict(batches[-3][1])
    server.sent = []
    assert [*resumed] == [batch for batch, _ in batches[-2:]]
    runs = resumed.dataset._dataset.image_places.runs
    wanted = {runs[n] for batch, _ in batches[-2:] for n, _ in batch}
    assert {runs[n] for n in images_sent(server)} == wanted < {*runs}


@pytest.mark.parametrize("kind", ["loose", "tar"])
def test_mosaics_are_the_same_in_spawned_workers_and_without_a_cache(server, tmp_path, monkeypatch, kind):
    mapper = DatasetMapper(True, augmentations=[T.Mosaic((64, 64))], image_format="RGB")
    records = records_of(kind, server.url, tmp_path)

    def pixels(**options):
        return [
            each["image"].numpy().tobytes()
            for batch in one_pass(records, mapper, **options)
            for each in batch
        ]

    expected = pixels()
    assert pixels(num_workers=2) == expected
    monkeypatch.setenv("TOOLKIT_CACHE_GB", "0")
    assert pixels(num_workers=1, multiprocessing_context="spawn" if kind == "tar" else "fork") == expected


def test_a_shard_that_is_cut_short_after_listing_is_an_error(server, tmp_path):
    records = records_of("tar", server.url, tmp_path)
    loader = build_detection_test_loader(records, mapper=contents)
    (shard := max(tmp_path.glob("shards/*.tar"))).write_bytes(shard.read_bytes()[:200_000])
    with pytest.raises(OSError, match=f"truncated.*{shard.name}"):
        list(loader)


def test_few_row_groups_are_fetched_at_once_for_their_headers(server, tmp_path, monkeypatch):
    table = read_dataset(f"{server.url}/{pack('parquet', tmp_path)}")
    threads, images = set(), Parquet._images
    monkeypatch.setattr(Parquet, "_images", lambda *args: threads.add(get_ident()) or images(*args))
    assert read_sizes([*table.images.file_names], table.image_root).tolist() == [[64, 128]] * COUNT
    assert 0 < len(threads) <= 3


def test_nothing_is_fetched_for_long_if_the_mapper_reads_no_file(server, tmp_path):
    records, server.sent = records_of("loose", server.url, tmp_path), []
    assert len([*one_pass(records, lambda record: record["image_id"])]) == COUNT / 4 and len(server.sent) <= 8


@pytest.mark.parametrize("kind", KINDS[1:])
def test_evaluation_reads_no_image_bytes(server, tmp_path, kind):
    url = f"{server.url}/{pack(kind, tmp_path)}"
    found = {"file_name": "00.jpg", "category_name": "cat", "bbox": [70, 30, 20, 10], "score": 1}
    write(tmp_path, {"found.json": [found]})
    assert main(["eval", url, str(tmp_path / "found.json")]) == 0
    COCOEvaluator(*register_dataset("birds", url))
    sent = sum(stop - start for _, start, stop in server.sent)
    # Where the labels of others' tars end is known only once they are read, so a read takes a little more.
    assert sent < COUNT * (5000 if kind == "their tar" else 1000) < COUNT * len(jpeg(0)) / 6
    if kind != "their tar":
        for path, start, stop in server.sent:
            part = path.read_bytes()[start:stop]
            assert not any(jpeg(n)[-12:] in part or jpeg(n)[700:712] in part for n in range(COUNT))


@pytest.mark.parametrize("kind", ["their tar", "their parquet"])
def test_a_second_process_lists_shards_from_the_cache(server, tmp_path, monkeypatch, kind):
    url = f"{server.url}/{pack(kind, tmp_path)}"
    assert len(read_dataset(url).annotations) == COUNT
    monkeypatch.setattr(storage.ARCHIVES, "_listed", {})
    server.sent = []
    assert len(read_dataset(url).annotations) == COUNT
    assert {stop - start for path, start, stop in server.sent if path.suffix != ".txt"} == {1}
