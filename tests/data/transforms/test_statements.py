"""Fusing, clipping and keypoint swapping follow from what a transform states, whoever wrote it."""

import pickle

import cloudpickle
import numpy as np
import pytest
from PIL import Image

from tests.data.transforms.test_geometry import STEPS, Opaque, annotation
from toolkit import _C
from toolkit.data import detection_utils as utils
from toolkit.data import transforms as T
from toolkit.data.transforms.fusion import PendingImage
from toolkit.structures import BoxMode
from toolkit.utils.errors import InputError

IMAGE = np.random.default_rng(0).integers(0, 256, (80, 100, 3), np.uint8)
POSE = [10, 20, 2, 30, 25, 1]
BOX = [10, 10, 80, 60]


class Stated(T.GeometricTransform):
    def __init__(self, *args, **options):
        self.stated = T.Geometry(*args, **options)

    def geometry(self):
        return self.stated


def pose_after(*steps):
    return utils.transform_keypoint_annotations(POSE, steps, (80, 100), [1, 0])


@pytest.mark.parametrize(
    "mirror",
    [
        T.HFlipTransform(100),
        T.AffineTransform(80, 100, 80, 100, [[-1, 0, 100], [0, 1, 0]]),
        T.ExtentTransform((100, 0, 0, 80), (80, 100)),
        T.TransformList([T.VFlipTransform(80), T.RotationTransform(80, 100, 180)]),
        Stated([[-1, 0, 100], [0, 1, 0]]),
        Opaque(T.HFlipTransform(100)),
    ],
    ids=lambda step: type(step).__name__,
)
def test_every_mirror_swaps_left_and_right(mirror):
    np.testing.assert_allclose(pose_after(mirror), [[70, 25, 1], [90, 20, 2]])
    np.testing.assert_allclose(pose_after(mirror, Opaque(T.NoOpTransform()), mirror).ravel(), POSE)
    with pytest.raises(InputError, match="keypoint_hflip_indices"):
        utils.transform_keypoint_annotations(POSE, mirror, (80, 100))


def test_two_flips_are_a_half_turn():
    turn = T.RotationTransform(80, 100, 180)
    for steps in ([T.HFlipTransform(100), T.VFlipTransform(80)], [turn], [Opaque(turn)]):
        np.testing.assert_allclose(pose_after(*steps), [[90, 60, 2], [70, 55, 1]])


@pytest.mark.parametrize(
    "crop",
    [
        T.CropTransform(0, 0, 50, 80),
        T.AffineTransform(80, 100, 80, 50, np.eye(2, 3)),
        Stated(size=(80, 50)),
        Stated(size=(80, 50), source_size=(80, 100), interp=Image.BILINEAR),
    ],
    ids=["crop", "warp", "stated", "stated resampling"],
)
@pytest.mark.parametrize(
    "pad",
    [T.PadTransform(0, 0, 50, 0), Stated(size=(80, 100), pad_value=0), Opaque(T.PadTransform(0, 0, 50, 0))],
    ids=["pad", "stated", "opaque"],
)
def test_what_a_crop_cut_off_stays_gone_after_a_pad(crop, pad):
    steps, pose = [crop, T.HSVTransform(0, 1, 1), pad], [20, 20, 2, 70, 20, 2]
    given = annotation(bbox=BOX, segmentation=[[10, 10, 80, 10, 80, 60, 10, 60]], keypoints=pose)
    moved = utils.transform_instance_annotations(given, steps, (80, 100))
    assert moved["bbox"].tolist() == [10, 10, 50, 60]
    assert moved["segmentation"][0][::2].max() == 50
    for points in moved["keypoints"], utils.transform_keypoint_annotations(pose, steps, (80, 100)):
        assert points.tolist() == [[20, 20, 2], [0, 0, 0]]
    record = {
        "proposal_boxes": [BOX],
        "proposal_objectness_logits": [1],
        "proposal_bbox_mode": BoxMode.XYXY_ABS,
    }
    utils.transform_proposals(record, (80, 100), steps, proposal_topk=1)
    assert record["proposals"].proposal_boxes.tensor.tolist() == [[10, 10, 50, 60]]


def test_a_crop_may_reach_beyond_the_image():
    steps = [T.CropTransform(2, 0, 9, 9), T.PadTransform(1, 0, 0, 0)]
    moved = utils.transform_instance_annotations(annotation(segmentation=np.ones((4, 4))), steps, (4, 3))
    assert moved["segmentation"].tolist() == [[0, 1, 1]] * 4


def test_a_box_that_was_cut_to_a_line_gets_no_area_from_a_later_turn():
    steps = [T.CropTransform(0, 0, 5, 80), T.PadTransform(40, 0, 55, 0), T.RotationTransform(80, 100, 45)]
    x1, y1, x2, y2 = utils.transform_instance_annotations(annotation(bbox=BOX), steps, (127, 127))["bbox"]
    assert (x2 - x1) * (y2 - y1) == 0


