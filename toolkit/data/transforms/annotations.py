"""Apply transforms to all annotations of an image at once."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from fvcore.transforms import CropTransform, HFlipTransform, PadTransform, Transform

from toolkit import _C
from toolkit.annotations import rle
from toolkit.data.transforms.clipping import cut_tangled
from toolkit.data.transforms.fusion import PendingImage
from toolkit.data.transforms.transform import (
    WARPS,
    AffineTransform,
    ExtentTransform,
    Move,
    Transforms,
    as_moves,
    flatten,
)
from toolkit.structures import BoxMode
from toolkit.structures.polygons import PackedPolygons
from toolkit.utils.errors import InputError

Annotation = dict[str, Any]

Plan = tuple[list[Transform], list[Move]]
"""What `as_moves` gives."""

_XYXY, _XYWHA = BoxMode.XYXY_ABS, BoxMode.XYWHA_ABS


class MixTransform(Transform):
    """A transform of an image of `h` x `w` that brings in other images, and so other objects."""

    h: int
    w: int

    def apply_annotations(self, annotations: list[Annotation], rotated: bool) -> list[Annotation]:
        """The objects of the result, given the input's visible ones as `transform_annotations` gives them."""
        raise NotImplementedError

    def apply_coverage(self, covered: np.ndarray) -> np.ndarray:
        """The uint8 (H, W) flags of the result's pixels that are not padding, given the input's."""
        return covered

    def apply_coords(self, coords: np.ndarray) -> np.ndarray:
        return coords


def transform_annotations(
    annotations: Sequence[Mapping[str, Any]],
    transforms: Transforms,
    image_size: Sequence[int],
    *,
    keypoint_hflip_indices: Sequence[int] | None = None,
    rotated: bool = False,
) -> list[Annotation]:
    """Transform the objects of one image. Mosaic, mixup and copy-paste add and remove objects.

    Args:
        image_size: (height, width) after the transforms.
        keypoint_hflip_indices: the keypoint that each one becomes in a mirror.
        rotated: whether to give rotated boxes (XYWHA_ABS), which are not clipped.

    Returns:
        New dicts. "bbox" is a float64 array in XYXY_ABS, clipped to the image. "segmentation" is a list of
        flat polygons, or a uint8 (H, W) mask if it was an RLE or an array. "keypoints" is (K, 3), with zeros
        for the points that are unlabelled or outside. Other fields are passed on.
    """
    objects = [dict(annotation) for annotation in annotations]
    steps: list[Transform] = []
    for step in flatten(transforms):
        # What has left the image must not come back, so objects are cut before the canvas grows or turns.
        size = _revealing_size(step)
        if size is not None and (isinstance(step, MixTransform) or any(map(_cuts, steps))):
            if any(isinstance(each, WARPS) for each in steps):
                steps.append(CropTransform(0, 0, size[1], size[0]))
            _transform_in_place(objects, steps, size, keypoint_hflip_indices, rotated)
            steps = []
            if rotated or isinstance(step, AffineTransform):
                for fields in objects:
                    if not is_visible(fields, size):
                        # A box that is only a line would have an area again once it is turned.
                        fields["bbox"][:] = 0
        if isinstance(step, MixTransform):
            objects = step.apply_annotations(
                [each for each in objects if is_visible(each, (step.h, step.w))], rotated
            )
        else:
            steps.append(step)
    _transform_in_place(objects, steps, image_size, keypoint_hflip_indices, rotated)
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


def transform_boxes(boxes: np.ndarray, plan: Plan, image_size: Sequence[int]) -> np.ndarray:
    """(N, 4) boxes as x1, y1, x2, y2, transformed and clipped to `image_size`, in float64."""
    for step in plan[0]:
        boxes = step.apply_box(boxes)
    return _C.objects.move_and_clip_boxes(boxes, plan[1], image_size[0], image_size[1])


