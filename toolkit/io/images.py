"""Decode images and label maps into arrays, and read their sizes from their headers.

An image is a path that storage opens, or the bytes of its file. `name` is what errors call it, by default its
path. The kind of a file is told from its bytes, never from its name. Sizes are (height, width).

EXIF: some labelling tools draw on the upright picture and some on the pixels as stored. The dataset's `rules`
say which. Without that, pixels are turned upright, unless the recorded size fits them only as stored.
"""

import io
import os
import struct
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import IO, Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from toolkit import _C
from toolkit.io import depth
from toolkit.io.jpeg import REDUCTIONS, Window, decode_jpeg, reducible_size
from toolkit.io.label_png import Scratch, decode_label_png
from toolkit.io.pixel_rules import UNSTATED, PixelRules
from toolkit.io.png import decode_colour_png
from toolkit.io.storage import StrPath, open_binary, read_bytes
from toolkit.utils.arrays import distinct_labels
from toolkit.utils.errors import InputError, unknown_name
from toolkit.utils.threads import map_in_threads

MAX_IMAGE_PIXELS = 1 << 30
"""A larger image is refused from its header. The largest aerial images of DOTA have three quarters of it."""

# EXIF orientation -> how the stored pixels become upright: (swap the axes, row step, column step).
UPRIGHT = {
    1: (False, 1, 1),
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}
_MODES = {None, "BGR", *Image.MODES}
_PILLOW_LIMIT_LOCK = threading.RLock()

Size = tuple[int, int]
ImageSource = StrPath | bytes


class ImageHeader(NamedTuple):
    """The size of the stored pixels, and the EXIF orientation: 1 (upright) to 8."""

    height: int
    width: int
    orientation: int = 1

    def orientation_for(self, recorded_size: Size | None, frame: str | None = None) -> int | None:
        """The orientation to apply, or None if the recorded size and the dataset's frame leave it open."""
        if frame in ("upright", "stored") or self.orientation == 1:
            return 1 if frame == "stored" else self.orientation
        if self.orientation < 5 or recorded_size is None or self.height == self.width:
            return None if frame == "mixed" else self.orientation
        return 1 if tuple(recorded_size) == (self.height, self.width) else self.orientation

    def size(self, recorded_size: Size | None = None) -> Size:
        """The size of the decoded image."""
        swapped = (self.orientation_for(recorded_size) or 1) >= 5
        return (self.width, self.height) if swapped else (self.height, self.width)


def read_header(image: ImageSource, *, name: str | None = None) -> ImageHeader:
    """The stored size and the orientation of an image, without decoding it."""
    file = io.BytesIO(image) if isinstance(image, bytes) else open_binary(image)
    with file, _open_image(file, name or image_name(image)) as (_, header):
        return header


def reducible_header(data: bytes, name: str) -> ImageHeader | None:
    """The header of a JPEG that `read_pixels` can decode at a reduced size. None for any other file."""
    if (size := reducible_size(data)) is None:
        return None
    is_plain = _C.label_files.jpeg_orientation(data) == 1 and size[0] * size[1] <= MAX_IMAGE_PIXELS
    return ImageHeader(*size) if is_plain else read_header(data, name=name)


def read_pixels(
    image: ImageSource,
    mode: str | None = "RGB",
    recorded_size: Size | None = None,
    *,
    rules: PixelRules = UNSTATED,
    name: str | None = None,
    reduction: int = 1,
    window: Window | None = None,
) -> np.ndarray:
    """Decode an image of any kind that Pillow knows.

    Args:
        mode: "RGB", "BGR" or another Pillow mode. Alpha is dropped, and deeper values are scaled to 8 bits,
            unless the mode can hold them. None keeps the file's own channels, palette indices and depth.
        recorded_size: the (height, width) in the annotations.
        rules: the dataset's range of values and EXIF frame.
        reduction: 1, 2, 4 or 8, for a file that has a `reducible_header`. Each pixel of the result then
            stands for a square of that side, counted from the first stored pixel.
        window: the stored rows and columns that are needed. Other pixels may hold anything.

    Returns:
        A writable, contiguous (H, W, C) array, or (H, W) for one channel. It is uint8 for 8-bit modes.

    Raises:
        OSError: the file cannot be opened.
        InputError: it is no image, is damaged, has more than `MAX_IMAGE_PIXELS`, or needs a rule.
    """
    if mode not in _MODES:
        raise unknown_name("image mode", mode, filter(None, _MODES))
    data, name = contents_of(image), name or image_name(image)
    if reduction != 1 and (reduction not in REDUCTIONS or reducible_size(data) is None):
        raise InputError(f"{name} cannot be reduced by {reduction} while it is decoded.")
    return _decode(data, name, mode, recorded_size, rules, reduction, window)


