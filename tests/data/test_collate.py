from collections import OrderedDict, defaultdict, namedtuple

import pytest
import torch

from toolkit.data import pseudo_collate

Pair = namedtuple("Pair", "left right")


@pytest.mark.parametrize(
    ("sample", "expected"),
    [
        ({"a": [1, 2], "b": 3}, {"a": [(1, 1), (2, 2)], "b": [3, 3]}),
        (([1, 2], [3, 4]), [[(1, 1), (2, 2)], [(3, 3), (4, 4)]]),
        (Pair(1, {"a": "x"}), Pair((1, 1), {"a": ["x", "x"]})),
        (OrderedDict(a=b"xy"), OrderedDict(a=[b"xy", b"xy"])),
        (defaultdict(list, a=1), defaultdict(list, a=[1, 1])),
        (range(2), [(0, 0), (1, 1)]),
    ],
)
def test_the_batch_axis_moves_inwards(sample, expected):
    batch = pseudo_collate([sample, sample])
    assert batch == expected
    assert type(batch) is type(expected)


def test_leaves_come_back_untouched():
    for batch in ([torch.ones(2), torch.ones(3)], ["ab", "c"], [1.5, None]):
        assert pseudo_collate(batch) is batch


def test_fields_of_different_lengths_stay_per_sample():
    assert pseudo_collate([{"boxes": [1, 2]}, {"boxes": []}]) == {"boxes": [[1, 2], []]}


def test_bad_batches():
    with pytest.raises(RuntimeError, match=r"\[2, 1\]"):
        pseudo_collate([(1, 2), (3,)])
    with pytest.raises(ValueError, match="at least one"):
        pseudo_collate([])
