"""Decoding a JPEG only as far as it is needed, against the full decode and Pillow's own reduction."""

import io
from contextlib import nullcontext

import numpy as np
import pytest
import simplejpeg
from PIL import Image, ImageOps

from toolkit import _C
from toolkit.data import DatasetMapper, ImageCache
from toolkit.data import detection_utils as utils
from toolkit.data import transforms as T
from toolkit.io.images import read_pixels
from toolkit.utils.errors import InputError

KINDS = {
    "4:2:0": ("RGB", {}),
    "4:2:2": ("RGB", {"subsampling": 1}),
    "4:4:4": ("RGB", {"subsampling": 0}),
    "restarts": ("RGB", {"restart_marker_rows": 1}),
    "frequent restarts": ("RGB", {"restart_marker_blocks": 3, "subsampling": 1}),
    "grey restarts": ("L", {"restart_marker_rows": 1}),
    "progressive": ("RGB", {"progressive": True}),
    "grey": ("L", {}),
    "cmyk": ("CMYK", {}),
}


def waves(height, width):
    """Smooth and steep, so that a shift by one pixel changes values by several levels."""
    y, x = np.mgrid[:height, :width]
    return (128 + 100 * np.dstack([np.sin(x / 14), np.sin(y / 14), np.sin((x + y) / 20)])).astype(np.uint8)


def noise(height, width):
    return np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)


def jpeg(pixels, kind="4:4:4", orientation=1):
    mode, options = KINDS[kind]
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(pixels).convert(mode).save(file := io.BytesIO(), "JPEG", quality=95, exif=exif, **options)
    return file.getvalue()


def mapped(data, augmentations, cached=False, record=(), is_train=True, **options):
    mapper = DatasetMapper(is_train, augmentations=augmentations, image_format="RGB", **options)
    if cached:
        mapper = ImageCache("10MB").around(mapper)
        missed = mapper({"image": data})["image"]
        assert mapper({"image": data})["image"].equal(missed)
    return mapper({"image": data, **dict(record)})["image"].numpy().transpose(1, 2, 0)


@pytest.fixture
def decodes(monkeypatch):
    """The (height, width) of each decode. The library does them all, as it does without AVX2."""
    sizes, decode = [], simplejpeg.decode_jpeg

    def spy(*args, **kwargs):
        sizes.append((pixels := decode(*args, **kwargs)).shape[:2])
        return pixels

    monkeypatch.setattr(simplejpeg, "decode_jpeg", spy)
    monkeypatch.setattr(_C.jpeg, "decode", lambda *args: False)
    return sizes


@pytest.fixture(params=["native", "library"])
def either_decoder(request):
    if request.param == "library":
        request.getfixturevalue("decodes")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("reduction", [2, 4, 8])
