"""What a transform states about its movement. Fusing, clipping and keypoint swapping follow from that.

Coordinates are continuous: an image covers [0, width] x [0, height], and its first pixel's centre is at 0.5.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from operator import attrgetter
from typing import Any, TypeAlias

import numpy as np
from fvcore import transforms as fv
from fvcore.transforms import Transform, TransformList

from toolkit.utils.errors import InputError

Transforms: TypeAlias = Transform | Iterable[Transform]
Matrix: TypeAlias = Sequence[Sequence[float]]

IDENTITY = ((1, 0, 0), (0, 1, 0))
TOLERANCE = 1e-6
"""Positions that differ by less than this part of a pixel are the same."""

_POINT_RULES = attrgetter("apply_coords", "apply_box", "apply_polygons")
_PIXEL_RULES = attrgetter("apply_image", "apply_segmentation")


@dataclass(slots=True)
class Geometry:
    """How a transform moves points and pixels. Sizes are (height, width).

    It is fused with the steps beside it if it keeps rows as rows and puts the image's edges on whole pixels.
    Any other is drawn as a warp.

    Args:
        matrix: (2, 3), which takes (x, y, 1) to the new position.
        size: that of the result. By default the source's, plus `growth`.
        source_size: that of the images that it takes, if known.
        interp: the Pillow filter that it resamples with, by default bilinear. Label maps take the nearest.
        pad_value: what images get where nothing lands. None states that there is no such place.
        seg_pad_value: what label maps get there. Object masks get 0.
        warps: whether it is a warp even where a resize would do: not antialiased, and never fused.
        recolors: whether `apply_image` changes colours, and so has to be called.
    """

    matrix: Matrix = IDENTITY
    size: Sequence[int] | None = None
    _: KW_ONLY
    source_size: Sequence[int] | None = None
    growth: tuple[int, int] = (0, 0)
    interp: int | None = None
    pad_value: Any = None
    seg_pad_value: Any = 255
    warps: bool = False
    recolors: bool = False

    def __post_init__(self) -> None:
        try:
            (a, b, x), (c, d, y) = self.matrix
            invertible = a * d != b * c and math.isfinite(a * d - b * c + x + y)
        except (TypeError, ValueError):
            invertible = False
        if not invertible:
            raise InputError(f"A transform moves points by an invertible 2 x 3 matrix, not {self.matrix}.")

    @property
    def mirrors(self) -> bool:
        """Whether left and right trade places, as in any single flip and in no rotation."""
        (a, b, _), (c, d, _) = self.matrix
        return bool(a * d < b * c)

    @property
    def upright(self) -> bool:
        """Whether rows stay rows."""
        return not (self.matrix[0][1] or self.matrix[1][0])

    @property
    def cuts(self) -> bool:
        """Whether a part of the source may be lost."""
        if self.source_size is None:
            return self.size is not None
        return not _lands_within(self.matrix, self.source_size, self.size_from(self.source_size))

    @property
    def reveals(self) -> bool:
        """Whether the result may show what lies outside the source."""
        if self.pad_value is None:
            return False
        return self.size is not None or any(self.growth) or not np.array_equal(self.matrix, IDENTITY)

    @property
    def crops(self) -> bool:
        """Whether it cuts polygons to `size`. As in Detectron2, warps and plain resizes leave them whole."""
        return self.size is not None and not self.warps and (self.interp is None or self.cuts)

    @property
    def backward(self) -> np.ndarray:
        """The matrix that takes a position in the result to one in the source."""
        (a, b, x), (c, d, y) = self.matrix
        return np.array(((d, -b, b * y - d * x), (-c, a, c * x - a * y))) / (a * d - b * c)

    def size_from(self, shape: Sequence[int]) -> tuple[int, int]:
        """The size of the result, for a source of `shape`."""
        if self.size is None:
            return shape[0] + self.growth[0], shape[1] + self.growth[1]
        return self.size[0], self.size[1]

    def covers(self, shape: Sequence[int]) -> bool:
        """Whether a source of `shape` fills all of the result."""
        return _lands_within(self.backward.tolist(), self.size_from(shape), shape)

    def as_move(self) -> Sequence[float]:
        """For native code: the matrix's rows and, for a crop, the width and height to cut polygons to."""
        window = (self.size[1], self.size[0]) if self.size is not None and self.crops else ()
        return [*self.matrix[0], *self.matrix[1], *window]


