"""The steps from a dataset dict to a model's input, for use in your own mapper."""

import struct
from collections.abc import Iterable, Mapping, Sequence
from operator import and_, itemgetter
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps

from toolkit.annotations import rle
from toolkit.data import transforms as T
from toolkit.data.catalog import MetadataCatalog
from toolkit.data.keypoint_pairs import create_keypoint_hflip_indices
from toolkit.data.record_files import (
    SizeMismatchError,
    check_image_size,
    convert_image_to_rgb,
    convert_PIL_to_numpy,
    read_image,
)
from toolkit.data.transforms.annotations import stages, transform_annotations
from toolkit.data.transforms.geometry import Transforms, flatten
from toolkit.data.transforms.mirroring import FlipIndices
from toolkit.data.transforms.objects import Annotation, Objects, all_none, draw_mask, gather_boxes
from toolkit.io.images import reading_of
from toolkit.structures import (
    BitMasks,
    Boxes,
    BoxMode,
    Instances,
    Keypoints,
    PolygonMasks,
    RotatedBoxes,
    polygons_to_bitmask,
)
from toolkit.utils import buffers
from toolkit.utils.arrays import distinct_labels
from toolkit.utils.errors import InputError, unknown_name

__all__ = [
    "SizeMismatchError",
    "annotations_to_instances",
    "annotations_to_instances_rotated",
    "build_augmentation",
    "build_transform_gen",
    "check_image_size",
    "check_metadata_consistency",
    "convert_PIL_to_numpy",
    "convert_image_to_rgb",
    "create_keypoint_hflip_indices",
    "filter_empty_instances",
    "gen_crop_transform_with_instance",
    "get_bbox",
    "get_fed_loss_cls_weights",
    "panoptic_to_instances",
    "polygons_to_bitmask",
    "read_image",
    "reading_of",
    "transform_annotations",
    "transform_instance_annotations",
    "transform_keypoint_annotations",
    "transform_proposals",
]

MASK_FORMATS = ("polygon", "bitmask")
# More masks than this are mostly blank, so it pays to leave their pages untouched and copy those that stay.
_MOST_CLEARED_BYTES = 1 << 27


def _apply_exif_orientation(image: Image.Image) -> Image.Image:
    """A Pillow image, turned upright as its EXIF data says. Damaged data leaves it as it is."""
    try:
        return ImageOps.exif_transpose(image)
    except (OSError, ValueError, SyntaxError, TypeError, struct.error):
        return image


def get_bbox(annotation: Mapping[str, Any]) -> Any:
    """An annotation's box as x1, y1, x2, y2."""
    return BoxMode.convert(annotation["bbox"], annotation["bbox_mode"], BoxMode.XYXY_ABS)


def transform_instance_annotations(
    annotation: Annotation,
    transforms: Transforms,
    image_size: Sequence[int],
    *,
    keypoint_hflip_indices: FlipIndices = None,
) -> Annotation:
    """Change one annotation in place as `transform_annotations` would, and return it."""
    steps = flatten(transforms)
    if any(isinstance(step, T.MixTransform) for step in steps):
        raise InputError(
            "Mosaic, mixup, copy-paste and other libraries' transforms add or drop objects, so annotations "
            "cannot be transformed one by one. Call transform_annotations on the whole list."
        )
    [moved] = transform_annotations(
        [annotation], steps, image_size, keypoint_hflip_indices=keypoint_hflip_indices
    )
    annotation.update(moved)
    return annotation


def transform_keypoint_annotations(
    keypoints: Any,
    transforms: Transforms,
    image_size: Sequence[int],
    keypoint_hflip_indices: FlipIndices = None,
) -> np.ndarray:
    """One object's x, y, visibility triples as (K, 3), transformed. Those that leave the image become 0."""
    for stage in stages(transforms, image_size):
        keypoints = stage.move_keypoints(keypoints, keypoint_hflip_indices)
    return keypoints


def transform_proposals(
    dataset_dict: dict[str, Any],
    image_shape: tuple[int, int],
    transforms: Transforms,
    *,
    proposal_topk: int,
    min_box_size: float = 0,
) -> None:
    """Replace a record's "proposal_boxes", "proposal_objectness_logits" and "proposal_bbox_mode", if any.

    It gets "proposals": `Instances` with the `proposal_boxes` and `objectness_logits` of the first
    `proposal_topk` whose sides are longer than `min_box_size`, transformed and clipped.
    """
    if "proposal_boxes" not in dataset_dict:
        return
    boxes = np.array(dataset_dict.pop("proposal_boxes"), np.float64)
    mode = dataset_dict.pop("proposal_bbox_mode")
    boxes = (BoxMode.convert(boxes, mode, BoxMode.XYXY_ABS) if boxes.size else boxes).reshape(-1, 4)
    for stage in stages(transforms, image_shape):
        boxes = stage.move_boxes(boxes)
    boxes = boxes.astype(np.float32)
    kept = np.flatnonzero(Boxes(boxes).nonempty(min_box_size).numpy())[:proposal_topk]
    logits = np.asarray(dataset_dict.pop("proposal_objectness_logits"), np.float32)
    dataset_dict["proposals"] = Instances(
        image_shape, proposal_boxes=Boxes(boxes[kept]), objectness_logits=torch.from_numpy(logits[kept])
    )


