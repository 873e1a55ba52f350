import contextlib
import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from tests.annotations.files import run_capped
from toolkit.io import images
from toolkit.io.headers import read_headers
from toolkit.utils.errors import InputError

PIXELS = np.asarray(
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (3, 5, 3), "u1")).resize((40, 24))
)
KINDS = [
    ("JPEG", "RGB", {}),
    ("JPEG", "RGB", {"progressive": True}),
    ("JPEG", "RGB", {"subsampling": 0, "comment": b"x" * 9000}),
    ("JPEG", "L", {}),
    ("JPEG", "CMYK", {}),
    ("PNG", "RGB", {}),
    ("PNG", "RGBA", {}),
    ("PNG", "LA", {}),
    ("PNG", "1", {}),
    ("PNG", "P", {"transparency": bytes(range(9))}),
    ("WEBP", "RGB", {}),
    ("TIFF", "RGB", {"compression": "tiff_lzw"}),
    ("TIFF", "CMYK", {}),
    ("BMP", "RGB", {}),
    ("GIF", "P", {}),
]


def oriented(path, kind, orientation):
    exif = Image.Exif()
    exif[0x112] = orientation
    Image.fromarray(PIXELS).save(path, kind, exif=exif)
    return path


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("kind", "mode", "options"), KINDS)
def test_every_kind_of_image_decodes_as_in_pillow_whatever_its_name(tmp_path, kind, mode, options):
    path = tmp_path / "image.jpg"
    Image.fromarray(PIXELS).convert(mode).save(path, kind, **options)
    with Image.open(path) as image:
        expected = np.asarray(image.convert("RGBA"))[..., :3]
    for order, step in (("RGB", 1), ("BGR", -1)):
        pixels = images.read_pixels(path, order)
        np.testing.assert_array_equal(pixels, expected[..., ::step])
        assert pixels.flags.c_contiguous and pixels.flags.writeable
    assert images.read_pixels(path, "L").shape == images.read_header(path).size() == (24, 40)
    assert read_headers([str(path)]).tolist() == [[24, 40, 1]]


@pytest.mark.parametrize(("kind", "dtype"), [("PNG", "<u2"), ("TIFF", "<u2"), ("TIFF", ">u2")])
def test_sixteen_bits_are_scaled_for_images_and_kept_for_label_maps(tmp_path, kind, dtype):
    values = np.array([[0, 300, 32768, 65535]], dtype)
    Image.fromarray(values).save(tmp_path / "deep", kind)
    assert images.read_pixels(tmp_path / "deep")[0].tolist() == [[v] * 3 for v in (0, 1, 128, 255)]
    labels = images.read_label_map(tmp_path / "deep")
    assert labels.tolist() == values.tolist() and labels.dtype == np.uint16


def test_label_maps_keep_their_ids(tmp_path):
    ids = np.array([[0, 7, 255]], np.uint8)
    palette = Image.fromarray(ids)
    palette.putpalette(np.random.default_rng(0).bytes(768))
    for image in (palette, Image.fromarray(ids), Image.fromarray(ids).convert("RGB")):
        image.save(tmp_path / "map.png")
        assert images.read_label_map(tmp_path / "map.png").tolist() == ids.tolist()
    palette.convert("RGB").save(tmp_path / "map.png")
    with pytest.raises(InputError, match=r"map\.png.*holds colours"):
        images.read_label_map(tmp_path / "map.png")


@pytest.mark.parametrize(("kind", "mode"), [("PNG", "RGB"), ("PNG", "RGBA"), ("PNG", "P"), ("TIFF", "RGB")])
def test_panoptic_ids_are_packed_colours(tmp_path, kind, mode):
    image = Image.fromarray(np.array([[[1, 2, 3], [255, 255, 255]]], np.uint8))
    (image.quantize() if mode == "P" else image.convert(mode)).save(tmp_path / "ids", kind)
    assert images.read_segment_ids(tmp_path / "ids").tolist() == [[0x030201, 0xFFFFFF]]


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_is_applied_unless_the_recorded_size_fits_only_the_stored_pixels(tmp_path, kind, orientation):
    path = oriented(tmp_path / "turned", kind, orientation)
    stored = images.read_pixels(oriented(tmp_path / "plain", kind, 1))
    marked = Image.fromarray(stored)
    marked.getexif()[0x112] = orientation
    upright = np.asarray(ImageOps.exif_transpose(marked))
    for recorded in (None, upright.shape[:2], (7, 7)):
        np.testing.assert_array_equal(images.read_pixels(path, "RGB", recorded), upright)
        assert images.read_header(path).size(recorded) == upright.shape[:2]
    np.testing.assert_array_equal(
        images.read_pixels(path, "RGB", (24, 40)), stored if orientation > 4 else upright
    )
    assert read_headers([str(path)]).tolist() == [[24, 40, orientation]]


