"""Deterministic transforms, which apply one change alike to an image and to everything drawn on it.

Coordinates are continuous: an image covers [0, width] x [0, height], and its first pixel's centre is at 0.5.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from fvcore.transforms import (
    BlendTransform,
    CropTransform,
    HFlipTransform,
    NoOpTransform,
    PadTransform,
    Transform,
    TransformList,
    VFlipTransform,
)
from numpy.typing import ArrayLike
from PIL import Image

from toolkit import _C
from toolkit.data.transforms import pixels
from toolkit.data.transforms.pixels import BICUBIC, BILINEAR, NEAREST
from toolkit.utils.errors import InputError

__all__ = [
    "AffineTransform",
    "ColorTransform",
    "CropTransform",
    "ExtentTransform",
    "HFlipTransform",
    "NoOpTransform",
    "PILColorTransform",
    "ResizeTransform",
    "RotationTransform",
    "Transform",
    "TransformList",
]

Transforms: TypeAlias = Transform | Iterable[Transform]
Move: TypeAlias = Sequence[float]
"""The rows of a 2 x 3 matrix and, for a crop, the width and height that polygons are then cut to."""

# OpenCV's INTER_NEAREST, INTER_LINEAR, INTER_CUBIC and INTER_AREA, which is linear in a warp.
_OPENCV_FILTERS = {0: NEAREST, 1: BILINEAR, 2: BICUBIC, 3: BILINEAR}


def flatten(transforms: Transforms) -> list[Transform]:
    """The single transforms that do something, in order."""
    if isinstance(transforms, TransformList):
        transforms = transforms.transforms
    steps = []
    for each in [transforms] if isinstance(transforms, Transform) else transforms:
        if isinstance(each, TransformList):
            steps += flatten(each)
        elif type(each) is not NoOpTransform:
            steps.append(each)
    return steps


def check_size(transform: Any, shape: Sequence[int]) -> None:
    """Refuse an array that is not of the size `h` x `w` that `transform` was made for."""
    if (shape[0], shape[1]) != (transform.h, transform.w):
        raise InputError(
            f"This {type(transform).__name__} takes {transform.h} x {transform.w} pixels (height x width), "
            f"not {shape[0]} x {shape[1]}. An image, its masks and its label map must be of one size."
        )


class _Linear(Transform):
    """A transform that moves all points by one matrix."""

    # Whether float32 coordinates stay so. All others become float64.
    _keeps_float32 = True

    def _move(self) -> Move:
        raise NotImplementedError

    def apply_coords(self, coords: np.ndarray) -> np.ndarray:
        return _moved(_C.objects.move_points, coords, 2, self._move(), self._keeps_float32)

    def apply_box(self, box: np.ndarray) -> np.ndarray:
        if type(self).apply_coords is not _LINEAR_COORDS:
            return super().apply_box(box)
        return _moved(
            _C.objects.move_boxes, np.asarray(box).reshape(-1, 4), 4, [self._move()], self._keeps_float32
        )


_LINEAR_COORDS = _Linear.apply_coords


def _moved(
    move: Callable[..., np.ndarray], rows: ArrayLike, width: int, how: Any, keep_float32: bool = True
) -> np.ndarray:
    """`move(rows, how)`. Columns beyond `width`, such as scores or visibilities, are passed on."""
    rows = np.asarray(rows)
    if rows.ndim == 2 and rows.shape[1] > width:
        moved = np.hstack((move(rows[:, :width], how), rows[:, width:]))
    else:
        moved = move(rows, how)
    return moved.astype(np.float32) if keep_float32 and rows.dtype.char == "f" else moved


class ResizeTransform(_Linear):
    """Resize from `h` x `w` to `new_h` x `new_w` with a Pillow filter, by default bilinear.

    uint8 images are antialiased and get the same pixels as in Pillow, each channel by itself.
    """

    def __init__(self, h: int, w: int, new_h: int, new_w: int, interp: int | None = None) -> None:
        if min(h, w, new_h, new_w) < 1:
            raise InputError(f"Cannot resize {h} x {w} pixels to {new_h} x {new_w}: no side may be empty.")
        self.h, self.w, self.new_h, self.new_w = h, w, new_h, new_w
        self.interp = BILINEAR if interp is None else interp

    def apply_image(self, img: np.ndarray, interp: int | None = None) -> np.ndarray:
        check_size(self, img.shape)
        return pixels.resize(img, (self.new_h, self.new_w), self.interp if interp is None else interp)

    def apply_segmentation(self, segmentation: np.ndarray) -> np.ndarray:
        return self.apply_image(segmentation, interp=NEAREST)

    def _move(self) -> Move:
        return self.new_w / self.w, 0, 0, 0, self.new_h / self.h, 0

    def inverse(self) -> "ResizeTransform":
        return ResizeTransform(self.new_h, self.new_w, self.h, self.w, self.interp)


class AffineTransform(_Linear):
    """Move every point by a matrix, from an image of `h` x `w` into one of `new_h` x `new_w`.

    Args:
        matrix: (2, 3), which takes (x, y, 1) to the new position.
        interp: Pillow's NEAREST, BILINEAR or BICUBIC. Shrinking is not antialiased.
        pad_value, seg_pad_value: what images and label maps get where nothing lands.
    """

    _keeps_float32 = False

    def __init__(
        self,
        h: int,
        w: int,
        new_h: int,
        new_w: int,
        matrix: ArrayLike,
        interp: int = BILINEAR,
        pad_value: float = 0,
        seg_pad_value: int = 255,
    ) -> None:
        self.h, self.w, self.new_h, self.new_w = h, w, new_h, new_w
        self.matrix = np.array(matrix, np.float64)
        self.interp, self.pad_value, self.seg_pad_value = interp, pad_value, seg_pad_value
        self._backward = _inverted(self.matrix)

    def apply_image(self, img: np.ndarray, interp: int | None = None) -> np.ndarray:
        return self._warp(img, self._filter(self.interp if interp is None else interp), self.pad_value)

    def apply_segmentation(self, segmentation: np.ndarray) -> np.ndarray:
        return self._warp(segmentation, NEAREST, self.seg_pad_value)

    def apply_mask(self, mask: np.ndarray) -> np.ndarray:
        """Like `apply_segmentation`, for one object's mask, which is 0 where nothing lands."""
        return self._warp(mask, NEAREST, 0)

    def _move(self) -> Move:
        return self.matrix.ravel().tolist()

    def inverse(self) -> "AffineTransform":
        options = self._filter(self.interp), self.pad_value, self.seg_pad_value
        return AffineTransform(self.new_h, self.new_w, self.h, self.w, self._backward, *options)

    def _filter(self, interp: int) -> int:
        return interp

    def _warp(self, image: np.ndarray, interp: int, fill: float) -> np.ndarray:
        check_size(self, image.shape)
        return pixels.warp(image, self._backward, (self.new_h, self.new_w), interp, fill)


