"""Follow a change that states no geometry, by where each pixel of its result came from."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from toolkit.annotations import rle
from toolkit.annotations.outlines import join_rings, outlines
from toolkit.data.transforms.annotations import MixTransform
from toolkit.data.transforms.mirroring import FlipIndices, mirror_keypoints
from toolkit.data.transforms.objects import VISIBLE_SHARE, Annotation, Objects, dense_mask
from toolkit.data.transforms.transform import check_size
from toolkit.utils.errors import InputError

# Above any label that a library pads masks with, and exact in float32.
_FIRST_INDEX = 1 << 17
# A point is looked for at every `_STRIDE`th pixel first, and then placed by `_NEIGHBOURS` pixels or more.
_STRIDE, _NEIGHBOURS = 4, 100

Window = tuple[slice, slice]


def pixel_indices(size: Sequence[int]) -> np.ndarray:
    """float32 (2, H, W): each pixel's column and row, in a code. Send it through a change as a mask."""
    return np.indices(size, np.float32)[::-1] + _FIRST_INDEX


class TracedTransform(MixTransform):
    """What was done to an image of `h` x `w`, read from what became of its `pixel_indices`.

    It repeats the movement, by the nearest pixel, and no change of colours.

    Args:
        boxes: (N, 4), those that went through the change.
        results: (M, 5), what they became, each with its row in `boxes`. A box may be dropped or repeated.
    """

    needs_masks = False

    def __init__(
        self,
        h: int,
        w: int,
        indices: np.ndarray,
        boxes: np.ndarray,
        results: np.ndarray,
        keypoint_hflip_indices: FlipIndices = None,
    ) -> None:
        self.h, self.w, self.boxes, self.results = h, w, boxes, results
        self.keypoint_hflip_indices = keypoint_hflip_indices
        self.size = indices.shape[1:]
        self._columns, self._rows = columns, rows = indices.astype(np.int32) - _FIRST_INDEX
        self._filled = (columns >= 0) & (columns < w) & (rows >= 0) & (rows < h)

    def apply_image(self, img: np.ndarray) -> np.ndarray:
        return self._gather(img, 0)

    def apply_segmentation(self, segmentation: np.ndarray) -> np.ndarray:
        return self._gather(segmentation, 0 if segmentation.dtype == bool else 255)

    def apply_coverage(self, covered: np.ndarray) -> np.ndarray:
        return self._gather(covered, 0)

    def apply_coords(self, coords: np.ndarray) -> np.ndarray:
        """A point that is no longer in the image goes to (-1, -1)."""
        found = [self._follow(point, np.s_[0:, 0:]) for point in coords]
        return np.reshape([(-1.0, -1.0) if each is None else each[0] for each in found], (-1, 2))

    def apply_box(self, box: np.ndarray) -> np.ndarray:
        """The boxes around the pixels that came from each. Zeros where there are none."""
        moved = np.array(box, np.float64).reshape(-1, 4)
        for row in () if self._is_still else moved:
            inside = self._came_from(row)
            xs, ys = np.flatnonzero(inside.any(0)), np.flatnonzero(inside.any(1))
            row[:] = (xs[0], ys[0], xs[-1] + 1, ys[-1] + 1) if len(xs) else 0
        return moved

    def apply_objects(self, objects: Objects) -> Objects:
        if objects.rotated:
            if self._is_still:
                return objects
            raise InputError(
                "Another library's transforms cannot move rotated boxes. Use them for colours, and "
                "toolkit's flips, crops and warps for the rest."
            )
        moved = []
        for annotation in objects:
            same = np.flatnonzero((np.abs(self.boxes - annotation["bbox"]) < 1e-3).all(1))
            boxes = self.results[self.results[:, 4] == same[0], :4] if len(same) else None
            boxes = self.apply_box(annotation["bbox"]) if boxes is None else boxes
            for box in boxes:
                # A reflecting border shows an object several times, and each copy is an object.
                x1, y1, x2, y2 = np.maximum(box, 0).round().astype(int)
                window = np.s_[y1:y2, x1:x2] if len(boxes) > 1 else np.s_[0:, 0:]
                fields = {} if self._is_still else self._move(annotation, window)
                moved.append(annotation | fields | {"bbox": box})
        return Objects.of(moved)

    @cached_property
    def _sources(self) -> np.ndarray:
        return np.where(self._filled, self._rows * self.w + self._columns, 0)

    @cached_property
    def _is_still(self) -> bool:
        if self.size != (self.h, self.w) or not self._filled.all():
            return False
        return np.array_equal(self._sources.ravel(), np.arange(self.h * self.w))

    def _gather(self, array: np.ndarray, fill: int) -> np.ndarray:
        check_size(self, (self.h, self.w), array)
        moved = array.reshape(-1, *array.shape[2:]).take(self._sources, 0)
        moved[~self._filled] = fill
        return moved

    def _came_from(self, box: np.ndarray) -> np.ndarray:
        x1, y1, x2, y2 = (box - 0.5).tolist()
        return (
            self._filled
            & (self._columns >= x1)
            & (self._columns < x2)
            & (self._rows >= y1)
            & (self._rows < y2)
        )

    def _move(self, annotation: Annotation, window: Window) -> Annotation:
        """The fields that change, but for the box."""
        fields: Annotation = {}
        before = after = None
        if (mask := annotation.get("segmentation")) is not None:
            before, after = dense_mask(mask, (self.h, self.w)), np.zeros(self.size, np.uint8)
            after[window] = before.take(self._sources[window]) & self._filled[window]
            fields["segmentation"] = _polygons(after) if isinstance(mask, list) else rle.encode(after)
        if (points := annotation.get("keypoints")) is not None:
            moved, mirrored = np.zeros_like(points), []
            for i in np.flatnonzero(points[:, 2]):
                if (found := self._follow(points[i, :2], window)) is not None:
                    moved[i] = (*found[0], points[i, 2])
                    mirrored.append(found[1])
            if 2 * sum(mirrored) > len(mirrored):
                moved = mirror_keypoints(moved, self.keypoint_hflip_indices, annotation.get("category_id"))
            fields["keypoints"] = moved
        if VISIBLE_SHARE in annotation:
            x1, y1, x2, y2 = box = annotation["bbox"]
            area = (x2 - x1) * (y2 - y1) if before is None else int(before.sum())
            shown = self._came_from(box) if after is None else after.view(bool)
            fields[VISIBLE_SHARE] = annotation[VISIBLE_SHARE] * self._share(shown, area, window)
        return fields

    def _share(self, shown: np.ndarray, area: float, window: Window) -> float:
        """How much of an object of `area` source pixels the result's `shown` pixels are."""
        ys, xs = np.nonzero(shown[window])
        if len(xs) == 0 or area == 0:
            return 0.0
        sources = np.column_stack([axis[window][ys, xs] for axis in (self._columns, self._rows)])
        return min(len(xs) * abs(float(np.linalg.det(_plane(xs, ys, sources)[:2]))) / area, 1.0)

    def _follow(self, point: np.ndarray, window: Window) -> tuple[np.ndarray, bool] | None:
        """Where a point lands, if in `window`, and whether the image is a mirror there."""
        if self._is_still:
            return point, False
        columns, rows, target = self._columns[window], self._rows[window], np.asarray(point, np.float32) - 0.5
        if columns.size == 0:
            return None

        def distances(part: Window) -> np.ndarray:
            offsets = [
                axis[part].astype(np.float32) - at for axis, at in zip((columns, rows), target, strict=True)
            ]
            return offsets[0] ** 2 + offsets[1] ** 2

        coarse = distances(np.s_[::_STRIDE, ::_STRIDE])
        top, left = (
            max((int(at) - 5) * _STRIDE, 0) for at in np.unravel_index(coarse.argmin(), coarse.shape)
        )
        near = np.s_[top : top + 10 * _STRIDE + 1, left : left + 10 * _STRIDE + 1]
        fine = distances(near)
        reach = max(np.sort(fine, None)[:_NEIGHBOURS][-1], 9)
        ys, xs = np.nonzero((fine <= reach) & self._filled[window][near])
        # A plane through the neighbours places the point between pixels.
        sources = np.column_stack([columns[near][ys, xs], rows[near][ys, xs]]) - target
        fit = _plane(xs, ys, sources)
        if abs(determinant := float(np.linalg.det(fit[:2]))) < 1e-6:
            return None
        x, y = np.linalg.solve(fit[:2].T, -fit[2]) + 0.5
        if not (0 <= y < fine.shape[0] and 0 <= x < fine.shape[1]):
            return None
        if fine[int(y), int(x)] > (1 + np.abs(fit[:2]).sum()) ** 2:
            return None
        return np.array((x + left + window[1].start, y + top + window[0].start)), determinant < 0


def _plane(xs: np.ndarray, ys: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """(3, 2), which best takes each (x, y, 1) to its source. Zeros if the pixels lie on one line."""
    fit, _, rank, _ = np.linalg.lstsq(np.column_stack([xs, ys, np.ones(len(xs))]), sources, rcond=None)
    return fit * (rank == 3)


def _polygons(mask: np.ndarray) -> list[np.ndarray]:
    parts, rings = outlines(mask, holes=False), outlines(mask, holes=True)
    return [ring.astype(np.float64) for ring in (parts if len(parts) == len(rings) else [join_rings(rings)])]