@pytest.mark.filterwarnings("ignore")
def test_native_headers_agree_with_pillow_on_damaged_files(tmp_path):
    rng = np.random.default_rng(0)
    sound = oriented(tmp_path / "sound", "JPEG", 6).read_bytes()
    compared = 0
    for trial in range(300):
        data = bytearray(sound[: rng.integers(20, 900)] if trial % 5 == 0 else sound)
        data[rng.integers(min(len(data), 70))] = rng.integers(256)
        (path := tmp_path / "damaged").write_bytes(data)
        found = read_headers([str(path)])[0].tolist()
        with contextlib.suppress(InputError):
            assert found == [*images.read_header(path)]
            compared += 1
    assert compared > 100


def test_unreadable_images_are_named(tmp_path):
    whole = io.BytesIO()
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (64, 64, 3), "u1")).save(whole, "JPEG")
    for data in (b"", b"<html>", whole.getvalue()[:1500]):
        (tmp_path / "bad.jpg").write_bytes(data)
        with pytest.raises(InputError, match=r"bad\.jpg: the image cannot be read"):
            images.read_pixels(tmp_path / "bad.jpg")
    with pytest.raises(KeyError, match="no image mode named 'rgb'"):
        images.read_pixels(tmp_path / "bad.jpg", "rgb")
    with pytest.raises(FileNotFoundError, match=r"gone\.jpg"):
        images.read_pixels(tmp_path / "gone.jpg")


def png_claiming(path, width, height):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0))
    path.write_bytes(
        b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(bytes(99))) + chunk(b"IEND", b"")
    )
    return path


def test_the_pixel_limit_is_above_pillows_and_leaves_that_alone(tmp_path):
    before = Image.MAX_IMAGE_PIXELS
    assert images.read_header(png_claiming(tmp_path / "aerial.png", 29200, 27620)).size() == (27620, 29200)
    assert before == Image.MAX_IMAGE_PIXELS


def test_an_image_past_the_limit_is_refused_in_little_memory(tmp_path):
    code = """
import sys
from toolkit.io import images
for read in (images.read_pixels, images.read_label_map, images.read_segment_ids):
    try:
        read(sys.argv[1])
    except ValueError as error:
        print(error)
"""
    assert run_capped(code, png_claiming(tmp_path / "huge.png", 60000, 60000)).count("above the limit") == 3


@pytest.mark.parametrize("channels", [3, 4])
def test_colour_pngs_have_pillows_pixels(tmp_path, channels):
    pixels = np.dstack([PIXELS, PIXELS[..., :1]])[..., :channels]
    Image.fromarray(pixels).save(tmp_path / "a.png", optimize=True)
    assert (images.read_pixels(tmp_path / "a.png", "RGB") == PIXELS).all()
    assert (images.read_pixels(tmp_path / "a.png", "BGR") == PIXELS[..., ::-1]).all()


@pytest.mark.parametrize(
    "read", [images.read_header, images.read_pixels, images.read_label_map, images.read_segment_ids]
)
@pytest.mark.parametrize("ending", ["png", "jpg", "tif"])
def test_bytes_decode_like_their_file_and_are_named_in_errors(tmp_path, read, ending):
    Image.fromarray(np.arange(48, dtype=np.uint8).reshape(6, 8)).save(path := tmp_path / f"a.{ending}")
    assert np.array_equal(read(path.read_bytes()), read(path))
    with pytest.raises(InputError, match="<image of 4 bytes>: the image cannot be read"):
        read(b"text")
    with pytest.raises(InputError, match="row 7: the image cannot be read"):
        read(b"text", name="row 7")
