"""Time a library's Visualizer: `python -m benchmarks.scripts.drawing LIBRARY KIND ENLARGEMENT`.

Each image of coco_2017_val_100 is drawn once, so no label is in a cache that real use would not have filled.
"""

import importlib
import json
import sys
import time

import numpy as np
import torch
from PIL import Image
from pycocotools.coco import COCO

from benchmarks.harness import DATASETS

IMAGES = 8


def scene(coco: COCO, image_id: int, factor: float) -> dict:
    """One image and its labels, `factor` times as wide and as high."""
    image = Image.open(DATASETS / "coco/val2017" / coco.imgs[image_id]["file_name"]).convert("RGB")
    size = (round(image.width * factor), round(image.height * factor))
    objects = [a for a in coco.imgToAnns[image_id] if not a["iscrowd"]]
    return {
        "image": np.array(image.resize(size)),
        "boxes": np.array([a["bbox"] for a in objects]) * factor,
        "classes": np.array([sorted(coco.cats).index(a["category_id"]) for a in objects]),
        "masks": np.array([Image.fromarray(coco.annToMask(a)).resize(size, 0) for a in objects], bool),
        "polygons": [[[v * factor for v in part] for part in a["segmentation"]] for a in objects],
        "keypoints": np.array([a.get("keypoints", []) for a in objects]).reshape(len(objects), -1, 3)
        * factor,
    }


def call(kind: str, scene: dict, library: str) -> tuple[str, tuple]:
    """The Visualizer method that draws `kind`, and its arguments."""
    structures = importlib.import_module(f"{library}.structures")
    boxes, classes, masks = scene["boxes"], scene["classes"], scene["masks"]
    if kind == "dataset dict":
        rows = zip(boxes.tolist(), classes.tolist(), scene["polygons"], strict=True)
        mode = structures.BoxMode.XYWH_ABS
        objects = [{"bbox": b, "bbox_mode": mode, "category_id": c, "segmentation": p} for b, c, p in rows]
        return "draw_dataset_dict", ({"annotations": objects},)
    ids = (masks * np.arange(1, len(masks) + 1, dtype=np.int32)[:, None, None]).max(0)
    if kind == "semantic":
        return "draw_sem_seg", (torch.from_numpy(np.r_[0, classes % 53 + 1][ids]),)
    if kind == "panoptic":
        segments = [{"id": i, "category_id": int(c), "isthing": i > 0} for i, c in enumerate([1, *classes])]
        return "draw_panoptic_seg", (torch.from_numpy(ids), segments)
    if kind == "100 boxes":
        boxes = np.resize(boxes, (100, 4)) * np.random.default_rng(0).uniform(0.7, 1.1, (100, 4))
        classes = np.resize(classes, 100)
    found = structures.Instances(ids.shape, scores=torch.rand(len(boxes)), pred_classes=torch.tensor(classes))
    if kind == "rotated boxes":
        angles = np.linspace(-80, 80, len(boxes))
        found.pred_boxes = structures.RotatedBoxes(
            np.c_[boxes[:, :2] + boxes[:, 2:] / 2, boxes[:, 2:], angles]
        )
    else:
        found.pred_boxes = structures.Boxes(np.c_[boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])
    if kind == "masks":
        found.pred_masks = torch.from_numpy(masks)
    if kind == "keypoints":
        found.pred_keypoints = torch.from_numpy(scene["keypoints"])
    return "draw_instance_predictions", (found,)


def main(library: str, kind: str, factor: str) -> None:
    visualizer = importlib.import_module(f"{library}.utils.visualizer").Visualizer
    catalog = importlib.import_module(f"{library}.data").MetadataCatalog
    poses = kind == "keypoints"
    metadata = catalog.get("keypoints_coco_2017_val_100" if poses else "coco_2017_val_100_panoptic_separated")
    coco = COCO(
        DATASETS / f"coco/annotations/{'person_keypoints' if poses else 'instances'}_val2017_100.json"
    )
    times = []
    for image_id in sorted(coco.imgToAnns)[: IMAGES + 1]:
        drawn = scene(coco, image_id, float(factor))
        method, arguments = call(kind, drawn, library)
        start = time.perf_counter()
        getattr(visualizer(drawn["image"], metadata), method)(*arguments).get_image()
        times.append(time.perf_counter() - start)
    # The first image pays for finding and opening fonts.
    print(json.dumps({"seconds": sum(times[1:]) / IMAGES, "first": times[0]}))


if __name__ == "__main__":
    torch.manual_seed(0)
    main(*sys.argv[1:])