class RotationTransform(AffineTransform):
    """Rotate an image of `h` x `w` counter-clockwise by `angle` degrees. The corners become 0.

    Args:
        expand: whether the result grows to hold the whole image.
        center: (x, y) to turn around, by default the middle. It makes no difference with `expand`.
        interp: OpenCV's INTER_NEAREST (0), INTER_LINEAR (1, the default) or INTER_CUBIC (2).
    """

    def __init__(
        self,
        h: int,
        w: int,
        angle: float,
        expand: bool = True,
        center: Sequence[float] | None = None,
        interp: int | None = None,
    ) -> None:
        self.h, self.w, self.angle, self.expand = h, w, angle, expand
        self.image_center = np.array((w / 2, h / 2))
        self.center = self.image_center if center is None else center
        cos, sin = abs(math.cos(math.radians(angle))), abs(math.sin(math.radians(angle)))
        self.bound_h = round(h * cos + w * sin) if expand else h
        self.bound_w = round(h * sin + w * cos) if expand else w
        matrix = self.create_rotation_matrix()
        super().__init__(h, w, self.bound_h, self.bound_w, matrix, 1 if interp is None else interp, 0, 0)

    def create_rotation_matrix(self, offset: float = 0) -> np.ndarray:
        """The (2, 3) matrix for coordinates to which `offset` has been added."""
        cos, sin = math.cos(math.radians(self.angle)), math.sin(math.radians(self.angle))
        x, y = (value + offset for value in ((self.w / 2, self.h / 2) if self.expand else self.center))
        to_x, to_y = (self.bound_w / 2 + offset, self.bound_h / 2 + offset) if self.expand else (x, y)
        return np.array(((cos, sin, to_x - cos * x - sin * y), (-sin, cos, to_y + sin * x - cos * y)))

    def _filter(self, interp: int) -> int:
        if interp not in _OPENCV_FILTERS:
            raise InputError(f"A rotation takes OpenCV's nearest (0), linear (1) or cubic (2), not {interp}.")
        return _OPENCV_FILTERS[interp]