def test_a_stated_transform_draws_what_pillow_and_numpy_do_and_fuses_alike():
    rng = np.random.default_rng(1)
    for _ in range(150):
        expected, pending = IMAGE, PendingImage(IMAGE)
        for _ in range(3):
            source, (h, w) = expected, expected.shape[:2]
            new_h, new_w = rng.integers(1, 60, 2).tolist() if rng.random() < 0.4 else (h, w)
            (y, x), size = rng.integers(-15, 15, 2).tolist(), rng.integers(1, 70, 2).tolist()
            (down, right), fill = rng.choice([-1, 1], 2).tolist(), int(rng.choice([9, 200]))
            matrix = [
                [right * new_w / w, 0, x + new_w * (right < 0)],
                [0, down * new_h / h, y + new_h * (down < 0)],
            ]
            resized = Image.fromarray(source).resize((new_w, h), 2).resize((new_w, new_h), 2)
            canvas = Image.new("RGB", size[::-1], (fill,) * 3)
            canvas.paste(Image.fromarray(np.asarray(resized)[::down, ::right]), (x, y))
            expected, step = np.asarray(canvas), Stated(matrix, size, pad_value=fill)
            np.testing.assert_array_equal(step.apply_image(source), expected)
            pending.add(step)
        np.testing.assert_array_equal(pending.render(), expected)


def test_a_stated_transform_is_one_pass_with_its_neighbours(monkeypatch):
    targets, resample = [], _C.image.resample
    monkeypatch.setattr(_C.image, "resample", lambda *args: (targets.append(args[1].shape), resample(*args)))
    half = Stated([[-1, 0, 200], [0, 1, 0]], (200, 100))
    T.apply_augmentations([T.Resize(200), half, T.RandomCrop("absolute", (30, 40))], IMAGE)
    assert targets == [(30, 40, 3)]


def test_a_stated_transform_has_every_method():
    turn = Stated([[0, 1, 0], [-1, 0, 100]], (100, 80), source_size=(80, 100))
    for image in IMAGE, IMAGE.astype(np.float32):
        turned, _ = T.apply_augmentations([turn], image)
        np.testing.assert_array_equal(turned, np.rot90(image))
        np.testing.assert_array_equal(turn.inverse().apply_image(turned), image)
    np.testing.assert_array_equal(turn.apply_segmentation(IMAGE[..., 0]), np.rot90(IMAGE[..., 0]))
    [ring] = Stated(size=(80, 50)).apply_polygons([np.array([[10.0, 10], [80, 10], [80, 60], [10, 60]])])
    assert sorted(ring.tolist()) == [[10, 10], [10, 60], [50, 10], [50, 60]]


@pytest.mark.parametrize("step", [*STEPS, T.ScaleTransform(50, 60, 70, 45), T.NoOpTransform()], ids=type)
def test_the_built_in_statements_are_true(step):
    points = np.random.default_rng(2).uniform(0, 50, (5, 2))
    matrix = np.array(T.geometry_of(step).matrix)
    np.testing.assert_allclose(step.apply_coords(points.copy()), points @ matrix[:, :2].T + matrix[:, 2])


def test_a_statement_lapses_for_the_methods_that_a_subclass_overrides():
    class Renamed(T.HFlipTransform):
        pass

    class Darker(T.HFlipTransform):
        def apply_image(self, img):
            return super().apply_image(img) // 2

    class Unmoved(T.HFlipTransform):
        def apply_coords(self, coords):
            return coords

    assert T.geometry_of(Renamed(100), pixels=True).mirrors
    assert T.geometry_of(Darker(100)).mirrors and T.geometry_of(Darker(100), pixels=True) is None
    np.testing.assert_array_equal(T.apply_augmentations([Darker(100)], IMAGE)[0], IMAGE[:, ::-1] // 2)
    assert T.geometry_of(Unmoved(100)) is None
    assert pose_after(Unmoved(100)).ravel().tolist() == POSE


def test_a_registered_statement_travels_with_its_class():
    class Own(T.HFlipTransform):
        def apply_image(self, img):
            return img[:, ::-1]

    T.register_geometry(Own, lambda step: T.Geometry([[-1, 0, step.width], [0, 1, 0]]))
    assert T.geometry_of(pickle.loads(cloudpickle.dumps(Own(100))), pixels=True).mirrors


def test_masks_are_not_padded_with_the_label_for_padding():
    class OwnPixels(T.PadTransform):
        def apply_image(self, img):
            return super().apply_image(img)

    for pad in OwnPixels(2, 0, 0, 0, seg_pad_value=255), Stated([[1, 0, 2], [0, 1, 0]], (4, 6), pad_value=9):
        moved = utils.transform_instance_annotations(annotation(segmentation=np.ones((4, 4))), pad, (4, 6))
        assert moved["segmentation"].tolist() == [[0, 0, 1, 1, 1, 1]] * 4


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: T.apply_augmentations([Stated(size=(90, 100))], IMAGE), "needs a pad_value"),
        (lambda: T.apply_augmentations([Stated(source_size=(9, 9))], IMAGE), "not 80 x 100"),
        (lambda: Stated(np.eye(3)), "2 x 3 matrix"),
        (lambda: Stated().inverse(), "source_size"),
    ],
)
def test_a_wrong_statement_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()
