"""Join one resize with the flips, crops and pads around it, so that each pixel is written once."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from fvcore.transforms import (
    CropTransform,
    HFlipTransform,
    PadTransform,
    Transform,
    TransformList,
    VFlipTransform,
)

from toolkit.data.transforms.pixels import NATIVE_FILTERS, NEAREST, resample_into
from toolkit.data.transforms.transform import WARPS, ResizeTransform, Transforms, check_size, flatten


@dataclass(slots=True)
class _Axis:
    """Along one axis of the result: padding, then these positions of the resized image, then padding."""

    before: int
    kept: range
    after: int

    @property
    def size(self) -> int:
        return self.before + len(self.kept) + self.after

    def flipped(self) -> "_Axis":
        return _Axis(self.after, self.kept[::-1], self.before)

    def cropped(self, start: int, length: int) -> "_Axis":
        if not (self.before or self.after):
            return _Axis(0, self.kept[start : start + length], 0)
        window = range(self.size)[start : start + length]
        kept = self.kept[max(window.start - self.before, 0) : max(window.stop - self.before, 0)]
        before = min(max(self.before - window.start, 0), len(window))
        return _Axis(before, kept, len(window) - len(kept) - before)

    def padded(self, before: int, after: int) -> "_Axis":
        return _Axis(self.before + before, self.kept, self.after + after)


# Exact types only, with the methods that they came with: a subclass or `register_type` may do anything.
_JOINABLE = {
    kind: (kind.apply_image, kind.apply_segmentation)
    for kind in (ResizeTransform, HFlipTransform, VFlipTransform, CropTransform, PadTransform)
}
# What is worth putting off even if nothing else waits. A crop by itself is a view, and costs nothing.
COPYING = frozenset({*_JOINABLE, TransformList} - {CropTransform})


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
        kind: "labels" are treated as by `apply_segmentation`. So is an object's "mask", but its padding is 0.
    """

    # Whether the attributes that `_restart` sets describe something still to be done.
    _changed = False

    def __init__(self, array: np.ndarray, kind: Literal["image", "labels", "mask"] = "image") -> None:
        self._source, self._kind = array, kind

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the result."""
        if not self._changed:
            return self._source.shape
        return (self._rows.size, self._columns.size, *self._source.shape[2:])

    @property
    def dtype(self) -> np.dtype:
        return self._source.dtype

    def add(self, transforms: Transforms) -> "PendingImage":
        """Put off what can be joined, and carry out the rest."""
        steps: list[Transform] = [transforms] if type(transforms) in _JOINABLE else flatten(transforms)
        for step in steps:
            if self._join(step):
                continue
            if self._kind == "image":
                self._source = step.apply_image(self.render())
            elif self._kind == "mask" and isinstance(step, WARPS):
                self._source = step.apply_mask(self.render())
            else:
                self._source = step.apply_segmentation(self.render())
        return self

    def render(self, out: np.ndarray | None = None) -> np.ndarray:
        """The result, written to `out` if that is given: an array of `shape`, or a CHW array viewed so."""
        if out is None:
            if not self._changed:
                return self._source
            out = np.empty(self.shape, np.uint8)
        elif not self._changed and out.dtype == self.dtype == np.uint8:
            self._restart(self._source)
        elif not self._changed:
            out[...] = self._source
        if self._changed:
            self._draw(out)
        self._source, self._changed = out, False
        return out

    def _draw(self, out: np.ndarray) -> None:
        source, rows, columns = self._source, self._rows, self._columns
        if self._is_padded():
            bottom, right = rows.before + len(rows.kept), columns.before + len(columns.kept)
            band = out[rows.before : bottom]
            for margin in (out[: rows.before], out[bottom:], band[:, : columns.before], band[:, right:]):
                margin.fill(self._fill)
            out = band[:, columns.before : right]
        if not (rows.kept and columns.kept):
            return
        is_small_copy = self._size is None and columns.kept.step > 0 and out.size < 1 << 21
        if is_small_copy and _is_interleaved(source) and _is_interleaved(out):
            # NumPy copies such rows whole, and sets out sooner.
            out[...] = source[_as_slice(rows.kept), _as_slice(columns.kept)]
        else:
            resample_into(out, source, self._size or source.shape[:2], self._interp, rows.kept, columns.kept)

    def _restart(self, source: np.ndarray, size: tuple[int, int] | None = None) -> None:
        """Plan anew, from `source` resized to `size`."""
        height, width = size or source.shape[:2]
        self._source, self._size, self._changed = source, size, True
        self._rows, self._columns = _Axis(0, range(height), 0), _Axis(0, range(width), 0)
        self._interp: int = NEAREST
        self._fill = 0

    def _is_padded(self) -> bool:
        return bool(self._rows.before or self._rows.after or self._columns.before or self._columns.after)

    def _join(self, step: Transform) -> bool:
        kind, source = type(step), self._source
        if _JOINABLE.get(kind) != (kind.apply_image, kind.apply_segmentation):
            return False
        if not (isinstance(source, np.ndarray) and source.dtype == np.uint8 and source.ndim <= 3):
            return False
        if kind is ResizeTransform:
            return self._resize(step)
        if kind is PadTransform:
            return self._pad(step)
        if not self._changed:
            if kind is CropTransform:
                return False
            self._restart(source)
        if kind is HFlipTransform:
            self._columns = self._columns.flipped()
        elif kind is VFlipTransform:
            self._rows = self._rows.flipped()
        else:
            self._rows = self._rows.cropped(step.y0, step.h)
            self._columns = self._columns.cropped(step.x0, step.w)
        return True

    def _resize(self, step: ResizeTransform) -> bool:
        if step.interp not in NATIVE_FILTERS:
            return False
        check_size(step, self.shape)
        if (step.h, step.w) == (step.new_h, step.new_w):
            if not self._changed:
                self._restart(self._source)
            return True
        # Two resamplings in one would give other pixels.
        if self._changed and not self._size and not self._is_padded():
            source = self._source[_as_slice(self._rows.kept), _as_slice(self._columns.kept)]
        else:
            source = self.render()
        self._restart(source, (step.new_h, step.new_w))
        self._interp = step.interp if self._kind == "image" else NEAREST
        return True

    def _pad(self, step: PadTransform) -> bool:
        value = {"image": step.pad_value, "labels": step.seg_pad_value, "mask": 0}[self._kind]
        is_byte = isinstance(value, (int, float, np.number)) and 0 <= value < 256
        if not is_byte or min(step.x0, step.y0, step.x1, step.y1) < 0:
            return False
        if not self._changed or (self._is_padded() and self._fill != int(value)):
            self._restart(self.render())
        self._fill = int(value)
        self._rows = self._rows.padded(step.y0, step.y1)
        self._columns = self._columns.padded(step.x0, step.x1)
        return True


def _is_interleaved(image: np.ndarray) -> bool:
    return image.strides[1:] == (*image.shape[2:], 1)


def _as_slice(positions: range) -> slice:
    return slice(positions.start, positions.stop if positions.stop >= 0 else None, positions.step)
