import colorsys
import copy
import pickle

import fvcore.transforms
import numpy as np
import pytest
from omegaconf import OmegaConf
from PIL import Image, ImageOps

from toolkit.config import LazyCall, instantiate
from toolkit.data import transforms as T
from toolkit.utils.errors import InputError, UnknownNameError

IMAGE = np.random.default_rng(0).integers(0, 256, (60, 80, 3), np.uint8)
IMAGE.flags.writeable = False

MOVING = [
    T.RandomFlip(1.0),
    T.RandomFlip(1.0, horizontal=False, vertical=True),
    T.RandomResize([(90, 100), (120, 170)]),
    T.ResizeShortestEdge((70, 130), 150),
    T.RandomCrop("relative_range", (0.8, 0.8)),
    T.FixedSizeCrop((100, 70)),
    T.Letterbox((150, 120)),
    T.RandomRotation((-180, 180)),
    T.RandomRotation((-50, 50), expand=False, center=(0.4, 0.6)),
    T.RandomAffine(30, 0.05, (0.9, 1.5), 10, size=(100, 90)),
    T.RandomExtent((0.8, 1.3), (0.1, 0.1)),
]


@pytest.fixture(autouse=True)
def seeded():
    np.random.seed(0)


@pytest.mark.parametrize("aug", MOVING, ids=repr)
def test_pixels_labels_and_coordinates_move_together(aug):
    spot = np.zeros((60, 80), np.uint8)
    spot[22:36, 30:46] = 200
    for _ in range(5):
        transform = pickle.loads(pickle.dumps(aug))(T.AugInput(spot))
        [centre] = transform.apply_coords(np.array([[38.0, 29.0]]))
        [box] = transform.apply_rotated_box(np.array([[38.0, 29, 16, 14, 0]]))
        np.testing.assert_allclose(box[:2], centre)
        for moved in (transform.apply_image(spot) > 150, transform.apply_segmentation(spot) == 200):
            y, x = np.nonzero(moved)
            np.testing.assert_allclose((x.mean() + 0.5, y.mean() + 0.5), centre, atol=0.51)
        assert len(x) == pytest.approx(box[2] * box[3], rel=0.12)


@pytest.mark.parametrize("aug", MOVING, ids=repr)
def test_inverse_restores_coordinates_and_size(aug):
    moved, transform = T.apply_augmentations([aug], IMAGE)
    points = np.random.uniform(0, 60, (5, 2))
    np.testing.assert_allclose(
        transform.inverse().apply_coords(transform.apply_coords(points.copy())), points
    )
    assert transform.inverse().apply_image(moved).shape == IMAGE.shape


def test_rotated_boxes_turn_with_the_image():
    box = np.array([[40.0, 30, 20, 10, 25]])
    np.testing.assert_allclose(
        T.RotationTransform(60, 80, 90).apply_rotated_box(box), [[30, 40, 20, 10, 115]]
    )
    np.testing.assert_allclose(T.HFlipTransform(100).apply_rotated_box(box), [[60, 30, 20, 10, -25]])
    assert T.ResizeTransform(1, 1, 2, 3).apply_rotated_box(box[:0]).shape == (0, 5)


def test_quarter_turns_lose_nothing():
    for turns in (1, 2, 3):
        np.testing.assert_array_equal(
            T.RotationTransform(60, 80, 90 * turns).apply_image(IMAGE), np.rot90(IMAGE, turns)
        )


@pytest.mark.parametrize("interp", [1, 2])
def test_rotation_is_within_a_level_of_opencv(interp):
    cv2 = pytest.importorskip("cv2", minversion="5.0")
    for angle, expand in [(17, True), (-100.5, False)]:
        rotation = T.RotationTransform(60, 80, angle, expand, (30, 20), interp)
        size = rotation.bound_w, rotation.bound_h
        expected = cv2.warpAffine(IMAGE, rotation.create_rotation_matrix(-0.5), size, flags=interp)
        assert abs(rotation.apply_image(IMAGE).astype(int) - expected).max() <= 1


@pytest.mark.parametrize("interp", [Image.NEAREST, Image.BILINEAR, Image.BICUBIC])
def test_extent_is_within_a_level_of_pillow(interp):
    rect = (-7.31, 4.17, 91.9, 70.6)
    expected = Image.fromarray(IMAGE).transform((57, 83), Image.EXTENT, rect, interp, fillcolor=(9, 9, 9))
    assert (
        abs(T.ExtentTransform(rect, (83, 57), interp, 9).apply_image(IMAGE).astype(int) - expected).max() <= 1
    )


