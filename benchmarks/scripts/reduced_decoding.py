"""How far reduced decoding moves pixels and DETR's AP: `JSON IMAGE_ROOT SHORTEST_EDGE`."""

import json
import sys
import time

import numpy as np
import torch

from toolkit.data import DatasetCatalog, DatasetMapper
from toolkit.data import transforms as T
from toolkit.data.datasets import register_coco_instances
from toolkit.evaluation import COCOEvaluator
from toolkit.modeling.adapters import HuggingFaceDetector

NAME = "photographs"


def samples(edge, reduced):
    """The mapped records, and the seconds that each took."""
    resize = T.ResizeShortestEdge(edge, max_size=edge * 5 // 3)
    mapper = DatasetMapper(False, augmentations=[resize], image_format="RGB", reduced_decoding=reduced)
    records, start = DatasetCatalog.get(NAME), time.perf_counter()
    return [*map(mapper, records)], (time.perf_counter() - start) / len(records)


@torch.no_grad()
def average_precision(model, inputs):
    evaluator = COCOEvaluator(NAME)
    evaluator.reset()
    for sample in inputs:
        evaluator.process([sample], model([sample]))
    return evaluator.evaluate()["bbox"]["AP"]


if __name__ == "__main__":
    register_coco_instances(NAME, {}, *sys.argv[1:3])
    (reduced, seconds), (full, full_seconds) = (samples(int(sys.argv[3]), each) for each in (True, False))
    gaps = ((one["image"].int() - other["image"]).abs() for one, other in zip(reduced, full, strict=True))
    shares = sum(np.bincount(gap.flatten(), minlength=256) / gap.numel() for gap in gaps) / len(full)
    detr = HuggingFaceDetector("facebook/detr-resnet-50", dataset_name=NAME, input_format="RGB").eval()
    note = (
        f"an image; values move by {shares @ np.arange(256):.2f} on average, and 99% by at most "
        f"{np.searchsorted(shares.cumsum(), 0.99)}; DETR's AP {average_precision(detr, reduced):.2f}, "
        f"against {average_precision(detr, full):.2f}"
    )
    print(json.dumps({"seconds": seconds, "full seconds": full_seconds, "note": note}))
