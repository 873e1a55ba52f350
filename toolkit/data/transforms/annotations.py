"""Apply transforms to all annotations of an image at once."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from fvcore.transforms import CropTransform, Transform

from toolkit import _C
from toolkit.annotations import rle
from toolkit.annotations.geometry import rotated_box_corners
from toolkit.data.transforms.clipping import cut_tangled
from toolkit.data.transforms.fusion import PendingImage
from toolkit.data.transforms.geometry import Transforms, flatten, geometry_of
from toolkit.data.transforms.mirroring import FlipIndices, mirror_keypoints
from toolkit.structures import BoxMode, PolygonMasks
from toolkit.structures.polygons import PackedPolygons
from toolkit.utils.errors import InputError

Annotation = dict[str, Any]

VISIBLE_SHARE = "visible_share"
"""An annotation that has this field, at first 1, has it multiplied by the share that each cut leaves."""

_XYXY, _XYWHA = BoxMode.XYXY_ABS, BoxMode.XYWHA_ABS


class MixTransform(Transform):
    """A transform of an image of `h` x `w` that brings in other images, and so other objects."""

    h: int
    w: int
    needs_masks = True
    """Whether objects must come with their masks, even for a model that has no use for them."""

    def apply_annotations(self, annotations: list[Annotation], rotated: bool) -> list[Annotation]:
        """The objects of the result, given the input's visible ones as `transform_annotations` gives them."""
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
    """

    def __init__(self, steps: list[Transform], size: Sequence[int], ending: Transform | None = None) -> None:
        self.steps, self.size, self.ending = steps, size, ending
        geometries = [geometry_of(step) for step in steps]
        # Native code takes all the steps after the last one that states nothing.
        split = max((i + 1 for i, geometry in enumerate(geometries) if geometry is None), default=0)
        self._singly = list(zip(steps[:split], geometries, strict=False))
        self._moves = [geometry.as_move() for geometry in geometries[split:] if geometry]
        self._mirrors = sum(geometry.mirrors for geometry in geometries if geometry)

    def move_boxes(self, boxes: np.ndarray) -> np.ndarray:
        """(N, 4) boxes as x1, y1, x2, y2, transformed and clipped, in float64."""
        for step, _ in self._singly:
            boxes = step.apply_box(boxes)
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
        mirrors = self._mirrors
        if self._singly and len(keypoints := np.array(keypoints, np.float64).reshape(-1, 3)):
            for step, geometry in self._singly:
                mirrors += geometry is None and _is_seen_to_mirror(step, keypoints[keypoints[:, 2] != 0, :2])
                keypoints[:, :2] = step.apply_coords(keypoints[:, :2].copy())
        points = _C.objects.move_keypoints(keypoints, self._moves, self.size[0], self.size[1])
        return mirror_keypoints(points, indices, category) if mirrors % 2 else points

    def move_mask(self, mask: Any) -> np.ndarray:
        """An RLE or an array as a transformed uint8 mask."""
        moved = PendingImage(dense_mask(mask), "mask").add(self.steps).render()
        # Before a pad, `size` may be that of a crop that reaches beyond the image.
        is_exact = self.ending is None or isinstance(self.ending, MixTransform)
        if is_exact and moved.shape != tuple(self.size):
            raise InputError(
                f"A mask is {moved.shape} after the transforms, but its image is {tuple(self.size)}."
            )
        return moved

    def share_left(self, annotation: Mapping[str, Any]) -> float:
        """How much of an object's mask, or else of its box, is still in the image after this stage."""
        corners, mask = _corners_and_mask(annotation)
        whole = mask_area([corners.ravel()])
        for step in self.steps:
            corners = step.apply_coords(corners.copy())
        zoom = mask_area([np.ravel(corners)]) / whole if whole else 0
        if not (expected := zoom * mask_area(mask)):
            return 0.0
        if isinstance(mask, (list, tuple)):
            frame = Stage([*self.steps, CropTransform(0, 0, self.size[1], self.size[0])], self.size)
            return min(mask_area(frame.move_polygons([mask])[0]) / expected, 1.0)
        return min(mask_area(self.move_mask(mask)) / expected, 1.0)


def _corners_and_mask(annotation: Mapping[str, Any]) -> tuple[np.ndarray, Any]:
    """The (4, 2) corners of an annotation's box, and its mask or else that box as a polygon."""
    box = gather_boxes([annotation], _XYWHA)
    corners = rotated_box_corners(box)[0]
    mask = annotation.get("segmentation")
    return corners, [corners.ravel()] if mask is None or len(mask) == 0 else mask


