"""Native moves and cuts, against the transforms' own NumPy rules and against shapely."""

import numpy as np
import pytest
import shapely

from toolkit.data import detection_utils as utils
from toolkit.data import transforms as T
from toolkit.data.transforms import annotations
from toolkit.structures import BoxMode
from toolkit.utils.errors import InputError


class Opaque(T.Transform):
    """The same movement, known only by `apply_coords`."""

    def __init__(self, step):
        self.step = step

    def apply_image(self, img):
        raise NotImplementedError

    def apply_coords(self, coords):
        return self.step.apply_coords(coords)


STEPS = [
    T.ResizeTransform(50, 60, 70, 45),
    T.ResizeTransform(50, 60, 100, 120),
    T.HFlipTransform(60),
    T.VFlipTransform(50),
    T.PadTransform(3, 4, 5, 6),
    T.CropTransform(-20, -30, 200, 200),
    T.RotationTransform(50, 60, 130),
    T.AffineTransform(50, 60, 50, 60, [[1.1, 0.3, 2], [0.2, -0.9, 50]]),
    T.ExtentTransform((-4, 3, 70, 40), (50, 60)),
    T.BlendTransform(0, 0.5, 0.5),
    T.HSVTransform(0, 1, 1),
]


def annotation(**fields):
    return {"bbox": [0, 0, 1, 1], "bbox_mode": BoxMode.XYXY_ABS, **fields}


@pytest.mark.parametrize("step", STEPS, ids=lambda step: type(step).__name__)
def test_known_moves_equal_the_rules_for_any_transform(step):
    rng = np.random.default_rng(0)
    objects = [
        annotation(
            bbox=rng.uniform(-9, 70, 4).tolist(),
            segmentation=[rng.uniform(0, 50, 8).tolist(), rng.uniform(0, 50, 6)],
            keypoints=rng.integers(-5, 70, 12).tolist(),
        )
        for _ in range(9)
    ]
    before, after = STEPS[0], STEPS[2]
    known, opaque = (
        utils.transform_annotations(objects, [before, each, after], (80, 70), keypoint_hflip_indices=range(4))
        for each in (step, Opaque(step))
    )
    for a, b in zip(known, opaque, strict=True):
        np.testing.assert_allclose(a["bbox"], b["bbox"])
        np.testing.assert_allclose(a["keypoints"], b["keypoints"])
        np.testing.assert_allclose(*(np.concatenate(each["segmentation"]) for each in (a, b)))
    boxes = np.column_stack((rng.uniform(1, 50, (30, 4)), rng.uniform(-400, 400, 30)))
    np.testing.assert_allclose(step.apply_rotated_box(boxes), Opaque(step).apply_rotated_box(boxes))
    np.testing.assert_allclose(step.apply_box(boxes[:, :4]), Opaque(step).apply_box(boxes[:, :4]))


def test_boxes_follow_a_subclass_that_moves_points_its_own_way():
    class Shifted(T.ResizeTransform):
        def apply_coords(self, coords):
            return super().apply_coords(coords) + 1

    step = Shifted(4, 4, 8, 8)
    assert step.apply_box([0, 0, 1, 1]).tolist() == [[1, 1, 3, 3]]
    assert utils.transform_instance_annotations(annotation(), step, (8, 8))["bbox"].tolist() == [1, 1, 3, 3]


@pytest.mark.parametrize("whole_numbers", [False, True])
def test_crops_cut_polygons_as_shapely_does(whole_numbers, monkeypatch):
    """With whole numbers, many vertices and edges lie on the crop's edge."""
    rng, tangled, cut_tangled = np.random.default_rng(1), [], annotations.cut_tangled
    monkeypatch.setattr(annotations, "cut_tangled", lambda *args: tangled.append(1) or cut_tangled(*args))
    for _ in range(500):
        angles = np.sort(rng.uniform(0, 2 * np.pi, rng.integers(3, 25)))[:: rng.choice([-1, 1])]
        ring = 10 + np.column_stack((np.cos(angles), np.sin(angles))) * rng.uniform(1, 12, (len(angles), 1))
        ring = ring.round() if whole_numbers else ring
        x, y, w, h = rng.integers(1, 16, 4).tolist()
        given = annotation(segmentation=[ring.ravel().tolist()])
        rings = utils.transform_instance_annotations(given, T.CropTransform(x, y, w, h), (h, w))[
            "segmentation"
        ]
        whole = shapely.Polygon(ring - (x, y))
        if not whole.is_valid:
            continue
        pieces = [shapely.Polygon(each.reshape(-1, 2)) for each in rings]
        common = shapely.get_parts(whole & shapely.box(0, 0, w, h))
        expected = [part for part in common if part.area > 1e-9]
        assert sorted(each.area for each in pieces if each.area > 1e-9) == pytest.approx(
            sorted(each.area for each in expected)
        )
        assert (shapely.union_all(shapely.make_valid(pieces)) ^ shapely.union_all(expected)).area < 1e-9
        if expected:
            np.testing.assert_allclose(
                shapely.total_bounds(pieces), shapely.total_bounds(expected), atol=1e-9
            )
    assert 0 < len(tangled) < 300


def test_unlabelled_keypoints_may_be_nan():
    moved = utils.transform_keypoint_annotations([np.nan, np.nan, 0, 1, 2, 2], STEPS[1], (100, 120))
    assert moved.tolist() == [[0, 0, 0], [2, 4, 2]]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"bbox": [0, 0, 1, 1, 45]}, "has 5 numbers, not 4"),
        ({"bbox": [0, 0, None, 1]}, "NaN or infinity"),
        ({"segmentation": [[0, 0, 1, 1, 2, float("nan")]]}, "NaN or infinity"),
        ({"segmentation": [0, 0, 1, 1, 2, 0]}, "has 1 coordinates"),
        ({"keypoints": [1, 2, 2, 1]}, "3 numbers each"),
    ],
)
def test_bad_annotations_are_named(fields, message):
    with pytest.raises(InputError, match=message):
        utils.transform_annotations([annotation(**fields)], STEPS[0], (70, 45))


def test_further_columns_and_float32_are_kept():
    step = STEPS[1]
    assert step.apply_coords(np.array([[1, 2, 1, 7]])).tolist() == [[2, 4, 1, 7]]
    assert step.apply_coords(np.zeros((0, 3), np.float32)).dtype == np.float32
    for each in step, Opaque(step):
        moved = each.apply_rotated_box(np.array([[1, 2, 3, 4, 0, 0.5]], np.float32))
        assert (moved.tolist(), moved.dtype) == ([[2, 4, 6, 8, 0, 0.5]], np.float32)
