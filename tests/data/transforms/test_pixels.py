import os
import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

from toolkit import _C
from toolkit.data import transforms as T
from toolkit.data.transforms import pixels
from toolkit.data.transforms.fusion import PendingImage


def pillow_resize(image, size, interp):
    # Across and then down. In one call, the order depends on Pillow's version.
    passes = [(size[1], image.shape[0]), size[::-1]]
    planes = map(Image.fromarray, np.moveaxis(pixels.with_channels(image), 2, 0))
    resized = [np.asarray(plane.resize(passes[0], interp).resize(passes[1], interp)) for plane in planes]
    return np.dstack(resized).reshape(size + image.shape[2:])


def noise(rng, *shape):
    image = rng.integers(0, 256, shape, np.uint8)
    # Black and white alone bring out overshoot and clipping.
    return image if rng.random() < 0.7 else (image > 127).astype(np.uint8) * 255


@pytest.mark.parametrize("interp", pixels.NATIVE_FILTERS)
def test_resize_equals_pillow(interp):
    rng = np.random.default_rng(int(interp))
    for _ in range(60):
        h, w, new_h, new_w = (int(side) for side in 2 ** rng.uniform(1, 7.6, 4))
        channels = [(), (1,), (2,), (3,), (3,), (4,), (7,)][rng.integers(7)]
        image = noise(rng, h, w, *channels)
        expected = pillow_resize(image, (new_h, new_w), interp)
        np.testing.assert_array_equal(pixels.resize(image, (new_h, new_w), interp), expected)


@pytest.mark.parametrize("size", [(800, 1067), (600, 800), (96, 128), (3, 2), (480, 1), (1, 640)])
def test_photograph_sizes_equal_pillow_on_several_threads(size, monkeypatch):
    monkeypatch.setattr(pixels, "get_num_threads", lambda: 3)
    image = noise(np.random.default_rng(0), 480, 640, 3)
    for interp in (Image.BILINEAR, Image.BICUBIC, Image.NEAREST):
        np.testing.assert_array_equal(pixels.resize(image, size, interp), pillow_resize(image, size, interp))


@pytest.mark.parametrize(
    "view",
    [
        lambda a: a[:, ::-1],
        lambda a: a[::-1, :, ::-1],
        lambda a: a[3:40:2, 5:60:3],
        lambda a: a[..., 1],
        lambda a: a[..., :2],
        lambda a: a.swapaxes(0, 1),
        lambda a: np.ascontiguousarray(a.transpose(2, 0, 1)).transpose(1, 2, 0),
        lambda a: np.broadcast_to(a[:1, :1], a.shape),
    ],
)
def test_resize_reads_any_layout_into_either_layout(view):
    image = view(noise(np.random.default_rng(1), 50, 70, 3))
    expected = pillow_resize(image, (61, 33), Image.BILINEAR)
    np.testing.assert_array_equal(pixels.resize(image, (61, 33), Image.BILINEAR), expected)
    planes = np.empty((pixels.with_channels(image).shape[2], 61, 33), np.uint8).transpose(1, 2, 0)
    pixels.resample_into(planes, image, (61, 33), Image.BILINEAR, range(61)[::-1], range(33))
    np.testing.assert_array_equal(planes, pixels.with_channels(expected)[::-1])


@pytest.mark.parametrize("interp", list(Image.Resampling))
def test_every_filter_of_the_installed_pillow_is_taken(interp):
    image = noise(np.random.default_rng(0), 30, 40, 3)
    resized, _ = T.apply_augmentations([T.Resize((45, 60), interp)], image)
    np.testing.assert_array_equal(resized, Image.fromarray(image).resize((60, 45), interp))


def random_step(rng, h, w, *channels):
    kind = rng.integers(5 + len(channels))
    if kind == 5:
        return T.HSVTransform(*rng.uniform(0, 2, 3))
    if kind == 0:
        return T.ResizeTransform(h, w, *rng.integers(1, 90, 2).tolist(), int(rng.choice([0, 2, 3])))
    if kind == 1:
        return T.CropTransform(
            rng.integers(w), rng.integers(h), rng.integers(1, w + 9), rng.integers(1, h + 9)
        )
    if kind == 2:
        return T.PadTransform(*rng.integers(0, 9, 4), pad_value=rng.choice([7.5, 128]), seg_pad_value=255)
    return T.HFlipTransform(w) if kind == 3 else T.VFlipTransform(h)


@pytest.mark.parametrize("kind", ["image", "labels"])
def test_fusion_changes_no_pixel(kind):
    rng = np.random.default_rng(2)
    for _ in range(400):
        image = expected = noise(rng, *rng.integers(1, 80, 2), *((3,) if kind == "image" else ()))
        pending = PendingImage(image, kind)
        for _ in range(rng.integers(7)):
            step = random_step(rng, *expected.shape)
            expected = step.apply_image(expected) if kind == "image" else step.apply_segmentation(expected)
            expected = expected.copy()
            assert pending.add(step).shape == expected.shape
        planar = kind == "image" and rng.random() < 0.5
        out = np.empty((3, *expected.shape[:2]), np.uint8).transpose(1, 2, 0) if planar else None
        np.testing.assert_array_equal(pending.render(out), expected)


def test_a_resize_with_its_flips_crops_and_pads_is_one_pass_over_the_pixels_kept(monkeypatch):
    targets = []
    resample = _C.image.resample
    monkeypatch.setattr(_C.image, "resample", lambda *args: (targets.append(args[1].shape), resample(*args)))
    augs = [
        T.RandomCrop("absolute", (40, 50)),
        T.Resize((400, 20)),
        T.FixedSizeCrop((32, 32)),
        T.RandomFlip(1),
    ]
    image, _ = T.apply_augmentations(augs, np.zeros((60, 80, 3), np.uint8))
    assert image.shape == (32, 32, 3)
    assert targets == [(32, 20, 3)]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("interp", "mode"), [(0, "nearest"), (2, "bilinear"), (3, "bicubic")])
