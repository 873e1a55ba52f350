"""A palette of bright colours in which neighbouring entries are far apart."""

import colorsys

import numpy as np

__all__ = ["colormap", "random_color", "random_colors"]

# Stepping the hue by the golden angle keeps any run of entries spread around the colour wheel.
_SHADES = ((0.80, 1.0), (0.90, 0.85), (0.55, 1.0))
_PALETTE = np.array(
    [colorsys.hsv_to_rgb((0.56 + 0.381966 * i) % 1, *_SHADES[i // 5 % 3]) for i in range(74)], np.float32
)


def colormap(rgb: bool = False, maximum: int = 255) -> np.ndarray:
    """The palette as (74, 3) float32 from 0 to `maximum`, in BGR order unless `rgb`."""
    return (_PALETTE if rgb else _PALETTE[:, ::-1]) * maximum


def random_color(rgb: bool = False, maximum: int = 255) -> np.ndarray:
    """One row of `colormap`, drawn with NumPy's global generator."""
    return colormap(rgb, maximum)[np.random.randint(len(_PALETTE))]


def random_colors(N: int, rgb: bool = False, maximum: int = 255) -> list[np.ndarray]:
    """`N` rows of `colormap`, drawn with NumPy's global generator. None repeats until all are used."""
    return list(colormap(rgb, maximum)[np.resize(np.random.permutation(len(_PALETTE)), N)])
