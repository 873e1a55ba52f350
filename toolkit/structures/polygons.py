"""Object masks as polygons, packed into one buffer."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from toolkit.annotations import rle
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
        rings: list[np.ndarray] = []
        ring_offsets, instance_offsets = [0], [0]
        end = 0
        for index, instance in enumerate(polygons):
            if not isinstance(instance, (list, tuple)):
                kind = type(instance).__name__
                raise InputError(f"The mask of object {index} must be a list of polygons, not a {kind}.")
            for ring in instance:
                if type(ring) is not np.ndarray:
                    ring = np.asarray(ring.cpu() if isinstance(ring, Tensor) else ring, np.float64)
                if ring.size < 6 or ring.size % 2:
                    raise InputError(
                        f"A polygon of object {index} has {ring.size} coordinates. "
                        "It needs x and y of three or more points."
                    )
                rings.append(ring)
                end += ring.size
                ring_offsets.append(end)
            instance_offsets.append(len(rings))
        coords = np.concatenate(rings, axis=None, dtype=np.float64) if rings else np.empty(0)
        return cls(coords, ring_offsets, instance_offsets)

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
    return PolygonMasks([[np.stack((x, y), 1)]]).area().item()


def rasterize_polygons_within_box(polygons: Sequence[Any], box: Any, mask_size: int) -> Tensor:
    """The part of one object's polygons within `box` (x1, y1, x2, y2), as bool (mask_size, mask_size)."""
    return PolygonMasks([list(polygons)]).crop_and_resize(torch.as_tensor(box)[None], mask_size)[0]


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
        if isinstance(self._held, PackedPolygons):
            offsets = np.array(self._held.instance_offsets)
            return torch.from_numpy(offsets[1:] > offsets[:-1])
        return torch.from_numpy(np.array([len(rings) > 0 for rings in self._held], bool))

    def area(self) -> Tensor:
        """float64 (N,): the sum of the areas of each object's polygons."""
        coords, ring_offsets, instance_offsets = self.packed()
        x, y, offsets = coords[0::2], coords[1::2], np.array(ring_offsets) >> 1
        following = np.arange(1, len(x) + 1)
        following[offsets[1:] - 1] = offsets[:-1]
        areas = abs(np.add.reduceat(x * y[following] - y * x[following], offsets[:-1])) / 2
        owners = np.repeat(np.arange(len(self)), np.diff(instance_offsets))
        return torch.from_numpy(np.bincount(owners, areas, len(self)).astype(np.float64))

    def crop_and_resize(self, boxes: Tensor, mask_size: int) -> Tensor:
        """Rasterise each object within its box (N, 4), as bool (N, mask_size, mask_size) on its device."""
        if len(boxes) != len(self):
            raise InputError(
                f"crop_and_resize needs one box for each of {len(self)} masks, not {len(boxes)}."
            )
        packed = self.packed()
        corners = (boxes if boxes.dtype is torch.float64 else boxes.float()).numpy(force=True)
        scales = mask_size / np.maximum(corners[:, 2:] - corners[:, :2], 0.1)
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
        coords, rings, instances = self._held
        parts, ring_offsets, instance_offsets = [coords[:0]], [0], [0]
        for i in chosen:
            bounds = rings[instances[i] : instances[i + 1] + 1]
            parts.append(coords[bounds[0] : bounds[-1]])
            shift = ring_offsets[-1] - bounds[0]
            for end in bounds[1:]:
                ring_offsets.append(end + shift)
            instance_offsets.append(len(ring_offsets) - 1)
        return PolygonMasks(PackedPolygons(np.concatenate(parts), ring_offsets, instance_offsets))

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
