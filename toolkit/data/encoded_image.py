"""A JPEG that is decoded once it is known how much of it is needed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from toolkit.data.image_cache import cache_in_force, key_of
from toolkit.io import images
from toolkit.io.jpeg import REDUCTIONS
from toolkit.io.pixel_rules import PixelRules

# For rows and for columns: the start and the length of a part of an array, in fractions of its pixels.
Region = tuple[tuple[float, float], tuple[float, float]]

# No filter reaches further, in pixels of the coarser of its source and its result.
_FILTER_REACH = 4


@dataclass(frozen=True, eq=False)
class EncodedImage:
    """Stands for `pixels()`, as far as a `PendingImage` needs: it has their shape, and can be sliced.

    Attributes:
        size, orientation: the (height, width) of the whole image, and the EXIF orientation that gives it.
        rows, columns: those of the whole image that this one shows.
    """

    data: bytes = field(repr=False)
    name: str
    mode: str
    recorded_size: tuple[int, int] | None
    rules: PixelRules
    size: tuple[int, int]
    orientation: int
    rows: range
    columns: range

    dtype = np.dtype(np.uint8)
    ndim = 3

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.rows), len(self.columns), 3

    def __getitem__(self, part: tuple[slice, slice]) -> "EncodedImage":
        """A crop or a flip: the slices have steps of 1 or -1."""
        return replace(self, rows=self.rows[part[0]], columns=self.columns[part[1]])

    def pixels(self) -> np.ndarray:
        """The pixels of the full decode. Each call decodes."""
        return self._part(1, self.rows, self.columns)[0]

    def to_resize(
        self, size: Sequence[int], rows: range, columns: range, reduce: bool = True
    ) -> tuple[np.ndarray, Region]:
        """An array, and the region of it to resize to `size`, of which only `rows` and `columns` are wanted.

        With `reduce`, the array is as small as the decoder can make it without going below `size`.
        """
        shrinking = min(len(self.rows) / size[0], len(self.columns) / size[1]) if reduce else 1
        reduction = max(each for each in REDUCTIONS if each <= max(shrinking, 1))
        return self._part(reduction, _read(self.rows, size[0], rows), _read(self.columns, size[1], columns))

    def _part(self, reduction: int, rows: range, columns: range) -> tuple[np.ndarray, Region]:
        """This image within a reduced decode, in which only these of the whole's lines need be valid."""
        whole, (_, *steps) = self._decode(reduction, rows, columns), images.UPRIGHT[self.orientation]
        # A side that does not divide ends in a part of a pixel, which comes first if that side is reversed.
        (down, vertical), (across, horizontal) = (
            _within(own, reduction, -side % reduction if step < 0 else 0)
            for own, side, step in zip((self.rows, self.columns), self.size, steps, strict=True)
        )
        return whole[down, across][:: self.rows.step, :: self.columns.step], (vertical, horizontal)

    def _decode(self, reduction: int, rows: range, columns: range) -> np.ndarray:
        how = self.mode, self.recorded_size
        read = partial(images.read_pixels, self.data, *how, rules=self.rules, name=self.name)
        if (cache := cache_in_force()) is None:
            swap, *steps = images.UPRIGHT[self.orientation]
            down, across = map(_as_stored, (rows, columns), self.size, steps)
            return read(reduction=reduction, window=(across, down) if swap else (down, across))
        start, stop = _bounds(rows)
        needed = slice(start // reduction, stop // reduction + 2)
        key, likeness = key_of(self.data, self.name, how, self.rules), round(4 * math.log2(min(self.size)))
        return cache.fetch(key, lambda each: read(reduction=each), reduction, likeness, needed)


def open_jpeg(
    data: bytes, name: str, mode: str, recorded_size: tuple[int, int] | None, rules: PixelRules
) -> EncodedImage | None:
    """What stands for `read_pixels` with these arguments, or None if the file cannot be decoded in part."""
    if mode not in ("RGB", "BGR") or (header := images.reducible_header(data, name)) is None:
        return None
    if (orientation := header.orientation_for(recorded_size, rules.exif_frame)) is None:
        return None
    size = (header.width, header.height) if images.UPRIGHT[orientation][0] else header[:2]
    return EncodedImage(data, name, mode, recorded_size, rules, size, orientation, *map(range, size))


def _bounds(lines: range) -> tuple[int, int]:
    """The start and stop of the same lines in rising order."""
    return (lines.start, lines.stop) if lines.step > 0 else (lines.stop + 1, lines.start + 1)


def _as_stored(lines: range, count: int, step: int) -> range:
    """The same of `count` lines, numbered from the other end if `step` is negative."""
    start, stop = _bounds(lines)
    return range(start, stop) if step > 0 else range(count - stop, count - start)


def _read(lines: range, length: int, wanted: range) -> range:
    """Those of `lines` that go into the `wanted` positions when they are resized to `length`."""
    scale = len(lines) / length
    start, stop = _bounds(wanted)
    reach = _FILTER_REACH * max(scale, 1)
    return lines[max(int(start * scale - reach), 0) : math.ceil(stop * scale + reach)]


def _within(lines: range, reduction: int, shift: int) -> tuple[slice, tuple[float, float]]:
    """The reduced lines that hold `lines`, and where those lie among them, counted in their direction."""
    start, stop = (bound + shift for bound in _bounds(lines))
    ahead = start % reduction if lines.step > 0 else -stop % reduction
    return slice(start // reduction, -(-stop // reduction)), (ahead / reduction, len(lines) / reduction)
