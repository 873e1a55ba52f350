import numpy as np
import pytest
from pycocotools import mask as reference

from toolkit.annotations import rle
from toolkit.annotations.columns import Polygons
from toolkit.utils.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def plain(encoded):
    return {"size": encoded["size"], "counts": encoded["counts"].decode()}


def random_masks(rng, count):
    height, width = rng.integers(1, 40), rng.choice([1, 7, 63, 64, 65, 128, 150])
    masks = rng.random((count, height, width)) < rng.choice([0, 0.02, 0.5, 0.98, 1], (count, 1, 1))
    for mask in masks[::2]:
        mask[: rng.integers(height)] = mask[:, : rng.integers(width)] = mask[rng.integers(height) + 1 :] = (
            False
        )
    return masks


def random_parts(rng, height, width):
    reach = rng.choice([0, 0.3, 5])
    parts = [rng.uniform(-reach, 1 + reach, (rng.integers(3, 12), 2)) for _ in range(rng.integers(1, 4))]
    # Coarse coordinates put vertices and edges exactly where rounding decides, and repeat vertices.
    return [(part * [width, height]).round(rng.choice([-1, 0, 1, 2, 9])).ravel().tolist() for part in parts]


@pytest.mark.parametrize("seed", range(20))
def test_dense_masks_equal_pycocotools(seed):
    rng = np.random.default_rng(seed)
    masks = random_masks(rng, 12)
    expected = reference.encode(np.asfortranarray(masks.transpose(1, 2, 0), np.uint8))
    found = rle.encode(masks)
    assert found == [plain(one) for one in expected]
    assert np.array_equal(rle.decode(expected), masks)
    assert np.array_equal(rle.area(found), reference.area(expected))
    assert np.array_equal(rle.to_bbox(found), reference.toBbox(expected))
    _, areas, boxes = rle.encode_column(masks)
    assert np.array_equal(areas, rle.area(found)) and np.array_equal(boxes, rle.to_bbox(found))
    crowd = rng.integers(0, 2, 5).tolist()
    assert np.array_equal(
        rle.iou(found[:7], found[7:], crowd), reference.iou(expected[:7], expected[7:], crowd)
    )
    for start in range(10):
        for intersect in (False, True):
            merged = reference.merge(expected[start : start + 3], intersect)
            assert rle.merge(found[start : start + 3], intersect) == plain(merged)


def test_polygons_equal_pycocotools():
    rng = np.random.default_rng(0)
    for _ in range(3000):
        height, width = rng.integers(1, 90, 2).tolist()
        parts = random_parts(rng, height, width)
        expected = reference.merge(reference.frPyObjects(parts, height, width))
        assert rle.from_polygons(parts, height, width) == plain(expected), (parts, height, width)
        assert np.array_equal(rle.polygons_to_bitmask(parts, height, width), reference.decode(expected))


def test_many_objects_are_drawn_like_one():
    rng = np.random.default_rng(1)
    objects = [random_parts(rng, 30, 70) for _ in range(9)] + [[]]
    expected = np.stack([rle.polygons_to_bitmask(parts, 30, 70) for parts in objects])
    out = np.zeros((10, 30, 70), np.uint8)
    assert rle.polygons_to_bitmasks(objects, 30, 70, out) is out
    assert np.array_equal(out, expected) and not out[-1].any()
    assert np.array_equal(rle.decode(rle.encode_polygons(Polygons.from_rows(objects), (30, 70))[0]), expected)


@pytest.mark.parametrize("far", [1e6, 1e12, 1e300])
def test_a_far_vertex_draws_the_part_inside_the_image(far):
    mask = rle.polygons_to_bitmask([[2, 3, far, 5, 2, 8]], 10, 20)
    expected = np.zeros((10, 20), bool)
    expected[3:8, 2:] = True
    assert np.array_equal(mask, expected)
    assert rle.polygons_to_bitmask([[-far, -far, far, -far, far, far, -far, far]], 10, 20).all()


