"""Operations on one sample, written once for toolkit and for Detectron2.

As a script it times Detectron2: each line of input is `SIZE NAME`, and each line of output the seconds.
"""

import copy
import importlib
import pickle
import sys
from collections.abc import Callable
from functools import cache, cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from PIL import Image

from benchmarks.harness import CACHE, Timing, best_time

# The image's height and width, and the number of objects.
SCALES = {"small": (120, 160, 8), "large": (500, 667, 100), "tenfold": (1581, 2109, 1000)}
MASK_SIZE = (400, 533)
FLIP = list(range(17))[::-1]


def measure(call: Callable[[], object]) -> Timing:
    """Time on one thread, as in a loader's worker."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        return best_time(call, budget=0.06)
    finally:
        torch.set_num_threads(threads)


class Inputs:
    """A generated photograph and its objects, and the names of `package` that work on them."""

    def __init__(self, package: str, size: str) -> None:
        self.data, self.S = (importlib.import_module(f"{package}.{name}") for name in ("data", "structures"))
        self.T, self.utils = self.data.transforms, self.data.detection_utils
        self.size = size
        self.h, self.w, self.count = SCALES[size]
        self.shape = (self.h, self.w)

    def scaled(self, factor: float) -> tuple[int, int]:
        return round(self.h * factor), round(self.w * factor)

    @cached_property
    def image(self) -> np.ndarray:
        coarse = np.random.default_rng(0).integers(0, 256, (*self.scaled(1 / 6), 3), np.uint8)
        return np.array(Image.fromarray(coarse).resize((self.w, self.h), Image.Resampling.BICUBIC))

    @cached_property
    def labels(self) -> np.ndarray:
        coarse = np.random.default_rng(0).integers(0, 20, (6, 8), np.uint8)
        return np.array(Image.fromarray(coarse).resize((self.w, self.h), Image.Resampling.NEAREST))

    def objects(self, count: int, h: int, w: int) -> list[dict[str, Any]]:
        rng, turn = np.random.default_rng(1), np.linspace(0, 2 * np.pi, 25)[1:]
        made = []
        for _ in range(count):
            reach = rng.uniform(0.7, 1, (24, 1)) * rng.uniform(0.02, 0.2) * h
            ring = rng.uniform(0.2, 0.8, 2) * (w, h) + np.column_stack((np.cos(turn), np.sin(turn))) * reach
            made.append(
                {
                    "bbox": [*ring.min(0).tolist(), *np.ptp(ring, 0).tolist()],
                    "bbox_mode": self.S.BoxMode.XYWH_ABS,
                    "category_id": 1,
                    "segmentation": [ring.ravel().tolist()],
                    "keypoints": np.column_stack((ring[:17], np.full(17, 2))).tolist(),
                }
            )
        return made

    @cached_property
    def record(self) -> dict[str, Any]:
        path = CACHE / f"sample-{self.size}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(self.image).save(path, quality=90)
        return {"file_name": str(path), "annotations": self.objects(self.count // 12 + 2, self.h, self.w)}

    @cached_property
    def given(self) -> SimpleNamespace:
        """Structures for the operations to work on."""
        S, objects = self.S, self.objects(self.count, *MASK_SIZE)
        instances = self.utils.annotations_to_instances(objects, MASK_SIZE)
        few = instances[: self.count // 5 + 1]
        return SimpleNamespace(
            objects=objects,
            instances=instances,
            boxes=instances.gt_boxes,
            rings=[[np.array(ring) for ring in each["segmentation"]] for each in objects],
            flags=torch.arange(self.count) % 3 > 0,
            few=few,
            bits=S.BitMasks.from_polygon_masks(few.gt_masks, *MASK_SIZE),
            maps=torch.randn(len(few), 17, 56, 56, generator=torch.Generator().manual_seed(0)),
            images=[torch.zeros(3, *self.scaled(1 - i / 20)) for i in range(4)],
        )

    def augment(self, *augs: Any, image: Any = None, **others: Any) -> Callable[[], object]:
        """Until the pixels are contiguous, since a view only puts off the work."""
        pipeline, image = self.T.AugmentationList(augs), self.image if image is None else image

        def run() -> object:
            np.random.seed(2)
            aug_input = self.T.AugInput(image, **others)
            pipeline(aug_input)
            return np.ascontiguousarray(aug_input.image)

        return run

    def mapper(self, *augs: Any, **options: Any) -> Callable[[], object]:
        augs = augs or (self.T.ResizeShortestEdge(self.scaled(1.6)[0]), self.T.RandomFlip(1.0))
        mapper = self.data.DatasetMapper(True, augmentations=list(augs), image_format="BGR", **options)
        return lambda: (np.random.seed(2), mapper(self.record))

    def one_by_one(self, *steps: Any) -> Callable[[], object]:
        transforms, move = self.T.TransformList(list(steps)), self.utils.transform_instance_annotations
        objects = self.given.objects
        return lambda: [
            move(dict(each), transforms, MASK_SIZE, keypoint_hflip_indices=FLIP) for each in objects
        ]


def jitter(x: Inputs) -> tuple[Any, ...]:
    side = x.scaled(2)[0]
    return x.T.ResizeScale(1.3, 1.3, side, side), x.T.FixedSizeCrop((side, side)), x.T.RandomFlip(1.0)


def proposals(x: Inputs) -> Callable[[], object]:
    boxes = x.given.boxes.tensor.repeat(10, 1).numpy()
    record = {"proposal_boxes": boxes, "proposal_bbox_mode": 0, "proposal_objectness_logits": boxes[:, 0]}
    transforms = x.T.TransformList([x.T.ResizeTransform(*MASK_SIZE, 800, 1066), x.T.HFlipTransform(1066)])
    return lambda: x.utils.transform_proposals(copy.copy(record), (800, 1066), transforms, proposal_topk=1000)


def on_structures(operation: Callable[..., object]) -> Callable[[Inputs], Callable[[], object]]:
    return lambda x: lambda: operation(x.S, x.given)


STRUCTURES: dict[str, Callable[..., object]] = {
    "BoxMode.convert, a list": lambda S, g: S.BoxMode.convert(g.objects[0]["bbox"], 1, 0),
    "BoxMode.convert, an array": lambda S, g: S.BoxMode.convert(g.boxes.tensor.numpy(), 0, 1),
    "BoxMode.convert, a tensor": lambda S, g: S.BoxMode.convert(g.boxes.tensor, 0, 1),
    "Boxes.area": lambda S, g: g.boxes.area(),
    "Boxes.clip": lambda S, g: S.Boxes(g.boxes.tensor).clip((300, 300)),
    "Boxes.scale": lambda S, g: g.boxes.scale(1.0, 1.0),
    "Boxes.nonempty": lambda S, g: g.boxes.nonempty(),
    "Boxes.inside_box": lambda S, g: g.boxes.inside_box((300, 300)),
    "Boxes.get_centers": lambda S, g: g.boxes.get_centers(),
    "pairwise_iou": lambda S, g: S.pairwise_iou(g.boxes, g.boxes),
    "pairwise_ioa": lambda S, g: S.pairwise_ioa(g.boxes, g.boxes),
    "matched_pairwise_iou": lambda S, g: S.boxes.matched_pairwise_iou(g.boxes, g.boxes),
    "pairwise_point_box_distance": lambda S, g: S.pairwise_point_box_distance(g.boxes.tensor[:, :2], g.boxes),
    "Instances, build": lambda S, g: S.Instances(MASK_SIZE, **g.instances.get_fields()),
    "Instances, select": lambda S, g: g.instances[g.flags],
    "Instances.cat": lambda S, g: S.Instances.cat([g.instances, g.few]),
    "Instances.to": lambda S, g: g.instances.to("cpu"),
    "Instances, pickle and back": lambda S, g: pickle.loads(pickle.dumps(g.instances)),
    "PolygonMasks, build": lambda S, g: S.PolygonMasks(g.rings),
    "PolygonMasks.area": lambda S, g: g.instances.gt_masks.area(),
    "PolygonMasks.get_bounding_boxes": lambda S, g: g.instances.gt_masks.get_bounding_boxes(),
    "PolygonMasks.crop_and_resize": lambda S, g: g.instances.gt_masks.crop_and_resize(g.boxes.tensor, 28),
    "BitMasks.from_polygon_masks": lambda S, g: S.BitMasks.from_polygon_masks(g.few.gt_masks, *MASK_SIZE),
    "BitMasks, select": lambda S, g: g.bits[g.flags[: len(g.bits)]],
    "BitMasks.nonempty": lambda S, g: g.bits.nonempty(),
    "BitMasks.get_bounding_boxes": lambda S, g: g.bits.get_bounding_boxes(),
    "BitMasks.crop_and_resize": lambda S, g: g.bits.crop_and_resize(g.few.gt_boxes.tensor, 28),
    "ROIMasks.to_bitmasks": lambda S, g: S.ROIMasks(g.maps[:, 0]).to_bitmasks(g.few.gt_boxes, *MASK_SIZE),
    "Keypoints.to_heatmap": lambda S, g: g.instances.gt_keypoints.to_heatmap(g.boxes.tensor, 56),
    "heatmaps_to_keypoints": lambda S, g: S.heatmaps_to_keypoints(g.maps, g.few.gt_boxes.tensor),
    "ImageList.from_tensors": lambda S, g: S.ImageList.from_tensors(g.images, 32),
}

OPERATIONS: dict[str, Callable[[Inputs], Callable[[], object]]] = {
    "enlarge": lambda x: x.augment(x.T.Resize(x.scaled(1.6))),
    "shrink": lambda x: x.augment(x.T.Resize(x.scaled(0.45))),
    "enlarge, bicubic": lambda x: x.augment(x.T.Resize(x.scaled(1.6), Image.Resampling.BICUBIC)),
    "enlarge floats": lambda x: x.augment(x.T.Resize(x.scaled(1.6)), image=x.image.astype(np.float32)),
    "enlarge labels": lambda x: x.augment(x.T.Resize(x.scaled(1.6), 0), image=x.labels),
    "enlarge float labels": lambda x: x.augment(x.T.Resize(x.scaled(1.6), 0), image=x.labels.astype(float)),
    "flip": lambda x: x.augment(x.T.RandomFlip(1.0)),
    "crop": lambda x: x.augment(x.T.RandomCrop("relative", (0.7, 0.7))),
    "crop by category area": lambda x: x.augment(
        x.T.RandomCrop_CategoryAreaConstraint("relative", (0.7, 0.7), 0.75, 255), sem_seg=x.labels
    ),
    "pad": lambda x: x.augment(x.T.FixedSizeCrop(x.scaled(1.3))),
    "large-scale jitter": lambda x: x.augment(*jitter(x)),
    "rotation": lambda x: x.augment(x.T.RandomRotation(20)),
    "rotation of labels": lambda x: x.augment(x.T.RandomRotation(20, interp=0), image=x.labels),
    "rotation, bicubic": lambda x: x.augment(x.T.RandomRotation(20, interp=2)),
    "rotation of floats": lambda x: x.augment(x.T.RandomRotation(20), image=x.image.astype(np.float32)),
    "extent": lambda x: x.augment(x.T.RandomExtent((1.1, 1.1), (0.2, 0.2))),
    "brightness": lambda x: x.augment(x.T.RandomBrightness(1.2, 1.2)),
    "contrast": lambda x: x.augment(x.T.RandomContrast(1.2, 1.2)),
    "saturation": lambda x: x.augment(x.T.RandomSaturation(1.2, 1.2)),
    "lighting": lambda x: x.augment(x.T.RandomLighting(50)),
    "read_image": lambda x: lambda: x.utils.read_image(x.record["file_name"], "BGR"),
    "transform_instance_annotations": lambda x: x.one_by_one(
        x.T.ResizeTransform(*x.shape, *x.scaled(1.6)), x.T.HFlipTransform(x.w)
    ),
    "transform_instance_annotations, crop": lambda x: x.one_by_one(x.T.CropTransform(130, 100, 280, 200)),
    "transform_proposals": proposals,
    "annotations_to_instances": lambda x: (
        lambda: x.utils.annotations_to_instances(x.given.objects, MASK_SIZE)
    ),
    "filter_empty_instances": lambda x: lambda: x.utils.filter_empty_instances(x.given.instances),
    "mapper, boxes": lambda x: x.mapper(),
    "mapper, polygons": lambda x: x.mapper(use_instance_mask=True),
    "mapper, bitmasks": lambda x: x.mapper(use_instance_mask=True, instance_mask_format="bitmask"),
    "mapper, keypoints": lambda x: x.mapper(use_keypoint=True, keypoint_hflip_indices=FLIP),
    "mapper, large-scale jitter": lambda x: x.mapper(
        *jitter(x), use_instance_mask=True, recompute_boxes=True
    ),
    **{name: on_structures(operation) for name, operation in STRUCTURES.items()},
}

inputs = cache(Inputs)

if __name__ == "__main__":
    for line in sys.stdin:
        size, name = line.rstrip().split(" ", 1)
        print(measure(OPERATIONS[name](inputs("detectron2", size))).seconds, flush=True)
