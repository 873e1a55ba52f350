"""Draw what a geometry states. One resize is joined with the flips, crops and pads around it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal

import numpy as np
from fvcore.transforms import Transform

from toolkit.data.encoded_image import EncodedImage
from toolkit.data.kept_image import KeptImage, as_slice
from toolkit.data.transforms import pixels
from toolkit.data.transforms.geometry import TOLERANCE, Geometry, Transforms, flatten, geometry_of
from toolkit.data.transforms.pixels import BILINEAR, NATIVE_FILTERS, NEAREST, resample_into
from toolkit.utils.errors import InputError

StandIn = EncodedImage | KeptImage
Source = np.ndarray | StandIn
Recolor = Callable[[np.ndarray, np.ndarray], None]
"""Changes each pixel of a uint8 (H, W, 3) source by itself, into a target as `resample_into` takes."""


@dataclass(slots=True)
class _Axis:
    """Along one axis of the result: padding, then these positions of the resized image, then padding."""

    before: int
    kept: range
    after: int

    @property
    def size(self) -> int:
        return self.before + len(self.kept) + self.after

    @property
    def is_padded(self) -> bool:
        return bool(self.before or self.after)

    def of(self, earlier: "_Axis") -> "_Axis":
        """This axis, where its positions count along the result of `earlier`."""
        if not self.kept:
            return self
        start = self.kept.start
        if self.kept.step < 0:
            earlier, start = (
                _Axis(earlier.after, earlier.kept[::-1], earlier.before),
                earlier.size - 1 - start,
            )
        inner = _placed(earlier.kept, earlier.before - start, len(self.kept))
        return _Axis(self.before + inner.before, inner.kept, inner.after + self.after)


def _placed(positions: range, start: int, size: int) -> _Axis:
    """`positions`, laid from `start` on along an axis of `size`."""
    if start >= size:
        return _Axis(size, range(0), 0)
    before = start if start > 0 else 0
    kept = positions[before - start : size - start] or range(0)
    return _Axis(before, kept, size - before - len(kept))


def _layout(geometry: Geometry, shape: Sequence[int]) -> tuple[tuple[int, int], _Axis, _Axis] | None:
    """The size to resize to, and the rows and columns to take of that, if this does what `geometry` says."""
    (scale_x, shear_x, x), (shear_y, scale_y, y) = geometry.matrix
    if geometry.warps or shear_x or shear_y:
        return None
    span_y, span_x = scale_y * shape[0], scale_x * shape[1]
    top, left, height, width = round(y), round(x), round(span_y), round(span_x)
    if max(abs(y - top), abs(x - left), abs(span_y - height), abs(span_x - width)) > TOLERANCE:
        return None
    rows, columns = geometry.size_from(shape)
    return (abs(height), abs(width)), _laid(top, height, int(rows)), _laid(left, width, int(columns))


def _laid(start: int, span: int, size: int) -> _Axis:
    """An axis of `size` with a resized image that reaches from `start` to `start + span`, either way."""
    return _placed(range(span), start, size) if span > 0 else _placed(range(-span)[::-1], start + span, size)


def draw(geometry: Geometry, array: np.ndarray, interp: int | None, fill: Any) -> np.ndarray:
    """A new array with the pixels of `array`, of any type, moved as `geometry` says."""
    interp = BILINEAR if interp is None else interp
    layout = _layout(geometry, array.shape)
    if geometry.pad_value is None and not geometry.covers(array.shape):
        raise InputError(f"{geometry} needs a pad_value: a source of {array.shape[:2]} does not fill it.")
    if layout is None:
        size = geometry.size_from(array.shape)
        return pixels.warp(array, geometry.backward, size, interp, fill or 0, geometry.pad_value is not None)
    size, rows, columns = layout
    resized = array.copy() if size == array.shape[:2] else pixels.resize(array, size, interp)
    kept = resized[as_slice(rows.kept), as_slice(columns.kept)]
    if not (rows.is_padded or columns.is_padded):
        return pixels.contiguous(kept)
    margins = [(rows.before, rows.after), (columns.before, columns.after), *[(0, 0)] * (array.ndim - 2)]
    return np.pad(kept, margins, constant_values=fill)


@dataclass(frozen=True, eq=False)
class Canvas:
    """Arrays that lie apart, each at its corner (x, y), on a ground of `fill` that has yet to be drawn."""

    shape: tuple[int, ...]
    dtype: np.dtype
    parts: list[tuple[Source, tuple[int, int]]]
    fill: float

    def draw(self, reader: Geometry | None = None) -> np.ndarray:
        """The pixels. Those that a warp, `reader`, does not reach may hold anything."""
        pixels = np.empty(self.shape, self.dtype)
        left, top, right, bottom = self._read_by(reader)
        spans, edges = [], {top, bottom}
        for part, (x, y) in self.parts:
            x1, x2 = max(x, left), min(x + part.shape[1], right)
            y1, y2 = max(y, top), min(y + part.shape[0], bottom)
            if x1 < x2 and y1 < y2:
                _copy(part[y1 - y : y2 - y, x1 - x : x2 - x], pixels[y1:y2, x1:x2])
                spans.append((x1, x2, y1, y2))
                edges.update((y1, y2))
        # Only what no part covers is filled: in each band of rows, the gaps between its parts.
        spans = [*sorted(spans), (right, right, top, bottom)]
        for start, stop in pairwise(sorted(edges)):
            filled = left
            for x1, x2, y1, y2 in spans:
                if y1 <= start < y2:
                    if filled < x1:
                        pixels[start:stop, filled:x1] = self.fill
                    filled = max(filled, x2)
        return pixels

    def _read_by(self, reader: Geometry | None) -> list[int]:
        """The left, top, right and bottom of what is needed."""
        height, width = self.shape[:2]
        if not (reader and reader.warps and not reader.recolors and self.dtype == np.uint8):
            return [0, 0, width, height]
        rows, columns = reader.size_from(self.shape)
        starts, stops = [], []
        for (per_x, per_y, shift), side in zip(reader.backward.tolist(), (width, height), strict=True):
            x, y = per_x * columns, per_y * rows
            # Filters reach a few pixels, of the coarser of the source and the result.
            middle, reach = shift + (x + y) / 2, (abs(x) + abs(y)) / 2 + 4 * (1 + abs(per_x) + abs(per_y))
            starts.append(int(min(max(middle - reach, 0), side)))
            stops.append(int(min(max(middle + reach, 0), side)))
        return starts + stops


class PendingBoxes:
    """Boxes and the transforms that they still have to go through."""

    def __init__(self, boxes: np.ndarray) -> None:
        self._boxes = boxes
        self._steps: list[Transform] = []
        self.add = self._steps.append

    def render(self) -> np.ndarray:
        boxes = self._boxes
        for step in self._steps:
            boxes = step.apply_box(boxes)
        return boxes


class PendingImage:
    """An array and the transforms that it still has to go through. It gives the pixels that they would.

    Args:
        array: if it is an `EncodedImage`, its first resize starts from a reduced decode where that is enough.
        kind: "labels" are treated as by `apply_segmentation`. So is an object's "mask", but its padding is 0.
    """

    def __init__(self, array: Source, kind: Literal["image", "labels", "mask"] = "image") -> None:
        self._source, self._kind = array, kind
        # If there is one, it stands in for the source until the next step shows what is needed of it.
        self._canvas: Canvas | None = None
        # Whether the attributes that `_restart` sets describe something still to be done.
        self._changed = False
        self._recolor: Recolor | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the result."""
        if not self._changed:
            return (self._canvas or self._source).shape
        return (self._rows.size, self._columns.size, *self._source.shape[2:])

    @property
    def dtype(self) -> np.dtype:
        return self._source.dtype

    def add(self, transforms: Transforms) -> "PendingImage":
        """Put off what can be joined, and carry out the rest."""
        for step in flatten(transforms):
            geometry = geometry_of(step, pixels=True)
            self._draw_canvas(geometry)
            if geometry is not None and self._join(geometry):
                continue
            if self._kind == "image" and (lay_out := getattr(step, "image_canvas", None)):
                self._canvas = lay_out(self.render())
            elif (recolor := getattr(step, "recolor", None)) and self._has_colors():
                # It shares its pass with the flips and crops that follow.
                self._restart_whole(self.render())
                self._recolor = recolor
            else:
                self._source = self._apply(step, geometry, self.render())
        return self

    def render(self, out: np.ndarray | None = None) -> np.ndarray:
        """The result, written to `out` if that is given: an array of `shape`, or a CHW array viewed so."""
        self._draw_canvas()
        if out is None:
            if not self._changed:
                self._source = decoded(self._source)
                return self._source
            out = np.empty(self.shape, np.uint8)
        elif not self._changed and out.dtype == self.dtype == np.uint8:
            self._restart_whole(self._source)
        elif not self._changed:
            out[...] = decoded(self._source)
        if self._changed:
            self._draw(out)
        self._source, self._changed = out, False
        return out

    def result(self) -> Source:
        """As `render`, but a part of a `KeptImage` stays where it is."""
        is_kept = isinstance(self._source, KeptImage) and not self._changed and self._canvas is None
        return self._source if is_kept else self.render()

    def _draw_canvas(self, reader: Geometry | None = None) -> None:
        if self._canvas is not None:
            self._source, self._canvas = self._canvas.draw(reader), None

    def _apply(self, step: Transform, geometry: Geometry | None, source: np.ndarray) -> np.ndarray:
        if self._kind == "image":
            return step.apply_image(source)
        if self._kind == "labels":
            return step.apply_segmentation(source)
        if geometry is not None and geometry.reveals and _takes(geometry, source.shape):
            return draw(geometry, source, NEAREST, 0)
        moved = step.apply_segmentation(source)
        # The label that it pads with is no part of the object.
        return moved if moved is source else (moved == 1).view(np.uint8)

    def _draw(self, out: np.ndarray) -> None:
        source, rows, columns = self._source, self._rows, self._columns
        if self._is_padded():
            bottom, right = rows.before + len(rows.kept), columns.before + len(columns.kept)
            band = out[rows.before : bottom]
            for margin in (out[: rows.before], out[bottom:], band[:, : columns.before], band[:, right:]):
                margin.fill(self._fill)
            out = band[:, columns.before : right]
        if not (rows.kept and columns.kept):
            decoded(source)  # A damaged file is refused even if none of it is shown.
            return
        if self._recolor is not None:
            self._recolor(decoded(source)[as_slice(rows.kept), as_slice(columns.kept)], out)
            return
        size, region = self._size or source.shape[:2], None
        if isinstance(source, EncodedImage):
            source, region = source.to_resize(size, rows.kept, columns.kept, self._interp != NEAREST)
        resample_into(out, decoded(source), size, self._interp, rows.kept, columns.kept, region)

    def _restart(
        self,
        source: Source,
        rows: _Axis,
        columns: _Axis,
        size: tuple[int, int] | None = None,
        interp: int = NEAREST,
    ) -> None:
        """Plan anew: these `rows` and `columns` of `source` resized to `size`."""
        self._source, self._size, self._interp, self._changed = source, size, interp, True
        self._rows, self._columns, self._fill = rows, columns, 0
        self._recolor = None

    def _restart_whole(self, source: Source) -> None:
        self._restart(source, _Axis(0, range(source.shape[0]), 0), _Axis(0, range(source.shape[1]), 0))

    def _has_colors(self) -> bool:
        return self._kind == "image" and self.dtype == np.uint8 and self.shape[2:] == (3,)

    def _is_padded(self) -> bool:
        return self._changed and (self._rows.is_padded or self._columns.is_padded)

    def _join(self, geometry: Geometry) -> bool:
        """Make `geometry` a part of the plan, if the kernel can draw it."""
        source, is_image = self._source, self._kind == "image"
        if not (isinstance(source, Source) and source.dtype == np.uint8 and source.ndim <= 3):
            return False
        shape = self.shape[:2]
        if (geometry.recolors and is_image) or not _takes(geometry, shape):
            return False
        interp = (BILINEAR if geometry.interp is None else geometry.interp) if is_image else NEAREST
        if interp not in NATIVE_FILTERS or (layout := _layout(geometry, shape)) is None:
            return False
        size, rows, columns = layout
        if pads := rows.is_padded or columns.is_padded:
            fill = {"image": geometry.pad_value, "labels": geometry.seg_pad_value, "mask": 0}[self._kind]
            is_byte = isinstance(fill, (int, float, np.number)) and 0 <= fill < 256
            if geometry.pad_value is None or not is_byte:
                return False
        if size != shape:
            self._restart(self._unresized(), rows, columns, size, interp)
        elif not self._changed:
            is_crop = geometry.interp is None and geometry.pad_value is None
            if is_crop and rows.kept.step == columns.kept.step == 1:
                # A crop by itself is a view, which costs nothing.
                if (len(rows.kept), len(columns.kept)) != shape:
                    self._source = source[as_slice(rows.kept), as_slice(columns.kept)]
                return True
            self._restart(source, rows, columns)
        elif pads and self._is_padded() and self._fill != int(fill):
            self._restart(self.render(), rows, columns)
        else:
            self._rows, self._columns = rows.of(self._rows), columns.of(self._columns)
        if pads:
            self._fill = int(fill)
        return True

    def _unresized(self) -> Source:
        """The result so far, as a view where possible. Two resamplings in one would give other pixels."""
        if not self._changed:
            return self._source
        if not (self._size or self._recolor or self._is_padded()):
            return self._source[as_slice(self._rows.kept), as_slice(self._columns.kept)]
        return self.render()


def decoded(image: Source) -> np.ndarray:
    """An image's real pixels."""
    return image.pixels() if isinstance(image, StandIn) else image


def _copy(image: Source, target: np.ndarray) -> None:
    if isinstance(image, KeptImage):
        image.copy_to(target)
    else:
        target[...] = decoded(image)


def _takes(geometry: Geometry, shape: Sequence[int]) -> bool:
    """Whether the statement is about arrays of `shape`. For others, the transform's own methods decide."""
    return geometry.source_size is None or tuple(geometry.source_size) == tuple(shape[:2])
