"""Augmentations that bring in other samples of the dataset: mosaic, mixup and copy-paste.

They draw those samples with `AugInput.draw_sample`, which `DatasetMapper` provides.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from fvcore.transforms import CropTransform, NoOpTransform, PadTransform, Transform, TransformList

from toolkit import _C
from toolkit.data.transforms.annotations import (
    VISIBLE_SHARE,
    Annotation,
    MixTransform,
    dense_mask,
    gather_boxes,
    is_visible,
    mask_area,
    transform_annotations,
)
from toolkit.data.transforms.augmentation import (
    AugInput,
    Augmentation,
    AugmentationList,
    as_steps,
    checked_probability,
    shape_only,
)
from toolkit.data.transforms.clipping import subtract_polygons
from toolkit.data.transforms.geometric import Letterbox, as_pair, resize_to_fit
from toolkit.data.transforms.mirroring import FlipIndices
from toolkit.data.transforms.pixels import contiguous
from toolkit.data.transforms.transform import check_size
from toolkit.structures import BoxMode
from toolkit.utils.errors import InputError
from toolkit.utils.threads import get_num_threads

_XYXY = BoxMode.XYXY_ABS


@dataclass(frozen=True, eq=False)
class Sample:
    """An image (H, W, C) with its annotations, and the options of `transform_annotations` for them."""

    image: np.ndarray = field(repr=False)
    annotations: list[Annotation] = field(repr=False)
    sem_seg: np.ndarray | None = field(default=None, repr=False)
    keypoint_hflip_indices: FlipIndices = field(default=None, repr=False)
    rotated: bool = field(default=False, repr=False)
    image_format: str | None = field(default=None, repr=False)

    def augmented(self, augmentations: Iterable[Any], draw_sample: "Draw | None" = None) -> "Sample":
        """The sample after `augmentations`, without the objects that have left the image."""
        boxes = gather_boxes(self.annotations, _XYXY)
        aug_input = AugInput(self.image, boxes=boxes, sem_seg=self.sem_seg, draw_sample=draw_sample)
        aug_input.image_format = self.image_format
        aug_input.keypoint_hflip_indices = self.keypoint_hflip_indices
        aug_input.find_boxes = lambda done, size: gather_boxes(self._visible_after(done, size), _XYXY)
        with aug_input.fused():
            transforms = AugmentationList(augmentations)(aug_input)
            aug_input.boxes = None
        visible = self._visible_after(transforms, aug_input.image.shape[:2])
        return replace(self, image=aug_input.image, annotations=visible, sem_seg=aug_input.sem_seg)

    def _visible_after(self, transforms: Transform, size: Sequence[int]) -> list[Annotation]:
        annotations = transform_annotations(
            self.annotations,
            transforms,
            size,
            keypoint_hflip_indices=self.keypoint_hflip_indices,
            rotated=self.rotated,
        )
        return [each for each in annotations if is_visible(each, size)]

    def labels(self) -> np.ndarray:
        if self.sem_seg is None:
            raise InputError("Cannot mix a sample that has a label map with one that has none.")
        return self.sem_seg


Draw = Callable[[], Sample]


class MosaicTransform(MixTransform):
    """Put an image of `h` x `w` at `corner` (x, y) on a canvas of `size`, and each tile at its own corner."""

    def __init__(
        self,
        h: int,
        w: int,
        corner: tuple[int, int],
        size: tuple[int, int],
        tiles: list[tuple[Sample, tuple[int, int]]],
        pad_value: float,
        seg_pad_value: int,
    ) -> None:
        self.h, self.w, self.corner, self.size, self.tiles = h, w, corner, size, tiles
        self.pad_value, self.seg_pad_value = pad_value, seg_pad_value

    def apply_image(self, img: np.ndarray) -> np.ndarray:
        return self._compose(img, lambda tile: tile.image, self.pad_value)

    def apply_segmentation(self, segmentation: np.ndarray) -> np.ndarray:
        return self._compose(segmentation, Sample.labels, self.seg_pad_value)

    def apply_coverage(self, covered: np.ndarray) -> np.ndarray:
        return self._compose(covered, lambda tile: np.ones(tile.image.shape[:2], np.uint8), 0)

    def apply_coords(self, coords: np.ndarray) -> np.ndarray:
        return coords + self.corner

    def apply_annotations(self, annotations: list[Annotation], rotated: bool) -> list[Annotation]:
        own = (annotations, (self.h, self.w), self.corner)
        placed = []
        for objects, (h, w), (x, y) in [
            own,
            *((t.annotations, t.image.shape[:2], at) for t, at in self.tiles),
        ]:
            pad = PadTransform(x, y, self.size[1] - x - w, self.size[0] - y - h)
            placed += transform_annotations(objects, pad, self.size, rotated=rotated)
        return placed

    def _compose(self, own: np.ndarray, part: Callable[[Sample], np.ndarray], fill: float) -> np.ndarray:
        check_size(self, (self.h, self.w), own)
        canvas = np.full(self.size + own.shape[2:], fill, own.dtype)
        for array, (x, y) in [(own, self.corner), *((part(tile), at) for tile, at in self.tiles)]:
            canvas[y : y + array.shape[0], x : x + array.shape[1]] = array
        return canvas


class MixUpTransform(MixTransform):
    """Blend with `other`, which is of the same size. The image itself gets `weight`.

    All objects of both are kept. A label map is that of the image with the greater weight.
    """

    def __init__(self, other: Sample, weight: float) -> None:
        self.other, self.weight = other, weight
        self.h, self.w = other.image.shape[:2]

    def apply_image(self, img: np.ndarray) -> np.ndarray:
        check_size(self, (self.h, self.w), img)
        if img.dtype != np.uint8:
            return (self.weight * img + (1 - self.weight) * self.other.image).astype(img.dtype)
        return _C.image.blend(
            contiguous(img), contiguous(self.other.image), round(self.weight * 256), get_num_threads()
        )

    def apply_segmentation(self, segmentation: np.ndarray) -> np.ndarray:
        return segmentation if self.weight >= 0.5 else self.other.labels()

    def apply_annotations(self, annotations: list[Annotation], rotated: bool) -> list[Annotation]:
        return [*annotations, *map(dict, self.other.annotations)]


class CopyPasteTransform(MixTransform):
    """Paste the objects of `other`, which is of the same size, over the image.

    Masks lose what is covered, boxes shrink to what is left, and covered keypoints count as hidden.
    Objects that are covered entirely are dropped.
    """

    def __init__(self, other: Sample) -> None:
        self.other = other
        self.h, self.w = size = other.image.shape[:2]
        masks = [annotation["segmentation"] for annotation in other.annotations]
        self._outlines = [ring for mask in masks if isinstance(mask, list) for ring in mask]
        rasters = [mask for mask in masks if not isinstance(mask, list)]
        self._all_outlined = not rasters
        self.pasted = dense_mask(self._outlines, size).view(bool)
        for mask in rasters:
            self.pasted |= mask.view(bool)

    def apply_image(self, img: np.ndarray) -> np.ndarray:
        return self._paste(img, self.other.image)

    def apply_segmentation(self, segmentation: np.ndarray) -> np.ndarray:
        return self._paste(segmentation, self.other.labels())

    def apply_coverage(self, covered: np.ndarray) -> np.ndarray:
        return covered | self.pasted

    def apply_annotations(self, annotations: list[Annotation], rotated: bool) -> list[Annotation]:
        objects: list[Annotation] = []
        hit = []
        for annotation in annotations:
            box = [
                max(x, 0)
                for x in BoxMode.convert(annotation["bbox"].tolist(), annotation["bbox_mode"], _XYXY)
            ]
            window = self.pasted[int(box[1]) : math.ceil(box[3]), int(box[0]) : math.ceil(box[2])]
            if (covered := np.count_nonzero(window)) == 0:
                objects.append(annotation)
            elif covered < window.size:
                objects.append(left := self._hide_keypoints(dict(annotation)))
                if left.get("segmentation") is not None and len(left["segmentation"]):
                    hit.append((left, box))
                elif VISIBLE_SHARE in left:
                    left[VISIBLE_SHARE] *= 1 - covered / window.size
        areas = [(left, mask_area(left["segmentation"])) for left, _ in hit if VISIBLE_SHARE in left]
        gone = set()
        for (left, box), around in zip(hit, self._cut_masks([left for left, _ in hit]), strict=True):
            if around is None:
                gone.add(id(left))
            elif not rotated:
                left["bbox"] = np.array(
                    [min(max(x, box[i % 2]), box[i % 2 + 2]) for i, x in enumerate(around)], float
                )
        for left, area in areas:
            left[VISIBLE_SHARE] *= min(mask_area(left["segmentation"]) / area, 1) if area else 0
        return [*(each for each in objects if id(each) not in gone), *map(dict, self.other.annotations)]

    def _paste(self, own: np.ndarray, other: np.ndarray) -> np.ndarray:
        check_size(self, (self.h, self.w), own)
        result = np.array(contiguous(own))
        # With whole pixels as the elements, NumPy copies a run of them at a time.
        pixel = np.dtype((np.void, result[0, 0].nbytes))
        target, source = (
            array.reshape(self.h, -1).view(pixel)
            for array in (result, np.ascontiguousarray(other, own.dtype))
        )
        np.copyto(target, source, where=self.pasted)
        return result

    def _hide_keypoints(self, annotation: Annotation) -> Annotation:
        if annotation.get("keypoints") is not None:
            points = annotation["keypoints"] = annotation["keypoints"].copy()
            x, y = np.minimum(points[:, :2], (self.w - 1, self.h - 1)).astype(np.intp).T
            points[self.pasted[y, x] & (points[:, 2] > 1), 2] = 1
        return annotation

    def _cut_masks(self, objects: list[Annotation]) -> Iterator[Sequence[float] | None]:
        """Take what is covered out of each object's mask. Gives the box around the rest, if there is any."""
        outlined = [each for each in objects if self._all_outlined and isinstance(each["segmentation"], list)]
        if outlined:
            remains = subtract_polygons([each["segmentation"] for each in outlined], self._outlines)
            for each, rings in zip(outlined, remains, strict=True):
                each["segmentation"] = rings
        for each in objects:
            if self._all_outlined and isinstance(mask := each["segmentation"], list):
                xy = np.concatenate(mask).tolist() if mask else []
                yield (min(xy[::2]), min(xy[1::2]), max(xy[::2]), max(xy[1::2])) if xy else None
            else:
                raster = each["segmentation"] = (
                    dense_mask(each["segmentation"], (self.h, self.w)) & ~self.pasted
                )
                xs, ys = np.flatnonzero(raster.any(0)), np.flatnonzero(raster.any(1))
                yield (xs[0], ys[0], xs[-1] + 1, ys[-1] + 1) if len(xs) else None


