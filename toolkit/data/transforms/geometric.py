"""Augmentations that resize, flip, rotate or warp. Sizes are (height, width)."""

import math
import sys
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
from fvcore.transforms import (
    CropTransform,
    HFlipTransform,
    NoOpTransform,
    PadTransform,
    Transform,
    TransformList,
    VFlipTransform,
)

from toolkit.data.transforms.augmentation import Augmentation, checked_probability, shape_only
from toolkit.data.transforms.pixels import BILINEAR
from toolkit.data.transforms.transform import (
    AffineTransform,
    ExtentTransform,
    ResizeTransform,
    RotationTransform,
)
from toolkit.utils.errors import InputError, unknown_name


def as_pair(value: Any) -> tuple[Any, ...]:
    """A number twice, or a sequence as a tuple."""
    return (value, value) if isinstance(value, Real) else tuple(value)


def resize_to_fit(shape: Sequence[int], size: Sequence[float], interp: int = BILINEAR) -> ResizeTransform:
    """The resize that keeps the proportions of an image of `shape` and makes it just fit `size`."""
    h, w = shape[:2]
    scale = min(size[0] / h, size[1] / w)
    return ResizeTransform(h, w, max(round(h * scale), 1), max(round(w * scale), 1), interp)


def _is_range(sample_style: str, values: Sequence[Any]) -> bool:
    if sample_style not in ("range", "choice"):
        raise unknown_name("sample_style", sample_style, ("range", "choice"))
    if sample_style == "range" and len(values) != 2:
        raise InputError(f'A range has two ends, unlike {values}. To pick one of them, use "choice".')
    return sample_style == "range"


def _ends(limits: Any) -> Any:
    """A range, given as such or as one number that means that much either way."""
    return limits if hasattr(limits, "__len__") else (-limits, limits)


def _pick(values: Sequence[Any]) -> Any:
    return values[np.random.randint(len(values))]


class RandomFlip(Augmentation):
    """Mirror left to right, or top to bottom, with probability `prob`."""

    def __init__(self, prob: float = 0.5, *, horizontal: bool = True, vertical: bool = False) -> None:
        if bool(horizontal) == bool(vertical):
            raise InputError(
                "RandomFlip takes one of `horizontal` and `vertical`. For both, use two of them."
            )
        self.prob, self.horizontal, self.vertical = checked_probability(prob), horizontal, vertical

    @shape_only
    def get_transform(self, image: np.ndarray) -> Transform:
        if np.random.random() >= self.prob:
            return NoOpTransform()
        return HFlipTransform(image.shape[1]) if self.horizontal else VFlipTransform(image.shape[0])


class Resize(Augmentation):
    """Resize to `shape`, or to a square of that side."""

    def __init__(self, shape: int | Sequence[int], interp: int = BILINEAR) -> None:
        self.shape, self.interp = as_pair(shape), interp

    @shape_only
    def get_transform(self, image: np.ndarray) -> Transform:
        return ResizeTransform(image.shape[0], image.shape[1], self.shape[0], self.shape[1], self.interp)


class RandomResize(Augmentation):
    """Resize to one of the shapes in `shape_list`."""

    def __init__(self, shape_list: Sequence[Sequence[int]], interp: int = BILINEAR) -> None:
        self.shape_list, self.interp = [as_pair(shape) for shape in shape_list], interp

    @shape_only
    def get_transform(self, image: np.ndarray) -> Transform:
        new_h, new_w = _pick(self.shape_list)
        return ResizeTransform(image.shape[0], image.shape[1], new_h, new_w, self.interp)


