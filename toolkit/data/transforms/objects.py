"""The annotations of one image as columns, which is how they go through transforms.

Boxes move at once. A mask only notes its route, and takes it when it is asked for. So the masks of objects
that are dropped on the way cost nothing, and no more than one is dense before the result is.
"""

import itertools
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from toolkit import _C
from toolkit.annotations import rle
from toolkit.structures import BoxMode, PolygonMasks
from toolkit.utils.buffers import untouched_zeros
from toolkit.utils.errors import InputError

if TYPE_CHECKING:
    from toolkit.data.transforms.annotations import Stage

Annotation = dict[str, Any]
Route: TypeAlias = "tuple[Stage, ...]"

VISIBLE_SHARE = "visible_share"
"""An annotation that has this field, at first 1, has it multiplied by the share that each cut leaves."""

_XYXY, _XYWHA = BoxMode.XYXY_ABS, BoxMode.XYWHA_ABS


@dataclass(slots=True)
class PendingMask:
    """An RLE or an array, and the stages that it has yet to go through. `dense_mask` draws it."""

    source: Any
    route: Route


@dataclass(slots=True)
class Objects:
    """N objects. Columns are shared between instances, so they are replaced and never written to.

    Attributes:
        fields: the annotations that they came from, for their classes and all that is only passed on.
        boxes: float64 (N, 4) as x1, y1, x2, y2, or (N, 5) rotated ones.
        masks: polygons, an RLE, an array or None, as each was at the start of its entry in `routes`.
        keypoints: x, y, visibility triples, or None.
        shares: each one's `VISIBLE_SHARE`, or None.
    """

    fields: list[Mapping[str, Any]]
    boxes: np.ndarray
    masks: list[Any]
    routes: list[Route]
    keypoints: list[Any]
    shares: list[float | None]

    @classmethod
    def of(cls, annotations: Iterable[Mapping[str, Any]], rotated: bool = False) -> "Objects":
        """The columns of some annotations, which are not copied."""
        if isinstance(annotations, Objects) and annotations.rotated == rotated:
            return annotations
        fields = list(annotations)
        masks, keypoints, shares = [], [], []
        for each in fields:
            masks.append(each.get("segmentation"))
            keypoints.append(each.get("keypoints"))
            shares.append(each.get(VISIBLE_SHARE))
        boxes = gather_boxes(fields, _XYWHA if rotated else _XYXY)
        return cls(fields, boxes, masks, [()] * len(fields), keypoints, shares)

    @classmethod
    def cat(cls, parts: Sequence["Objects"]) -> "Objects":
        """The objects of all parts, which have one kind of box."""
        joined = cls([], np.concatenate([part.boxes for part in parts]), [], [], [], [])
        for part in parts:
            joined.fields += part.fields
            joined.masks += part.masks
            joined.routes += part.routes
            joined.keypoints += part.keypoints
            joined.shares += part.shares
        return joined

    @property
    def rotated(self) -> bool:
        return self.boxes.shape[1] == 5

    def __len__(self) -> int:
        return len(self.fields)

    def upright_boxes(self) -> np.ndarray:
        """A new (N, 4) array of the boxes, or of those around the rotated ones."""
        return BoxMode.convert(self.boxes, _XYWHA, _XYXY) if self.rotated else self.boxes.copy()

    def where(self, kept: Sequence[bool]) -> "Objects":
        """Those whose flag is set."""
        if all(kept):
            return self
        columns: list[list[Any]] = [self.fields, self.masks, self.routes, self.keypoints, self.shares]
        fields, *others = [list(itertools.compress(column, kept)) for column in columns]
        return Objects(fields, self.boxes.compress(kept, 0), *others)

    def are_visible(self, size: Sequence[int]) -> list[bool]:
        """Whether each transformed box has an area and, if rotated, its centre in an image of `size`."""
        rows = self.boxes.tolist()
        if self.rotated:
            return [w > 0 and h > 0 and 0 <= x <= size[1] and 0 <= y <= size[0] for x, y, w, h, _ in rows]
        return [x2 > x1 and y2 > y1 for x1, y1, x2, y2 in rows]

    def visible(self, size: Sequence[int]) -> "Objects":
        """Without those that have left an image of `size`."""
        return self.where(self.are_visible(size))

    def moved_masks(self) -> list[Any]:
        """Each mask at the end of its route: polygons, a `PendingMask` or None."""
        masks, start = list(self.masks), 0
        if all_none(masks):
            return masks
        for route, alike in itertools.groupby(self.routes):
            rows = range(start, start := start + len(list(alike)))
            outlined = []
            for row in rows if route else ():
                if isinstance(masks[row], (list, tuple)):
                    outlined.append(row)
                elif masks[row] is not None:
                    masks[row] = PendingMask(masks[row], route)
            polygons = [masks[row] for row in outlined]
            for stage in route if outlined else ():
                polygons = stage.move_polygons(polygons)
            for row, rings in zip(outlined, polygons, strict=True):
                masks[row] = rings
        return masks

    def settled(self) -> "Objects":
        """The same objects, with `moved_masks` as their masks."""
        return replace(self, masks=self.moved_masks(), routes=[()] * len(self))

    def __iter__(self) -> Iterator[Annotation]:
        """A new dict for each, whose "segmentation" may be a `PendingMask`."""
        mode = _XYWHA if self.rotated else _XYXY
        columns = self.fields, self.boxes.copy(), self.moved_masks(), self.keypoints, self.shares
        for fields, box, *values in zip(*columns, strict=True):
            annotation = {**fields, "bbox": box, "bbox_mode": mode}
            for key, value in zip(("segmentation", "keypoints", VISIBLE_SHARE), values, strict=True):
                if value is not None:
                    annotation[key] = value
                elif annotation.get(key) is not None:
                    del annotation[key]
            yield annotation

    def annotations(self) -> list[Annotation]:
        """A new dict for each, with every `PendingMask` drawn. An empty one takes no memory."""
        annotations = list(self)
        for annotation in annotations:
            if isinstance(mask := annotation.get("segmentation"), PendingMask):
                pixels = dense_mask(mask)
                # The copy lets go of the whole mask, of which a crop is a view.
                annotation["segmentation"] = (
                    pixels.copy() if pixels.view(bool).any() else untouched_zeros(pixels.shape, np.uint8)
                )
        return annotations