def annotations_to_instances(
    annos: Iterable[Mapping[str, Any]], image_size: tuple[int, int], mask_format: str = "polygon"
) -> Instances:
    """Gather annotations into `gt_boxes` and `gt_classes`, and into `gt_masks` and `gt_keypoints` if any.

    Args:
        mask_format: "polygon" gives `PolygonMasks`. "bitmask" gives `BitMasks`, also from RLEs and arrays.
    """
    objects = Objects.of(annos)
    instances = Instances(image_size, gt_boxes=Boxes(objects.boxes), gt_classes=_classes(objects.fields))
    masks, poses = objects.moved_masks(), objects.keypoints
    if not all_none(masks):
        instances.set("gt_masks", gather_masks(masks, image_size, mask_format))
    if not all_none(poses):
        instances.set("gt_keypoints", _gather_keypoints(poses))
    return instances


def annotations_to_instances_rotated(
    annos: Iterable[Mapping[str, Any]], image_size: tuple[int, int]
) -> Instances:
    """Gather annotations into `gt_classes` and `gt_boxes`, as `RotatedBoxes` clipped to the image."""
    # A box of five numbers needs no "bbox_mode" here.
    described = [anno if "bbox_mode" in anno else {"bbox_mode": BoxMode.XYWHA_ABS, **anno} for anno in annos]
    boxes = RotatedBoxes(torch.from_numpy(gather_boxes(described, BoxMode.XYWHA_ABS)))
    boxes.clip(image_size)
    return Instances(image_size, gt_boxes=boxes, gt_classes=_classes(described))


def panoptic_to_instances(segment_ids: np.ndarray, segments_info: Sequence[Mapping[str, Any]]) -> Instances:
    """The `gt_masks`, `gt_boxes` and `gt_classes` of the segments, things and stuff, that are not crowds.

    Args:
        segment_ids: (H, W) ids, or the (H, W, 3) RGB pixels of a panoptic PNG.
        segments_info: an "id" and a "category_id" for each. Those without a pixel are left out.
    """
    if segment_ids.ndim == 3:
        red, green, blue = (segment_ids[..., c].astype(np.int32) for c in range(3))
        segment_ids = red | green << 8 | blue << 16
    present = set(distinct_labels(segment_ids))
    segments = [each for each in segments_info if each["id"] in present and not each.get("iscrowd")]
    pixels = buffers.empty((len(segments), *segment_ids.shape), bool)
    for segment, mask in zip(segments, pixels, strict=True):
        np.equal(segment_ids, segment["id"], out=mask)
    masks, size = BitMasks(pixels), (segment_ids.shape[0], segment_ids.shape[1])
    return Instances(size, gt_boxes=masks.get_bounding_boxes(), gt_classes=_classes(segments), gt_masks=masks)


def gather_masks(
    masks: Sequence[Any], image_size: tuple[int, int], mask_format: str
) -> PolygonMasks | BitMasks:
    """The "segmentation" of each object of an image, in one structure."""
    if mask_format not in MASK_FORMATS:
        raise unknown_name("mask format", mask_format, MASK_FORMATS)
    if any(mask is None for mask in masks):
        raise InputError(
            'Some objects have a "segmentation" and some have none. Add the missing masks, or train on '
            "boxes alone with use_instance_mask=False."
        )
    outlined = [isinstance(mask, (list, tuple)) for mask in masks]
    if mask_format == "polygon":
        if not all(outlined):
            raise InputError(
                'A mask is an RLE or an array, not polygons. Use instance_mask_format="bitmask".'
            )
        return PolygonMasks(masks)
    is_large = len(masks) * image_size[0] * image_size[1] > _MOST_CLEARED_BYTES
    pixels = (buffers.untouched_zeros if is_large else buffers.zeros)((len(masks), *image_size), bool)
    polygons = [mask if drawn else () for mask, drawn in zip(masks, outlined, strict=True)]
    rle.polygons_to_bitmasks(polygons, *image_size, out=pixels)
    for target, mask, drawn in zip(pixels.view(np.uint8), masks, outlined, strict=True):
        if not drawn:
            draw_mask(mask, target)
    return BitMasks(pixels)


def _classes(annos: Sequence[Mapping[str, Any]]) -> torch.Tensor:
    return torch.from_numpy(np.array([int(anno["category_id"]) for anno in annos], np.int64))