def test_any_layout_and_type_of_mask():
    masks = np.random.default_rng(2).random((3, 20, 140)) < 0.5
    for view in (masks[:, ::-2, 3:90], masks[::2, :, ::2], masks.transpose(0, 2, 1), masks[:, :, :1]):
        assert np.array_equal(rle.decode(rle.encode(view)), view)
    for other in (masks * 0.5, masks * np.uint8(128), masks * 256):
        assert rle.encode(other) == rle.encode(masks)
    assert rle.encode(masks[:0]) == []
    assert rle.decode(rle.encode(np.zeros((0, 4)))).shape == (0, 4)


def test_counts_may_be_a_list_with_empty_runs():
    listed = {"size": [2, 3], "counts": [1, 1, 0, 1, 2, 0, 0, 1]}
    assert rle.decode(listed).tolist() == [[0, 1, 0], [1, 0, 1]]
    assert rle.uncompress(rle.encode(rle.decode(listed))) == {"size": [2, 3], "counts": [1, 2, 2, 1]}


@pytest.mark.parametrize(
    "counts", ["", "5", "7", "6o", "~", "O7", "oooooooooooooo0", "é", [7, -1], [2.5, 3.5]]
)
def test_malformed_counts_are_refused(counts):
    for function in (rle.decode, rle.area, rle.to_bbox):
        with pytest.raises(InputError):
            function({"size": [2, 3], "counts": counts})


def test_bad_arguments_are_refused():
    a, b = rle.encode(np.ones((2, 3))), rle.encode(np.ones((3, 2)))
    for call in (lambda: rle.decode([a, b]), lambda: rle.merge([a, b]), lambda: rle.iou([a], [b])):
        with pytest.raises(InputError, match="differ in size"):
            call()
    with pytest.raises(InputError, match="limit of 2,147,483,647 pixels"):
        rle.decode({"size": [10**6, 10**6], "counts": "0"})
    for wrong in (
        [None],
        [{"size": [2, 3]}],
        [{"size": [6], "counts": "6"}],
        [{"size": [2, 3], "counts": [["x"]]}],
        3,
    ):
        with pytest.raises(InputError, match="Invalid mask"):
            rle.area(wrong)
    with pytest.raises(InputError, match="NaN"):
        rle.from_polygons([[0, 0, 5, float("nan"), 3, 3]], 8, 8)


def test_long_strings_with_counts_of_every_length():
    rng = np.random.default_rng(3)
    for longest in [4, 4, 9, 14, 19, 26] * 30:
        runs = rng.integers(1, 2 ** rng.choice([3, longest], rng.integers(1, 60), p=[0.7, 0.3])).tolist()
        listed = {"size": [sum(runs), 1], "counts": runs}
        expected = reference.frPyObjects(listed, *listed["size"])
        assert rle.uncompress(expected) == listed and rle.merge([listed]) == plain(expected)
        for wrong in b"/p\xb0":
            counts = bytearray(expected["counts"])
            counts[rng.integers(len(counts))] = wrong
            with pytest.raises(InputError):
                rle.area({**expected, "counts": bytes(counts)})


@pytest.mark.parametrize("width", [1, 7, 64, 333])
def test_blank_rows_hide_no_pixel(width):
    rng = np.random.default_rng(width)
    masks = np.zeros((200, 3000 // width, width), np.uint8)
    for count, mask in enumerate(masks):
        mask.flat[rng.integers(mask.size, size=count % 4)] = 200
    masks[1, 0, 0] = masks[2, -1, -1] = 1
    assert (rle.decode(rle.encode(masks)) == (masks > 0)).all()


@pytest.mark.parametrize("shape", [(0, 3), (1, 1), (7, 9), (64, 64), (128, 96), (301, 157)])
@pytest.mark.parametrize("dtype", [bool, np.uint8, np.float32])
def test_fortran_order_gives_the_same_runs(shape, dtype):
    rng, pixels = np.random.default_rng(0), shape[0] * shape[1]
    for changes in (0, 1e-4, 1e-2, 0.5, 1):
        for first in (0, 1):
            flat = (first + np.cumsum(rng.random(pixels) < changes)) % 2 * rng.integers(1, 256, pixels)
            mask = flat.astype(dtype).reshape(shape, order="F")
            expected = rle.encode(mask)
            assert rle.encode_fortran(mask) == {**expected, "counts": expected["counts"].encode()}
