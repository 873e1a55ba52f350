"""COCO's records in torchmetrics' layout."""

import numpy as np
import torch

from tests.evaluation.scenes import HEIGHT, WIDTH, to_rle
from toolkit.annotations import rle


def as_dicts(dataset, results, without=()):
    """The predictions and the targets of each image, with boxes as the records have them."""

    def convert(records, image, **keys):
        rows = [row for row in records if row["image_id"] == image["id"]]
        keys |= {"boxes": "bbox", "labels": "category_id", "keypoints": "keypoints"}
        item = {key: torch.tensor([row[field] for row in rows]) for key, field in keys.items()}
        masks = [row["segmentation"] for row in rows]
        masks = [rle.decode(to_rle(mask) if isinstance(mask, list) else mask) for mask in masks]
        item["masks"] = torch.from_numpy(np.array(masks, bool).reshape(-1, HEIGHT, WIDTH))
        item["boxes"] = item["boxes"].reshape(-1, len(records[0]["bbox"]))
        item["labels"], item["keypoints"] = item["labels"].long(), item["keypoints"].reshape(-1, 17, 3)
        item["image_id"] = torch.tensor([image["id"]])
        return {key: value for key, value in item.items() if key not in without}

    preds = [convert(results, image, scores="score") for image in dataset["images"]]
    objects = dataset["annotations"]
    return preds, [convert(objects, image, area="area", iscrowd="iscrowd") for image in dataset["images"]]


def fed(metric, preds, target, batch_size=3):
    for start in range(0, len(preds), batch_size):
        metric.update(preds[start : start + batch_size], target[start : start + batch_size])
    return metric
