"""The zoo's recipes in other libraries, from the file that `zoo.description` gives.

All give a CHW image, boxes, classes and, where the recipe has them, polygons, keypoints and int64 labels.
torchvision and albumentations are spared some work: their images stay channels-last in memory, and polygons
move as points, unclipped. That is much quicker than the dense masks of their examples.
"""

import json
import random
from pathlib import Path

import numpy as np
import torch

from benchmarks.loaders.pipelines import drawn_size

XYWH_ABS = 1


def _read(file):
    return json.loads(Path(file).read_bytes())


def detectron2(file):
    from detectron2 import data
    from detectron2.structures import BoxMode

    def build(workers):
        recipe = _read(file)
        for record in recipe["records"]:
            for each in record.get("annotations", ()):
                each["bbox_mode"] = BoxMode(each["bbox_mode"])
        # Release 0.6 lacks this argument.
        recipe["augmentations"].get("FixedSizeCrop", {}).pop("seg_pad_value", None)
        steps = [getattr(data.transforms, name)(**each) for name, each in recipe["augmentations"].items()]
        mapper = data.DatasetMapper(**recipe["mapper"], augmentations=steps)
        return data.build_detection_train_loader(
            recipe["records"], mapper=mapper, total_batch_size=recipe["batch_size"], num_workers=workers
        )

    return build


class Recipe(torch.utils.data.Dataset):
    """Annotations as arrays, made once. A subclass reads and moves them in `transformed`."""

    def __init__(self, file):
        recipe = _read(file)
        self.steps, self.mapper, self.batch_size = (
            recipe[key] for key in ("augmentations", "mapper", "batch_size")
        )
        self.crop = self.steps.get("FixedSizeCrop", {}).get("crop_size")
        self.records = [self.as_arrays(record) for record in recipe["records"]]

    def as_arrays(self, record):
        objects = [each for each in record.pop("annotations", ()) if not each.get("iscrowd")]
        if not objects:
            return record
        boxes = np.array([each["bbox"] for each in objects], np.float32)
        if objects[0]["bbox_mode"] == XYWH_ABS:
            boxes[:, 2:] += boxes[:, :2]
        record |= {"boxes": boxes, "classes": np.array([each["category_id"] for each in objects])}
        if self.mapper.get("use_keypoint"):
            keypoints = np.array([each["keypoints"] for each in objects], np.float32).reshape(-1, 3)
            record |= {"points": keypoints[:, :2].copy(), "visible": keypoints[:, 2].copy()}
        elif self.mapper["use_instance_mask"]:
            parts = [part for each in objects for part in each["segmentation"]]
            record["points"] = np.concatenate(parts, dtype=np.float32).reshape(-1, 2)
            record["lengths"] = [[len(part) for part in each["segmentation"]] for each in objects]
        return record

    def drawn_size(self, height, width):
        if jitter := self.steps.get("ResizeScale"):
            fit = min(jitter["target_height"] / height, jitter["target_width"] / width)
            scale = fit * random.uniform(jitter["min_scale"], jitter["max_scale"])
            return round(height * scale), round(width * scale)
        step = self.steps["ResizeShortestEdge"]
        edges = step["short_edge_length"]
        return drawn_size(
            height, width, range(*edges) if step["sample_style"] == "range" else edges, step["max_size"]
        )

    def __len__(self):
        return 100 * len(self.records)

    def __getitem__(self, index):
        record, flip = self.records[index % len(self.records)], random.random() < 0.5
        sample = self.transformed(record, flip)
        if "sem_seg" in sample:
            sample["sem_seg"] = sample["sem_seg"].long()
        if "visible" in record:
            keypoints = np.column_stack([sample.pop("points"), record["visible"]]).reshape(
                len(record["boxes"]), -1, 3
            )
            sample["keypoints"] = keypoints[:, self.mapper["keypoint_hflip_indices"]] if flip else keypoints
        return {"lengths": record.get("lengths"), **sample}

    def loader(self, workers):
        return torch.utils.data.DataLoader(
            self, self.batch_size, shuffle=True, num_workers=workers, collate_fn=list
        )


def torchvision(file):
    from torchvision import tv_tensors
    from torchvision.io import decode_image
    from torchvision.transforms import v2

    class Dataset(Recipe):
        def transformed(self, record, flip):
            image = tv_tensors.Image(decode_image(record["file_name"], mode="RGB"))
            sample, size = {"image": image}, image.shape[-2:]
            if "boxes" in record:
                sample["boxes"] = tv_tensors.BoundingBoxes(record["boxes"], format="XYXY", canvas_size=size)
            if "points" in record:
                sample["points"] = tv_tensors.KeyPoints(record["points"], canvas_size=size)
            if "sem_seg_file_name" in record:
                sample["sem_seg"] = tv_tensors.Mask(decode_image(record["sem_seg_file_name"]))
            steps = [v2.Resize(self.drawn_size(*size))]
            if self.crop:
                steps.append(
                    v2.RandomCrop(self.crop, pad_if_needed=True, fill={tv_tensors.Mask: 255, "others": 128})
                )
            sample = v2.Compose(steps + [v2.RandomHorizontalFlip(1)] * flip)(sample)
            # Each tensor would take a shared file of its own, so the small ones travel as arrays.
            small = {key: sample[key].numpy() for key in ("boxes", "points") if key in sample}
            return sample | small | {"classes": record.get("classes")}

    return lambda workers: Dataset(file).loader(workers)


def albumentations(file):
    import os

    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
    import albumentations as A
    import cv2

    cv2.setNumThreads(0)

    class Dataset(Recipe):
        def __init__(self, file):
            super().__init__(file)
            # Building a pipeline is slow, so each sample sets the size and the flip of this one.
            self.resize, self.flip = A.Resize(1, 1), A.HorizontalFlip()
            crops = (
                [A.RandomCrop(*self.crop, pad_if_needed=True, fill=128, fill_mask=255)] if self.crop else []
            )
            self.pipeline = A.Compose(
                [self.resize, *crops, self.flip, A.ToTensorV2()],
                bbox_params=A.BboxParams("pascal_voc", clip=True, filter_invalid_bboxes=True),
                keypoint_params=A.KeypointParams("xy", remove_invisible=False),
            )

        def transformed(self, record, flip):
            inputs = {"image": cv2.imread(record["file_name"])}
            if "boxes" in record:
                inputs["bboxes"] = np.column_stack([record["boxes"], record["classes"]])
            if "points" in record:
                inputs["keypoints"] = record["points"]
            if "sem_seg_file_name" in record:
                inputs["mask"] = cv2.imread(record["sem_seg_file_name"], cv2.IMREAD_UNCHANGED)
            self.resize.height, self.resize.width = self.drawn_size(*inputs["image"].shape[:2])
            self.flip.p = float(flip)
            names = {"mask": "sem_seg", "keypoints": "points"}
            return {names.get(key, key): value for key, value in self.pipeline(**inputs).items()}

    return lambda workers: Dataset(file).loader(workers)
