import io
from contextlib import suppress

import numpy as np
import pytest
import simplejpeg
from PIL import Image

from toolkit import _C
from toolkit.io.images import read_pixels
from toolkit.io.jpeg import decode_jpeg

native_only = pytest.mark.skipif(_C.vector_path() == "portable", reason="the library decodes here")
SAMPLINGS = ["4:4:4", "4:2:2", "4:2:0"]


def picture(rng, height, width):
    """Smooth parts, faint noise, and noise of the most saturated colours."""
    coarse = rng.integers(256, size=(3, 3, 3), dtype=np.uint8)
    pixels = np.array(Image.fromarray(coarse).resize((width, height)))
    pixels[: height // 2] ^= rng.integers(16, size=(height // 2, width, 3), dtype=np.uint8)
    pixels[:, -(width // 3) :] = 255 * rng.integers(2, size=(height, width // 3, 3))
    return Image.fromarray(pixels)


def saved(image, **options):
    image.save(file := io.BytesIO(), "JPEG", **options)
    return file.getvalue()


def pillow(data, reduction=1):
    image = Image.open(io.BytesIO(data))
    image.draft(None, (image.width // reduction, image.height // reduction))
    return np.asarray(image.convert("RGB"))


def native(data, window=None, reverse=False, reduction=1):
    height, width = simplejpeg.decode_jpeg_header(data)[:2]
    pixels = np.zeros((-(-height // reduction), -(-width // reduction), 3), np.uint8)
    return pixels if _C.jpeg.decode(data, window or (0, height, 0, width), reverse, pixels) else None


@native_only
@pytest.mark.parametrize("sampling", SAMPLINGS)
@pytest.mark.parametrize("reduction", [1, 2, 4])
def test_pixels_equal_pillows(sampling, reduction):
    rng = np.random.default_rng(0)
    for height in [*range(reduction, 35), *rng.integers(35, 100, 30).tolist()]:
        data = saved(
            picture(rng, height, width := int(rng.integers(32 * reduction, 200))),
            subsampling=sampling,
            quality=int(rng.choice([5, 50, 75, 95, 100])),
            optimize=height < 60 and bool(rng.integers(2)),
            restart_marker_blocks=int(rng.choice([0, 0, 1, 5])),
        )
        expected = pillow(data, reduction)
        assert np.array_equal(native(data, reduction=reduction), expected)
        for _ in range(4):
            down, across = (sorted(rng.choice(side + 1, 2, replace=False)) for side in (height, width))
            part = native(data, (*down, *across), True, reduction)
            rows, columns = (
                slice(start // reduction, -(-stop // reduction)) for start, stop in (down, across)
            )
            assert np.array_equal(part[rows, columns], expected[rows, columns, ::-1])
            part[rows] = 0
            assert not part.any()


@native_only
def test_real_photographs_equal_pillows(real_datasets):
    files = sorted((real_datasets / "coco/val2017").glob("*.jpg"))[:30]
    assert files
    for file in files:
        assert np.array_equal(read_pixels(file), pillow(file.read_bytes()))


def test_other_kinds_are_left_to_the_library():
    image = picture(np.random.default_rng(0), 40, 50)
    others = [saved(image, progressive=True), saved(image.convert("L")), saved(image.crop((0, 0, 31, 40)))]
    assert [native(data) for data in others] == [None] * len(others)
    for data in (*others, saved(image, keep_rgb=True)):
        assert np.array_equal(decode_jpeg(data, "RGB", 10**6), pillow(data))


def test_a_file_without_its_end_is_declined_even_for_its_top():
    data = saved(picture(np.random.default_rng(0), 90, 50))
    assert native(data[:-2], (0, 1, 0, 1)) is None
    assert native(data[:-300] + data[-2:]) is None


@native_only
@pytest.mark.parametrize("sampling", SAMPLINGS)
def test_a_damaged_file_is_declined_or_equals_pillows(sampling):
    rng, accepted = np.random.default_rng(1), 0
    for restarts in (0, 3):
        whole = saved(picture(rng, 17, 131), subsampling=sampling, restart_marker_blocks=restarts)
        for _ in range(500):
            damaged = bytearray(whole)
            damaged[rng.integers(len(whole))] ^= 1 << int(rng.integers(8))
            with suppress(ValueError, KeyError):
                is_common = simplejpeg.decode_jpeg_header(data := bytes(damaged))[:3] == (17, 131, "YCbCr")
                reduction = int(rng.choice([1, 2, 4]))
                if is_common and (pixels := native(data, reduction=reduction)) is not None:
                    assert np.array_equal(pixels, pillow(data, reduction))
                    accepted += 1
    assert 100 < accepted < 900