class ExtentTransform(_Linear):
    """Stretch the rectangle `src_rect` (x0, y0, x1, y1) to `output_size` (height, width).

    The rectangle may reach beyond the image, where pixels get the value `fill`. `inverse` needs
    `orig_size`, the image's height and width.
    """

    def __init__(
        self,
        src_rect: Sequence[float],
        output_size: Sequence[int],
        interp: int = BILINEAR,
        fill: float = 0,
        orig_size: Sequence[int] | None = None,
    ) -> None:
        self.src_rect, self.output_size, self.interp, self.fill = src_rect, output_size, interp, fill
        self.orig_size = orig_size
        (x0, y0, x1, y1), (height, width) = src_rect, output_size
        if min(height, width) < 1:
            raise InputError(f"Cannot stretch a rectangle to {height} x {width}: no side may be empty.")
        if x0 == x1 or y0 == y1:
            raise InputError(f"Cannot stretch the rectangle {src_rect}, which has no area.")
        self._backward = np.array((((x1 - x0) / width, 0, x0), (0, (y1 - y0) / height, y0)))

    def apply_image(self, img: np.ndarray, interp: int | None = None) -> np.ndarray:
        return self._stretch(img, self.interp if interp is None else interp, self.fill)

    def apply_segmentation(self, segmentation: np.ndarray) -> np.ndarray:
        return self._stretch(segmentation, NEAREST, self.fill)

    def apply_mask(self, mask: np.ndarray) -> np.ndarray:
        """Like `apply_segmentation`, for one object's mask, which is 0 beyond the image."""
        return self._stretch(mask, NEAREST, 0)

    def _move(self) -> Move:
        (step_x, _, x0), (_, step_y, y0) = self._backward.tolist()
        return 1 / step_x, 0, -x0 / step_x, 0, 1 / step_y, -y0 / step_y

    def inverse(self) -> "ExtentTransform":
        if self.orig_size is None:
            raise InputError("To invert an ExtentTransform, make it with the image's orig_size.")
        whole = self.apply_coords(np.array(((0, 0), self.orig_size[::-1]), np.float64)).ravel().tolist()
        return ExtentTransform(whole, self.orig_size, self.interp, self.fill, self.output_size)

    def _stretch(self, image: np.ndarray, interp: int, fill: float) -> np.ndarray:
        height, width = self.output_size
        if interp != BICUBIC:
            return pixels.warp(image, self._backward, (height, width), interp, fill, fade=False)
        stretch = ((width, height), Image.Transform.EXTENT, self.src_rect, BICUBIC)
        return pixels.through_pillow(image, lambda plane: plane.transform(*stretch, fillcolor=int(fill)))


# The transforms that sample between pixels, and may show what lies outside the image.
WARPS = (AffineTransform, ExtentTransform)


