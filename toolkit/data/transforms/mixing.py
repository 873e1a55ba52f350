"""Augmentations that bring in other samples of the dataset: mosaic, mixup and copy-paste.

They draw those samples with `AugInput.draw_sample`, which `DatasetMapper` provides.
"""

import inspect
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from fvcore.transforms import CropTransform, NoOpTransform, PadTransform, Transform, TransformList

from toolkit import _C
from toolkit.annotations import rle
from toolkit.data.transforms.annotations import MixTransform, Stage, move_objects
from toolkit.data.transforms.augmentation import (
    AugInput,
    Augmentation,
    AugmentationList,
    as_steps,
    checked_probability,
    shape_only,
)
from toolkit.data.transforms.clipping import subtract_polygons
from toolkit.data.transforms.fusion import Canvas, PendingImage, Source, decoded
from toolkit.data.transforms.geometric import Letterbox, as_pair, resize_to_fit
from toolkit.data.transforms.geometry import Transforms, flatten
from toolkit.data.transforms.mirroring import FlipIndices
from toolkit.data.transforms.objects import Annotation, Objects, dense_mask, has_mask, mask_area
from toolkit.data.transforms.pixels import contiguous
from toolkit.data.transforms.transform import check_size
from toolkit.structures import BoxMode
from toolkit.utils.errors import InputError
from toolkit.utils.threads import get_num_threads

_XYXY = BoxMode.XYXY_ABS


class _Decoded:
    """A field that is given an image, and decodes it on being read if it still waits for that."""

    def __get__(self, sample: "Sample | None", owner: type) -> np.ndarray:
        if sample is None:
            raise AttributeError("The field has no default.")
        pixels = vars(sample)["_source"] = decoded(vars(sample)["_source"])
        return pixels

    def __set__(self, sample: "Sample", image: Source) -> None:
        vars(sample)["_source"] = image


@dataclass(frozen=True, eq=False, repr=False)
class Sample:
    """An image (H, W, C) with its annotations, and the options of `transform_annotations` for them."""

    image: _Decoded = _Decoded()
    annotations: Iterable[Annotation]  # type: ignore[misc]
    sem_seg: np.ndarray | None = None
    keypoint_hflip_indices: FlipIndices = None
    rotated: bool = False
    image_format: str | None = None

    @property
    def source(self) -> Source:
        """The image, or what stands in for it while nobody has read it."""
        return vars(self)["_source"]

    def objects(self) -> Objects:
        return Objects.of(self.annotations, self.rotated)

    def augmented(self, augmentations: Iterable[Any], draw_sample: "Draw | None" = None) -> "Sample":
        """The sample after `augmentations`, without the objects that have left the image."""
        objects = self.objects()

        def visible_after(transforms: Transform, size: Sequence[int]) -> Objects:
            return move_objects(objects, transforms, size, self.keypoint_hflip_indices).visible(size)

        boxes = objects.upright_boxes()
        aug_input = AugInput(self.source, boxes=boxes, sem_seg=self.sem_seg, draw_sample=draw_sample)
        aug_input.image_format = self.image_format
        aug_input.keypoint_hflip_indices = self.keypoint_hflip_indices
        aug_input.find_boxes = lambda done, size: visible_after(done, size).upright_boxes()
        with aug_input.fused():
            transforms = AugmentationList(augmentations)(aug_input)
            aug_input.boxes = None
        visible = visible_after(transforms, aug_input.image.shape[:2])
        return self._with(aug_input.image, visible, aug_input.sem_seg)

    def transformed(self, choose: Callable[[Any], Transforms]) -> "Sample":
        """As `augmented`, for one `shape_only` choice of a resize and then a crop or a pad."""
        image = PendingImage(self.source)
        steps = flatten(choose(image))
        pixels = image.add(steps).result()
        labels = None if self.sem_seg is None else PendingImage(self.sem_seg, "labels").add(steps).render()
        objects = Stage(steps, size := pixels.shape[:2]).move(self.objects(), self.keypoint_hflip_indices)
        return self._with(pixels, objects.visible(size), labels)

    def _with(self, image: Source, objects: Objects, sem_seg: np.ndarray | None) -> "Sample":
        return Sample(image, objects, sem_seg, self.keypoint_hflip_indices, self.rotated, self.image_format)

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
        return self._image_canvas(img).draw()

    @property
    def image_canvas(self) -> Callable[[np.ndarray], Canvas] | None:
        """What lets a `PendingImage` put `apply_image` off, unless that is overridden."""
        return self._image_canvas if type(self).apply_image is MosaicTransform.apply_image else None

    def _image_canvas(self, img: np.ndarray) -> Canvas:
        return self._canvas(img, lambda tile: tile.source, self.pad_value)

    def apply_segmentation(self, segmentation: np.ndarray) -> np.ndarray:
        return self._canvas(segmentation, Sample.labels, self.seg_pad_value).draw()

    def apply_coverage(self, covered: np.ndarray) -> np.ndarray:
        return self._canvas(covered, lambda tile: np.ones(tile.source.shape[:2], np.uint8), 0).draw()

    def apply_coords(self, coords: np.ndarray) -> np.ndarray:
        return coords + self.corner

    def apply_objects(self, objects: Objects) -> Objects:
        parts = [(objects, (self.h, self.w), self.corner)]
        parts += [
            (Objects.of(t.annotations, objects.rotated), t.source.shape[:2], at) for t, at in self.tiles
        ]
        placed = []
        for part, (h, w), (x, y) in parts:
            pad = PadTransform(x, y, self.size[1] - x - w, self.size[0] - y - h)
            placed.append(Stage([pad], self.size).move(part))
        return Objects.cat(placed)

    def _canvas(self, own: np.ndarray, part: Callable[[Sample], Source], fill: float) -> Canvas:
        check_size(self, (self.h, self.w), own)
        parts = [(own, self.corner), *((part(tile), at) for tile, at in self.tiles)]
        return Canvas(self.size + own.shape[2:], own.dtype, parts, fill)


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

    def apply_objects(self, objects: Objects) -> Objects:
        return Objects.cat([objects, Objects.of(self.other.annotations, objects.rotated)])