def all_none(column: Iterable[Any]) -> bool:
    """Whether no object has a value in `column`. The values may be arrays, which `==` cannot test."""
    return not any(map(operator.is_not, column, itertools.repeat(None)))


def gather_boxes(annotations: Sequence[Mapping[str, Any]], mode: BoxMode) -> np.ndarray:
    """Every "bbox" as a row of one float64 array, in `mode`."""
    try:
        boxes, modes = [each["bbox"] for each in annotations], [each["bbox_mode"] for each in annotations]
    except KeyError as error:
        raise InputError(f'An annotation has no {error}. Each needs a "bbox" and a "bbox_mode".') from None
    if mode == _XYXY and modes.count(BoxMode.XYWH_ABS) == len(modes):
        return _C.objects.stack_boxes(boxes, 4, sizes_to_corners=True)
    if modes.count(mode) < len(modes):
        boxes = [BoxMode.convert(box, given, mode) for box, given in zip(boxes, modes, strict=True)]
    return _C.objects.stack_boxes(boxes, 5 if mode == _XYWHA else 4)


def dense_mask(mask: Any, image_size: Sequence[int] | None = None) -> np.ndarray:
    """A uint8 (H, W) mask of 0 and 1 from an RLE, an array, or polygons on an image of `image_size`."""
    if isinstance(mask, PendingMask):
        pixels = dense_mask(mask.source)
        for stage in mask.route:
            pixels = stage.move_mask(pixels)
        return pixels
    if isinstance(mask, Mapping):
        return rle.decode(mask)
    if isinstance(mask, np.ndarray) and mask.ndim == 2:
        return (mask != 0).view(np.uint8)
    if isinstance(mask, (list, tuple)) and image_size is not None:
        return rle.polygons_to_bitmask(mask, image_size[0], image_size[1]).view(np.uint8)
    raise InputError(f'A "segmentation" is a list of polygons, an RLE or an (H, W) array, not {mask!r:.80}.')


def draw_mask(mask: Any, target: np.ndarray) -> None:
    """Draw a mask that is not polygons into uint8 zeros. The rows above and below it are not touched."""
    pixels = dense_mask(mask)
    if pixels.shape != target.shape:
        raise InputError(f"A mask is {pixels.shape}, but its image is {target.shape}.")
    if len(rows := np.flatnonzero(pixels.view(bool).any(1))):
        target[rows[0] : rows[-1] + 1] = pixels[rows[0] : rows[-1] + 1]


def mask_area(mask: Any) -> float:
    """Of polygons, an RLE or an array."""
    if isinstance(mask, (list, tuple)):
        return float(PolygonMasks([mask]).area())
    return rle.area(mask) if isinstance(mask, Mapping) else int(np.count_nonzero(dense_mask(mask)))


def has_mask(mask: Any) -> bool:
    """Whether a "segmentation" is neither None nor an empty list of polygons."""
    return len(mask) > 0 if isinstance(mask, (list, tuple)) else mask is not None