def test_letterbox():
    image, transforms = T.apply_augmentations([T.Letterbox(160)], IMAGE)
    assert (image[:20] == 114).all() and (image[140:] == 114).all()
    assert transforms.apply_box([0.0, 0, 80, 60]).tolist() == [[0, 20, 160, 140]]
    padding = T.padding_mask(transforms, IMAGE.shape)
    assert padding.sum() == 40 * 160 and not padding[20:140].any()
    small = T.Letterbox(160, center=False, enlarge=False, size_divisibility=32)
    image, _ = T.apply_augmentations([small], IMAGE)
    assert image.shape == (64, 96, 3) and (image[:60, :80] == IMAGE).all()


def test_padding_mask_follows_warps():
    image, transforms = T.apply_augmentations(
        [T.RandomAffine(40, pad_value=0, interp=0)], np.ones((60, 80), np.uint8)
    )
    np.testing.assert_array_equal(T.padding_mask(transforms, (60, 80)), image == 0)


def test_hsv_matches_colorsys():
    greys, ties = np.arange(256).repeat(3).reshape(-1, 3), [*np.ndindex(4, 4, 4)]
    pixels = np.concatenate((greys, IMAGE[:6].reshape(-1, 3), ties, np.multiply(ties, 85))).astype(np.uint8)
    for hue, saturation, value in [
        (0, 1, 1),
        (0.3, 1.6, 0.7),
        (-0.45, 0.2, 1.4),
        (0.16, 9, 1),
        (-0.01, 0, 0.5),
        (0.5, 1, 1),
    ]:
        expected = [
            colorsys.hsv_to_rgb((h + hue) % 1, min(s * saturation, 1), min(v * value, 1))
            for h, s, v in (colorsys.rgb_to_hsv(*pixel) for pixel in pixels / 255)
        ]
        changed = T.HSVTransform(hue, saturation, value).apply_image(pixels[None])[0]
        assert abs(changed - 255 * np.array(expected)).max() < 0.501


@pytest.mark.parametrize(
    "aug",
    [
        T.RandomBrightness(0.5, 1.5),
        T.RandomContrast(0.5, 1.5),
        T.RandomSaturation(0, 2),
        T.RandomLighting(90),
    ],
    ids=repr,
)
def test_colours_of_bytes_follow_those_of_floats(aug):
    aug_input = T.AugInput(IMAGE[:, ::-1], boxes=np.ones((1, 4)), sem_seg=IMAGE[..., 0])
    transform = aug(aug_input)
    assert isinstance(transform, fvcore.transforms.BlendTransform)
    exact = transform.apply_image(IMAGE[:, ::-1].astype(np.float32)).clip(0, 255)
    assert abs(aug_input.image - exact).max() < 1.01 and (aug_input.image != IMAGE[:, ::-1]).any()
    assert (aug_input.boxes == 1).all() and (aug_input.sem_seg == IMAGE[..., 0]).all()


def test_color_functions():
    for transform in (T.ColorTransform(np.invert), T.PILColorTransform(ImageOps.invert)):
        np.testing.assert_array_equal(transform.apply_image(IMAGE), 255 - IMAGE)
        assert transform.apply_segmentation(IMAGE) is IMAGE


def test_random_choice_follows_its_weights():
    choice = T.RandomChoice([T.Resize(2), [T.Resize(9), T.Resize(3)], T.Resize(4)], weights=[1, 3, 0])
    sides = [len(T.apply_augmentations([choice], IMAGE[:4, :4])[0]) for _ in range(400)]
    assert set(sides) == {2, 3} and sides.count(3) == pytest.approx(300, abs=30)


def test_min_iou_crop_holds_a_box():
    box = np.array([[20.0, 10, 60, 50]])
    crops = [T.MinIoURandomCrop([0.5]).get_transform(IMAGE, box) for _ in range(40)]
    crops = [crop for crop in crops if isinstance(crop, T.CropTransform)]
    assert 15 < len(crops) < 40
    for crop in crops:
        assert crop.x0 < 40 <= crop.x0 + crop.w <= 80 and crop.y0 < 30 <= crop.y0 + crop.h <= 60


def test_other_peoples_code_sees_real_pixels_and_its_edits_stick():
    seen = []

    class Blot(T.RandomFlip):
        def get_transform(self, image):
            seen.append(image.copy())
            image[0, 0] = 7
            return super().get_transform(image)

    class Inverting(T.HFlipTransform):
        def apply_image(self, img):
            return 255 - img

    image, _ = T.apply_transform_gens([T.Resize(30), Blot(1.0), Inverting(30)], IMAGE)
    np.testing.assert_array_equal(seen[0], T.ResizeTransform(60, 80, 30, 30).apply_image(IMAGE))
    assert type(image) is np.ndarray and (image[0, -1] == 248).all()


