"""Transforms, structure operations and the mapper on one thread, as in a loader's worker.

The peers are Detectron2, torchvision's `transforms.v2`, and OpenCV for what projects write on it themselves.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch

from benchmarks.harness import Case, Result, Unavailable, compare, in_detectron2
from benchmarks.scripts.sample_operations import (
    OPERATIONS,
    POLYGON_MOVES,
    STRUCTURES,
    Inputs,
    for_each,
    inputs,
    prepare,
    seeded,
    use_threads,
)
from benchmarks.stopwatch import Call

# At the small size these, like most operations of the structures, take under 20 µs.
QUICK = {"flip, vertical", "convert_image_to_rgb", "get_bbox", *STRUCTURES, *POLYGON_MOVES}


def mixed(x: Inputs, aug: Any) -> Call:
    kept = ["bbox", "bbox_mode", *(["segmentation"] if isinstance(aug, x.T.CopyPaste) else [])]
    sample = x.T.Sample(x.image, [{key: each[key] for key in kept} for each in x.record["annotations"]])
    return seeded(partial(sample.augmented, [aug], lambda: sample))


def record_boxes(x: Inputs) -> np.ndarray:
    return np.array([x.utils.get_bbox(each) for each in x.record["annotations"]])


def panoptic(x: Inputs) -> Call:
    ids, segments = x.labels.astype(np.int32), [{"id": i, "category_id": i} for i in range(20)]
    return lambda: x.utils.panoptic_to_instances(ids, segments)


BEYOND_DETECTRON2: dict[str, Callable[[Inputs], Call]] = {
    "RandomResize": lambda x: x.augment(x.T.RandomResize([x.scaled(1.6)] * 2)),
    "RandomChoice": lambda x: x.augment(x.T.RandomChoice([x.T.Resize(x.scaled(1.6))] * 2)),
    "crop by IoU": lambda x: seeded(x.augment(x.T.MinIoURandomCrop([0.01]), boxes=record_boxes(x)[:1])),
    "letterbox": lambda x: x.augment(x.T.Letterbox(x.scaled(1.6)[1])),
    "affine": lambda x: x.augment(x.T.RandomAffine((27, 27), 0, (1.1, 1.1))),
    "HSV jitter": lambda x: x.augment(x.T.RandomHSV()),
    "mosaic": lambda x: mixed(x, x.T.Mosaic(x.scaled(0.8))),
    "mixup": lambda x: mixed(x, x.T.MixUp()),
    "copy-paste": lambda x: mixed(x, x.T.CopyPaste(1.0, augmentations=[x.T.RandomFlip(1.0)])),
    "padding mask": lambda x: partial(x.T.padding_mask, x.T.Letterbox(x.w).get_transform(x.image), x.shape),
    "panoptic_to_instances": panoptic,
    "get_bbox": lambda x: for_each(x, x.utils.get_bbox, None),
}


@lru_cache(1)
def with_torchvision(x: Inputs) -> dict[str, Call]:
    """Mixing moves boxes, and copy-paste masks too."""
    from torchvision import tv_tensors
    from torchvision.ops import box_convert, masks_to_boxes
    from torchvision.transforms import v2

    # Channels last, as torchvision decodes them and resizes them fastest.
    image, labels = torch.from_numpy(x.image).permute(2, 0, 1), torch.from_numpy(x.labels)[None]
    large, (h, w), mode = x.scaled(1.6), x.shape, v2.InterpolationMode
    objects = x.utils.annotations_to_instances(x.record["annotations"], x.shape, "bitmask")
    boxes = tv_tensors.BoundingBoxes(objects.gt_boxes.tensor, format="XYXY", canvas_size=x.shape)
    masks, flip = tv_tensors.Mask(objects.gt_masks.tensor), v2.RandomHorizontalFlip(1.0)
    tile, fit = v2.Resize(x.scaled(0.8)), v2.Resize(x.shape)
    by_iou, first = v2.RandomIoUCrop(sampler_options=[0.01]), tv_tensors.wrap(boxes[:1], like=boxes)

    def mosaic() -> object:
        images, placed = zip(*(tile(image, boxes) for _ in range(4)), strict=True)
        return torch.cat(images, 1), torch.cat([each + i * h for i, each in enumerate(placed)])

    def mixup() -> object:
        other, added = fit(image, boxes)
        return torch.lerp(image.float(), other.float(), 0.5).byte(), torch.cat((boxes, added))

    def copy_paste() -> object:
        other, added, pasted = flip(image, boxes, masks)
        cover = pasted.any(0)
        left = masks & ~cover
        return torch.where(cover, other, image), added, masks_to_boxes(left[left.flatten(1).any(1)])

    on_image = {
        "enlarge": v2.Resize(large),
        "shrink": v2.Resize(x.scaled(0.45)),
        "enlarge, bicubic": v2.Resize(large, mode.BICUBIC),
        "RandomResize": v2.RandomResize(large[0], large[0] + 1),
        "RandomChoice": v2.RandomChoice([v2.Resize(large)] * 2),
        "RandomApply": v2.RandomApply([flip], 1.0),
        "flip": flip,
        "flip, vertical": v2.RandomVerticalFlip(1.0),
        "pad": v2.Pad([0, 0, round(0.3 * w), round(0.3 * h)], 128),
        "rotation": v2.RandomRotation((27, 27), mode.BILINEAR, expand=True),
        "brightness": v2.ColorJitter(brightness=(1.2, 1.2)),
        "contrast": v2.ColorJitter(contrast=(1.2, 1.2)),
        "saturation": v2.ColorJitter(saturation=(1.2, 1.2)),
        "letterbox": v2.Compose([v2.Resize(large), v2.Pad([0, (large[1] - large[0]) // 2], 114)]),
        "affine": v2.RandomAffine((27, 27), scale=(1.1, 1.1), interpolation=mode.BILINEAR),
        "HSV jitter": v2.ColorJitter(0.4, 0, 0.7, 0.015),
    }
    pad = v2.Pad([0, (w - h) // 2], 1)
    return {name: partial(transform, image) for name, transform in on_image.items()} | {
        "enlarge labels": partial(v2.Resize(large, mode.NEAREST_EXACT), labels),
        "crop by IoU": lambda: (torch.default_generator.manual_seed(14), by_iou(image, first)[0].clone()),
        "mosaic": mosaic,
        "mixup": mixup,
        "copy-paste": copy_paste,
        "padding mask": lambda: pad(torch.zeros_like(labels)).bool(),
        "panoptic_to_instances": lambda: masks_to_boxes(labels == labels.unique()[:, None, None]),
        "get_bbox": for_each(x, lambda box: box_convert(torch.tensor(box), "xywh", "xyxy"), "bbox"),
    }


@lru_cache(1)
def with_opencv(x: Inputs) -> dict[str, Call]:
    """Its linear filter does not antialias, so it is no peer for shrinking."""
    import cv2

    (h, w), levels = x.scaled(1.6), np.arange(256.0)
    top = (w - h) // 2

    def affine() -> object:
        angle, scale, *shift = np.random.uniform((27, 1.1, 0, 0), (27, 1.1, 0, 0))
        matrix = cv2.getRotationMatrix2D((x.w / 2, x.h / 2), angle, scale)
        matrix[:, 2] += shift
        return cv2.warpAffine(x.image, matrix, (x.w, x.h), borderValue=(114,) * 3)

    def hsv() -> object:
        turn, *gains = np.random.uniform(-1, 1, 3) * (0.015, 0.7, 0.4)
        tables = [(levels + 180 * turn) % 180, *((levels * (1 + gain)).clip(0, 255) for gain in gains)]
        changed = cv2.LUT(cv2.cvtColor(x.image, cv2.COLOR_RGB2HSV), np.dstack(tables).astype(np.uint8))
        return cv2.cvtColor(changed, cv2.COLOR_HSV2RGB)

    enlarge = partial(cv2.resize, x.image, (w, h))
    return {
        "enlarge": enlarge,
        "letterbox": lambda: cv2.copyMakeBorder(enlarge(), top, w - h - top, 0, 0, 0, value=(114,) * 3),
        "affine": affine,
        "HSV jitter": hsv,
    }


def run(name: str, size: str) -> Result:
    x, threads, peers = inputs("toolkit", size), torch.get_num_threads(), {}
    for peer, calls in (("torchvision", with_torchvision), ("OpenCV", with_opencv)):
        with suppress(ModuleNotFoundError):
            if call := calls(x).get(name):
                peers[peer] = call
    with ExitStack() as restore:
        use_threads("toolkit", 1)
        restore.callback(use_threads, "toolkit", threads)
        with suppress(Unavailable):
            if name in OPERATIONS:
                in_detectron2(use_threads, 1)
                restore.callback(in_detectron2, use_threads, threads)
                peers["Detectron2"] = in_detectron2(prepare, name, size)
        note = f"{x.count} objects" if name in STRUCTURES else f"{x.h} x {x.w} or {x.count} objects"
        return compare((OPERATIONS | BEYOND_DETECTRON2)[name](x), 0.06, note, **peers)


def cases(size: str) -> Iterator[Case]:
    for name in OPERATIONS | BEYOND_DETECTRON2:
        if size != "small" or name not in QUICK:
            yield Case(f"sample: {name}", partial(run, name, size))
