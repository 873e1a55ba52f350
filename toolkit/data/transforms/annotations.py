"""Apply transforms to all annotations of an image at once."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from fvcore.transforms import CropTransform, Transform

from toolkit import _C
from toolkit.annotations.geometry import rotated_box_corners
from toolkit.data.transforms.clipping import cut_tangled
from toolkit.data.transforms.fusion import PendingImage
from toolkit.data.transforms.geometry import Geometry, Transforms, flatten, geometry_of
from toolkit.data.transforms.mirroring import FlipIndices, mirror_keypoints
from toolkit.data.transforms.objects import Annotation, Objects, PendingMask, all_none, has_mask, mask_area
from toolkit.structures import BoxMode
from toolkit.structures.polygons import PackedPolygons
from toolkit.utils.errors import InputError


class MixTransform(Transform):
    """A transform of an image of `h` x `w` that brings in other images, and so other objects."""

    h: int
    w: int
    needs_masks = True
    """Whether objects must come with their masks, even for a model that has no use for them."""

    def apply_objects(self, objects: Objects) -> Objects:
        """The objects of the result, given the input's visible ones."""
        raise NotImplementedError

    def apply_coverage(self, covered: np.ndarray) -> np.ndarray:
        """The uint8 (H, W) flags of the result's pixels that are not padding, given the input's."""
        return covered

    def apply_coords(self, coords: np.ndarray) -> np.ndarray:
        return coords


class Stage:
    """Transforms that objects go through in one go, to be clipped to an image of `size` afterwards.

    Args:
        ending: the step that comes next, for which they are clipped. None at the end.
        geometries: what the steps state, if that is at hand.
    """

    def __init__(
        self,
        steps: list[Transform],
        size: Sequence[int],
        ending: Transform | None = None,
        geometries: Sequence[Geometry | None] | None = None,
    ) -> None:
        self.steps, self.size, self.ending = steps, size, ending
        self._geometries = geometries = geometries or [geometry_of(step) for step in steps]
        # Native code takes all the steps after the last one that states nothing.
        split = len(steps)
        while split and geometries[split - 1]:
            split -= 1
        self._singly = list(zip(steps[:split], geometries, strict=False)) if split else []
        self._moves = [geometry.as_move() for geometry in geometries[split:] if geometry]

    def move(self, objects: Objects, hflip_indices: FlipIndices = None) -> Objects:
        """All objects after this stage, including those that have left the image."""
        if not objects.fields:
            return objects
        boxes, keypoints, shares = objects.boxes, objects.keypoints, objects.shares
        if objects.rotated:
            for step in self.steps:
                boxes = step.apply_rotated_box(boxes.copy())
        else:
            boxes = self.move_boxes(boxes)
        if not all_none(keypoints):
            classes = [fields.get("category_id") for fields in objects.fields]
            keypoints = [
                None if points is None else self.move_keypoints(points, hflip_indices, category)
                for points, category in zip(keypoints, classes, strict=True)
            ]
        routes = [(*route, self) for route in objects.routes]
        moved = Objects(objects.fields, boxes, objects.masks, routes, keypoints, shares)
        if self.steps and not all_none(shares):
            moved.shares = list(self._shares_left(objects, moved.are_visible(self.size)))
        return moved

    def move_boxes(self, boxes: np.ndarray) -> np.ndarray:
        """(N, 4) boxes as x1, y1, x2, y2, transformed and clipped, in float64."""
        for step, _ in self._singly:
            boxes = step.apply_box(boxes.copy())
        return _C.objects.move_and_clip_boxes(boxes, self._moves, self.size[0], self.size[1])

    def move_polygons(self, polygons: Sequence[Sequence[Any]]) -> list[list[np.ndarray]]:
        """Each object's polygons as flat float64 arrays, transformed. Crops cut them."""
        for step, geometry in self._singly:
            if geometry:
                polygons = _C.objects.move_polygons(polygons, [geometry.as_move()], cut_tangled)
            else:
                objects = PackedPolygons.pack(polygons).unpack()
                polygons = [list(step.apply_polygons([xy.reshape(-1, 2) for xy in each])) for each in objects]
        return _C.objects.move_polygons(polygons, self._moves, cut_tangled)

    def move_keypoints(self, keypoints: Any, indices: FlipIndices, category: Any = None) -> np.ndarray:
        """One object's x, y, visibility triples as float64 (K, 3), moved, and exchanged if mirrored."""
        mirrors = sum(geometry.mirrors for geometry in self._geometries if geometry)
        if self._singly and len(keypoints := np.array(keypoints, np.float64).reshape(-1, 3)):
            for step, geometry in self._singly:
                mirrors += geometry is None and _is_seen_to_mirror(step, keypoints[keypoints[:, 2] != 0, :2])
                keypoints[:, :2] = step.apply_coords(keypoints[:, :2].copy())
        points = _C.objects.move_keypoints(keypoints, self._moves, self.size[0], self.size[1])
        return mirror_keypoints(points, indices, category) if mirrors % 2 else points

    def move_mask(self, mask: np.ndarray) -> np.ndarray:
        """A uint8 mask of 0 and 1, transformed. The result may be a view of it."""
        moved = PendingImage(mask, "mask").add(self.steps).render()
        # Before a pad, `size` may be that of a crop that reaches beyond the image.
        is_exact = self.ending is None or isinstance(self.ending, MixTransform)
        if is_exact and moved.shape != tuple(self.size):
            raise InputError(
                f"A mask is {moved.shape} after the transforms, but its image is {tuple(self.size)}."
            )
        return moved

    def _shares_left(self, objects: Objects, visible: list[bool]) -> Iterator[float | None]:
        boxes = objects.boxes
        outlines = rotated_box_corners(
            boxes if objects.rotated else BoxMode.convert(boxes, BoxMode.XYXY_ABS, BoxMode.XYWHA_ABS)
        )
        columns = objects.shares, visible, outlines, objects.moved_masks()
        for share, shows, corners, mask in zip(*columns, strict=True):
            # A rotated box may reach into the image from a centre outside it.
            yield share and (share * self._share_left(corners, mask) if shows or objects.rotated else 0.0)

    def _share_left(self, corners: np.ndarray, mask: Any) -> float:
        """How much of a mask, or else of the box with the (4, 2) `corners`, is in the image afterwards."""
        mask = mask if has_mask(mask) else [corners.ravel()]
        whole = mask_area([corners.ravel()])
        for step in self.steps:
            corners = step.apply_coords(corners.copy())
        zoom = mask_area([np.ravel(corners)]) / whole if whole else 0
        if not (expected := zoom * mask_area(mask)):
            return 0.0
        if isinstance(mask, (list, tuple)):
            frame = Stage([*self.steps, CropTransform(0, 0, self.size[1], self.size[0])], self.size)
            return min(mask_area(frame.move_polygons([mask])[0]) / expected, 1.0)
        return min(mask_area(PendingMask(mask, (self,))) / expected, 1.0)


