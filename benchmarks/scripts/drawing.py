"""Draw photographs of coco_2017_val_100 and their labels with either library's Visualizer."""

import tempfile
from functools import cache
from importlib import import_module

import numpy as np
import torch
from PIL import Image
from pycocotools.coco import COCO

from benchmarks.harness import DATASETS
from benchmarks.stopwatch import Call

PLACES = slice(41, 43)


@cache
def _scenes(kind: str, factor: float) -> list[dict]:
    """Images and their labels, `factor` times as wide and as high."""
    coco, scenes = COCO(DATASETS / f"coco/annotations/{kind}_val2017_100.json"), []
    for image_id in sorted(coco.imgToAnns)[PLACES]:
        image = Image.open(DATASETS / "coco/val2017" / coco.imgs[image_id]["file_name"]).convert("RGB")
        size = (round(image.width * factor), round(image.height * factor))
        objects = [a for a in coco.imgToAnns[image_id] if not a["iscrowd"]]
        poses = np.array([a.get("keypoints", []) for a in objects]).reshape(len(objects), -1, 3)
        scenes.append(
            {
                "image": np.array(image.resize(size)),
                "boxes": np.array([a["bbox"] for a in objects]) * factor,
                "classes": np.array([sorted(coco.cats).index(a["category_id"]) for a in objects]),
                "masks": np.array(
                    [Image.fromarray(coco.annToMask(a)).resize(size, 0) for a in objects], bool
                ),
                "polygons": [[[v * factor for v in part] for part in a["segmentation"]] for a in objects],
                "keypoints": poses * factor,
            }
        )
    return scenes


def _steps(kind: str, scene: dict, structures) -> list[tuple]:
    """The Visualizer's methods that draw `kind`, each with its arguments."""
    boxes, classes, masks = scene["boxes"], scene["classes"], scene["masks"]
    if kind == "dataset dict":
        rows = zip(boxes.tolist(), classes.tolist(), scene["polygons"], strict=True)
        mode = structures.BoxMode.XYWH_ABS
        objects = [{"bbox": b, "bbox_mode": mode, "category_id": c, "segmentation": p} for b, c, p in rows]
        return [("draw_dataset_dict", {"annotations": objects})]
    if kind == "lines and text":
        steps = []
        for (x, y, w, h), polygons in zip(boxes.tolist(), scene["polygons"], strict=True):
            steps += [("draw_box", (x, y, x + w, y + h)), ("draw_line", [x, x + w], [y, y + h], "r")]
            steps += [("draw_circle", (x, y), "b"), ("draw_text", f"at {x:.0f}", (x, y))]
            steps += [("draw_polygon", np.reshape(polygons[0], (-1, 2)), "g")]
        return steps
    if kind == "binary mask":
        return [("draw_binary_mask", masks.any(0), "b")]
    if kind in ("semantic", "panoptic"):
        ids = np.zeros(masks.shape[1:], np.int32)
        for number, mask in enumerate(masks, 1):
            ids[mask] = number
        if kind == "semantic":
            return [("draw_sem_seg", torch.from_numpy(np.r_[0, classes % 53 + 1][ids]))]
        segments = [{"id": i, "category_id": int(c), "isthing": i > 0} for i, c in enumerate([1, *classes])]
        return [("draw_panoptic_seg", torch.from_numpy(ids), segments)]
    if kind == "100 boxes":
        boxes = np.resize(boxes, (100, 4)) * np.random.default_rng(0).uniform(0.7, 1.1, (100, 4))
        classes = np.resize(classes, 100)
    found = structures.Instances(
        masks.shape[1:], scores=torch.rand(len(boxes)), pred_classes=torch.tensor(classes)
    )
    if kind == "rotated boxes":
        turned = np.c_[boxes[:, :2] + boxes[:, 2:] / 2, boxes[:, 2:], np.linspace(-80, 80, len(boxes))]
        found.pred_boxes = structures.RotatedBoxes(turned)
    else:
        found.pred_boxes = structures.Boxes(np.c_[boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])
    if kind.startswith("masks"):
        found.pred_masks = torch.from_numpy(masks)
    if kind == "keypoints":
        found.pred_keypoints = torch.from_numpy(scene["keypoints"])
    return [("draw_instance_predictions", found)]


def draw(library: str, factor: float, kind: str, video: bool) -> Call:
    """In a video each image is two frames, so that objects are followed."""
    module, poses = import_module(f"{library}.utils.visualizer"), kind == "keypoints"
    name = "keypoints_coco_2017_val_100" if poses else "coco_2017_val_100_panoptic_separated"
    metadata, structures = (
        import_module(f"{library}.data").MetadataCatalog.get(name),
        import_module(f"{library}.structures"),
    )
    mode, folder = module.ColorMode(2 * (kind == "masks on grey")), tempfile.TemporaryDirectory()
    torch.manual_seed(0)
    scenes = _scenes("person_keypoints" if poses else "instances", factor)
    jobs = [(scene["image"], _steps(kind, scene, structures)) for scene in scenes]
    # Labels that an earlier call rendered would be a gift that real use does not get.
    forget = (
        import_module("toolkit.visualization.fonts").render_text.cache_clear if library == "toolkit" else int
    )

    def images() -> None:
        forget()
        for image, steps in jobs:
            visualizer = module.Visualizer(image, metadata, instance_mode=mode)
            for method, *arguments in steps:
                output = getattr(visualizer, method)(*arguments)
            output.save(f"{folder.name}/picture.jpg") if kind == "boxes to a JPEG" else output.get_image()

    def frames() -> None:
        forget()
        visualizer = import_module(f"{library}.utils.video_visualizer").VideoVisualizer(metadata)
        for image, [(method, *arguments)] in jobs:
            for _ in range(2):
                draws = getattr(visualizer, method.replace("panoptic_seg", "panoptic_seg_predictions"))
                draws(image, *arguments).get_image()

    return frames if video else images


def soft_mask(library: str, factor: float) -> Call:
    """Detectron2 0.6 has no such method, so the baseline blends with NumPy."""
    from toolkit.visualization import Visualizer

    jobs = [(scene["image"], scene["masks"].mean(0, np.float32)) for scene in _scenes("instances", factor)]
    if library == "toolkit":
        return lambda: [
            Visualizer(image).draw_soft_mask(mask, "r", alpha=1).get_image() for image, mask in jobs
        ]
    red = np.float32([255, 0, 0])
    return lambda: [(image + mask[..., None] * (red - image)).astype(np.uint8) for image, mask in jobs]


def outlines(library: str, factor: float, source: str) -> Call:
    """From "masks" to polygons, or from "polygons" to masks, and the box of each."""
    kind, scenes = import_module(f"{library}.utils.visualizer").GenericMask, _scenes("instances", factor)

    def call() -> None:
        for scene in scenes:
            for given in scene[source]:
                mask = kind(given, *scene["image"].shape[:2])
                _ = mask.polygons, mask.mask, mask.bbox()

    return call