class ResizeShortestEdge(Augmentation):
    """Scale the shorter side to a length, but the longer side to no more than `max_size`.

    Args:
        short_edge_length: the two ends of a "range", both included, or the lengths to make a "choice" from,
            as `sample_style` says. A length of 0 leaves the image as it is.
    """

    def __init__(
        self,
        short_edge_length: int | Sequence[int],
        max_size: int = sys.maxsize,
        sample_style: str = "range",
        interp: int = BILINEAR,
    ) -> None:
        self.short_edge_length = as_pair(short_edge_length)
        self.max_size, self.sample_style, self.interp = max_size, sample_style, interp
        self.is_range = _is_range(sample_style, self.short_edge_length)

    @shape_only
    def get_transform(self, image: np.ndarray) -> Transform:
        lengths = self.short_edge_length
        length = np.random.randint(lengths[0], lengths[1] + 1) if self.is_range else _pick(lengths)
        if length == 0:
            return NoOpTransform()
        h, w = image.shape[:2]
        return ResizeTransform(h, w, *self.get_output_shape(h, w, length, self.max_size), self.interp)

    @staticmethod
    def get_output_shape(oldh: int, oldw: int, short_edge_length: int, max_size: int) -> tuple[int, int]:
        """The height and width that an image of `oldh` x `oldw` gets."""
        short = float(short_edge_length)
        long = short / min(oldh, oldw) * max(oldh, oldw)
        if (longest := max(short, long)) > max_size:
            short, long = (side * (max_size / longest) for side in (short, long))
        sides = max(int(short + 0.5), 1), max(int(long + 0.5), 1)
        return sides if oldh < oldw else (sides[1], sides[0])


class ResizeScale(Augmentation):
    """Scale the target size by a factor from `min_scale` to `max_scale`, and make the image just fit that."""

    def __init__(
        self,
        min_scale: float,
        max_scale: float,
        target_height: int,
        target_width: int,
        interp: int = BILINEAR,
    ) -> None:
        self.min_scale, self.max_scale = min_scale, max_scale
        self.target_height, self.target_width, self.interp = target_height, target_width, interp

    @shape_only
    def get_transform(self, image: np.ndarray) -> Transform:
        factor = np.random.uniform(self.min_scale, self.max_scale)
        size = (self.target_height * factor, self.target_width * factor)
        return resize_to_fit(image.shape, size, self.interp)