def mask_area(mask: Any) -> float:
    """Of polygons, an RLE or an array."""
    return (
        float(PolygonMasks([mask]).area()) if isinstance(mask, (list, tuple)) else int(dense_mask(mask).sum())
    )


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
        skip_mixing: whether to leave out the mixing steps, because `apply_annotations` does their part.
    """
    steps: list[Transform] = []
    size: Sequence[int] | None = None
    cut = polygons_overhang = False
    for step in flatten(transforms):
        geometry, mixes = geometry_of(step), isinstance(step, MixTransform)
        size = (step.h, step.w) if mixes else (geometry and geometry.source_size) or size
        if size is not None and (mixes or (cut and (geometry is None or geometry.reveals))):
            trim = [CropTransform(0, 0, size[1], size[0])] if polygons_overhang else []
            yield Stage(steps + trim, size, step)
            steps, cut, polygons_overhang = [], False, False
        if not (mixes and skip_mixing):
            steps.append(step)
        if geometry is None:
            size, cut, polygons_overhang = None, not mixes, not mixes
            continue
        size = geometry.size if size is None else geometry.size_from(size)
        cut = cut or geometry.cuts
        polygons_overhang = not geometry.crops and (polygons_overhang or geometry.cuts)
    yield Stage(steps, image_size)


def transform_annotations(
    annotations: Sequence[Mapping[str, Any]],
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
    objects = [dict(annotation) for annotation in annotations]
    steps = flatten(transforms)
    for stage in stages(steps, image_size, skip_mixing=True):
        _transform_in_place(objects, stage, keypoint_hflip_indices, rotated)
        if isinstance(stage.ending, MixTransform):
            visible = [each for each in objects if is_visible(each, stage.size)]
            objects = stage.ending.apply_annotations(visible, rotated)
        elif stage.ending is not None and (rotated or not all(map(_is_upright, steps))):
            for fields in objects:
                if not is_visible(fields, stage.size):
                    # A box that is only a line would have an area again once it is turned.
                    fields["bbox"][:] = 0
    return objects


def is_visible(annotation: Annotation, size: Sequence[int]) -> bool:
    """Whether a transformed annotation's box has an area, and its centre in an image of `size`."""
    box = annotation["bbox"].tolist()
    if len(box) == 4:
        x1, y1, x2, y2 = box
        return x2 > x1 and y2 > y1 and 0 <= x1 + x2 <= 2 * size[1] and 0 <= y1 + y2 <= 2 * size[0]
    x, y, w, h, _ = box
    return w > 0 and h > 0 and 0 <= x <= size[1] and 0 <= y <= size[0]


def gather_boxes(annotations: Sequence[Mapping[str, Any]], mode: BoxMode) -> np.ndarray:
    """Every "bbox" as a row of one float64 array, in `mode`."""
    try:
        boxes = [
            each["bbox"]
            if each["bbox_mode"] == mode
            else BoxMode.convert(each["bbox"], each["bbox_mode"], mode)
            for each in annotations
        ]
    except KeyError as error:
        raise InputError(f'An annotation has no {error}. Each needs a "bbox" and a "bbox_mode".') from None
    return _C.objects.stack_boxes(boxes, 5 if mode == _XYWHA else 4)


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


def _transform_in_place(
    objects: list[Annotation], stage: Stage, hflip_indices: FlipIndices, rotated: bool
) -> None:
    if not objects:
        return
    for fields in objects:
        if VISIBLE_SHARE in fields and stage.steps:
            fields[VISIBLE_SHARE] *= stage.share_left(fields)
    mode = _XYWHA if rotated else _XYXY
    boxes = gather_boxes(objects, mode)
    if rotated:
        for step in stage.steps:
            boxes = step.apply_rotated_box(boxes)
    else:
        boxes = stage.move_boxes(boxes)
    outlined = []
    for fields, box in zip(objects, boxes, strict=True):
        fields["bbox"], fields["bbox_mode"] = box, mode
        mask = fields.get("segmentation")
        if isinstance(mask, (list, tuple)):
            outlined.append(fields)
        elif mask is not None:
            fields["segmentation"] = stage.move_mask(mask)
        if (points := fields.get("keypoints")) is not None:
            fields["keypoints"] = stage.move_keypoints(points, hflip_indices, fields.get("category_id"))
    polygons = stage.move_polygons([fields["segmentation"] for fields in outlined])
    for fields, rings in zip(outlined, polygons, strict=True):
        fields["segmentation"] = rings


def dense_mask(mask: Any, image_size: Sequence[int] | None = None) -> np.ndarray:
    """A uint8 (H, W) mask of 0 and 1 from an RLE, an array, or polygons on an image of `image_size`."""
    if isinstance(mask, Mapping):
        return rle.decode(mask)
    if isinstance(mask, np.ndarray) and mask.ndim == 2:
        return (mask != 0).view(np.uint8)
    if isinstance(mask, (list, tuple)) and image_size is not None:
        return rle.polygons_to_bitmask(mask, image_size[0], image_size[1]).view(np.uint8)
    raise InputError(f'A "segmentation" is a list of polygons, an RLE or an (H, W) array, not {mask!r:.80}.')
