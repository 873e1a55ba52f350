"""Time post-processing, test-time views or event storage: `PACKAGE FEATURE SCALE`."""

import importlib
import json
import sys

import torch

from benchmarks.harness import best_time


def prepare(package: str, feature: str, scale: int):
    structures, post, tta, events = (
        importlib.import_module(f"{package}.{name}")
        for name in (
            "structures",
            "modeling.postprocessing",
            "modeling.test_time_augmentation",
            "utils.events",
        )
    )
    torch.manual_seed(0)
    if feature == "sem_seg_postprocess":
        scores = torch.rand(3 * scale, 512, 704)
        return lambda: post.sem_seg_postprocess(scores, (512, 683), 480, 640)
    if feature == "DatasetMapperTTA":
        sample = {"image": torch.randint(256, (3, 480, 640), dtype=torch.uint8), "height": 480, "width": 640}
        mapper = tta.DatasetMapperTTA([400 + 800 * step // scale for step in range(scale)], 4000, True)
        return lambda: mapper(sample)
    if feature == "EventStorage":

        def record() -> None:
            storage = events.EventStorage()
            for step in range(200 * scale):
                storage.put_scalars(a=1.0, b=2.0, c=3.0, d=4.0)
                if step % 20 == 0:
                    storage.latest_with_smoothing_hint()
                storage.step()

        return record
    corners, sides = torch.rand(10 * scale, 2) * 800, 8 + torch.rand(10 * scale, 2) * 200
    fields = {"scores": torch.rand(10 * scale), "pred_classes": torch.randint(80, (10 * scale,))}
    if feature == "detector_postprocess masks":
        fields["pred_masks"] = torch.rand(10 * scale, 1, 28, 28)

    def call() -> None:
        # New boxes each time, since Detectron2 scales them in place.
        boxes = structures.Boxes(torch.cat([corners, corners + sides], 1))
        post.detector_postprocess(structures.Instances((800, 1067), pred_boxes=boxes, **fields), 480, 640)

    return call


if __name__ == "__main__":
    print(json.dumps({"seconds": best_time(prepare(sys.argv[1], sys.argv[2], int(sys.argv[3]))).seconds}))