class ColorTransform(Transform):
    """Change an image with `op`, a function from array to array that moves no pixel."""

    def __init__(self, op: Callable[[Any], Any]) -> None:
        if not callable(op):
            raise InputError(f"{type(self).__name__} takes a function of the image, not {op!r}.")
        self.op = op

    def apply_image(self, img: np.ndarray) -> np.ndarray:
        return self.op(img)

    def apply_coords(self, coords: np.ndarray) -> np.ndarray:
        return coords

    def apply_segmentation(self, segmentation: np.ndarray) -> np.ndarray:
        return segmentation

    def inverse(self) -> Transform:
        """Nothing has moved, so there is nothing to move back. The colours stay changed."""
        return NoOpTransform()


class PILColorTransform(ColorTransform):
    """A `ColorTransform` whose `op` takes and returns a Pillow image."""

    def apply_image(self, img: np.ndarray) -> np.ndarray:
        return np.array(self.op(Image.fromarray(pixels.contiguous(img))))


def _rules(kind: Any) -> tuple[Callable[..., Any], ...]:
    return kind.apply_coords, kind.apply_box, kind.apply_polygons


# By their methods and not their types, since a subclass or `register_type` may replace any of them.
_MOVES: dict[Any, Callable[[Any], Move]] = {
    _rules(_Linear): lambda step: step._move(),
    _rules(HFlipTransform): lambda step: (-1, 0, step.width, 0, 1, 0),
    _rules(VFlipTransform): lambda step: (1, 0, 0, 0, -1, step.height),
    _rules(PadTransform): lambda step: (1, 0, step.x0, 0, 1, step.y0),
    _rules(CropTransform): lambda step: (1, 0, -step.x0, 0, 1, -step.y0, step.w, step.h),
    _rules(BlendTransform): lambda step: (1, 0, 0, 0, 1, 0),
    _rules(ColorTransform): lambda step: (1, 0, 0, 0, 1, 0),
}


def as_moves(steps: Sequence[Transform]) -> tuple[list[Transform], list[Move]]:
    """The steps up to the last one with rules of its own, and the rest as moves for native code."""
    own_rules: list[Transform] = []
    moves: list[Move] = []
    for i, step in enumerate(steps):
        if describe := _MOVES.get(_rules(type(step))):
            moves.append(describe(step))
        else:
            own_rules, moves = list(steps[: i + 1]), []
    return own_rules, moves


def _inverted(matrix: np.ndarray) -> np.ndarray:
    if matrix.shape == (2, 3):
        (a, b, x), (c, d, y) = matrix.tolist()
        if (determinant := a * d - b * c) and math.isfinite(determinant + x + y):
            return np.array(((d, -b, b * y - d * x), (-c, a, c * x - a * y))) / determinant
    raise InputError(f"An affine transform takes an invertible 2 x 3 matrix, not {matrix.tolist()}.")


def _apply_rotated_box(transform: Transform, rotated_boxes: np.ndarray) -> np.ndarray:
    """Move (N, 5) boxes: centre x, centre y, width, height and degrees counter-clockwise.

    A box that is stretched or sheared keeps the direction of its height and the lengths of its sides.
    """
    if moves := as_moves([transform])[1]:
        return _moved(_C.objects.move_rotated_boxes, rotated_boxes, 5, moves)
    return _moved(_probe_rotated_boxes, rotated_boxes, 5, transform)


def _probe_rotated_boxes(rotated_boxes: np.ndarray, transform: Transform) -> np.ndarray:
    """For any transform: see where it takes each centre, and a step from there along each side."""
    boxes = np.array(rotated_boxes, np.float64)
    centres, angles = boxes[:, :2], np.radians(boxes[:, 4])
    cos, sin = np.cos(angles), np.sin(angles)
    probes = (centres, centres + np.column_stack((cos, -sin)), centres + np.column_stack((sin, cos)))
    centres, *ends = transform.apply_coords(np.concatenate(probes)).reshape(3, -1, 2)
    along, across = ((end - centres).T for end in ends)
    boxes[:, :2] = centres
    boxes[:, 2] *= np.hypot(*along)
    boxes[:, 3] *= np.hypot(*across)
    boxes[:, 4] = np.degrees(np.arctan2(*across))
    return boxes


Transform.register_type("rotated_box", _apply_rotated_box)
