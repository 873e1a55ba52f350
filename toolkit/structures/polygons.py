"""Object masks as polygons, packed into one buffer."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from toolkit import _C
from toolkit.annotations import geometry, rle
from toolkit.annotations.columns import Polygons, Ragged
from toolkit.structures._rows import selected_indices
from toolkit.structures.boxes import Boxes
from toolkit.utils.errors import InputError


class PackedPolygons(NamedTuple):
    """The polygons of N objects, without a Python object for each."""

    coords: np.ndarray
    """float64 x0, y0, x1, y1, ... of every polygon in turn."""
    ring_offsets: list[int]
    """Where each polygon starts in `coords`, and where the last ends."""
    instance_offsets: list[int]
    """N + 1 positions in `ring_offsets`: each object's first polygon, and the end."""

    @classmethod
    def pack(cls, polygons: Iterable[Sequence[Any]]) -> "PackedPolygons":
        """Copy nested polygons. Each is a list, array or tensor of coordinates."""
        return cls(*_C.objects.pack_polygons(polygons))

    def unpack(self) -> list[list[np.ndarray]]:
        """Nested views of `coords`."""
        coords = self.coords
        rings = [coords[a:b] for a, b in itertools.pairwise(self.ring_offsets)]
        return [rings[a:b] for a, b in itertools.pairwise(self.instance_offsets)]

    def point_offsets(self) -> np.ndarray:
        """(N + 1,) where each object's points start in `coords.reshape(-1, 2)`."""
        return np.array([self.ring_offsets[i] for i in self.instance_offsets]) >> 1

    def rasterize(self, height: int, width: int) -> np.ndarray:
        """bool (N, height, width) masks, with the pixels that COCO's rules give."""
        rings = Ragged(self.coords, np.array(self.ring_offsets))
        return rle.polygons_to_bitmasks(Polygons(rings, np.array(self.instance_offsets)), height, width)


def polygons_to_bitmask(polygons: Sequence[Any], height: int, width: int) -> np.ndarray:
    """The bool (height, width) union of polygons, each given as x0, y0, x1, y1, ..."""
    return rle.polygons_to_bitmask(polygons, height, width)


def polygon_area(x: np.ndarray, y: np.ndarray) -> float:
    """The area of the polygon with these vertex coordinates."""
    return geometry.ring_areas(Ragged(np.column_stack((x, y)).ravel(), np.array([0, 2 * len(x)]))).item()


def rasterize_polygons_within_box(polygons: Sequence[Any], box: Any, mask_size: int) -> Tensor:
    """The part of one object's polygons within `box` (x1, y1, x2, y2), as bool (mask_size, mask_size)."""
    corners = _as_corners(box)
    (x, y), (scale_x, scale_y) = corners[:2].tolist(), _scales(corners, mask_size).tolist()
    moves: list[Sequence[float]] = [(1, 0, -x, 0, 1, -y), (scale_x, 0, 0, 0, scale_y, 0)]
    [rings] = _C.objects.move_polygons([list(polygons)], moves, None)
    return torch.from_numpy(rle.polygons_to_bitmask(rings, mask_size, mask_size))


def _as_corners(boxes: Any) -> np.ndarray:
    if isinstance(boxes, Tensor):
        return (boxes if boxes.dtype is torch.float64 else boxes.float()).numpy(force=True)
    return np.asarray(boxes)


def _scales(corners: np.ndarray, mask_size: int) -> np.ndarray:
    return mask_size / np.maximum(corners[..., 2:] - corners[..., :2], 0.1)