class _Mixing(Augmentation):
    augmentations: list[Any]

    def _draw(self, draw_sample: Draw | None, *then: Augmentation) -> Sample:
        if draw_sample is None:
            raise InputError(
                f"{type(self).__name__} needs other samples. Use it in a DatasetMapper for training, or "
                "pass AugInput(image, draw_sample=...) a function that returns a Sample."
            )
        return draw_sample().augmented([*self.augmentations, *then], draw_sample)

    def _draw_fitted(self, draw_sample: Draw | None, image: np.ndarray) -> Sample:
        return self._draw(draw_sample, Letterbox(image.shape[:2], center=False))


class _Tile(Augmentation):
    """Fit an image to `size`, and keep what falls on a canvas of twice that when it touches `centre`."""

    def __init__(self, size: Sequence[int], centre: tuple[int, int], quadrant: int) -> None:
        self.size, self.centre = size, centre
        self.below, self.right = divmod(quadrant, 2)

    @shape_only
    def get_transform(self, image: np.ndarray) -> TransformList:
        resize = resize_to_fit(image.shape, self.size)
        (x, y), h, w = self.centre, resize.new_h, resize.new_w
        kept_w = min(w, 2 * self.size[1] - x if self.right else x)
        kept_h = min(h, 2 * self.size[0] - y if self.below else y)
        left, top = 0 if self.right else w - kept_w, 0 if self.below else h - kept_h
        return TransformList([resize, CropTransform(left, top, kept_w, kept_h, w, h)])

    def corner(self, h: int, w: int) -> tuple[int, int]:
        """Where the top left of what was kept lies on the canvas."""
        x, y = self.centre
        return x if self.right else x - w, y if self.below else y - h


