"""Operations on one sample, written once for toolkit and for Detectron2."""

import copy
import importlib
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from PIL import Image

from benchmarks.harness import CACHE
from benchmarks.stopwatch import Call

# The image's height and width, and the number of objects where there is no image.
SCALES = {"small": (113, 171, 7), "large": (457, 683, 90), "tenfold": (1445, 2160, 900)}
FRAME = (427, 640)
FLIP = list(range(17))[::-1]


class Inputs:
    """A generated photograph and its objects, and the names of `library` that work on them."""

    def __init__(self, library: str, size: str) -> None:
        self.data, self.S = (importlib.import_module(f"{library}.{name}") for name in ("data", "structures"))
        self.T, self.utils = self.data.transforms, self.data.detection_utils
        self.h, self.w, self.count = SCALES[size]
        self.shape = (self.h, self.w)

    def scaled(self, factor: float) -> tuple[int, int]:
        return round(self.h * factor), round(self.w * factor)

    @cached_property
    def image(self) -> np.ndarray:
        coarse = np.random.default_rng(11).integers(0, 256, (*self.scaled(1 / 6), 3), np.uint8)
        return np.array(Image.fromarray(coarse).resize((self.w, self.h), Image.Resampling.BICUBIC))

    @cached_property
    def labels(self) -> np.ndarray:
        coarse = np.random.default_rng(11).integers(0, 20, (6, 8), np.uint8)
        return np.array(Image.fromarray(coarse).resize((self.w, self.h), Image.Resampling.NEAREST))

    def objects(self, count: int, h: int, w: int) -> list[dict[str, Any]]:
        rng, turn = np.random.default_rng(12), np.linspace(0, 2 * np.pi, 25)[1:]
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
                    "keypoints": np.column_stack((ring[:17], np.full(17, 2))).ravel().tolist(),
                }
            )
        return made

    def saved(self, pixels: np.ndarray, name: str) -> str:
        path = CACHE / "sample" / f"{self.h}x{self.w}-{name}"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(path, quality=90)
        return str(path)

    @cached_property
    def record(self) -> dict[str, Any]:
        """Its work grows with the pixels, so tenfold has no more objects than large."""
        annotations = self.objects(min(self.count, 10), self.h, self.w)
        return {"file_name": self.saved(self.image, "photo.jpg"), "annotations": annotations}

    @cached_property
    def given(self) -> SimpleNamespace:
        """Objects in an image of the size `FRAME`, in each form that the operations take."""
        S, objects = self.S, self.objects(self.count, *FRAME)
        moved = [
            self.utils.transform_instance_annotations(dict(each), [self.T.NoOpTransform()], FRAME)
            for each in objects
        ]
        instances = self.utils.annotations_to_instances(moved, FRAME)
        few, boxes = instances[: self.count // 5 + 1], instances.gt_boxes
        maps = torch.randn(len(few), 17, 56, 56, generator=torch.Generator().manual_seed(13))
        images = [torch.zeros(3, *self.scaled(1 - i / 20)) for i in range(4)]
        rings = [[np.array(ring) for ring in each["segmentation"]] for each in objects]
        return SimpleNamespace(
            objects=objects,
            moved=moved,
            turned=[{"bbox": [*each["bbox"], 25.0], "bbox_mode": 4, "category_id": 1} for each in objects],
            instances=instances,
            few=few,
            boxes=boxes,
            others=boxes[:90],
            corners=boxes.tensor.numpy(),
            polygons=instances.gt_masks,
            rings=rings,
            poses=instances.gt_keypoints,
            flags=torch.arange(self.count) % 3 > 0,
            order=torch.arange(self.count).flip(0)[::2],
            bits=S.BitMasks.from_polygon_masks(few.gt_masks, *FRAME),
            maps=maps,
            rois=S.ROIMasks(maps[:, 0].contiguous()),
            images=images,
        )

    def augment(self, *augs: Any, image: Any = None, **others: Any) -> Call:
        """Until the pixels are contiguous, since a view only puts off the work."""
        pipeline, image = self.T.AugmentationList(augs), self.image if image is None else image

        def run() -> object:
            aug_input = self.T.AugInput(image, **others)
            pipeline(aug_input)
            return np.ascontiguousarray(aug_input.image)

        return run

    def standard(self) -> list[Any]:
        return [self.T.ResizeShortestEdge(self.scaled(1.6)[0]), self.T.RandomFlip(1.0)]

    def jitter(self) -> list[Any]:
        side, T = self.scaled(2)[0], self.T
        return [T.ResizeScale(1.3, 1.3, side, side), T.FixedSizeCrop((side, side)), T.RandomFlip(1.0)]

    def mapper(self, augs: Any = (), is_train: bool = True, fields: Any = (), **options: Any) -> Call:
        augs, record = augs or self.standard(), self.record | dict(fields)
        mapper = self.data.DatasetMapper(is_train, augmentations=augs, image_format="BGR", **options)
        return seeded(lambda: mapper(record))

    def moves(self, crop: bool = False) -> tuple[Any, tuple[int, int]]:
        """Transforms of `FRAME`, and the size that they leave."""
        T = self.T
        if crop:
            return T.TransformList([T.CropTransform(130, 100, 280, 200)]), (200, 280)
        return T.TransformList([T.ResizeTransform(*FRAME, 800, 1199), T.HFlipTransform(1199)]), (800, 1199)


def seeded(call: Call) -> Call:
    """For work that depends on what is drawn."""
    return lambda: (np.random.seed(14), call())


def one_by_one(x: Inputs, objects: list[dict[str, Any]], crop: bool = False) -> Call:
    move, steps = x.utils.transform_instance_annotations, x.moves(crop)
    return lambda: [move(dict(each), *steps, keypoint_hflip_indices=FLIP) for each in objects]


def all_at_once(x: Inputs) -> Call:
    if not hasattr(x.utils, "transform_annotations"):
        return one_by_one(x, x.given.objects)
    return partial(x.utils.transform_annotations, x.given.objects, *x.moves(), keypoint_hflip_indices=FLIP)


def as_rles(x: Inputs) -> list[dict[str, Any]]:
    from pycocotools import mask

    rles = (mask.frPyObjects(each["segmentation"], *FRAME)[0] for each in x.given.objects[: len(x.given.few)])
    return [{"bbox": [1, 1, 5, 5], "bbox_mode": 1, "segmentation": rle} for rle in rles]


def proposals(x: Inputs) -> Call:
    boxes, (transforms, size) = np.tile(x.given.corners, (10, 1)), x.moves()
    record = {"proposal_boxes": boxes, "proposal_bbox_mode": 0, "proposal_objectness_logits": boxes[:, 0]}
    return lambda: x.utils.transform_proposals(copy.copy(record), size, transforms, proposal_topk=1000)


def for_each(x: Inputs, function: Callable[..., object], key: str | None, *args: Any) -> Call:
    values = [each[key] if key else each for each in x.given.objects]
    return lambda: [function(value, *args) for value in values]


def on_given(operation: Callable[..., object]) -> Callable[[Inputs], Call]:
    return lambda x: partial(operation, x.S, x.given)


def moved_polygons(make: Callable[[Any], Any], x: Inputs) -> Call:
    step, rings = make(x.T), x.given.rings
    # Detectron2 writes to the coordinates, so its users copy them.
    return lambda: step.apply_polygons([ring.reshape(-1, 2).copy() for [ring] in rings])


STRUCTURES: dict[str, Callable[..., object]] = {
    "BoxMode.convert, lists": lambda S, g: [S.BoxMode.convert(each["bbox"], 1, 0) for each in g.objects],
    "pairwise_point_box_distance": lambda S, g: S.pairwise_point_box_distance(
        g.boxes.tensor[:, :2], g.others
    ),
    "Instances, select by flags": lambda S, g: g.instances[g.flags],
    "Instances, select by indices": lambda S, g: g.instances[g.order],
    "Instances, slice": lambda S, g: g.instances[2:],
    "Instances.cat": lambda S, g: S.Instances.cat([g.instances, g.few]),
    "PolygonMasks.cat": lambda S, g: S.PolygonMasks.cat([g.polygons, g.polygons]),
    "PolygonMasks.nonempty": lambda S, g: g.polygons.nonempty(),
    "PolygonMasks.area": lambda S, g: g.polygons.area(),
    "PolygonMasks.get_bounding_boxes": lambda S, g: g.polygons.get_bounding_boxes(),
    "PolygonMasks.crop_and_resize": lambda S, g: g.polygons.crop_and_resize(g.boxes.tensor, 28),
    "polygon_area": lambda S, g: [S.masks.polygon_area(ring[::2], ring[1::2]) for [ring] in g.rings],
    "polygons_to_bitmask": lambda S, g: [S.polygons_to_bitmask(rings, *FRAME).shape for rings in g.rings],
    "rasterize_polygons_within_box": lambda S, g: [
        S.masks.rasterize_polygons_within_box(rings, box, 28)
        for rings, box in zip(g.rings, g.corners, strict=True)
    ],
    "BitMasks.from_polygon_masks": lambda S, g: S.BitMasks.from_polygon_masks(g.few.gt_masks, *FRAME),
    "BitMasks, select": lambda S, g: g.bits[g.flags[: len(g.bits)]],
    "BitMasks.nonempty": lambda S, g: g.bits.nonempty(),
    "BitMasks.get_bounding_boxes": lambda S, g: g.bits.get_bounding_boxes(),
    "BitMasks.crop_and_resize": lambda S, g: g.bits.crop_and_resize(g.few.gt_boxes.tensor, 28),
    "ROIMasks, select": lambda S, g: g.rois[g.flags[: len(g.rois)]],
    "ROIMasks.to_bitmasks": lambda S, g: g.rois.to_bitmasks(g.few.gt_boxes, *FRAME),
    "Keypoints.to_heatmap": lambda S, g: g.poses.to_heatmap(g.boxes.tensor, 56),
    "heatmaps_to_keypoints": lambda S, g: S.heatmaps_to_keypoints(g.maps, g.few.gt_boxes.tensor),
    "ImageList.from_tensors": lambda S, g: S.ImageList.from_tensors(g.images, 32),
}

MOVING: dict[str, Callable[[Any], Any]] = {
    "ResizeTransform": lambda T: T.ResizeTransform(*FRAME, 800, 1199),
    "RotationTransform": lambda T: T.RotationTransform(*FRAME, 27),
    "ExtentTransform": lambda T: T.ExtentTransform((-10, 20, 500, 380), FRAME),
}
POLYGON_MOVES = {f"{kind}.apply_polygons": partial(moved_polygons, make) for kind, make in MOVING.items()}

OPERATIONS: dict[str, Callable[[Inputs], Call]] = {
    "enlarge": lambda x: x.augment(x.T.Resize(x.scaled(1.6))),
    "shrink": lambda x: x.augment(x.T.Resize(x.scaled(0.45))),
    "enlarge, bicubic": lambda x: x.augment(x.T.Resize(x.scaled(1.6), Image.Resampling.BICUBIC)),
    "enlarge floats": lambda x: x.augment(x.T.Resize(x.scaled(1.6)), image=x.image.astype(np.float32)),
    "enlarge labels": lambda x: x.augment(x.T.Resize(x.scaled(1.6), 0), image=x.labels),
    "shortest edge and flip, with boxes and labels": lambda x: x.augment(
        *x.standard(), boxes=x.given.corners, sem_seg=x.labels
    ),
    "apply_augmentations": lambda x: partial(x.T.apply_augmentations, x.standard()[:1], x.image),
    "flip": lambda x: x.augment(x.T.RandomFlip(1.0)),
    "flip, vertical": lambda x: x.augment(x.T.RandomFlip(1.0, horizontal=False, vertical=True)),
    "RandomApply": lambda x: x.augment(x.T.RandomApply(x.T.RandomFlip(1.0), 1.0)),
    "crop by category area": lambda x: seeded(
        x.augment(x.T.RandomCrop_CategoryAreaConstraint("relative", (0.7, 0.7), 0.75, 255), sem_seg=x.labels)
    ),
    "pad": lambda x: x.augment(x.T.FixedSizeCrop(x.scaled(1.3))),
    "large-scale jitter": lambda x: seeded(x.augment(*x.jitter())),
    "rotation": lambda x: x.augment(x.T.RandomRotation(27)),
    "rotation of labels": lambda x: x.augment(x.T.RandomRotation(27, interp=0), image=x.labels),
    "rotation, bicubic": lambda x: x.augment(x.T.RandomRotation(27, interp=2)),
    "rotation of floats": lambda x: x.augment(x.T.RandomRotation(27), image=x.image.astype(np.float32)),
    "extent": lambda x: seeded(x.augment(x.T.RandomExtent((1.1, 1.1), (0.2, 0.2)))),
    "brightness": lambda x: x.augment(x.T.RandomBrightness(1.2, 1.2)),
    "contrast": lambda x: x.augment(x.T.RandomContrast(1.2, 1.2)),
    "saturation": lambda x: x.augment(x.T.RandomSaturation(1.2, 1.2)),
    "lighting": lambda x: x.augment(x.T.RandomLighting(50)),
    **POLYGON_MOVES,
    "read_image": lambda x: partial(x.utils.read_image, x.record["file_name"], "BGR"),
    "read_image, PNG": lambda x: partial(x.utils.read_image, x.saved(x.image, "photo.png"), "BGR"),
    "convert_image_to_rgb": lambda x: partial(x.utils.convert_image_to_rgb, x.image, "BGR"),
    "gen_crop_transform_with_instance": lambda x: for_each(
        x, partial(x.utils.gen_crop_transform_with_instance, (200, 280), FRAME), None
    ),
    "transform_instance_annotations": lambda x: one_by_one(x, x.given.objects),
    "transform_instance_annotations, crop": lambda x: one_by_one(x, x.given.objects, crop=True),
    "transform_instance_annotations, RLE": lambda x: one_by_one(x, as_rles(x)),
    "transform_annotations": all_at_once,
    "transform_keypoint_annotations": lambda x: for_each(
        x, x.utils.transform_keypoint_annotations, "keypoints", *x.moves(), FLIP
    ),
    "transform_proposals": proposals,
    "annotations_to_instances": lambda x: partial(x.utils.annotations_to_instances, x.given.moved, FRAME),
    "annotations_to_instances, bitmasks": lambda x: partial(
        x.utils.annotations_to_instances, x.given.moved[: len(x.given.few)], FRAME, "bitmask"
    ),
    "annotations_to_instances_rotated": lambda x: partial(
        x.utils.annotations_to_instances_rotated, x.given.turned, FRAME
    ),
    "filter_empty_instances": lambda x: partial(x.utils.filter_empty_instances, x.given.instances),
    "mapper, testing": lambda x: x.mapper(x.standard()[:1], is_train=False),
    "mapper, boxes": lambda x: x.mapper(),
    "mapper, polygons": lambda x: x.mapper(use_instance_mask=True),
    "mapper, bitmasks": lambda x: x.mapper(use_instance_mask=True, instance_mask_format="bitmask"),
    "mapper, keypoints": lambda x: x.mapper(use_keypoint=True, keypoint_hflip_indices=FLIP),
    "mapper, labels": lambda x: x.mapper(fields={"sem_seg_file_name": x.saved(x.labels, "labels.png")}),
    "mapper, large-scale jitter": lambda x: x.mapper(
        x.jitter(), use_instance_mask=True, recompute_boxes=True
    ),
    **{name: on_given(operation) for name, operation in STRUCTURES.items()},
}

inputs = lru_cache(1)(Inputs)


def prepare(library: str, name: str, size: str) -> Call:
    return OPERATIONS[name](inputs(library, size))


def use_threads(library: str, count: int) -> Any:
    torch.set_num_threads(count)
    with suppress(ModuleNotFoundError):
        importlib.import_module("cv2").setNumThreads(count)