class CopyPasteTransform(MixTransform):
    """Paste the objects of `other`, which is of the same size, over the image.

    Masks lose what is covered, boxes shrink to what is left, and covered keypoints count as hidden.
    Objects that are covered entirely are dropped.
    """

    def __init__(self, other: Sample) -> None:
        self.other = other
        self.h, self.w = size = other.image.shape[:2]
        self._objects = other.objects().settled()
        masks = self._objects.masks
        self._outlines = [ring for mask in masks if isinstance(mask, list) for ring in mask]
        rasters = [mask for mask in masks if not isinstance(mask, list)]
        self._all_outlined = not rasters
        self.pasted = dense_mask(self._outlines, size).view(bool)
        for mask in rasters:
            self.pasted |= dense_mask(mask).view(bool)

    def apply_image(self, img: np.ndarray) -> np.ndarray:
        return self._paste(img, self.other.image)

    def apply_segmentation(self, segmentation: np.ndarray) -> np.ndarray:
        return self._paste(segmentation, self.other.labels())

    def apply_coverage(self, covered: np.ndarray) -> np.ndarray:
        return covered | self.pasted

    def apply_objects(self, objects: Objects) -> Objects:
        objects = objects.settled()
        boxes, masks = objects.boxes.copy(), [*objects.masks]
        keypoints, shares = [*objects.keypoints], [*objects.shares]
        upright, kept, hit = objects.upright_boxes().clip(0).tolist(), [True] * len(objects), []
        for row, (x1, y1, x2, y2) in enumerate(upright):
            window = self.pasted[int(y1) : math.ceil(y2), int(x1) : math.ceil(x2)]
            if (covered := int(np.count_nonzero(window))) == 0:
                continue
            kept[row], keypoints[row] = covered < window.size, self._hidden(keypoints[row])
            if kept[row] and has_mask(masks[row]):
                hit.append(row)
            elif share := shares[row]:
                shares[row] = share * (1 - covered / window.size)
        for row, (left, around) in zip(hit, self._cut_masks([masks[row] for row in hit]), strict=True):
            if share := shares[row]:
                area = mask_area(masks[row])
                shares[row] = share * min(mask_area(left) / area, 1) if area else 0
            masks[row], kept[row], box = left, around is not None, upright[row]
            if around is not None and not objects.rotated:
                boxes[row] = [min(max(x, box[i % 2]), box[i % 2 + 2]) for i, x in enumerate(around)]
        own = replace(objects, boxes=boxes, masks=masks, keypoints=keypoints, shares=shares)
        return Objects.cat([own.where(kept), Objects.of(self._objects, objects.rotated)])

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

    def _hidden(self, keypoints: np.ndarray | None) -> np.ndarray | None:
        if keypoints is not None:
            keypoints = keypoints.copy()
            x, y = np.minimum(keypoints[:, :2], (self.w - 1, self.h - 1)).astype(np.intp).T
            keypoints[self.pasted[y, x] & (keypoints[:, 2] > 1), 2] = 1
        return keypoints

    def _cut_masks(self, masks: list[Any]) -> Iterator[tuple[Any, Sequence[float] | None]]:
        """What is not covered of each mask, and the box around that if there is any."""
        outlined = [mask for mask in masks if self._all_outlined and isinstance(mask, list)]
        remains = iter(subtract_polygons(outlined, self._outlines) if outlined else ())
        for mask in masks:
            if self._all_outlined and isinstance(mask, list):
                rings = next(remains)
                xy = np.concatenate(rings).tolist() if rings else []
                yield rings, (min(xy[::2]), min(xy[1::2]), max(xy[::2]), max(xy[1::2])) if xy else None
            else:
                left = rle.encode(dense_mask(mask, (self.h, self.w)).view(bool) > self.pasted)
                x, y, w, h = rle.to_bbox(left).tolist()
                yield left, (x, y, x + w, y + h) if w else None