def _gather_keypoints(poses: Sequence[Any]) -> Keypoints:
    """Objects with fewer points than others, or none, are filled up with unlabelled ones."""
    rows = [np.reshape(() if points is None else points, (-1, 3)) for points in poses]
    table = np.zeros((len(rows), max(map(len, rows)), 3), np.float32)
    for target, points in zip(table, rows, strict=True):
        target[: len(points)] = points
    return Keypoints(table)


def filter_empty_instances(
    instances: Instances,
    by_box: bool = True,
    by_mask: bool = True,
    box_threshold: float = 1e-5,
    return_mask: bool = False,
) -> Any:
    """New instances without those whose box has a side of at most `box_threshold` or whose mask is empty.

    With `return_mask`, returns them and the bool (N,) flags of those kept. If all are kept, the new
    instances share their fields' values with the old.
    """
    if by_box and type(boxes := instances.gt_boxes) is Boxes:
        # Between the passes over an image, torch's few operations would take as long as all annotations do.
        kept = [
            x2 - x1 > box_threshold and y2 - y1 > box_threshold for x1, y1, x2, y2 in boxes.tensor.tolist()
        ]
    elif by_box:
        kept = instances.gt_boxes.nonempty(box_threshold).tolist()
    else:
        kept = [True] * len(instances)
    if by_mask and instances.has("gt_masks"):
        kept = [*map(and_, kept, instances.gt_masks.nonempty().tolist())]
    flags = torch.from_numpy(np.array(kept, bool)) if return_mask or not all(kept) else None
    filtered = Instances(instances.image_size, **instances.get_fields()) if all(kept) else instances[flags]
    return (filtered, flags) if return_mask else filtered


def gen_crop_transform_with_instance(
    crop_size: Sequence[int], image_size: Sequence[int], instance: Mapping[str, Any]
) -> T.CropTransform:
    """A random crop of (height, width) `crop_size` that holds the centre of the annotation `instance`."""
    x1, y1, x2, y2 = get_bbox(instance)
    starts = []
    for length, side, centre in zip(crop_size, image_size, ((y1 + y2) / 2, (x1 + x2) / 2), strict=True):
        if length > side or centre > side:
            raise InputError(
                f"The crop {crop_size} and the box's centre must be within the image {image_size}."
            )
        first, last = max(int(np.floor(centre)) - length, 0), min(int(np.ceil(centre)), side - length)
        starts.append(np.random.randint(first, last + 1))
    return T.CropTransform(starts[1], starts[0], crop_size[1], crop_size[0], image_size[1], image_size[0])


def check_metadata_consistency(key: str, dataset_names: Sequence[str]) -> None:
    """Raise an error unless the datasets agree on the metadata `key`."""
    if len(dataset_names):
        _shared_metadata(dataset_names, key)


def _shared_metadata(dataset_names: str | Sequence[str], key: str) -> Any:
    first, *others = [dataset_names] if isinstance(dataset_names, str) else dataset_names
    shared = getattr(MetadataCatalog.get(first), key)
    for name in others:
        if (value := getattr(MetadataCatalog.get(name), key)) != shared:
            raise InputError(
                f"The datasets {first!r} and {name!r} cannot be used together, since their "
                f"{key!r} differ: {shared!r:.200} and {value!r:.200}."
            )
    return shared


def get_fed_loss_cls_weights(
    dataset_names: str | Sequence[str], freq_weight_power: float = 1.0
) -> torch.Tensor:
    """float32 (C,): each class's number of images, from the metadata `class_image_count`, to a power."""
    classes = sorted(_shared_metadata(dataset_names, "class_image_count"), key=itemgetter("id"))
    return torch.from_numpy(np.array([each["image_count"] for each in classes], np.float32)).pow_(
        freq_weight_power
    )


def build_augmentation(cfg: Any, is_train: bool) -> list[T.Augmentation]:
    """The resize, and for training the flip, that the INPUT section of a yacs config asks for."""
    options = cfg.INPUT
    if not is_train:
        return [T.ResizeShortestEdge(options.MIN_SIZE_TEST, options.MAX_SIZE_TEST, "choice")]
    style, flip = options.MIN_SIZE_TRAIN_SAMPLING, options.RANDOM_FLIP
    augmentations: list[T.Augmentation] = [
        T.ResizeShortestEdge(options.MIN_SIZE_TRAIN, options.MAX_SIZE_TRAIN, style)
    ]
    if flip not in (flips := ("horizontal", "vertical", "none")):
        raise unknown_name("INPUT.RANDOM_FLIP", flip, flips)
    if flip != "none":
        augmentations.append(T.RandomFlip(horizontal=flip == "horizontal", vertical=flip == "vertical"))
    return augmentations


build_transform_gen = build_augmentation
