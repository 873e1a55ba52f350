"""Transforms, structure operations and the mapper on one thread, beside Detectron2 and torchvision."""

import atexit
import os
import subprocess
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from typing import Any

import numpy as np
import torch

from benchmarks.harness import ROOT, Case, Result, Timing, Unavailable, detectron2_python
from benchmarks.scripts import sample_operations
from benchmarks.scripts.sample_operations import OPERATIONS, Inputs, inputs, measure


@cache
def detectron2() -> subprocess.Popen:
    """One process for all cases, since importing takes longer than any of them."""
    command = [detectron2_python(), "-m", sample_operations.__name__]
    process = subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        cwd=ROOT,
        env={**os.environ, "OPENCV_FOR_THREADS_NUM": "1"},
    )
    atexit.register(process.communicate)
    return process


def mixed(x: Inputs, aug: Any) -> Callable[[], object]:
    kept = ["bbox", "bbox_mode", *(["segmentation"] if isinstance(aug, x.T.CopyPaste) else [])]
    sample = x.T.Sample(x.image, [{key: each[key] for key in kept} for each in x.record["annotations"]])

    def run() -> object:
        np.random.seed(2)
        return sample.augmented([aug], lambda: sample)

    return run


def panoptic(x: Inputs) -> Callable[[], object]:
    ids, segments = x.labels.astype(np.int32), [{"id": i, "category_id": i} for i in range(20)]
    return lambda: x.utils.panoptic_to_instances(ids, segments)


BEYOND_DETECTRON2: dict[str, Callable[[Inputs], Callable[[], object]]] = {
    "letterbox": lambda x: x.augment(x.T.Letterbox(x.scaled(1.6)[1])),
    "affine": lambda x: x.augment(x.T.RandomAffine((20, 20), 0, (1.1, 1.1))),
    "HSV jitter": lambda x: x.augment(x.T.RandomHSV()),
    "mosaic": lambda x: mixed(x, x.T.Mosaic(x.scaled(0.8))),
    "mixup": lambda x: mixed(x, x.T.MixUp()),
    "copy-paste": lambda x: mixed(x, x.T.CopyPaste(1.0, augmentations=[x.T.RandomFlip(1.0)])),
    "padding mask": lambda x: lambda: x.T.padding_mask(x.T.Letterbox(x.w).get_transform(x.image), x.shape),
    "panoptic_to_instances": panoptic,
}


def with_torchvision(x: Inputs) -> dict[str, Callable[[], object]]:
    """The same work in torchvision's `transforms.v2`. Mixing moves boxes, and copy-paste masks too."""
    from torchvision import tv_tensors
    from torchvision.ops import masks_to_boxes
    from torchvision.transforms import v2

    # Channels last, as torchvision decodes them and resizes them fastest.
    image, labels = torch.from_numpy(x.image).permute(2, 0, 1), torch.from_numpy(x.labels)[None]
    large, (h, w), mode = x.scaled(1.6), x.shape, v2.InterpolationMode
    objects = x.utils.annotations_to_instances(x.record["annotations"], x.shape, "bitmask")
    boxes = tv_tensors.BoundingBoxes(objects.gt_boxes.tensor, format="XYXY", canvas_size=x.shape)
    masks, flip = tv_tensors.Mask(objects.gt_masks.tensor), v2.RandomHorizontalFlip(1.0)
    tile, fit = v2.Resize(x.scaled(0.8)), v2.Resize(x.shape)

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
        "flip": flip,
        "pad": v2.Pad([0, 0, round(0.3 * w), round(0.3 * h)], 128),
        "rotation": v2.RandomRotation((20, 20), mode.BILINEAR, expand=True),
        "brightness": v2.ColorJitter(brightness=(1.2, 1.2)),
        "contrast": v2.ColorJitter(contrast=(1.2, 1.2)),
        "saturation": v2.ColorJitter(saturation=(1.2, 1.2)),
        "letterbox": v2.Compose([v2.Resize(large), v2.Pad([0, (large[1] - large[0]) // 2], 114)]),
        "affine": v2.RandomAffine((20, 20), scale=(1.1, 1.1), interpolation=mode.BILINEAR),
        "HSV jitter": v2.ColorJitter(0.4, 0, 0.7, 0.015),
    }
    pad = v2.Pad([0, (w - h) // 2], 1)
    return {name: partial(transform, image) for name, transform in on_image.items()} | {
        "enlarge labels": partial(v2.Resize(large, mode.NEAREST_EXACT), labels),
        "mosaic": mosaic,
        "mixup": mixup,
        "copy-paste": copy_paste,
        "padding mask": lambda: pad(torch.zeros_like(labels)).bool(),
        "panoptic_to_instances": lambda: masks_to_boxes(labels == labels.unique()[:, None, None]),
    }


def run(name: str, size: str) -> Result:
    x, peers = inputs("toolkit", size), {}
    ours = measure((OPERATIONS | BEYOND_DETECTRON2)[name](x))
    with suppress(ModuleNotFoundError):
        if call := with_torchvision(x).get(name):
            peers["torchvision"] = measure(call)
    with suppress(Unavailable):
        if name in OPERATIONS:
            print(size, name, file=detectron2().stdin, flush=True)
            peers["Detectron2"] = Timing(float(detectron2().stdout.readline()))
    return Result(ours, peers, "one thread")


def cases(size: str) -> Iterator[Case]:
    for name in OPERATIONS | BEYOND_DETECTRON2:
        yield Case(f"sample: {name}", partial(run, name, size))
