"""A value of a deep image becomes the same grey, whatever else the image shows."""

import cv2
import numpy as np
import pytest
from PIL import Image

from toolkit.io.images import largest_deep_value, read_pixels
from toolkit.io.pixel_rules import PixelRules, read_rules
from toolkit.utils.errors import InputError


@pytest.mark.parametrize("dtype", ["i4", "f4", "i2"])
@pytest.mark.parametrize("largest", [500, 520])
def test_types_without_a_range_need_one(tmp_path, dtype, largest):
    cv2.imwrite(path := str(tmp_path / "a.tif"), np.array([[-9, 250, largest]], dtype))
    with pytest.raises(InputError, match=rf"a\.tif: .* from -9 to {largest}\. Set pixel_range"):
        read_pixels(path)
    assert read_pixels(path, "L", rules=PixelRules((0, 500))).tolist() == [[0, 128, 255]]
    assert read_pixels(path, None).tolist() == [[-9, 250, largest]]


def test_values_that_are_no_numbers(tmp_path):
    Image.fromarray(np.float32([[np.nan, -np.inf, np.inf, 0.2]])).save(path := tmp_path / "a.tif")
    assert read_pixels(path, "L", rules=PixelRules((0, 1))).tolist() == [[0, 0, 255, 51]]


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize(("name", "compression"), [("a.png", 1), ("a.tif", 1), ("a.tif", 5)])
def test_twelve_bits_in_sixteen(tmp_path, name, compression, channels):
    values = np.random.default_rng(0).integers(0, 4096, (5, 7, channels), "u2")
    values[..., 3:] = 65535
    options = [cv2.IMWRITE_TIFF_COMPRESSION, compression] if name == "a.tif" else []
    cv2.imwrite(path := str(tmp_path / name), values, options)
    assert largest_deep_value(path) == values[..., :3].max()
    assert (read_pixels(path, "BGR") == values[..., :3] >> 8).all()
    assert (
        read_pixels(path, "BGR", rules=PixelRules((0, 4095))) == np.rint(values[..., :3] / 4095 * 255)
    ).all()


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif", "a.webp", "a.bmp", "a.gif"])
def test_a_range_leaves_eight_bits_alone(tmp_path, name):
    Image.new("RGB", (4, 4), (9, 99, 199)).save(path := tmp_path / name)
    assert (read_pixels(path, rules=PixelRules((0, 4095))) == read_pixels(path)).all()
    assert largest_deep_value(path) is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("pixel_range = 0, 1", r"write \[pixels\]"),
        ("[pixels]\npixel_range = 9, 1", "a low and a high value"),
        ("[pixels]\nexif_frame = left", "upright"),
        ("[pixels]\nrange = 0, 1", "range is none of"),
        ("[pixels]\nformat_version = 2", "Upgrade"),
    ],
)
def test_a_faulty_file_of_rules_is_named(tmp_path, text, message):
    (tmp_path / "pixels.ini").write_text(text)
    with pytest.raises(InputError, match=rf"pixels\.ini: .*{message}"):
        read_rules(str(tmp_path / "annotations"))
