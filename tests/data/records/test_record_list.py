import copy
import operator
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from toolkit.annotations.formats.coco.reader import read_coco
from toolkit.data import DatasetFromList, RecordList
from toolkit.data.datasets import TableDataset
from toolkit.data.records import statistics


def table_dataset(count):
    rng = np.random.default_rng(count)
    images = [{"id": i, "file_name": f"{i}.jpg", "width": 5 + i % 3, "height": 6} for i in range(count)]
    annotations = [
        {
            "image_id": int(rng.integers(count)),
            "category_id": int(rng.integers(3)),
            "bbox": [0, 0, 1, 1],
            "iscrowd": int(rng.random() < 0.3),
            "keypoints": rng.integers(3, size=6).tolist(),
        }
        for _ in range(2 * count)
    ]
    categories = [{"id": i, "name": str(i)} for i in range(3)]
    table = read_coco({"images": images, "categories": categories, "annotations": annotations})
    return TableDataset(table, np.array([2, 0, 1]))


FIRST, SECOND = table_dataset(7), table_dataset(4)


def edit(records, index, _):
    records[index].update(width=99, annotations=records[index].get("annotations", [])[1:])


def replace_slice(records, index, wrap):
    records[index:2] = wrap(SECOND)


OPERATIONS = [
    edit,
    replace_slice,
    lambda records, index, _: edit(records[index:], 0, None),
    lambda records, index, _: edit(copy.copy(records), index, None),
    lambda records, index, _: edit(copy.deepcopy(records), index, None),
    lambda records, index, _: records.insert(index, {"image_id": 50}),
    lambda records, index, _: records.__setitem__(index, records[0]),
    lambda records, index, _: records.__delitem__(index),
    lambda records, _, wrap: records.extend(wrap(SECOND)),
    lambda records, *_: records.extend(records[::2]),
    lambda records, *_: records.reverse(),
    lambda records, *_: operator.imul(records, 2),
    lambda records, *_: operator.iadd(records, records),
    lambda records, *_: records.sort(key=lambda record: record["image_id"], reverse=True),
    lambda records, *_: records.__setitem__(slice(None), [{"image_id": 60}, *records * 2]),
    lambda records, _, wrap: records.__setitem__(slice(None), wrap(SECOND) + records),
]


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.sampled_from(OPERATIONS), st.integers(-3, 2)), max_size=4))
def test_it_behaves_as_a_list_does(steps):
    ours, plain = RecordList.from_table(FIRST), FIRST.records()
    for operation, index in steps:
        operation(ours, index, RecordList.from_table)
        operation(plain, index, TableDataset.records)
    for compute in (statistics.orientations, statistics.have_objects, statistics.keypoint_counts):
        assert compute(ours).tolist() == compute(plain).tolist()
    for crowds in (False, True):
        pairs = [sorted(zip(*statistics.objects(r, crowds=crowds), strict=True)) for r in (ours, plain)]
        assert pairs[0] == pairs[1]
    assert list(DatasetFromList(ours)) == plain
    assert pickle.loads(pickle.dumps(ours)) == plain
    assert list(ours) == plain


def test_only_touched_records_are_kept():
    records = RecordList.from_table(FIRST)
    records[2]["extra"] = 1
    records.peek(3)["extra"] = 1
    assert [record.get("extra") for record in DatasetFromList(records + records[:0])][2:4] == [1, None]
    assert records.split()[1].tolist() == [2]
    with pytest.raises(IndexError):
        records[7]


def add_in_place(first, second):
    first += second
    return first


@pytest.mark.parametrize("add", [add_in_place, operator.iadd, lambda a, b: a.extend(b) or a])
@pytest.mark.parametrize("kind", [list, RecordList])
def test_adding_in_place_changes_the_first_sequence(add, kind):
    mine = kind([{"id": 0}])
    assert add(mine, RecordList([{"id": 1}])) is mine
    assert mine == [{"id": 0}, {"id": 1}]


def test_a_sum_starts_with_a_record_list():
    records, mine = RecordList([{"id": 1}]), [{"id": 0}]
    assert RecordList(mine) + records == sum([mine, records], RecordList()) == [{"id": 0}, {"id": 1}]
    for add in (lambda: mine + records, lambda: sum([records], mine), lambda: records + mine[0]):
        with pytest.raises(TypeError, match="RecordList"):
            add()
    assert (mine, records) == ([{"id": 0}], [{"id": 1}])
