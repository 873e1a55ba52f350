"""Images of more than 8 bits. A value becomes the same grey in every image of a dataset."""

import io
import re
import sys

import numpy as np
from PIL import ExifTags, Image

from toolkit.io.pixel_rules import how_to_state
from toolkit.utils.errors import InputError

_DEEP_COLOUR = re.compile(r"(RGB[AX]?);16([BLN])")
_BITS, _KIND = ExifTags.Base.BitsPerSample, ExifTags.Base.SampleFormat


def is_deep_grey(image: Image.Image) -> bool:
    return image.mode[0] in "IF"


def deep_values(image: Image.Image, data: bytes) -> np.ndarray | None:
    """The (H, W) or (H, W, 3) values of an image that was just opened from `data`. None if it has 8 bits."""
    if is_deep_grey(image):
        values = np.asarray(image)
        is_unsigned = image.mode == "I" and _tag(image, _BITS) == 32 and _tag(image, _KIND) in (None, 1)
        return values.view(np.uint32) if is_unsigned else values
    if not any(_DEEP_COLOUR.fullmatch(str(_layout(tile.args))) for tile in getattr(image, "tile", ())):
        return None
    # Pillow keeps only the high byte of a 16-bit colour. Told the other byte order, it keeps the low one.
    swapped = Image.open(io.BytesIO(data))
    swapped.tile = [tile._replace(args=_other_order(tile.args)) for tile in swapped.tile]
    return (np.asarray(image).astype(np.uint16) << 8 | np.asarray(swapped))[..., :3]


def declared_bits(image: Image.Image) -> int | None:
    """The bits of a deep image's unsigned values. None if they are of a type that implies no range."""
    if image.format == "TIFF":
        bits = _tag(image, _BITS) or 32
        return bits if bits <= 16 and _tag(image, _KIND) in (None, 1) else None
    return None if image.mode == "F" or (image.mode == "I" and image.format not in ("PNG", "PPM")) else 16


def as_bytes(values: np.ndarray, bits: int | None, span: tuple[float, float] | None, name: str) -> np.ndarray:
    """Deep `values` as uint8: by the stated `span`, or else by the whole range of their `bits`."""
    if span is not None:
        scaled = (values - np.float64(span[0])) * (255 / (span[1] - span[0]))
        return np.rint(np.nan_to_num(scaled, copy=False).clip(0, 255)).astype(np.uint8)
    if bits is not None:
        return (values >> (bits - 8)).astype(np.uint8)
    finite = values[np.isfinite(values)]
    raise InputError(
        f"{name}: its pixels are signed, floating-point or of 32 bits, so nothing says which values are "
        f"black and white. This image reaches from {finite.min(initial=0):g} to {finite.max(initial=0):g}. "
        + how_to_state("pixel_range", "LOW,HIGH")
    )


def _tag(image: Image.Image, tag: int) -> int | None:
    value = image.getexif().get(tag) if image.format == "TIFF" else None
    return value[0] if isinstance(value, tuple) else value


def _layout(arguments: tuple | str | None) -> object:
    return arguments[0] if isinstance(arguments, tuple) and arguments else arguments


def _other_order(arguments: tuple | str | None) -> tuple | str:
    layout = str(_layout(arguments))
    is_little = layout[-1] == "L" or (layout[-1] == "N" and sys.byteorder == "little")
    other = layout[:-1] + ("B" if is_little else "L")
    return (other, *arguments[1:]) if isinstance(arguments, tuple) else other
