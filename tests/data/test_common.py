import os
import pickle
from functools import partial

import pytest
from iopath.common.file_io import LazyPath
from torch.utils.data import DataLoader, IterableDataset

from tests.data.loading.support import Stream, records
from toolkit.data import DatasetFromList, Loader, MapDataset, ToIterableDataset
from toolkit.data.common import (
    MAX_ATTEMPTS,
    AspectRatioGroupedDataset,
    set_default_dataset_from_list_serialize_method,
)
from toolkit.data.sample_context import draw_record
from toolkit.data.samplers import InferenceSampler
from toolkit.utils.errors import InputError


def test_default_serialize_method():
    with set_default_dataset_from_list_serialize_method(lambda rows: rows[::-1]):
        assert DatasetFromList([1, 2])[0] == 2
        assert DatasetFromList([1, 2], serialize=False)[0] == 1
    assert DatasetFromList([1, 2])[0] == 1


def test_lazy_paths_stay_lazy():
    dataset = DatasetFromList([{"file_name": LazyPath(partial(os.path.join, "a", name))} for name in "bc"])
    assert isinstance(dataset[1]["file_name"], LazyPath)
    assert os.fspath(dataset[1]["file_name"]) == "a/c"


@pytest.mark.parametrize(
    ("options", "shared"),
    [({}, False), ({"serialize": False}, False), ({"serialize": False, "copy": False}, True)],
)
def test_reads_are_copies_unless_turned_off(options, shared):
    dataset = DatasetFromList([{"a": [1]}, {"a": [2]}], **options)
    dataset[-1]["a"].append(3)
    assert list(dataset) == [{"a": [1]}, {"a": [2, 3] if shared else [2]}]


def test_a_rejected_record_is_replaced_and_counted():
    dataset = MapDataset(DatasetFromList([3, 4, 5]), lambda x: None if x == 4 else -x)
    assert (dataset[0], dataset[2], dataset.retries) == (-3, -5, 0)
    assert {dataset[1] for _ in range(60)} == {-3, -5}
    assert dataset.retries >= 60


def test_retries_are_bounded():
    dataset = MapDataset(records(), lambda _: None)
    with pytest.raises(InputError, match=r"sample 4 \(file_name 4\.jpg\)"):
        dataset[4]
    assert dataset.retries == MAX_ATTEMPTS


def test_a_mapped_stream_skips_rejected_records():
    dataset = MapDataset(Stream([3, 4, 5]), map_func=lambda x: None if x == 4 else -x)
    assert isinstance(dataset, IterableDataset)
    assert list(dataset) == [-3, -5]
    assert list(Loader(dataset, batch_size=2)) == [[-3, -5]]


def test_lambdas_survive_pickling():
    assert pickle.loads(pickle.dumps(MapDataset(DatasetFromList([3]), lambda x: -x)))[0] == -3
    assert list(pickle.loads(pickle.dumps(MapDataset(Stream([3]), lambda x: -x)))) == [-3]


def test_mappers_draw_other_records_reproducibly():
    def pairs(workers):
        dataset = MapDataset(ToIterableDataset(range(50), InferenceSampler(50)), lambda x: (x, draw_record()))
        return list(Loader(dataset, None, 5, seed=1, num_workers=workers))

    assert pairs(0) == pairs(2)
    assert len({other for batch in pairs(0) for _, other in batch}) > 20
    with pytest.raises(InputError, match="indexable"):
        draw_record()


@pytest.mark.parametrize(("chunk", "batch"), [(1, [0, 2, 4]), (3, [0, 1, 2])])
def test_to_iterable_shards_over_torchs_workers(chunk, batch):
    dataset = ToIterableDataset(range(20), InferenceSampler(20), shard_chunk_size=chunk)
    batches = list(DataLoader(dataset, 3, num_workers=2, collate_fn=list))
    assert batches[0] == batch
    assert sorted(index for each in batches for index in each) == list(range(len(dataset)))


def test_aspect_ratio_grouping():
    batches = [[record["id"] for record in batch] for batch in AspectRatioGroupedDataset(records(10), 3)]
    assert batches == [[1, 2, 4], [0, 3, 6], [5, 7, 8]]
    with pytest.raises(InputError, match="aspect_ratio_grouping=False"):
        list(AspectRatioGroupedDataset([1], 1))


@pytest.mark.parametrize("mapper", [lambda record: 1 / 0, lambda record: None])
def test_messages_give_the_size_of_an_image_in_bytes_and_not_its_contents(mapper):
    with pytest.raises((ZeroDivisionError, InputError), match=r"file_name <image of 5,000 bytes>\)"):
        MapDataset([{"file_name": bytes(5000)}], mapper)[0]
