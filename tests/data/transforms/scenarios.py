"""Calls that run alike on toolkit and on Detectron2: `python scenarios.py FOLDER` records Detectron2's."""

import copy
import importlib
import importlib.util
import json
import pickle
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image

SEEDS = range(6)
FLIP = [1, 0, 2]

AUGMENTATIONS = {
    "flip": lambda T: [T.RandomFlip(), T.RandomFlip(horizontal=False, vertical=True)],
    "shortest edge range": lambda T: [T.ResizeShortestEdge((40, 200), 230), T.RandomFlip()],
    "shortest edge choice": lambda T: [T.ResizeShortestEdge([0, 33, 96, 150], 170, "choice")],
    "shortest edge fixed": lambda T: [T.ResizeShortestEdge(100), T.RandomFlip()],
    "bicubic": lambda T: [T.Resize((120, 150), Image.BICUBIC)],
    "resize crop resize": lambda T: [
        T.ResizeShortestEdge((100, 140)),
        T.RandomCrop("absolute_range", (60, 110)),
        T.ResizeShortestEdge((100, 140)),
    ],
    "large-scale jitter": lambda T: [
        T.RandomFlip(),
        T.ResizeScale(0.1, 2, 128, 128),
        T.FixedSizeCrop((128, 128)),
    ],
    "crop without pad": lambda T: [T.FixedSizeCrop((50, 500), pad=False)],
    "relative crop": lambda T: [T.RandomCrop("relative", (0.55, 0.7))],
    "relative range crop": lambda T: [T.RandomCrop("relative_range", (0.3, 0.6)), T.RandomFlip()],
    "absolute crop": lambda T: [T.RandomCrop("absolute", (500, 41))],
    "category crop": lambda T: [T.RandomCrop_CategoryAreaConstraint("absolute", (30, 30), 0.5, 3)],
    "apply": lambda T: [
        T.RandomApply(T.AugmentationList([T.Resize(99), T.RandomFlip()]), 0.6),
        T.RandomFlip(),
    ],
    "extent": lambda T: [T.RandomExtent((0.5, 1.5), (0.4, 0.3))],
    "brightness": lambda T: [T.RandomBrightness(0.3, 1.7)],
    "contrast": lambda T: [T.RandomContrast(0.3, 1.7)],
    "saturation": lambda T: [T.RandomSaturation(0.3, 1.7)],
    "lighting": lambda T: [T.RandomLighting(80)],
    "rotation": lambda T: [T.RandomRotation((-170, 170))],
    "rotation around": lambda T: [T.RandomRotation((-40, 40), False, ((0.2, 0.3), (0.8, 0.6)))],
    "rotation choice": lambda T: [T.RandomRotation([0, 90, 180, 33], sample_style="choice")],
}

MAPPERS = {
    "boxes": {},
    "polygons": {"use_instance_mask": True},
    "bitmasks": {"use_instance_mask": True, "instance_mask_format": "bitmask", "recompute_boxes": True},
    "keypoints": {"use_keypoint": True, "keypoint_hflip_indices": FLIP, "precomputed_proposal_topk": 5},
    "test": {"is_train": False, "image_format": "RGB"},
    "grey": {"image_format": "L"},
    "yuv": {"image_format": "YUV-BT.601"},
}


def star(rng, centre, radius):
    angles = np.sort(rng.uniform(0, 0.9, 9) + np.arange(9)) * 2 * np.pi / 9
    return (
        centre + np.column_stack((np.cos(angles), np.sin(angles))) * rng.uniform(0.4, 1, (9, 1)) * radius
    ).round(2)