def recorded_size_of(record: Mapping[str, Any]) -> Size | None:
    return (record["height"], record["width"]) if "height" in record and "width" in record else None


def reading_of(record: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords with which the functions here read a record's image and label maps."""
    return {"recorded_size": recorded_size_of(record), "rules": PixelRules.of(record)}


def largest_deep_value(image: ImageSource) -> int | None:
    """The largest value in a file of 16 unsigned bits. None for any other image."""
    data = contents_of(image)
    with _open_image(io.BytesIO(data), image_name(image)) as (opened, _):
        values = depth.deep_values(opened, data) if depth.declared_bits(opened) == 16 else None
    return None if values is None else int(values.max())


def _decode(
    data: bytes,
    name: str,
    mode: str | None,
    recorded_size: Size | None,
    rules: PixelRules,
    reduction: int = 1,
    window: Window | None = None,
) -> np.ndarray:
    pixels = decode_jpeg(data, mode, MAX_IMAGE_PIXELS, reduction, window)
    if pixels is not None and _C.label_files.jpeg_orientation(data) == 1:
        return pixels
    with _open_image(io.BytesIO(data), name) as (image, header):
        if reduction > 1:
            image.draft(None, (image.width // reduction, image.height // reduction))
        if image.format == "PNG" and image.mode in ("RGB", "RGBA") and mode in ("RGB", "BGR"):
            pixels = decode_colour_png(data, mode, MAX_IMAGE_PIXELS)
        # Pillow's conversion would clip deep greys, and keeps the high byte of deep colours.
        is_grey = depth.is_deep_grey(image)
        is_scaled = mode not in (None, "I", "F") and (mode != image.mode if is_grey else rules.pixel_range)
        if pixels is None and is_scaled:
            bits = depth.declared_bits(image)
            if (values := depth.deep_values(image, data)) is not None:
                scaled = depth.as_bytes(values, bits, rules.pixel_range, name)
                pixels = _decode_with_pillow(Image.fromarray(scaled), mode)
        if pixels is None:
            pixels = _decode_with_pillow(image, mode)
    if image.format == "TIFF" and header.orientation != 1:
        # Pillow turns a TIFF upright while it decodes.
        swap, down, across = UPRIGHT[header.orientation]
        pixels = pixels[::down, ::across].swapaxes(0, int(swap))
    if (orientation := header.orientation_for(recorded_size, rules.exif_frame)) is None:
        raise InputError(
            f"{name} has EXIF orientation {header.orientation}, and its size does not tell whether it was "
            "labelled upright or as stored. Its dataset has images of both kinds. Register those apart, or "
            "remove the EXIF data from the ones that were labelled as stored."
        )
    swap, down, across = UPRIGHT[orientation]
    turned = pixels.swapaxes(0, int(swap))[::down, ::across]
    if orientation != 1 and turned.shape[2:] == (3,) and turned.dtype == np.uint8:
        return _C.image.gather(turned)
    return np.ascontiguousarray(turned)


def read_label_map(
    image: ImageSource,
    recorded_size: Size | None = None,
    *,
    rules: PixelRules = UNSTATED,
    name: str | None = None,
    scratch: Scratch | None = None,
) -> np.ndarray:
    """The class id of each pixel, from a grey, palette or 16-bit image: (H, W), uint8, uint16 or int32.

    With a `scratch`, the result holds until the thread uses that again.
    """
    data, name = contents_of(image), name or image_name(image)
    if (plain := decode_label_png(data, MAX_IMAGE_PIXELS, scratch)) is not None and plain.dtype != np.int32:
        labels = plain
    else:
        labels = _decode(data, name, None, recorded_size, rules)
    if labels.ndim == 3:
        if labels.shape[2] > 2 and (labels[..., 1:3] != labels[..., :1]).any():
            raise InputError(
                f"{name}: this label map holds colours, which say nothing of class ids. "
                "Save it as a grey or palette PNG whose values are the ids."
            )
        labels = np.ascontiguousarray(labels[..., 0])
    if rules.binary_masks:
        labels = labels != 0
    return labels.astype(np.uint8) if labels.dtype == bool else labels


def are_binary_masks(paths: Sequence[ImageSource]) -> bool:
    """Whether these label maps hold black and white, such as 0 and 255, and nothing else."""

    def shades(path: ImageSource) -> set[str]:
        try:
            labels = read_label_map(path)
        except (OSError, InputError):
            return set()  # Whoever needs the map reports it.
        white = 65535 if labels.dtype == np.uint16 else 255
        return {{0: "black", white: "white"}.get(value, "other") for value in distinct_labels(labels)}

    found: set[str] = set()
    start, stop = 0, 1
    while start < len(paths) and "other" not in found:  # The first map usually tells.
        found = found.union(*map_in_threads(shades, paths[start:stop]))
        start, stop = stop, 4 * stop
    return "white" in found and "other" not in found


def read_segment_ids(
    image: ImageSource,
    recorded_size: Size | None = None,
    *,
    rules: PixelRules = UNSTATED,
    name: str | None = None,
    scratch: Scratch | None = None,
) -> np.ndarray:
    """The segment id of each pixel of a panoptic PNG, R + 256 G + 65536 B: (H, W) int32.

    A grey file holds the ids themselves. `scratch` is as for `read_label_map`.
    """
    data, name = contents_of(image), name or image_name(image)
    if (plain := decode_label_png(data, MAX_IMAGE_PIXELS, scratch)) is not None and plain.dtype == np.int32:
        return plain
    with _open_image(io.BytesIO(data), name) as (opened, _):
        grey = opened.mode in ("L", "I") or opened.mode.startswith("I;16")
    if grey:
        return _decode(data, name, None, recorded_size, rules).astype(np.int32)
    packed = _decode(data, name, "RGBX", recorded_size, rules).view("<i4")[..., 0]
    return np.bitwise_and(packed, 0xFFFFFF, out=packed)


def image_name(image: ImageSource) -> str:
    """What messages call an image."""
    return f"<image of {len(image):,} bytes>" if isinstance(image, bytes) else os.fspath(image)


def encode_png(pixels: np.ndarray) -> bytes:
    """A PNG file of uint8 (H, W) or (H, W, 3) pixels."""
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def contents_of(image: ImageSource) -> bytes:
    """The bytes of an image's file."""
    return image if isinstance(image, bytes) else read_bytes(image)


@contextmanager
def _open_image(file: IO[bytes], name: str) -> Iterator[tuple[Image.Image, ImageHeader]]:
    """Open an image within the pixel limit. Failures to decode it, in the block too, name it."""
    try:
        with ExitStack() as stack:
            try:
                image = Image.open(file)
            except (Image.DecompressionBombError, Image.DecompressionBombWarning):
                stack.enter_context(_without_pillow_limit())
                image = Image.open(file)
            if image.width * image.height > MAX_IMAGE_PIXELS:
                raise InputError(
                    f"{name}: {image.width} x {image.height} is above the limit of "
                    f"{MAX_IMAGE_PIXELS:,} pixels. Cut the image into tiles."
                )
            yield image, _header(image)
    except InputError:
        raise
    except (OSError, ValueError, SyntaxError, EOFError, struct.error, ImportError) as error:
        # Ultralytics patches Pillow to import a HEIF plug-in for any file that it does not know.
        is_unknown = isinstance(error, UnidentifiedImageError | ImportError)
        cause = "it is not an image of a known kind" if is_unknown else error
        raise InputError(
            f"{name}: the image cannot be read ({cause}). Replace it, or drop it from the dataset."
        ) from error


@contextmanager
def _without_pillow_limit() -> Iterator[None]:
    """Pillow's own limit is global, and lower than aerial images need. Lift it for one image only."""
    with _PILLOW_LIMIT_LOCK:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = limit


def _header(image: Image.Image) -> ImageHeader:
    try:
        # The base method, because PNG's own decodes the whole image to look for misplaced EXIF data.
        orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
    except (OSError, ValueError, SyntaxError, struct.error):
        orientation = 1  # Viewers and labelling tools ignore damaged EXIF data too.
    if image.format == "TIFF":
        width, height = (
            image.getexif()[tag] for tag in (ExifTags.Base.ImageWidth, ExifTags.Base.ImageLength)
        )
    else:
        width, height = image.size
    return ImageHeader(height, width, int(orientation) if orientation in UPRIGHT else 1)


def _decode_with_pillow(image: Image.Image, mode: str | None) -> np.ndarray:
    wanted = "RGB" if mode == "BGR" else mode or image.mode
    if image.mode != wanted:
        if wanted != "RGBA":
            image.info.pop("transparency", None)
        image = image.convert(wanted)
    if mode == "BGR":
        pixels = np.frombuffer(image.tobytes("raw", "BGR"), np.uint8)
        return pixels.reshape(image.height, image.width, 3).copy()
    pixels = np.asarray(image)
    return pixels.astype(pixels.dtype.newbyteorder("="))
