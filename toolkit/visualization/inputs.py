"""Turn what callers hand to the drawing methods into plain arrays and colours."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import ImageColor

from toolkit.utils.arrays import as_array
from toolkit.utils.colormap import colormap
from toolkit.utils.errors import InputError

Color = str | Sequence[float] | np.ndarray
RGB = tuple[float, float, float]

_PALETTE: list[RGB] = [tuple(row) for row in colormap(rgb=True, maximum=1).tolist()]
_LETTERS = {"r": "red", "g": "green", "b": "blue", "k": "black", "w": "white"}
_LETTERS |= {"c": "#00bfbf", "m": "#bf00bf", "y": "#bfbf00"}


def as_rgb_image(image: Any) -> np.ndarray:
    """A new (H, W, 3) uint8 array from a grey, RGB or RGBA image with values from 0 to 255."""
    pixels = as_array(image)
    if pixels.ndim == 2:
        pixels = pixels[:, :, None]
    if pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4) or pixels.size == 0:
        raise InputError(
            f"An image to draw on has shape (H, W, 3), not {pixels.shape}. "
            "Move the channels last with `image.permute(1, 2, 0)`."
        )
    if pixels.dtype != np.uint8:
        pixels = pixels.clip(0, 255)
    return np.broadcast_to(pixels[:, :, :3], (*pixels.shape[:2], 3)).astype(np.uint8, order="C")


def as_rgb(color: Color) -> RGB:
    """Red, green and blue in [0, 1] from those numbers, a CSS name, "#rrggbb" or a letter of "rgbcmykw"."""
    try:
        if isinstance(color, str):
            color = [value / 255 for value in ImageColor.getrgb(_LETTERS.get(color, color))]
        red, green, blue = map(float, color[:3])
        if 0 <= red <= 1 and 0 <= green <= 1 and 0 <= blue <= 1:
            return red, green, blue
    except (TypeError, ValueError):
        pass
    raise InputError(f'{color!r} is no colour. Give a name, "#rrggbb", or three numbers from 0 to 1.')


def palette_color(index: int) -> RGB:
    return _PALETTE[index % len(_PALETTE)]


def mix(color: Color, other: float, share: float) -> RGB:
    """`color` moved `share` of the way to the grey level `other`."""
    red, green, blue = (value + (other - value) * share for value in as_rgb(color))
    return red, green, blue