def _lands_within(matrix: Matrix, size: Sequence[int], frame: Sequence[int]) -> bool:
    across, down = matrix
    return _spans_within(across, size, frame[1]) and _spans_within(down, size, frame[0])


def _spans_within(row: Sequence[float], size: Sequence[int], side: int) -> bool:
    per_x, per_y, shift = row
    x, y = per_x * size[1], per_y * size[0]
    # The corners land this far to either side of the middle.
    middle, reach = shift + (x + y) / 2, (abs(x) + abs(y)) / 2
    return middle - reach >= -TOLERANCE and middle + reach <= side + TOLERANCE


def register_geometry(kind: type[Transform], describe: Callable[[Any], Geometry]) -> None:
    """State that the transforms of class `kind` do what `describe(transform)` says.

    The statement is about the `apply_` methods that `kind` has at this moment. It lapses for a subclass that
    overrides them, and when `register_type` replaces them.
    """
    # On the class, so that it is inherited, and travels with a class that is pickled by value.
    kind._geometry_statement = describe, _POINT_RULES(kind), _PIXEL_RULES(kind)


def geometry_of(transform: Transform, *, pixels: bool = False) -> Geometry | None:
    """What a transform states, if that holds for its points and, with `pixels`, for its pixels too."""
    kind = type(transform)
    describe, point_rules, pixel_rules = getattr(kind, "_geometry_statement", (None, None, None))
    if describe is None or point_rules != _POINT_RULES(kind):
        return None
    return None if pixels and pixel_rules != _PIXEL_RULES(kind) else describe(transform)


def flatten(transforms: Any) -> list[Transform]:
    """The single transforms of `Transforms`, in order."""
    # `isinstance` takes several times as long for abstract classes.
    kinds = type(transforms).__mro__
    if TransformList in kinds:
        transforms = transforms.transforms
    elif Transform in kinds:
        return [transforms]
    steps: list[Transform] = []
    for each in transforms:
        steps += flatten(each)
    return steps


def _original_size(step: fv.CropTransform | fv.PadTransform) -> tuple[int, int] | None:
    return (step.orig_h, step.orig_w) if step.orig_h and step.orig_w else None


def _crop(step: fv.CropTransform) -> Geometry:
    matrix = (1, 0, -step.x0), (0, 1, -step.y0)
    return Geometry(matrix, (step.h, step.w), source_size=_original_size(step))


def _pad(step: fv.PadTransform) -> Geometry:
    return Geometry(
        ((1, 0, step.x0), (0, 1, step.y0)),
        source_size=_original_size(step),
        growth=(step.y0 + step.y1, step.x0 + step.x1),
        pad_value=step.pad_value,
        seg_pad_value=step.seg_pad_value,
    )


def _scale(step: fv.ScaleTransform) -> Geometry:
    matrix = (step.new_w / step.w, 0, 0), (0, step.new_h / step.h, 0)
    return Geometry(matrix, (step.new_h, step.new_w), source_size=(step.h, step.w), warps=True)


register_geometry(fv.NoOpTransform, lambda step: Geometry())
register_geometry(fv.BlendTransform, lambda step: Geometry(recolors=True))
register_geometry(fv.HFlipTransform, lambda step: Geometry(((-1, 0, step.width), (0, 1, 0))))
register_geometry(fv.VFlipTransform, lambda step: Geometry(((1, 0, 0), (0, -1, step.height))))
register_geometry(fv.CropTransform, _crop)
register_geometry(fv.PadTransform, _pad)
register_geometry(fv.ScaleTransform, _scale)
