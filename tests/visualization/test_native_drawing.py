import cv2
import numpy as np
import pytest
import shapely

from toolkit import _C
from toolkit.visualization.masks import Outlines

WHITE = (1, 1, 1, 1)


def coverage(paint, points, *args, offsets=None, size=(24, 28), color=WHITE):
    image = np.zeros((*size, 3), np.uint8)
    paint(image, points, (0, len(points)) if offsets is None else offsets, color, *args)
    return image[..., 0] / 255


def exact_coverage(shape, size=(24, 28)):
    y, x = np.mgrid[: size[0], : size[1]]
    return shapely.area(shapely.intersection(shapely.box(x, y, x + 1, y + 1), shape))


@pytest.mark.parametrize("seed", range(12))
def test_fill_covers_what_shapely_says_also_beyond_the_edges(seed):
    rng = np.random.default_rng(seed)
    angles = np.linspace(0, 2 * np.pi, 9, endpoint=False)[:: rng.choice([1, -1])]
    points = rng.uniform(0, 25, 2) + rng.uniform(3, 22, (9, 1)) * np.c_[np.cos(angles), np.sin(angles)]
    error = coverage(_C.drawing.fill, points) - exact_coverage(shapely.Polygon(points))
    assert abs(error).max() < 0.15 and abs(error).mean() < 0.005


@pytest.mark.parametrize("seed", range(12))
def test_stroke_covers_the_buffered_line_once(seed):
    rng = np.random.default_rng(seed)
    points, width = rng.uniform(-8, 35, (5, 2)), rng.uniform(1.5, 5)
    drawn = coverage(_C.drawing.stroke, points, width, False, (), color=(1, 1, 1, 0.5))
    error = 2 * drawn - exact_coverage(shapely.LineString(points).buffer(width / 2))
    assert drawn.max() <= 128 / 255
    assert abs(error).max() < 0.5 and abs(error).mean() < 0.02


def test_dashes_alternate():
    row = coverage(_C.drawing.stroke, [(0, 2.5), (28, 2.5)], 1, False, (4, 3))[2]
    assert row.tolist() == ([1] * 4 + [0] * 3) * 4


@pytest.mark.parametrize("seed", range(20))
def test_outlines_give_the_mask_back_and_count_its_parts(seed):
    rng = np.random.default_rng(seed)
    size = tuple(rng.integers(1, 60, 2))
    mask = (rng.random(size) < rng.uniform(0.05, 0.95)).repeat(rng.integers(1, 4), 0)[: size[0]]
    points, offsets, areas = outlines = Outlines.trace(mask)
    assert areas.sum() == mask.sum()
    assert (areas > 0).sum() == cv2.connectedComponents(mask.astype(np.uint8), connectivity=8)[0] - 1
    y, x = np.indices(size) + 0.5
    inside = [shapely.contains_xy(shapely.Polygon(outlines.ring(i)), x, y) for i in range(len(areas))]
    np.testing.assert_array_equal(np.sum(inside, axis=0) % 2, mask)
    # A lone pixel's outline is a diamond, which covers half of it.
    assert abs(coverage(_C.drawing.fill, points, offsets=offsets, size=size) - mask).max() < 0.51


@pytest.mark.parametrize("wild", [np.nan, np.inf, -np.inf])
def test_a_ring_with_a_non_finite_point_is_left_out(wild):
    points = [(1, 1), (wild, 5), (9, 9)]
    assert not coverage(_C.drawing.fill, points).any()
    assert not coverage(_C.drawing.stroke, points, 3, True, ()).any()


def test_far_points_are_clipped():
    assert coverage(_C.drawing.fill, [(-1e308, -1e308), (1e308, -1e308), (0, 1e308)]).all()
    assert coverage(_C.drawing.stroke, [(-1e9, 3.5), (1e9, 3.5)], 1, False, ())[3].all()


@pytest.mark.parametrize("offsets", [(), (0, 4), (-1, 2), (2, 1)])
def test_offsets_are_checked(offsets):
    with pytest.raises(ValueError, match="offsets"):
        coverage(_C.drawing.fill, np.ones((3, 2)), offsets=offsets)


@pytest.mark.parametrize(("left", "top"), [(2, 3), (-4, -2), (24, 20), (-99, 5), (2**31 - 1, 0)])
def test_ink_is_blended_where_it_meets_the_image(left, top):
    rng = np.random.default_rng(0)
    image, ink = (
        rng.integers(256, size=(24, 28, 3), dtype=np.uint8),
        rng.integers(256, size=(7, 9), dtype=np.uint8),
    )
    y, x = np.indices((24, 28)) - np.array([top, left])[:, None, None]
    share = np.where((y >= 0) & (y < 7) & (x >= 0) & (x < 9), ink[y.clip(0, 6), x.clip(0, 8)] / 255, 0)
    expected = image + share[..., None] * (np.array([255, 51, 0]) - image)
    _C.drawing.stamp(image, ink, left, top, (1, 0.2, 0, 1))
    assert abs(image - expected).max() <= 1