def test_results_do_not_follow_later_changes_of_the_input():
    image, boxes = IMAGE.copy(), np.array([[0.0, 0, 10, 10]])
    aug_input = T.AugInput(image, boxes=boxes, sem_seg=image[..., 0])
    T.AugmentationList([T.RandomFlip(1.0)])(aug_input)
    image[:], boxes[:] = 0, 0
    assert (aug_input.image == IMAGE[:, ::-1]).all() and (aug_input.sem_seg == IMAGE[:, ::-1, 0]).all()
    assert aug_input.boxes.tolist() == [[70, 0, 80, 10]]


def test_copies_of_an_input_go_their_own_ways():
    original = T.AugInput(IMAGE, boxes=np.array([[0.0, 0, 10, 10]]), sem_seg=IMAGE[..., 0])
    for twin in (copy.copy(original), copy.deepcopy(original)):
        T.Resize(8)(twin)
        assert twin.sem_seg.shape == (8, 8) and original.sem_seg.shape == (60, 80)
        assert original.image is IMAGE and original.boxes[0, 2] == 10


def test_the_protocol_for_subclasses():
    class WithDepth(T.AugInput):
        def transform(self, tfm):
            super().transform(tfm)
            self.depth = tfm.apply_image(self.depth)

    class Near(T.TransformGen):
        def __init__(self, side, jitter=0):
            self._init(locals())

        def get_transform(self, image, depth):
            y, x = np.unravel_index(depth.argmin(), depth.shape)
            return T.CropTransform(x, y, self.side + int(self._rand_range(self.jitter)), self.side)

    class Named(Near):
        input_args = ("image", "depth")

        def get_transform(self, *args):
            return super().get_transform(*args)

    aug_input = WithDepth(IMAGE)
    aug_input.depth = np.ones((60, 80), np.float32)
    aug_input.depth[5, 70] = 0
    transforms = aug_input.apply_augmentations([T.RandomFlip(1.0), Near(20), Named(4)])
    np.testing.assert_array_equal(aug_input.image, IMAGE[:, ::-1][5:9, 9:13])
    assert isinstance(transforms, fvcore.transforms.TransformList) and len(transforms) == 3
    assert (
        repr(T.AugmentationList([Near(20), T.RandomFlip(0.2)]))
        == "AugmentationList[Near(side=20), RandomFlip(prob=0.2)]"
    )
    with pytest.raises(AttributeError, match="Near needs the attribute 'depth'"):
        Near(3)(T.AugInput(IMAGE))


def test_augmentations_come_from_configs():
    pipelines = [
        [LazyCall(T.ResizeShortestEdge)(short_edge_length=[30, 30])],
        LazyCall(T.Resize)(shape=[30, 40]),
    ]
    config = OmegaConf.create(
        {"aug": LazyCall(T.RandomChoice)(choices=pipelines)}, flags={"allow_objects": True}
    )
    aug = instantiate(config.aug)
    assert {T.apply_augmentations([aug], IMAGE)[0].shape for _ in range(8)} == {(30, 40, 3)}


def test_thin_images_keep_a_pixel():
    for aug in (T.ResizeShortestEdge(10, 20), T.ResizeScale(1, 1, 20, 20)):
        assert T.apply_augmentations([aug], np.zeros((1, 900), np.uint8))[0].shape == (1, 20)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: T.RandomFlip(vertical=True), "use two"),
        (lambda: T.RandomApply(T.Resize(3), 1.5), "between 0 and 1"),
        (lambda: T.ResizeShortestEdge([1, 2, 3]), "choice"),
        (lambda: T.RandomCrop("relativ", (1, 1)), "nearest names are: relative"),
        (lambda: T.RandomCrop("relative", (300, 300)), "Fractions"),
        (lambda: T.RandomChoice([T.Resize(3)], [1, 2]), "a weight"),
        (lambda: T.AugInput(IMAGE.astype(np.int64)), "uint8 or floats"),
        (lambda: T.AugInput(Image.fromarray(IMAGE)), "NumPy array"),
        (lambda: T.Resize(5)(T.AugInput(IMAGE, sem_seg=IMAGE[:9, :, 0])), "not 9 x 80"),
        (lambda: T.RandomHSV()(T.AugInput(IMAGE[..., 0])), "three channels"),
        (lambda: T.AffineTransform(1, 1, 1, 1, np.ones((2, 3))), "invertible"),
        (lambda: T.Mosaic()(T.AugInput(IMAGE)), "needs other samples"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((InputError, UnknownNameError), match=message):
        call()