class _Mixing(Augmentation):
    augmentations: list[Any]

    def _draw(self, draw_sample: Draw | None, fit: Augmentation) -> Sample:
        if draw_sample is None:
            raise InputError(
                f"{type(self).__name__} needs other samples. Use it in a DatasetMapper for training, or "
                "pass AugInput(image, draw_sample=...) a function that returns a Sample."
            )
        if self.augmentations:
            return draw_sample().augmented([*self.augmentations, fit], draw_sample)
        return draw_sample().transformed(fit.steps if isinstance(fit, _Tile) else fit.get_transform)

    def _draw_fitted(self, draw_sample: Draw | None, image: np.ndarray) -> Sample:
        return self._draw(draw_sample, Letterbox(image.shape[:2], center=False))


def draws_samples(policy: Any) -> bool:
    """Whether an augmentation, or one that it holds, takes `draw_sample`."""
    if isinstance(policy, (list, tuple)):
        return any(map(draws_samples, policy))
    if not isinstance(policy, Augmentation):
        return False
    names = policy.input_args or inspect.signature(policy.get_transform).parameters
    return "draw_sample" in names or draws_samples([*vars(policy).values()])


class _Tile(Augmentation):
    """Fit an image to `size`, and keep what falls on a canvas of twice that when it touches `centre`."""

    def __init__(self, size: Sequence[int], centre: tuple[int, int], quadrant: int) -> None:
        self.size, self.centre = size, centre
        self.below, self.right = divmod(quadrant, 2)

    @shape_only
    def get_transform(self, image: np.ndarray) -> TransformList:
        return TransformList(self.steps(image))

    def steps(self, image: np.ndarray) -> list[Transform]:
        resize = resize_to_fit(image.shape, self.size)
        (x, y), h, w = self.centre, resize.new_h, resize.new_w
        kept_w = min(w, 2 * self.size[1] - x if self.right else x)
        kept_h = min(h, 2 * self.size[0] - y if self.below else y)
        left, top = 0 if self.right else w - kept_w, 0 if self.below else h - kept_h
        crop = CropTransform(left, top, kept_w, kept_h, w, h)
        return [crop] if (h, w) == image.shape[:2] else [resize, crop]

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
            tiles.append((sample, tile.corner(*sample.source.shape[:2])))
        fit = own.steps(image)
        h, w = fit[-1].h, fit[-1].w
        mosaic = MosaicTransform(h, w, own.corner(h, w), canvas, tiles, self.pad_value, self.seg_pad_value)
        return TransformList([*fit, mosaic])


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
        objects = other.objects()
        masked = objects.where([mask is not None for mask in objects.masks])
        if objects and not masked:
            raise InputError("CopyPaste needs masks, but the sample that it drew has only boxes.")
        drawn = masked.where((np.random.random(len(masked)) < self.object_prob).tolist()).settled()
        chosen = drawn.where([*map(has_mask, drawn.masks)])
        return CopyPasteTransform(replace(other, annotations=chosen)) if chosen else NoOpTransform()
