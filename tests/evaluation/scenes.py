"""Random ground truth and predictions that are rich in what scoring gets wrong: crowds, ties and borders."""

import copy

import numpy as np
import torch
from pycocotools import mask as mask_utils

from toolkit.annotations import rle
from toolkit.structures import Boxes, Instances

CATEGORY_IDS = (7, 2, 90, 31)
HEIGHT, WIDTH = 150, 170


def random_box(rng):
    """On a coarse grid, so that IoUs tie and meet thresholds exactly, and areas meet the ranges' ends."""
    sides = rng.choice([8, 16, 32, 32, 40, 64, 96, 96, 112], 2)
    return [*(rng.integers(-1, 8, 2) * 8.0).tolist(), *sides.astype(float).tolist()]


def outline(rng, box):
    x, y, w, h = box
    if rng.random() < 0.4:
        return [[x, y, x + w, y, x + w, y + h, x, y + h]]
    angles = np.linspace(0, 2 * np.pi, rng.integers(5, 10), endpoint=False)
    radii = rng.uniform(0.4, 0.5, len(angles))
    ring = np.column_stack([x + w * (0.5 + radii * np.cos(angles)), y + h * (0.5 + radii * np.sin(angles))])
    return [ring.round(2).ravel().tolist(), *([[x, y, x + 5, y, x, y + 5]] if rng.random() < 0.2 else [])]


def to_rle(parts):
    encoded = mask_utils.merge(mask_utils.frPyObjects(parts, HEIGHT, WIDTH))
    return {"size": [HEIGHT, WIDTH], "counts": encoded["counts"].decode()}


def make_scenes(seed, images=8, objects=8, predictions=30, crowds=0.15, keypoints=17):
    """A COCO dataset, and predictions with a box, a mask and a pose each, in shuffled order."""
    rng = np.random.default_rng(seed)
    ids = (rng.permutation(10 * images)[:images] + 1).tolist()
    annotations, results = [], []
    for image_id in ids:
        own = []
        for _ in range(rng.integers(0, objects + 1)):
            box = list(rng.choice(own)["bbox"]) if own and rng.random() < 0.2 else random_box(rng)
            crowd, parts = rng.random() < crowds, outline(rng, box)
            points = np.column_stack([rng.integers(0, 97, (keypoints, 2)), rng.integers(0, 3, keypoints)])
            points[:, 2] *= rng.random() > 0.15
            own.append(
                {
                    "id": len(annotations) + len(own) + 1,
                    "image_id": image_id,
                    "category_id": int(rng.choice(CATEGORY_IDS[:3])),
                    "bbox": box,
                    "area": box[2] * box[3] * float(rng.choice([1, 1, 0.7])),
                    "iscrowd": int(crowd),
                    "segmentation": to_rle(parts) if crowd else parts,
                    "keypoints": points.ravel().tolist(),
                    "num_keypoints": int(np.count_nonzero(points[:, 2])),
                }
            )
        annotations += own
        for _ in range(rng.integers(0, predictions + 1)):
            near = rng.choice(own) if own and rng.random() < 0.75 else None
            box = (near["bbox"] + rng.choice([0, 0, 0, 2, -4, 4, 8], 4)).tolist() if near else random_box(rng)
            points = np.reshape(near["keypoints"], (-1, 3)) if near else rng.integers(0, 97, (keypoints, 3))
            points = points + (rng.normal(0, rng.choice([0, 2, 6]), points.shape) * 4).round() / 4
            same_class = near and rng.random() < 0.8
            results.append(
                {
                    "image_id": image_id,
                    "category_id": near["category_id"] if same_class else int(rng.choice(CATEGORY_IDS)),
                    "score": float(np.float32(round(rng.random(), 1 if seed % 2 else 6))),
                    "bbox": box,
                    "segmentation": to_rle(outline(rng, box)),
                    "keypoints": points.ravel().tolist(),
                }
            )
    dataset = {
        "info": {},
        "images": [{"id": i, "height": HEIGHT, "width": WIDTH, "file_name": f"{i}.jpg"} for i in ids],
        "categories": [{"id": i, "name": f"class{i}"} for i in CATEGORY_IDS],
        "annotations": rng.permutation(annotations).tolist(),
    }
    return dataset, rng.permutation(results).tolist()


def only(results, *keys):
    """Copies of the results with just these shapes."""
    return [{k: copy.copy(r[k]) for k in ("image_id", "category_id", "score", *keys)} for r in results]


def federate(dataset, seed):
    """The dataset as LVIS would label it."""
    rng, dataset = np.random.default_rng(seed), copy.deepcopy(dataset)
    for annotation in dataset["annotations"]:
        del annotation["iscrowd"]
    for image in dataset["images"]:
        present = {a["category_id"] for a in dataset["annotations"] if a["image_id"] == image["id"]}
        image["neg_category_ids"] = [c for c in CATEGORY_IDS if c not in present and rng.random() < 0.5]
        image["not_exhaustive_category_ids"] = [c for c in sorted(present) if rng.random() < 0.3]
    for category, frequency in zip(dataset["categories"], "rcfc", strict=True):
        category["frequency"] = frequency
    return dataset


def model_outputs(dataset, results):
    """The (record, output) of each image, as a model that predicts `results` would give them."""
    label_of = {key: n for n, key in enumerate(sorted(c["id"] for c in dataset["categories"]))}
    pairs = []
    for image in dataset["images"]:
        own = [r for r in results if r["image_id"] == image["id"]]
        boxes = torch.tensor([r["bbox"] for r in own]).reshape(-1, 4)
        instances = Instances(
            (HEIGHT, WIDTH),
            pred_boxes=Boxes(torch.cat([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]], 1)),
            scores=torch.tensor([r["score"] for r in own]),
            pred_classes=torch.tensor([label_of[r["category_id"]] for r in own], dtype=torch.int64),
        )
        if "segmentation" in results[0]:
            masks = rle.decode([r["segmentation"] for r in own]).view(bool)
            instances.pred_masks = torch.from_numpy(masks.reshape(-1, HEIGHT, WIDTH))
        if "keypoints" in results[0]:
            points = torch.tensor([r["keypoints"] for r in own]).reshape(
                -1, len(results[0]["keypoints"]) // 3, 3
            )
            instances.pred_keypoints = points + torch.tensor([0.5, 0.5, 0])
        pairs.append(({"image_id": image["id"]}, {"instances": instances}))
    return pairs