def _is_seen_to_mirror(step: Transform, points: np.ndarray) -> bool:
    """For a transform that states nothing: whether it turns over a triangle that spans the (N, 2) points."""
    if len(points) == 0:
        return False
    (x, y), (width, height) = points.min(0), np.maximum(np.ptp(points, axis=0), 1)
    corner, right, below = np.asarray(step.apply_coords(np.array(((x, y), (x + width, y), (x, y + height)))))
    return bool(np.linalg.det((right - corner, below - corner)) < 0)


def stages(
    transforms: Transforms, image_size: Sequence[int], *, skip_mixing: bool = False
) -> Iterator[Stage]:
    """Divide transforms wherever objects must be clipped: what was cut off must not come back as padding.

    Args:
        skip_mixing: whether to leave out the mixing steps, because `apply_objects` does their part.
    """
    steps: list[Transform] = []
    geometries: list[Geometry | None] = []
    size: Sequence[int] | None = None
    cut = polygons_overhang = False
    for step in flatten(transforms):
        geometry, mixes = geometry_of(step), isinstance(step, MixTransform)
        size = (step.h, step.w) if mixes else (geometry and geometry.source_size) or size
        if size is not None and (mixes or (cut and (geometry is None or geometry.reveals))):
            if polygons_overhang:
                steps.append(CropTransform(0, 0, size[1], size[0]))
                geometries.append(geometry_of(steps[-1]))
            yield Stage(steps, size, step, geometries)
            steps, geometries, cut, polygons_overhang = [], [], False, False
        if not (mixes and skip_mixing):
            steps.append(step)
            geometries.append(geometry)
        if geometry is None:
            size, cut, polygons_overhang = None, not mixes, not mixes
            continue
        size = geometry.size if size is None else geometry.size_from(size)
        cuts = geometry.cuts
        cut = cut or cuts
        polygons_overhang = (polygons_overhang or cuts) and not geometry.crops
    yield Stage(steps, image_size, None, geometries)


def move_objects(
    objects: Objects, transforms: Transforms, image_size: Sequence[int], hflip_indices: FlipIndices = None
) -> Objects:
    """`transform_annotations` on columns."""
    steps = flatten(transforms)
    for stage in stages(steps, image_size, skip_mixing=True):
        objects = stage.move(objects, hflip_indices)
        if stage.ending is None:
            break
        if isinstance(stage.ending, MixTransform):
            objects = stage.ending.apply_objects(objects.visible(stage.size))
        elif objects and (objects.rotated or not all(map(_is_upright, steps))):
            # A box that is only a line would have an area again once it is turned.
            objects.boxes = np.where(np.c_[objects.are_visible(stage.size)], objects.boxes, 0.0)
    return objects


def transform_annotations(
    annotations: Iterable[Mapping[str, Any]],
    transforms: Transforms,
    image_size: Sequence[int],
    *,
    keypoint_hflip_indices: FlipIndices = None,
    rotated: bool = False,
) -> list[Annotation]:
    """Transform the objects of one image. Mosaic, mixup and copy-paste add and remove objects.

    Args:
        image_size: (height, width) after the transforms.
        keypoint_hflip_indices: the keypoint that each one becomes in a mirror, or such a list for each class.
        rotated: whether to give rotated boxes (XYWHA_ABS), which are not clipped.

    Returns:
        New dicts. "bbox" is a float64 array in XYXY_ABS, clipped to the image. "segmentation" is a list of
        flat polygons, or a uint8 (H, W) mask if it was an RLE or an array. "keypoints" is (K, 3), with zeros
        for the points that are unlabelled or outside. A "visible_share" is multiplied by the share of
        the object that is left. Other fields are passed on.
    """
    objects = move_objects(Objects.of(annotations, rotated), transforms, image_size, keypoint_hflip_indices)
    return objects.annotations()


def padding_mask(transforms: Transforms, image_size: Sequence[int]) -> np.ndarray:
    """bool (H, W): which pixels are padding after transforming an image of (height, width) `image_size`."""
    covered = PendingImage(np.ones(image_size[:2], np.uint8), "mask")
    for step in flatten(transforms):
        if isinstance(step, MixTransform):
            covered = PendingImage(step.apply_coverage(covered.render()), "mask")
        else:
            covered.add(step)
    return covered.render() == 0


def _is_upright(step: Transform) -> bool:
    return (geometry := geometry_of(step)) is not None and geometry.upright