def test_floats_resize_as_in_torch(dtype, interp, mode):
    image = np.random.default_rng(3).random((37, 50, 3)).astype(dtype)[:, ::-1]
    for size in [(20, 21), (74, 100), (61, 50)]:
        expected = F.interpolate(torch.tensor(image.copy()).permute(2, 0, 1)[None], size, mode=mode)
        resized = pixels.resize(image, size, interp)
        assert resized.dtype == dtype
        np.testing.assert_allclose(resized, expected[0].permute(1, 2, 0), atol=1e-5)


@pytest.mark.parametrize("dtype", [np.uint16, np.int32, np.int64, bool])
def test_labels_of_any_type_move_like_bytes(dtype):
    labels = np.random.default_rng(4).integers(0, 2 if dtype is bool else 200, (48, 64), np.uint8)
    for step in (T.ResizeTransform(48, 64, 60, 37), T.RotationTransform(48, 64, 17, seg_pad_value=0)):
        moved = step.apply_segmentation(labels.astype(dtype))
        assert moved.dtype == dtype
        np.testing.assert_array_equal(moved, step.apply_segmentation(labels))


def grid_sample(image, matrix, size, mode, fill):
    y, x = np.indices(size) + 0.5
    grid = np.stack((x, y, np.ones(size)), 2) @ matrix.T / image.shape[1::-1] * 2 - 1
    planes = torch.tensor(pixels.with_channels(image).astype(float)).permute(2, 0, 1)[None] - fill
    sampled = F.grid_sample(planes, torch.tensor(grid)[None], mode, align_corners=False) + fill
    return sampled[0].permute(1, 2, 0).reshape(size + image.shape[2:]).numpy()


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
@pytest.mark.parametrize(("interp", "mode"), [(0, "nearest"), (2, "bilinear"), (3, "bicubic")])
def test_warp_matches_grid_sample(dtype, interp, mode):
    rng = np.random.default_rng(5)
    for channels in [(), (2,), (3,), (4,), (7,)] * 6:
        image = noise(rng, *rng.integers(1, 100, 2), *channels).astype(dtype)
        matrix = np.column_stack((rng.normal(size=(2, 2)) * rng.choice([0.2, 1, 5]), rng.normal(20, 30, 2)))
        size = tuple(rng.integers(1, 150, 2))
        warped, exact = (
            pixels.warp(image, matrix, size, interp, 114),
            grid_sample(image, matrix, size, mode, 114),
        )
        assert warped.dtype == dtype
        if mode == "nearest":
            assert (warped != exact).mean() < 1e-3
        elif dtype == np.uint8:
            assert abs(warped - exact.clip(0, 255)).max() < 0.55
        else:
            assert abs(warped - exact).max() < 0.05


@pytest.mark.parametrize("channels", [1, 2, 3, 4, 5])
def test_mirrors_and_channel_swaps_of_every_width(channels):
    for width in range(1, 40):
        image = noise(np.random.default_rng(width), 3, width, channels)
        for view in (image[:, ::-1], image[..., ::-1], image[::-1, ::-1, ::-1], image[:, width // 2 :]):
            np.testing.assert_array_equal(pixels.resize(view, view.shape[:2], Image.BILINEAR), view)


def test_the_binding_refuses_what_would_leave_its_arrays():
    image, target = np.zeros((4, 4, 3), np.uint8), np.zeros((2, 2, 3), np.uint8)
    for source, window in [(image, (2, 2, 1, 0)), (image, (2, 2, 0, -1)), (image[..., :2], (2, 2, 0, 0))]:
        with pytest.raises(ValueError):
            _C.image.resample(source, target, *window, False, 2, 1)
    with pytest.raises(ValueError, match="out of range"):
        _C.image.warp(image, target, np.full((2, 3), np.nan), 2, True, 0, 1)


DIGEST = """
import hashlib, numpy as np
from toolkit import _C
rng, digest = np.random.default_rng(0), hashlib.sha256()
for _ in range(150):
    h, w, new_h, new_w = (2 ** rng.uniform(0, 7.6, 4)).astype(int)
    image, out = rng.integers(0, 256, (h, w, 3), np.uint8), np.empty((new_h, new_w, 3), np.uint8)
    _C.image.resample(image, out, new_h, new_w, 0, 0, rng.random() < 0.5, rng.integers(6), 1)
    digest.update(out)
    _C.image.warp(image, out, rng.normal(size=(2, 3)), rng.choice([0, 2]), True, 9, 1)
    digest.update(out)
    _C.image.warp(image, out, np.eye(2, 3) * rng.normal(0, 2, (2, 1)) + [0, 0, 9.3], 2, True, 9, 1)
    digest.update(out)
    digest.update(_C.image.mix_colors(image, rng.normal(size=(3, 4)), 1))
    _C.image.adjust_hsv(image, changed := np.empty_like(image), *rng.uniform(0, 2, 3), 1)
    digest.update(changed)
print(digest.hexdigest())
"""


def test_every_vector_path_gives_the_same_bytes():
    def digest(path):
        environment = {**os.environ, "TOOLKIT_VECTOR_PATH": path}
        return subprocess.check_output([sys.executable, "-c", DIGEST], env=environment)

    assert digest("portable") == digest("avx2") == digest("avx512")