def write_record(folder, height=75, width=100, seed=0):
    """A generated image, label map and annotations, as files and as a dataset dict."""
    rng = np.random.default_rng(seed)
    Image.fromarray(rng.integers(0, 256, (height, width, 3), np.uint8)).save(folder / f"{seed}.png")
    labels = rng.integers(1, 4, (height // 15 + 1, width // 15 + 1), np.uint8).repeat(15, 0).repeat(15, 1)
    Image.fromarray(labels[:height, :width]).save(folder / f"{seed}-labels.png")
    annotations = []
    for i in range(6):
        centres = rng.uniform(16, (width - 16, height - 16), (1 + i % 2, 2))
        parts = [star(rng, centre, 15) for centre in centres]
        low, high = np.concatenate(parts).min(0), np.concatenate(parts).max(0)
        annotations.append(
            {
                "bbox": [*low.tolist(), *(high - low).tolist()],
                "bbox_mode": 1,
                "category_id": i,
                "iscrowd": int(i == 4),
                "segmentation": [part.ravel().tolist() for part in parts],
                "keypoints": np.column_stack((parts[0][::3], (2, 1, i % 3))).ravel().tolist(),
            }
        )
    return {
        "file_name": str(folder / f"{seed}.png"),
        "sem_seg_file_name": str(folder / f"{seed}-labels.png"),
        "image_id": seed,
        "height": height,
        "width": width,
        "annotations": annotations,
    }


def run(package, record):
    """Every scenario's result by name, as nested dicts of arrays."""
    data, S = (importlib.import_module(f"{package}.{name}") for name in ("data", "structures"))
    T, utils = data.transforms, data.detection_utils
    image, labels = (np.array(Image.open(record[key])) for key in ("file_name", "sem_seg_file_name"))
    rotated = np.array([[30, 20, 16, 9, 25], [50, 40, 5, 30, -110.0]])

    def fields(instances):
        masks = instances.get_fields().get("gt_masks")
        if isinstance(masks, S.PolygonMasks):
            instances.area, instances.around = masks.area(), masks.get_bounding_boxes()
            instances.gt_masks = S.BitMasks.from_polygon_masks(masks, *instances.image_size)
        return {
            name: getattr(value, "tensor", value).numpy() for name, value in instances.get_fields().items()
        }

    def augmented(make, seed):
        np.random.seed(seed)
        augs = make(T)
        for aug in augs:
            aug.seg_pad_value = 0  # What release 0.6 pads with.
        aug_input = T.AugInput(image, sem_seg=labels, boxes=np.array([[3.5, 4, 60, 50]], np.float32))
        transforms = T.AugmentationList(augs)(aug_input)
        size = aug_input.image.shape[:2]
        annotations = [
            utils.transform_instance_annotations(each, transforms, size, keypoint_hflip_indices=FLIP)
            for each in copy.deepcopy(record["annotations"])
        ]
        if "detectron2" in T.__name__ and any(isinstance(t, T.VFlipTransform) for t in transforms.transforms):
            # Detectron2 swaps left and right only in a horizontal flip.
            for each in annotations:
                each["keypoints"] = each["keypoints"][FLIP]
        result = {"image": aug_input.image, "sem_seg": aug_input.sem_seg, "boxes": aug_input.boxes}
        result.update(fields(utils.filter_empty_instances(utils.annotations_to_instances(annotations, size))))
        if all(
            isinstance(t, (T.ResizeTransform, T.HFlipTransform, T.NoOpTransform))
            for t in transforms.transforms
        ):
            result["rotated"] = transforms.apply_rotated_box(rotated.copy())
            result["back"] = transforms.inverse().apply_box(aug_input.boxes)
        return {**result, "next draw": np.random.random()}

    def mapped(options, seed):
        np.random.seed(seed)
        augs = [T.RandomCrop("relative_range", (0.5, 0.5)), T.ResizeShortestEdge((80, 120)), T.RandomFlip()]
        mapper = data.DatasetMapper(
            **{"is_train": True, "augmentations": augs, "image_format": "BGR", **options}
        )
        proposals = {
            "proposal_boxes": np.array([each["bbox"] for each in record["annotations"]] * 2, np.float32),
            "proposal_objectness_logits": np.arange(12.0),
            "proposal_bbox_mode": S.BoxMode.XYWH_ABS,
        }
        sample = mapper({**record, **proposals})
        result = {
            "keys": sorted(sample.keys() - {"reframed"}),
            "image": sample["image"].numpy(),
            "sem_seg": sample["sem_seg"].numpy(),
        }
        for key in {"instances", "proposals"} & set(sample):
            result.update(fields(sample[key]))
        return result

    results = {}
    for name, make in AUGMENTATIONS.items():
        if "rotation" not in name or package == "toolkit" or importlib.util.find_spec("cv2"):
            results[name] = {seed: augmented(make, seed) for seed in SEEDS}
    for name, options in MAPPERS.items():
        results[name] = {seed: mapped(options, seed) for seed in SEEDS}
    results["structures"] = structures(S, record)
    np.random.seed(0)
    crops = [
        utils.gen_crop_transform_with_instance((30, 40), (75, 100), each) for each in record["annotations"]
    ]
    results["utilities"] = {"crops": [(crop.x0, crop.y0, crop.w, crop.h) for crop in crops]}
    for format in ("BGR", "RGB", "L", "YUV-BT.601", "HSV"):
        read = utils.read_image(record["file_name"], format)
        converted = utils.convert_PIL_to_numpy(Image.fromarray(image), format)
        results["utilities"][format] = {"read": read, "converted": converted}
        results["utilities"][format]["rgb"] = np.rint(utils.convert_image_to_rgb(read, format))
    return results


def structures(S, record):
    rng = np.random.default_rng(1)
    raw = np.array([each["bbox"] for each in record["annotations"]], np.float32)
    boxes = S.Boxes(S.BoxMode.convert(torch.tensor(raw), S.BoxMode.XYWH_ABS, S.BoxMode.XYXY_ABS))
    others = S.Boxes(boxes.tensor + torch.tensor(rng.uniform(-9, 9, (6, 4))))
    polygons = S.PolygonMasks([each["segmentation"] for each in record["annotations"]])
    bits = S.BitMasks.from_polygon_masks(polygons, 75, 100)
    keypoints = S.Keypoints(np.reshape([each["keypoints"] for each in record["annotations"]], (6, 3, 3)))
    heatmaps = torch.tensor(rng.normal(size=(6, 3, 14, 14)), dtype=torch.float32)
    tilted = np.column_stack((raw, rng.uniform(-180, 180, 6)))
    batch = S.ImageList.from_tensors([heatmaps[0, :, :5], heatmaps[1, :, :, :9]], 4, 0.5)
    clipped = others.clone()
    clipped.clip((50, 60))
    clipped.scale(2, 0.5)
    results = {
        "to xywh": S.BoxMode.convert(boxes.tensor.numpy(), S.BoxMode.XYXY_ABS, S.BoxMode.XYWH_ABS),
        "to rotated": S.BoxMode.convert(raw, S.BoxMode.XYWH_ABS, S.BoxMode.XYWHA_ABS),
        "from rotated": S.BoxMode.convert(tilted, S.BoxMode.XYWHA_ABS, S.BoxMode.XYXY_ABS),
        "clipped": clipped.tensor,
        "nonempty": clipped.nonempty(3),
        "inside": others.inside_box((60, 80), 2),
        "centres": others.get_centers(),
        "iou": S.pairwise_iou(boxes, others),
        "ioa": S.pairwise_ioa(boxes, others),
        "matched": S.boxes.matched_pairwise_iou(boxes, others),
        "distance": S.pairwise_point_box_distance(others.get_centers(), boxes),
        "polygon crops": polygons.crop_and_resize(others.tensor, 28),
        "bit crops": bits.crop_and_resize(others.tensor, 28),
        "bit boxes": bits.get_bounding_boxes().tensor,
        "pasted": S.ROIMasks(heatmaps[:, 0].sigmoid()).to_bitmasks(boxes, 75, 100).tensor,
        "cells": torch.stack(keypoints.to_heatmap(boxes.tensor, 56)),
        "peaks": S.heatmaps_to_keypoints(heatmaps, others.tensor),
        "batch": batch.tensor,
        "unpadded": batch[1],
    }
    return {name: np.asarray(value) for name, value in results.items()}


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    recorded = run("detectron2", json.loads((folder / "record.json").read_text()))
    (folder / "detectron2.pickle").write_bytes(pickle.dumps(recorded))