class Mosaic(_Mixing):
    """Lay the image and three others, each fitted to `size`, around a point on a canvas of twice `size`.

    Follow it with `RandomAffine(size=size)` for YOLOv5's recipe.

    Args:
        center_range: where that point may lie along each side, in multiples of `size`.
        augmentations: what the other samples go through first.
    """

    def __init__(
        self,
        size: int | Sequence[int] = 640,
        center_range: Sequence[float] = (0.5, 1.5),
        *,
        augmentations: Iterable[Any] = (),
        pad_value: float = 114,
        seg_pad_value: int = 255,
    ) -> None:
        self.size, self.center_range = as_pair(size), as_pair(center_range)
        if not 0 <= self.center_range[0] <= self.center_range[1] <= 2:
            raise InputError(f"Mosaic takes a center_range within 0 to 2, not {center_range}.")
        self.augmentations, self.pad_value, self.seg_pad_value = (
            as_steps(augmentations),
            pad_value,
            seg_pad_value,
        )

    @shape_only
    def get_transform(self, image: np.ndarray, draw_sample: Draw | None) -> Transform:
        canvas = (2 * self.size[0], 2 * self.size[1])
        point = np.random.uniform(self.center_range[0], self.center_range[1], 2).tolist()
        y, x = (int(min(max(at * side, 1), 2 * side - 1)) for at, side in zip(point, self.size, strict=True))
        own, *others = map(partial(_Tile, self.size, (x, y)), np.random.permutation(4).tolist())
        tiles = []
        for tile in others:
            sample = self._draw(draw_sample, tile)
            tiles.append((sample, tile.corner(*sample.image.shape[:2])))
        fit = own.get_transform(image)
        h, w = fit[1].h, fit[1].w
        mosaic = MosaicTransform(h, w, own.corner(h, w), canvas, tiles, self.pad_value, self.seg_pad_value)
        return TransformList([fit, mosaic])