def transform_polygons(polygons: Sequence[Sequence[Any]], plan: Plan) -> list[list[np.ndarray]]:
    """Each object's polygons as flat float64 arrays, transformed. Crops cut them."""
    for step in plan[0]:
        if moves := as_moves([step])[1]:
            polygons = _C.objects.move_polygons(polygons, moves, cut_tangled)
            continue
        packed = PackedPolygons.pack(polygons)
        if type(step).apply_polygons is not Transform.apply_polygons:
            objects = [[ring.reshape(-1, 2) for ring in rings] for rings in packed.unpack()]
            polygons = [list(step.apply_polygons(rings)) for rings in objects]
        elif len(packed.coords):
            moved = np.asarray(step.apply_coords(packed.coords.reshape(-1, 2)), np.float64)
            polygons = packed._replace(coords=moved.ravel()).unpack()
    return _C.objects.move_polygons(polygons, plan[1], cut_tangled)


def transform_keypoints(
    keypoints: Any, plan: Plan, image_size: Sequence[int], order: Sequence[int] | None, mirrored: bool
) -> np.ndarray:
    """One object's x, y, visibility triples as float64 (K, 3), transformed, and in `order` if `mirrored`."""
    if plan[0] and len(keypoints := np.array(keypoints, np.float64).reshape(-1, 3)):
        for step in plan[0]:
            keypoints[:, :2] = step.apply_coords(keypoints[:, :2].copy())
    points = _C.objects.move_keypoints(keypoints, plan[1], image_size[0], image_size[1])
    if not mirrored or len(points) == 0:
        return points
    if order is None or len(order) != len(points):
        raise InputError(
            f"Mirroring {len(points)} keypoints takes as many keypoint_hflip_indices, not "
            f"{'none' if order is None else len(order)}. "
            "Get them from create_keypoint_hflip_indices(dataset_name)."
        )
    return points.take(order, 0)


def mirrors(steps: Sequence[Transform]) -> bool:
    """Whether left and right keypoints trade places."""
    return len([step for step in steps if isinstance(step, HFlipTransform)]) % 2 == 1


def padding_mask(transforms: Transforms, image_size: Sequence[int]) -> np.ndarray:
    """bool (H, W): which pixels are padding after transforming an image of (height, width) `image_size`."""
    covered = PendingImage(np.ones(image_size[:2], np.uint8), "mask")
    for step in flatten(transforms):
        if isinstance(step, MixTransform):
            covered = PendingImage(step.apply_coverage(covered.render()), "mask")
        else:
            covered.add(step)
    return covered.render() == 0


def _cuts(step: Transform) -> bool:
    if isinstance(step, CropTransform):
        return (step.x0, step.y0, step.w, step.h) != (0, 0, step.orig_w, step.orig_h)
    return isinstance(step, WARPS)


def _revealing_size(step: Transform) -> Sequence[int] | None:
    """The size of the image that `step` takes, if its result may show what lies outside that image."""
    if isinstance(step, (MixTransform, AffineTransform)):
        return step.h, step.w
    if isinstance(step, PadTransform) and step.orig_h and any((step.x0, step.y0, step.x1, step.y1)):
        return step.orig_h, step.orig_w
    return step.orig_size if isinstance(step, ExtentTransform) else None


def _transform_in_place(
    objects: list[Annotation],
    steps: list[Transform],
    image_size: Sequence[int],
    hflip_indices: Sequence[int] | None,
    rotated: bool,
) -> None:
    if not objects:
        return
    mode, plan, mirrored = _XYWHA if rotated else _XYXY, as_moves(steps), mirrors(steps)
    boxes = gather_boxes(objects, mode)
    if rotated:
        for step in steps:
            boxes = step.apply_rotated_box(boxes)
    else:
        boxes = transform_boxes(boxes, plan, image_size)
    outlined = []
    for i, fields in enumerate(objects):
        fields["bbox"], fields["bbox_mode"] = boxes[i], mode
        mask = fields.get("segmentation")
        if isinstance(mask, (list, tuple)):
            outlined.append(fields)
        elif mask is not None:
            fields["segmentation"] = _transform_mask(mask, steps, image_size)
        if (points := fields.get("keypoints")) is not None:
            fields["keypoints"] = transform_keypoints(points, plan, image_size, hflip_indices, mirrored)
    if outlined:
        polygons = transform_polygons([fields["segmentation"] for fields in outlined], plan)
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


def _transform_mask(mask: Any, steps: list[Transform], image_size: Sequence[int]) -> np.ndarray:
    moved = PendingImage(dense_mask(mask), "mask").add(steps).render()
    if moved.shape != tuple(image_size):
        raise InputError(
            f"A mask is {moved.shape} after the transforms, but its image is {tuple(image_size)}."
        )
    return moved
