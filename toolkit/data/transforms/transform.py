"""Deterministic transforms, which apply one change alike to an image and to everything drawn on it."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from operator import methodcaller
from typing import Any

import numpy as np
from fvcore.transforms import CropTransform, HFlipTransform, NoOpTransform, Transform, TransformList
from numpy.typing import ArrayLike
from PIL import Image

from toolkit import _C
from toolkit.data.transforms import pixels
from toolkit.data.transforms.clipping import cut_tangled
from toolkit.data.transforms.fusion import draw
from toolkit.data.transforms.geometry import Geometry, geometry_of, register_geometry
from toolkit.data.transforms.pixels import BICUBIC, BILINEAR, NEAREST
from toolkit.utils.errors import InputError

__all__ = [
    "AffineTransform",
    "ColorTransform",
    "CropTransform",
    "ExtentTransform",
    "GeometricTransform",
    "HFlipTransform",
    "NoOpTransform",
    "PILColorTransform",
    "ResizeTransform",
    "RotationTransform",
    "Transform",
    "TransformList",
]

# OpenCV's INTER_NEAREST, INTER_LINEAR, INTER_CUBIC and INTER_AREA, which is linear in a warp.
_OPENCV_FILTERS = {0: NEAREST, 1: BILINEAR, 2: BICUBIC, 3: BILINEAR}


def check_size(transform: Transform, size: Sequence[int] | None, array: np.ndarray) -> None:
    """Refuse an array that is not of the (height, width) `size` that `transform` was made for."""
    if size is not None and array.shape[:2] != tuple(size):
        raise InputError(
            f"This {type(transform).__name__} takes {size[0]} x {size[1]} pixels (height x width), not "
            f"{array.shape[0]} x {array.shape[1]}. An image, its masks and its label map must be of one size."
        )


class GeometricTransform(Transform):
    """A transform that moves everything by one matrix. A subclass defines `geometry`, and nothing else."""

    # Whether float32 coordinates stay so. All others become float64.
    _keeps_float32 = True

    @abstractmethod
    def geometry(self) -> Geometry:
        """What this transform does."""

    def apply_image(self, img: np.ndarray, interp: int | None = None) -> np.ndarray:
        geometry = self.geometry()
        check_size(self, geometry.source_size, img)
        return draw(geometry, img, geometry.interp if interp is None else interp, geometry.pad_value)

    def apply_segmentation(self, segmentation: np.ndarray) -> np.ndarray:
        geometry = self.geometry()
        check_size(self, geometry.source_size, segmentation)
        return draw(geometry, segmentation, NEAREST, _label_fill(segmentation, geometry.seg_pad_value))

    def apply_coords(self, coords: np.ndarray) -> np.ndarray:
        return _moved(_C.objects.move_points, coords, 2, self.geometry().as_move(), self._keeps_float32)

    def apply_polygons(self, polygons: list[np.ndarray]) -> list[np.ndarray]:
        moved, geometry = super().apply_polygons(polygons), self.geometry()
        if not geometry.crops:
            return moved
        window = Geometry(size=geometry.size).as_move()
        [rings] = _C.objects.move_polygons([[ring.ravel() for ring in moved]], [window], cut_tangled)
        return [ring.reshape(-1, 2) for ring in rings]

    def inverse(self) -> Transform:
        geometry = self.geometry()
        if geometry.source_size is None:
            raise InputError(f"To invert a {type(self).__name__}, state the source_size in its geometry.")
        h, w = geometry.source_size
        interp = BILINEAR if geometry.interp is None else geometry.interp
        options = interp, geometry.pad_value or 0, geometry.seg_pad_value
        return AffineTransform(*geometry.size_from((h, w)), h, w, geometry.backward, *options)


def _label_fill(segmentation: np.ndarray, label: Any) -> Any:
    """Flags are an object's mask, which has no label for "ignore"."""
    return 0 if segmentation.dtype == bool else label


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


class ResizeTransform(GeometricTransform):
    """Resize from `h` x `w` to `new_h` x `new_w` with a Pillow filter, by default bilinear.

    uint8 images are antialiased and get the same pixels as in Pillow, each channel by itself.
    """

    def __init__(self, h: int, w: int, new_h: int, new_w: int, interp: int | None = None) -> None:
        if min(h, w, new_h, new_w) < 1:
            raise InputError(f"Cannot resize {h} x {w} pixels to {new_h} x {new_w}: no side may be empty.")
        self.h, self.w, self.new_h, self.new_w = h, w, new_h, new_w
        self.interp = BILINEAR if interp is None else interp

    def geometry(self) -> Geometry:
        matrix = (self.new_w / self.w, 0, 0), (0, self.new_h / self.h, 0)
        return Geometry(matrix, (self.new_h, self.new_w), source_size=(self.h, self.w), interp=self.interp)

    def apply_segmentation(self, segmentation: np.ndarray) -> np.ndarray:
        # As in Detectron2, a subclass's `apply_image` serves label maps too.
        return self.apply_image(segmentation, interp=NEAREST)

    def inverse(self) -> "ResizeTransform":
        return ResizeTransform(self.new_h, self.new_w, self.h, self.w, self.interp)


class AffineTransform(GeometricTransform):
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
        AffineTransform.geometry(self)  # Refuses a matrix that cannot be inverted.

    def geometry(self) -> Geometry:
        return Geometry(
            self.matrix.tolist(),
            (self.new_h, self.new_w),
            source_size=(self.h, self.w),
            interp=self._filter(self.interp),
            pad_value=self.pad_value,
            seg_pad_value=self.seg_pad_value,
            warps=True,
        )

    def _filter(self, interp: int) -> int:
        return interp


