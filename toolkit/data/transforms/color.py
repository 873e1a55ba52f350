"""Augmentations that change colours and move nothing."""

from typing import Any

import numpy as np
from fvcore.transforms import BlendTransform, Transform

from toolkit import _C
from toolkit.data.transforms.augmentation import Augmentation, shape_only
from toolkit.data.transforms.fusion import Recolor
from toolkit.data.transforms.pixels import contiguous
from toolkit.data.transforms.transform import ColorTransform
from toolkit.utils.errors import InputError
from toolkit.utils.threads import get_num_threads

LUMA = np.array((0.299, 0.587, 0.114))
"""The shares of red, green and blue in brightness, by BT.601."""
_IDENTITY = np.eye(3)


class ColorBlendTransform(BlendTransform):
    """A blend with one colour, `src_image`: a number, or one for each of three channels."""

    def apply_image(self, img: np.ndarray, interp: Any = None) -> np.ndarray:
        if img.dtype != np.uint8 or img.shape[2:] != (3,):
            return super().apply_image(img)
        return _mix(img, self.dst_weight * _IDENTITY, self.src_weight * self.src_image)

    def for_bgr(self) -> "ColorBlendTransform":
        return ColorBlendTransform(
            self.src_image[::-1] if np.ndim(self.src_image) else self.src_image,
            self.src_weight,
            self.dst_weight,
        )


class SaturationTransform(BlendTransform):
    """A blend of an RGB image with its own grey version: a `weight` of 0 is grey, and 1 changes nothing."""

    def __init__(self, weight: float, luma: np.ndarray = LUMA) -> None:
        self.luma = luma
        self.weight, self.src_weight, self.dst_weight = weight, 1 - weight, weight

    def apply_image(self, img: np.ndarray, interp: Any = None) -> np.ndarray:
        _require_color(img, "Saturation")
        matrix = self.dst_weight * _IDENTITY + self.src_weight * self.luma
        if img.dtype != np.uint8:
            return img @ matrix.T.astype(img.dtype)
        # The offset keeps a grey pixel from being rounded down to the next level.
        return _mix(img, matrix, 1e-3)

    def for_bgr(self) -> "SaturationTransform":
        return SaturationTransform(self.weight, self.luma[::-1])


class HSVTransform(ColorTransform):
    """Turn the hue of a uint8 image by a fraction of the circle, and multiply its saturation and value.

    A positive `hue` turns the first channel's colour towards the second's.
    """

    def __init__(self, hue: float, saturation: float, value: float) -> None:
        self.hue, self.saturation, self.value = hue, saturation, value

    def apply_image(self, img: np.ndarray) -> np.ndarray:
        _require_color(img, "HSV jitter")
        if img.dtype != np.uint8:
            raise InputError(f"HSV jitter takes a uint8 image, not {img.dtype}. Convert to floats after it.")
        changed = np.empty(img.shape, np.uint8)
        self._recolor(img, changed)
        return changed

    @property
    def recolor(self) -> Recolor | None:
        """What lets a `PendingImage` put `apply_image` off, unless that is overridden."""
        return self._recolor if type(self).apply_image is HSVTransform.apply_image else None

    def _recolor(self, source: np.ndarray, target: np.ndarray) -> None:
        if source.strides[1:] not in ((3, 1), (-3, 1)):
            source = contiguous(source)
        if source.size:
            _C.image.adjust_hsv(source, target, self.hue, self.saturation, self.value, get_num_threads())


def _mix(image: np.ndarray, matrix: np.ndarray, offsets: Any) -> np.ndarray:
    affine = np.empty((3, 4), np.float32)
    affine[:, :3], affine[:, 3] = matrix, offsets
    return _C.image.mix_colors(contiguous(image), affine, get_num_threads())


def _require_color(image: np.ndarray, what: str) -> None:
    if image.shape[2:] != (3,):
        raise InputError(f"{what} takes an image of three channels, not one of shape {image.shape}.")


class _RandomIntensity(Augmentation):
    def __init__(self, intensity_min: float, intensity_max: float) -> None:
        self.intensity_min, self.intensity_max = intensity_min, intensity_max

    def _intensity(self) -> float:
        return np.random.uniform(self.intensity_min, self.intensity_max)


class RandomBrightness(_RandomIntensity):
    """Multiply the pixels by a factor from `intensity_min` to `intensity_max`."""

    @shape_only
    def get_transform(self, image: np.ndarray) -> Transform:
        factor = self._intensity()
        return ColorBlendTransform(0, 1 - factor, factor)


class RandomContrast(_RandomIntensity):
    """Multiply each pixel's distance from the mean by a factor from `intensity_min` to `intensity_max`."""

    def get_transform(self, image: np.ndarray) -> Transform:
        factor = self._intensity()
        if image.dtype == np.uint8:
            # Columns summed in 32 bits give the same mean, in a fraction of the time.
            mean = contiguous(image).sum(0, np.uint32).sum(dtype=np.uint64) / image.size
        else:
            mean = image.mean()
        return ColorBlendTransform(mean, 1 - factor, factor)


class RandomSaturation(_RandomIntensity):
    """Multiply each pixel's distance from grey by a factor from `intensity_min` to `intensity_max`."""

    @shape_only
    def get_transform(self, image: np.ndarray) -> Transform:
        return SaturationTransform(self._intensity())


class RandomLighting(Augmentation):
    """AlexNet's lighting: add to an image the principal components of ImageNet's colours.

    Their weights are normal, with the standard deviation `scale`.
    """

    eigen_vecs = np.array(
        ((-0.5675, 0.7192, 0.4009), (-0.5808, -0.0045, -0.8140), (-0.5836, -0.6948, 0.4203))
    )
    eigen_vals = np.array((0.2175, 0.0188, 0.0045))

    def __init__(self, scale: float) -> None:
        self.scale = scale

    @shape_only
    def get_transform(self, image: np.ndarray) -> Transform:
        _require_color(image, "RandomLighting")
        weights = np.random.normal(0, self.scale, 3)
        return ColorBlendTransform(self.eigen_vecs @ (weights * self.eigen_vals), 1.0, 1.0)


class RandomHSV(Augmentation):
    """Jitter the hue, saturation and value of a uint8 image, RGB or BGR. The defaults are YOLOv5's.

    Args:
        hue: the greatest turn either way, as a fraction of the circle.
        saturation, value: each is multiplied by a factor at most this far from 1.
    """

    def __init__(self, hue: float = 0.015, saturation: float = 0.7, value: float = 0.4) -> None:
        if not (0 <= hue <= 0.5 and 0 <= saturation <= 1 and 0 <= value <= 1):
            raise InputError("RandomHSV takes a hue from 0 to 0.5, and a saturation and a value from 0 to 1.")
        self.hue, self.saturation, self.value = hue, saturation, value

    @shape_only
    def get_transform(self, image: np.ndarray) -> Transform:
        hue, saturation, value = np.random.uniform(-1, 1, 3).tolist()
        return HSVTransform(hue * self.hue, 1 + saturation * self.saturation, 1 + value * self.value)