class Letterbox(Augmentation):
    """Make the image just fit `size`, and pad it to that size.

    Args:
        center: whether to pad both sides evenly, or only the right and the bottom.
        enlarge: whether an image that fits already is scaled up.
        size_divisibility: if given, pad only up to the next multiple of it.
    """

    def __init__(
        self,
        size: int | Sequence[int],
        *,
        center: bool = True,
        enlarge: bool = True,
        size_divisibility: int = 0,
        pad_value: float = 114,
        seg_pad_value: int = 255,
        interp: int = BILINEAR,
    ) -> None:
        self.size, self.center, self.enlarge = as_pair(size), center, enlarge
        self.size_divisibility, self.interp = size_divisibility, interp
        self.pad_value, self.seg_pad_value = pad_value, seg_pad_value

    @shape_only
    def get_transform(self, image: np.ndarray) -> Transform:
        limit = self.size if self.enlarge else list(map(min, self.size, image.shape))
        resize = resize_to_fit(image.shape, limit, self.interp)
        h, w, step = resize.new_h, resize.new_w, self.size_divisibility
        rows, columns = (-h % step, -w % step) if step else (self.size[0] - h, self.size[1] - w)
        top, left = (rows // 2, columns // 2) if self.center else (0, 0)
        pad = PadTransform(left, top, columns - left, rows - top, w, h, self.pad_value, self.seg_pad_value)
        return TransformList([resize, pad])


class RandomRotation(Augmentation):
    """Rotate counter-clockwise. `expand`, `interp` and `seg_pad_value` are as in `RotationTransform`.

    Args:
        angle: in degrees, the two ends of a "range" or the angles to make a "choice" from.
        center: likewise two corners or some points to turn around, as (x, y) in fractions of the image's
            size. By default, the middle.
    """

    def __init__(
        self,
        angle: float | Sequence[float],
        expand: bool = True,
        center: Sequence[Any] | None = None,
        sample_style: str = "range",
        interp: int | None = None,
        seg_pad_value: int = 255,
    ) -> None:
        if center is not None:
            center = [tuple(point) for point in ([center] * 2 if isinstance(center[0], Real) else center)]
        self.angle, self.expand, self.center = as_pair(angle), expand, center
        self.sample_style, self.interp, self.seg_pad_value = sample_style, interp, seg_pad_value
        self.is_range = _is_range(sample_style, self.angle)

    @shape_only
    def get_transform(self, image: np.ndarray) -> Transform:
        h, w = image.shape[:2]
        angle, center = self._draw(self.angle), None
        if self.center is not None:
            x, y = self._draw(self.center)
            center = (x * w, y * h)
        return (
            RotationTransform(h, w, angle, self.expand, center, self.interp, self.seg_pad_value)
            if angle % 360
            else NoOpTransform()
        )

    def _draw(self, values: Sequence[Any]) -> Any:
        return np.random.uniform(values[0], values[1]) if self.is_range else _pick(values)


class RandomExtent(Augmentation):
    """Cut out a rectangle around the middle, which may reach beyond the image.

    Args:
        scale_range: the least and the greatest size, relative to the image's.
        shift_range: (x, y). The rectangle moves by up to half these fractions of the image's size either way.
    """

    def __init__(
        self, scale_range: Sequence[float], shift_range: Sequence[float], seg_pad_value: int = 255
    ) -> None:
        self.seg_pad_value = seg_pad_value
        self.scale_range, self.shift_range = as_pair(scale_range), as_pair(shift_range)

    @shape_only
    def get_transform(self, image: np.ndarray) -> Transform:
        sides = np.array(image.shape[1::-1], np.float64)
        reach = sides / 2 * np.random.uniform(self.scale_range[0], self.scale_range[1])
        shift = sides * self.shift_range * (np.random.random(2) - 0.5)
        x0, y0, x1, y1 = (np.array((shift - reach, shift + reach)) + sides / 2).ravel().tolist()
        size = max(int(y1 - y0), 1), max(int(x1 - x0), 1)
        return ExtentTransform(
            (x0, y0, x1, y1), size, orig_size=image.shape[:2], seg_pad_value=self.seg_pad_value
        )


class RandomAffine(Augmentation):
    """Rotate, scale and shear around the middle, then shift, all in one resampling.

    Args:
        degrees, shear: the range of each angle in degrees. One number means that much either way.
        translate: the greatest shift, as a fraction of the result's size.
        scale: the range of the scale factor.
        size: the size of the result, by default the image's. The image's middle lands on the result's.
    """

    def __init__(
        self,
        degrees: float | Sequence[float] = 0.0,
        translate: float = 0.1,
        scale: Sequence[float] = (0.5, 1.5),
        shear: float | Sequence[float] = 0.0,
        *,
        size: int | Sequence[int] | None = None,
        pad_value: float = 114,
        seg_pad_value: int = 255,
        interp: int = BILINEAR,
    ) -> None:
        self.degrees, self.translate, self.scale, self.shear = degrees, translate, as_pair(scale), shear
        if min(self.scale) <= 0:
            raise InputError(f"RandomAffine takes a range of positive scale factors, not {scale}.")
        self.size = None if size is None else as_pair(size)
        self.pad_value, self.seg_pad_value, self.interp = pad_value, seg_pad_value, interp

    @shape_only
    def get_transform(self, image: np.ndarray) -> Transform:
        h, w = image.shape[:2]
        new_h, new_w = self.size or (h, w)
        ranges = (
            _ends(self.degrees),
            self.scale,
            _ends(self.shear),
            _ends(self.shear),
            *[_ends(self.translate)] * 2,
        )
        angle, factor, shear_x, shear_y, shift_x, shift_y = (
            low + (high - low) * share
            for (low, high), share in zip(ranges, np.random.random(6).tolist(), strict=True)
        )
        cos, sin = factor * math.cos(math.radians(angle)), factor * math.sin(math.radians(angle))
        shear_x, shear_y = math.tan(math.radians(shear_x)), math.tan(math.radians(shear_y))
        yx, yy = shear_y * cos - sin, shear_y * sin + cos
        xx, xy = cos + shear_x * yx, sin + shear_x * yy
        matrix = (
            (xx, xy, (0.5 + shift_x) * new_w - (xx * w + xy * h) / 2),
            (yx, yy, (0.5 + shift_y) * new_h - (yx * w + yy * h) / 2),
        )
        warp = AffineTransform(h, w, new_h, new_w, matrix, self.interp, self.pad_value, self.seg_pad_value)
        # The crop takes no pixel away. It cuts off the polygons that have left the image.
        return TransformList([warp, CropTransform(0, 0, new_w, new_h, new_w, new_h)])