class PolygonMasks:
    """The masks of N objects, each the union of some polygons. They always stay on the CPU.

    They are held packed until `polygons` is first read. From then on that list is what counts, so
    changes to it take effect.
    """

    _held: PackedPolygons | list[list[np.ndarray]]

    def __init__(self, polygons: Sequence[Sequence[Any]] | PackedPolygons) -> None:
        """Copy, for each object, a list of polygons as x0, y0, x1, y1, ... with three points or more."""
        if not isinstance(polygons, (list, tuple)):
            raise InputError(
                f"PolygonMasks takes a list of lists of polygons, not {type(polygons).__name__}."
            )
        self._held = polygons if isinstance(polygons, PackedPolygons) else PackedPolygons.pack(polygons)

    @property
    def polygons(self) -> list[list[np.ndarray]]:
        """For each object, its polygons as flat float64 arrays."""
        if isinstance(self._held, PackedPolygons):
            self._held = self._held.unpack()
        return self._held

    @polygons.setter
    def polygons(self, polygons: list[list[np.ndarray]]) -> None:
        self._held = polygons

    def packed(self) -> PackedPolygons:
        """All polygons in one buffer, for reading."""
        return self._held if isinstance(self._held, PackedPolygons) else PackedPolygons.pack(self._held)

    @property
    def device(self) -> torch.device:
        return torch.device("cpu")

    def to(self, *args: Any, **kwargs: Any) -> "PolygonMasks":
        return self

    def get_bounding_boxes(self) -> Boxes:
        """The tight box around each object, or zeros for one without polygons."""
        packed = self.packed()
        offsets, points = packed.point_offsets(), packed.coords.reshape(-1, 2)
        filled = offsets[1:] > offsets[:-1]
        starts = offsets[:-1][filled]
        boxes = np.zeros((len(filled), 4), np.float32)
        boxes[filled, :2] = np.minimum.reduceat(points, starts)
        boxes[filled, 2:] = np.maximum.reduceat(points, starts)
        return Boxes(boxes)

    def nonempty(self) -> Tensor:
        """bool (N,): whether an object has any polygon."""
        spans = itertools.pairwise(self.packed().instance_offsets)
        return torch.from_numpy(np.array([start < end for start, end in spans], bool))

    def area(self) -> Tensor:
        """float64 (N,): the sum of the areas of each object's polygons."""
        coords, ring_offsets, instance_offsets = self.packed()
        owners = np.arange(len(self)).repeat(np.diff(instance_offsets))
        areas = geometry.ring_areas(Ragged(coords, np.array(ring_offsets)))
        return torch.from_numpy(np.bincount(owners, areas, len(self))).double()

    def crop_and_resize(self, boxes: Tensor, mask_size: int) -> Tensor:
        """Rasterise each object within its box (N, 4), as bool (N, mask_size, mask_size) on its device."""
        if len(boxes) != len(self):
            raise InputError(
                f"crop_and_resize needs one box for each of {len(self)} masks, not {len(boxes)}."
            )
        packed = self.packed()
        corners = _as_corners(boxes)
        scales = _scales(corners, mask_size)
        counts = np.diff(packed.point_offsets())
        points = (packed.coords.reshape(-1, 2) - corners[:, :2].repeat(counts, 0)) * scales.repeat(counts, 0)
        masks = packed._replace(coords=points.ravel()).rasterize(mask_size, mask_size)
        return torch.from_numpy(masks).to(boxes.device)

    @staticmethod
    def cat(polymasks_list: Sequence["PolygonMasks"]) -> "PolygonMasks":
        return PolygonMasks([rings for masks in polymasks_list for rings in masks.polygons])

    def __getitem__(self, item: Any) -> "PolygonMasks":
        """Select by an integer (which gives one object), a slice, indices or a mask."""
        chosen = selected_indices(item, len(self))
        if not isinstance(self._held, PackedPolygons):
            return PolygonMasks([self._held[i] for i in chosen])
        return PolygonMasks(PackedPolygons(*_C.objects.select_polygons(*self._held, chosen)))

    def __iter__(self) -> Iterator[list[np.ndarray]]:
        return iter(self.polygons)

    def __len__(self) -> int:
        held = self._held
        return len(held.instance_offsets) - 1 if isinstance(held, PackedPolygons) else len(held)

    def __getstate__(self) -> dict[str, Any]:
        # A bytearray unpickles several times as fast as an array, and stays writable.
        coords, *offsets = self.packed()
        return {**self.__dict__, "_held": (bytearray(np.ascontiguousarray(coords).data), *offsets)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        coords, ring_offsets, instance_offsets = state["_held"]
        self.__dict__.update(
            state, _held=PackedPolygons(np.frombuffer(coords), ring_offsets, instance_offsets)
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}(num_instances={len(self)})"
