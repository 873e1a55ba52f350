import numpy as np
import pytest

from toolkit.evaluation.segmentation.label_maps import count_pairs

TYPES = [bool, np.uint8, np.int8, np.uint16, np.int32, np.uint32, np.int64]


@pytest.mark.parametrize("first", TYPES)
def test_pairs_equal_a_plain_count(first):
    rng = np.random.default_rng(0)
    for second in TYPES:
        for size, longest_run, top in [(0, 1, 5), (1, 1, 5), (17, 9, 5), (999, 60, 300), (9000, 1, 2**40)]:
            a, b = (
                np.repeat(rng.integers(-1, top, size), rng.integers(1, longest_run + 1, size))[
                    None, :size
                ].astype(kind)
                for kind in (first, second)
            )
            pairs, counts = np.unique(np.vstack([a, b], dtype=np.int64).T, axis=0, return_counts=True)
            assert np.array_equal(count_pairs(a, b, "x"), np.column_stack([pairs, counts]))