def test_a_reduced_decode_is_pillows_draft_resized_over_its_true_extent(kind, reduction):
    data, size = jpeg(noise(203, 333), kind), (190 // reduction, 300 // reduction)
    image = Image.open(io.BytesIO(data))
    _, box = image.draft(None, size[::-1])
    assert box[2] == 333 / reduction
    expected = image.convert("RGB").resize(size[::-1], Image.BILINEAR, box)
    assert np.array_equal(mapped(data, [T.Resize(size)]), expected)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_nothing_moves_in_any_frame_crop_or_flip(orientation, decodes):
    rng = np.random.default_rng(orientation)
    for reduction in (2, 4, 8):
        height, width = (rng.integers(40, 50, 2) * 8 + rng.integers(1, 4, 2)).tolist()
        data = jpeg(waves(height, width), orientation=orientation)
        x, y = rng.integers(0, 30, 2).tolist()
        flips = [T.HFlipTransform(283), T.VFlipTransform(277)][: rng.integers(3)]
        steps = [T.CropTransform(x, y, 283, 277), *flips, T.Resize((200 // reduction, 210 // reduction))]
        reduced = mapped(data, steps).astype(float)
        assert decodes[-1][1] == -(-width // reduction)
        error = (reduced - mapped(data, steps, reduced_decoding=False))[2:-2, 2:-2]
        # The shift, in pixels of the original, that would explain the error best.
        for axis, channel in ((0, int(orientation < 5)), (1, int(orientation >= 5))):
            slope = np.gradient(reduced[..., channel], axis=axis)[2:-2, 2:-2] * reduced.shape[axis] / 280
            assert abs((error[..., channel] * slope).sum() / (slope**2).sum()) < 0.1


@pytest.mark.parametrize("kind", KINDS)
def test_skipping_rows_and_columns_changes_no_pixel(kind, either_decoder):
    rng = np.random.default_rng(0)
    for orientation in range(1, 9):
        data = jpeg(noise(301, 290), kind, orientation)
        upright = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGB"))
        x, y = rng.integers(0, 230, 2).tolist()
        crop = T.CropTransform(x, y, 60, 50)
        assert np.array_equal(mapped(data, [crop]), upright[y : y + 50, x : x + 60])
        side = int(rng.integers(30, 400))
        x, y = rng.integers(0, side - 9, 2).tolist()
        steps = [T.Resize(side, Image.LANCZOS), T.HFlipTransform(side), T.CropTransform(x, y, 10, 10)]
        # The cache holds whole images.
        assert np.array_equal(mapped(data, steps), mapped(data, steps, cached=True))


def test_only_what_is_needed_is_decoded(decodes):
    data = jpeg(waves(400, 600))
    for steps, size in [
        ([T.Resize((100, 150))], (100, 150)),
        ([T.Resize((101, 150))], (200, 300)),
        ([T.Resize((50, 301))], (400, 600)),
        ([T.Resize((100, 150), Image.NEAREST)], (400, 600)),
        ([T.CropTransform(0, 0, 200, 200), T.Resize(100)], (116, 300)),
        ([T.Resize((200, 300)), T.CropTransform(0, 0, 50, 50)], (70, 300)),
    ]:
        decodes.clear()
        mapped(data, steps)
        assert decodes == [size]


@pytest.mark.parametrize(("kind", "first"), [("restarts", 256), ("frequent restarts", 336), ("4:2:0", 0)])
def test_rows_above_a_crop_are_skipped_up_to_a_restart(kind, first, decodes):
    data = jpeg(noise(500, 61), kind)
    assert np.array_equal(
        mapped(data, [T.CropTransform(0, 380, 61, 10)]), np.asarray(Image.open(io.BytesIO(data)))[380:390]
    )
    assert decodes == [(422 - first, 61)]


def test_testing_decodes_in_full_unless_asked(decodes):
    data = jpeg(waves(400, 600))
    mapped(data, [T.Resize(50)], is_train=False)
    mapped(data, [T.Resize(50)], is_train=False, reduced_decoding=True)
    assert decodes == [(400, 600), (50, 75)]


def test_an_image_that_was_labelled_as_stored_is_not_turned():
    turned, plain = (jpeg(noise(203, 333), orientation=each) for each in (6, 1))
    steps = [T.Resize(40)]
    assert np.array_equal(mapped(turned, steps, record={"height": 203, "width": 333}), mapped(plain, steps))
    with pytest.raises(utils.SizeMismatchError):
        mapped(plain, steps, record={"height": 100, "width": 333})


def test_a_lossless_file_is_decoded_in_full():
    frame = "ffc3 0011 08 0040 0040 03 521100 471100 421100"
    table, scan = "ffc4 0014 00 01" + "00" * 16, "ffda 000c 03 5200 4700 4200 01 00 00"
    data = bytes.fromhex(f"ffd8 {frame} {table} {scan}") + bytes(64 * 64 * 3 // 8) + b"\xff\xd9"
    assert np.array_equal(mapped(data, [T.Resize(8)]), np.full((8, 8, 3), 128))
    with pytest.raises(InputError, match="cannot be reduced by 2"):
        read_pixels(data, reduction=2)


def test_users_code_sees_the_full_pixels(monkeypatch):
    data, seen = jpeg(noise(203, 333)), []
    full = utils.read_image(data, "RGB")

    class Looks(T.Augmentation):
        def get_transform(self, image):
            seen.append(image)
            return T.NoOpTransform()

    class Augments(DatasetMapper):
        def augment(self, aug_input):
            seen.append(aug_input.image)
            return super().augment(aug_input)

    class Reads(DatasetMapper):
        def read_image(self, record):
            seen.append(super().read_image(record))
            return seen[-1]

    mapped(data, [Looks(), T.Resize(20)])
    for kind in (Augments, Reads):
        kind(True, augmentations=[T.Resize(20)], image_format="RGB")({"image": data})
    assert len(seen) == 3
    assert all(type(image) is np.ndarray and np.array_equal(image, full) for image in seen)
    monkeypatch.setattr(utils, "read_image", lambda *args, **kwargs: np.zeros_like(full))
    assert not mapped(data, [T.Resize(20)]).any()


def test_a_fatal_error_after_a_warning_is_refused():
    data = bytearray(jpeg(waves(300, 40), "grey"))
    scan = data.index(b"\xff\xda")
    data[scan + 6 : scan + 8] = b"\x33\x01"  # tables that are missing, and a first coefficient that is not 0
    with pytest.raises(InputError, match="cannot be read"):
        mapped(bytes(data), [T.CropTransform(0, 0, 8, 8)])


def test_restarts_after_an_early_end_mark_are_not_followed():
    data = jpeg(waves(300, 40), "restarts").replace(b"\xff\xd1", b"\xff\xd9\xff\xd1", 1)
    assert np.array_equal(mapped(data, [T.CropTransform(0, 200, 40, 8)]), read_pixels(data)[200:208])


@pytest.mark.parametrize("kind", ["4:2:0", "restarts", "progressive"])
def test_a_damaged_file_is_refused_exactly_when_the_full_decode_refuses_it(kind, either_decoder):
    rng, whole = np.random.default_rng(0), jpeg(waves(300, 40), kind)
    top, lower = T.CropTransform(0, 0, 8, 8), T.CropTransform(0, 200, 40, 16)
    refused = []
    for trial in range(60):
        at = int(rng.integers(2, len(whole)))
        damage = [b"", rng.bytes(3), b"\xff" + rng.bytes(1)][trial % 3]
        data = whole[:at] + damage + (whole[at + len(damage) :] if damage else b"")
        try:
            full = utils.read_image(data, "RGB")
        except InputError:
            full = None
        refused.append(full is None)
        for steps in ([top], [lower], [lower, T.Resize(4)], [T.Resize((25, 5))]):
            with pytest.raises(InputError) if full is None else nullcontext():
                assert np.array_equal(mapped(data, steps), mapped(data, steps, cached=True))
    assert 20 <= sum(refused) < 55
