"""Join one resize with the flips, crops and pads around it, so that each pixel is written once."""

from typing import Literal, NamedTuple

import numpy as np
from fvcore.transforms import CropTransform, HFlipTransform, PadTransform, Transform, VFlipTransform

from toolkit.data.transforms.pixels import NATIVE_FILTERS, NEAREST, resample_into
from toolkit.data.transforms.transform import ResizeTransform, Transforms, check_size, flatten


class _Axis(NamedTuple):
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
        window = range(self.size)[start : start + length]
        kept = self.kept[max(window.start - self.before, 0) : max(window.stop - self.before, 0)]
        before = min(max(self.before - window.start, 0), len(window))
        return _Axis(before, kept, len(window) - len(kept) - before)

    def padded(self, before: int, after: int) -> "_Axis":
        return _Axis(self.before + before, self.kept, self.after + after)


class PendingImage:
    """An array and the transforms that it still has to go through. It gives the pixels that they would.

    Args:
        kind: "labels" are treated as by `apply_segmentation`. So is an object's "mask", but its padding is 0.
    """

    def __init__(self, array: np.ndarray, kind: Literal["image", "labels", "mask"] = "image") -> None:
        self._kind = kind
        self._restart(array)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the result."""
        return (self._rows.size, self._columns.size, *self._source.shape[2:])

    @property
    def dtype(self) -> np.dtype:
        return self._source.dtype

    def add(self, transforms: Transforms) -> "PendingImage":
        """Put off what can be joined, and carry out the rest."""
        for step in flatten(transforms):
            if self._source.dtype == np.uint8 and self._source.ndim <= 3 and self._join(step):
                self._changed = True
            elif self._kind == "image":
                self._restart(step.apply_image(self.render()))
            elif self._kind == "mask" and hasattr(type(step), "apply_mask"):
                self._restart(step.apply_mask(self.render()))
            else:
                self._restart(step.apply_segmentation(self.render()))
        return self

    def render(self, out: np.ndarray | None = None) -> np.ndarray:
        """The result, written to `out` if that is given: an array of `shape`, or a CHW array viewed so."""
        if out is None:
            if not self._changed:
                return self._source
            out = np.empty(self.shape, np.uint8)
        rows, columns = self._rows, self._columns
        bottom, right = rows.before + len(rows.kept), columns.before + len(columns.kept)
        if self._is_padded():
            band = out[rows.before : bottom]
            for margin in (out[: rows.before], out[bottom:], band[:, : columns.before], band[:, right:]):
                margin.fill(self._fill)
        if not out.dtype == self._source.dtype == np.uint8 and not self._changed:
            out[...] = self._source
        elif rows.kept and columns.kept:
            window = out[rows.before : bottom, columns.before : right]
            size = self._size or self._source.shape[:2]
            resample_into(window, self._source, size, self._interp, rows.kept, columns.kept)
        self._restart(out)
        return out

    def _restart(self, source: np.ndarray) -> None:
        self._source = source
        self._rows, self._columns = _Axis(0, range(source.shape[0]), 0), _Axis(0, range(source.shape[1]), 0)
        self._size: tuple[int, int] | None = None
        self._interp: int = NEAREST
        self._fill = 0
        self._changed = False

    def _is_padded(self) -> bool:
        return bool(self._rows.before or self._rows.after or self._columns.before or self._columns.after)

    def _join(self, step: Transform) -> bool:
        # Exact types only: a subclass may do anything.
        kind = type(step)
        if kind is ResizeTransform and step.interp in NATIVE_FILTERS:
            self._resize(step)
        elif kind is HFlipTransform:
            self._columns = self._columns.flipped()
        elif kind is VFlipTransform:
            self._rows = self._rows.flipped()
        elif kind is CropTransform:
            self._rows = self._rows.cropped(step.y0, step.h)
            self._columns = self._columns.cropped(step.x0, step.w)
        else:
            return kind is PadTransform and self._pad(step)
        return True

    def _resize(self, step: ResizeTransform) -> None:
        check_size(step, self.shape)
        if (step.h, step.w) == (step.new_h, step.new_w):
            return
        if self._size or self._is_padded():
            # Two resamplings in one would give other pixels.
            self.render()
        self._restart(self._source[_as_slice(self._rows.kept), _as_slice(self._columns.kept)])
        self._size = (step.new_h, step.new_w)
        self._interp = step.interp if self._kind == "image" else NEAREST
        self._rows, self._columns = _Axis(0, range(step.new_h), 0), _Axis(0, range(step.new_w), 0)

    def _pad(self, step: PadTransform) -> bool:
        value = {"image": step.pad_value, "labels": step.seg_pad_value, "mask": 0}[self._kind]
        if np.ndim(value) or not 0 <= value < 256 or min(step.x0, step.y0, step.x1, step.y1) < 0:
            return False
        if self._is_padded() and self._fill != int(value):
            self.render()
        self._fill = int(value)
        self._rows = self._rows.padded(step.y0, step.y1)
        self._columns = self._columns.padded(step.x0, step.x1)
        return True


def _as_slice(positions: range) -> slice:
    return slice(positions.start, positions.stop if positions.stop >= 0 else None, positions.step)