class RotationTransform(AffineTransform):
    """Rotate an image of `h` x `w` counter-clockwise by `angle` degrees. The corners become 0.

    Args:
        expand: whether the result grows to hold the whole image.
        center: (x, y) to turn around, by default the middle. It makes no difference with `expand`.
        interp: OpenCV's INTER_NEAREST (0), INTER_LINEAR (1, the default) or INTER_CUBIC (2).
        seg_pad_value: what the corners of label maps become.
    """

    def __init__(
        self,
        h: int,
        w: int,
        angle: float,
        expand: bool = True,
        center: Sequence[float] | None = None,
        interp: int | None = None,
        seg_pad_value: int = 255,
    ) -> None:
        self.h, self.w, self.angle, self.expand = h, w, angle, expand
        self.image_center = np.array((w / 2, h / 2))
        self.center = self.image_center if center is None else center
        cos, sin = abs(math.cos(math.radians(angle))), abs(math.sin(math.radians(angle)))
        self.bound_h = round(h * cos + w * sin) if expand else h
        self.bound_w = round(h * sin + w * cos) if expand else w
        matrix = self.create_rotation_matrix()
        interp = 1 if interp is None else interp
        super().__init__(h, w, self.bound_h, self.bound_w, matrix, interp, 0, seg_pad_value)

    def create_rotation_matrix(self, offset: float = 0) -> np.ndarray:
        """The (2, 3) matrix for coordinates to which `offset` has been added."""
        cos, sin = math.cos(math.radians(self.angle)), math.sin(math.radians(self.angle))
        x, y = (value + offset for value in ((self.w / 2, self.h / 2) if self.expand else self.center))
        to_x, to_y = (self.bound_w / 2 + offset, self.bound_h / 2 + offset) if self.expand else (x, y)
        return np.array(((cos, sin, to_x - cos * x - sin * y), (-sin, cos, to_y + sin * x - cos * y)))

    def apply_image(self, img: np.ndarray, interp: int | None = None) -> np.ndarray:
        return super().apply_image(img, None if interp is None else self._filter(interp))

    def _filter(self, interp: int) -> int:
        if interp not in _OPENCV_FILTERS:
            raise InputError(f"A rotation takes OpenCV's nearest (0), linear (1) or cubic (2), not {interp}.")
        return _OPENCV_FILTERS[interp]


class ExtentTransform(GeometricTransform):
    """Stretch the rectangle `src_rect` (x0, y0, x1, y1) to `output_size` (height, width).

    The rectangle may reach beyond the image, where pixels get the value `fill` and labels
    `seg_pad_value`. `inverse` needs `orig_size`, the image's height and width.
    """

    def __init__(
        self,
        src_rect: Sequence[float],
        output_size: Sequence[int],
        interp: int = BILINEAR,
        fill: float = 0,
        orig_size: Sequence[int] | None = None,
        seg_pad_value: int = 255,
    ) -> None:
        self.src_rect, self.output_size, self.interp, self.fill = src_rect, output_size, interp, fill
        self.orig_size, self.seg_pad_value = orig_size, seg_pad_value
        (x0, y0, x1, y1), (height, width) = src_rect, output_size
        if min(height, width) < 1:
            raise InputError(f"Cannot stretch a rectangle to {height} x {width}: no side may be empty.")
        if x0 == x1 or y0 == y1:
            raise InputError(f"Cannot stretch the rectangle {src_rect}, which has no area.")
        self._backward = np.array((((x1 - x0) / width, 0, x0), (0, (y1 - y0) / height, y0)))

    def geometry(self) -> Geometry:
        (step_x, _, x0), (_, step_y, y0) = self._backward.tolist()
        return Geometry(
            ((1 / step_x, 0, -x0 / step_x), (0, 1 / step_y, -y0 / step_y)),
            self.output_size,
            source_size=self.orig_size,
            interp=self.interp,
            pad_value=self.fill,
            seg_pad_value=self.seg_pad_value,
            warps=True,
        )

    def apply_image(self, img: np.ndarray, interp: int | None = None) -> np.ndarray:
        (height, width), interp = self.output_size, self.interp if interp is None else interp
        if interp != BICUBIC:
            return pixels.warp(img, self._backward, (height, width), interp, self.fill, fade=False)
        stretch = ((width, height), Image.Transform.EXTENT, self.src_rect, BICUBIC)
        return pixels.through_pillow(img, lambda plane: plane.transform(*stretch, fillcolor=int(self.fill)))

    def apply_segmentation(self, segmentation: np.ndarray) -> np.ndarray:
        size, fill = (self.output_size[0], self.output_size[1]), _label_fill(segmentation, self.seg_pad_value)
        return pixels.warp(segmentation, self._backward, size, NEAREST, fill, fade=False)

    def inverse(self) -> "ExtentTransform":
        if self.orig_size is None:
            raise InputError("To invert an ExtentTransform, make it with the image's orig_size.")
        whole = self.apply_coords(np.array(((0, 0), self.orig_size[::-1]), np.float64)).ravel().tolist()
        return ExtentTransform(
            whole, self.orig_size, self.interp, self.fill, self.output_size, self.seg_pad_value
        )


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


for _kind in GeometricTransform, ResizeTransform, RotationTransform, ExtentTransform:
    register_geometry(_kind, methodcaller("geometry"))
register_geometry(ColorTransform, lambda step: Geometry(recolors=True))


def _apply_rotated_box(transform: Transform, rotated_boxes: np.ndarray) -> np.ndarray:
    """Move (N, 5) boxes: centre x, centre y, width, height and degrees counter-clockwise.

    A box that is stretched or sheared keeps the direction of its height and the lengths of its sides.
    """
    if geometry := geometry_of(transform):
        return _moved(_C.objects.move_rotated_boxes, rotated_boxes, 5, [geometry.as_move()])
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
