import io
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from toolkit.io.label_png import Scratch, decode_label_png
from toolkit.io.png import decode_colour_png


def png(width, height, depth, colour, rows):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header, data = struct.pack(">IIBB3x", width, height, depth, colour), zlib.compress(rows)
    parts = [(b"IHDR", header), (b"IDAT", data[:9]), (b"IDAT", data[9:]), (b"IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunk(*part) for part in parts)


def saved(image, **options):
    image.save(file := io.BytesIO(), **{"format": "PNG", **options})
    return file.getvalue()


@pytest.mark.parametrize(("depth", "colour", "size"), [(8, 0, 1), (16, 0, 2), (8, 2, 3), (8, 6, 4)])
@pytest.mark.parametrize("density", [0.002, 0.03, 1])
def test_every_filter_equals_pillow(depth, colour, size, density):
    rng = np.random.default_rng(size)
    for width in (1, 15, 16, 17, 130):
        rows = rng.integers(0, 256, (80, 1 + width * size), np.uint8)
        rows *= rng.random(rows.shape) < density
        rows[:, 0] = rng.choice([0, 1, 2, 3, 4, 4, 4], len(rows))
        data = png(width, len(rows), depth, colour, rows.tobytes())
        expected = np.asarray(Image.open(io.BytesIO(data)))
        if expected.ndim == 3:
            expected = expected[..., :3] @ [1, 256, 65536]
        assert np.array_equal(decode_label_png(data, 10**6), expected)


@pytest.mark.parametrize(("colour", "size"), [(2, 3), (6, 4)])
@pytest.mark.parametrize("spread", [3, 256])
def test_colours_equal_pillow(colour, size, spread):
    rng = np.random.default_rng(size)
    for height, width in [(1, 1), (9, 2), (2, 3), (3, 4), (4, 5), (5, 6), (203, 130)]:
        # Small differences make the ties of the Paeth filter.
        rows = (rng.integers(0, spread, (height, 1 + width * size)) - 1).astype(np.uint8)
        rows[:, 0] = rng.choice([0, 1, 2, 3, 4, 4, 4], height)
        data = png(width, height, 8, colour, rows.tobytes())
        expected = np.asarray(Image.open(io.BytesIO(data)))[..., :3]
        assert np.array_equal(decode_colour_png(data, "RGB", 10**6), expected)
        assert np.array_equal(decode_colour_png(data, "BGR", 10**6), expected[..., ::-1])


def test_other_colour_files_are_left_to_pillow():
    others = [png(1, 2, 8, 2, rows) for rows in (bytes(7), bytes(9), bytes(4) + b"\5" + bytes(3))]
    others += [png(1, 2, 8, 0, bytes(4)), png(1, 1, 16, 2, bytes(7))]
    assert [decode_colour_png(data, "RGB", 10**6) for data in others] == [None] * len(others)


def test_a_palette_keeps_its_indices():
    ids = np.arange(240, dtype=np.uint8).reshape(12, 20)
    image = Image.fromarray(ids)
    image.putpalette([9] * 768)
    assert np.array_equal(decode_label_png(saved(image), 10**6), ids)


def test_the_rest_is_left_to_pillow():
    image, exif = Image.new("L", (20, 10)), Image.Exif()
    exif[0x112] = 6
    whole = saved(image)
    others = [
        saved(image, format="BMP"),
        saved(image, exif=exif),
        saved(image.convert("1")),
        whole[:20],
        whole[:-22],
    ]
    others += [png(2, 2, 8, 0, rows) for rows in (bytes(5), bytes(7), b"\5" + bytes(5))]
    assert [decode_label_png(data, 10**6) for data in others] == [None] * len(others)
    assert decode_label_png(whole, 199) is None


def test_scratch_memory_is_reused_within_a_thread_only():
    scratch = Scratch()
    large, small = (saved(Image.new("L", size, value)) for size, value in (((9, 7), 1), ((3, 2), 2)))
    first = decode_label_png(large, 100, scratch)
    with ThreadPoolExecutor(1) as pool:
        assert (pool.submit(decode_label_png, small, 100, scratch).result() == 2).all()
    assert (first == 1).all()
    second = decode_label_png(small, 100, scratch)
    assert second.tolist() == [[2] * 3] * 2 and np.shares_memory(first, second)
