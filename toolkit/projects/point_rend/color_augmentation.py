"""The photometric distortions of SSD (Liu et al., 2016)."""

import random
from typing import Any

import numpy as np

from toolkit.data.transforms import ColorTransform
from toolkit.data.transforms.color import ColorBlendTransform, HSVTransform
from toolkit.utils.errors import InputError

_HUE_STEPS = 180


class ColorAugSSDTransform(ColorTransform):
    """Changes the brightness, contrast, saturation and hue of a uint8 image, each in half of the calls.

    Unlike other transforms, it draws anew for every image, from the `random` module.

    Args:
        img_format: "RGB" or "BGR".
        brightness_delta: the most levels to add or take away.
        hue_delta: the largest turn, in steps of two degrees.
    """

    def __init__(
        self,
        img_format: str,
        brightness_delta: float = 32,
        contrast_low: float = 0.5,
        contrast_high: float = 1.5,
        saturation_low: float = 0.5,
        saturation_high: float = 1.5,
        hue_delta: int = 18,
    ) -> None:
        if img_format not in ("RGB", "BGR"):
            raise InputError(f'img_format is "RGB" or "BGR", not {img_format!r}.')
        self.is_rgb, self.brightness_delta, self.hue_delta = img_format == "RGB", brightness_delta, hue_delta
        self.contrast_low, self.contrast_high = contrast_low, contrast_high
        self.saturation_low, self.saturation_high = saturation_low, saturation_high

    def apply_image(self, img: np.ndarray, interp: Any = None) -> np.ndarray:
        # A float image, such as one that was padded, holds the same levels.
        img = self.brightness(img if img.dtype == np.uint8 else img.clip(0, 255).astype(np.uint8))
        if random.randrange(2):
            return self.hue(self.saturation(self.contrast(img)))
        return self.contrast(self.hue(self.saturation(img)))

    def convert(self, img: np.ndarray, alpha: float = 1, beta: float = 0) -> np.ndarray:
        """`alpha * img + beta`, clipped and rounded down."""
        return ColorBlendTransform(beta, 1, alpha).apply_image(img)

    def brightness(self, img: np.ndarray) -> np.ndarray:
        if not random.randrange(2):
            return img
        return self.convert(img, beta=random.uniform(-self.brightness_delta, self.brightness_delta))

    def contrast(self, img: np.ndarray) -> np.ndarray:
        if not random.randrange(2):
            return img
        return self.convert(img, alpha=random.uniform(self.contrast_low, self.contrast_high))

    def saturation(self, img: np.ndarray) -> np.ndarray:
        if not random.randrange(2):
            return img
        return HSVTransform(0, random.uniform(self.saturation_low, self.saturation_high), 1).apply_image(img)

    def hue(self, img: np.ndarray) -> np.ndarray:
        if not random.randrange(2):
            return img
        turn = random.randint(-self.hue_delta, self.hue_delta) / _HUE_STEPS
        return HSVTransform(turn if self.is_rgb else -turn, 1, 1).apply_image(img)