class MixUp(_Mixing):
    """Blend the image with another, which goes through `augmentations` and is then fitted to its size.

    The weight is drawn from Beta(`alpha`, `alpha`).
    """

    def __init__(self, alpha: float = 32.0, *, augmentations: Iterable[Any] = ()) -> None:
        if not alpha > 0:
            raise InputError(f"MixUp takes a positive alpha, not {alpha}.")
        self.alpha, self.augmentations = alpha, as_steps(augmentations)

    @shape_only
    def get_transform(self, image: np.ndarray, draw_sample: Draw | None) -> Transform:
        return MixUpTransform(self._draw_fitted(draw_sample, image), np.random.beta(self.alpha, self.alpha))


class CopyPaste(_Mixing):
    """Paste objects from another sample, which goes through `augmentations` and is then fitted to the image.

    Each of its objects that has a mask is pasted with probability `object_prob`.
    """

    def __init__(self, object_prob: float = 0.5, *, augmentations: Iterable[Any] = ()) -> None:
        self.object_prob, self.augmentations = checked_probability(object_prob), as_steps(augmentations)

    @shape_only
    def get_transform(self, image: np.ndarray, draw_sample: Draw | None) -> Transform:
        other = self._draw_fitted(draw_sample, image)
        masked = [each for each in other.annotations if each.get("segmentation") is not None]
        if other.annotations and not masked:
            raise InputError("CopyPaste needs masks, but the sample that it drew has only boxes.")
        chosen = [
            each for each in masked if np.random.random() < self.object_prob and len(each["segmentation"])
        ]
        return CopyPasteTransform(Sample(other.image, chosen, other.sem_seg)) if chosen else NoOpTransform()
