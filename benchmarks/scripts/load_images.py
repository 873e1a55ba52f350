"""Loaders of a COCO file. Run with `LIBRARY JSON IMAGE_ROOT WORKERS`, it times the first batch of one.

toolkit and Detectron2 run the same code here, apart from the name of the package.
"""

import copy
import importlib
import json
import sys
import time

import numpy as np
import torch

from benchmarks.loaders.pipelines import BATCH_SIZE, SHORT_EDGES
from benchmarks.stopwatch import resident_mb


def own_mapper(T, utils, augmentations):
    """A mapper as research projects write one."""

    def mapper(record):
        record = copy.deepcopy(record)
        image = utils.read_image(record["file_name"], format="BGR")
        utils.check_image_size(record, image)
        image, transforms = T.apply_transform_gens(augmentations, image)
        shape = image.shape[:2]
        record["image"] = torch.as_tensor(np.ascontiguousarray(image.transpose(2, 0, 1)))
        annotations = [
            utils.transform_instance_annotations(annotation, transforms, shape)
            for annotation in record.pop("annotations")
            if annotation.get("iscrowd", 0) == 0
        ]
        record["instances"] = utils.filter_empty_instances(utils.annotations_to_instances(annotations, shape))
        return record

    return mapper


def detectron2_style(library, recipe, json_file, image_root, image_cache=None):
    """A function from a number of workers to a loader. The annotation file is read when it is called."""
    data = importlib.import_module(f"{library}.data")
    T, utils = data.transforms, data.detection_utils
    data.datasets.register_coco_instances("benchmark", {}, json_file, image_root)
    augmentations = [T.ResizeShortestEdge(SHORT_EDGES, 1333, "choice"), T.RandomFlip()]
    if recipe == "jitter":
        augmentations = [T.ResizeScale(0.1, 2.0, 1024, 1024), T.FixedSizeCrop((1024, 1024)), T.RandomFlip()]
    elif recipe == "test":
        augmentations = [T.ResizeShortestEdge(800, 1333)]
    mapper = data.DatasetMapper(
        recipe != "test",
        augmentations=augmentations,
        image_format="BGR",
        use_instance_mask=True,
        instance_mask_format="bitmask" if recipe == "bitmask" else "polygon",
    )
    if recipe == "own":
        mapper = own_mapper(T, utils, augmentations)
    options = {"image_cache": image_cache} if image_cache else {}

    def build(workers):
        records = data.get_detection_dataset_dicts("benchmark", filter_empty=recipe != "test")
        if recipe == "test":
            return data.build_detection_test_loader(
                records * (20_000 // len(records)), mapper=mapper, num_workers=workers
            )
        return data.build_detection_train_loader(
            records, mapper=mapper, total_batch_size=BATCH_SIZE, num_workers=workers, **options
        )

    return build


def torchvision_style(json_file, image_root):
    """The standard recipe with boxes only, on torchvision's fastest path."""
    from torchvision import tv_tensors
    from torchvision.io import decode_image
    from torchvision.transforms import v2

    with open(json_file) as file:
        coco = json.load(file)
    objects = {}
    for annotation in coco["annotations"]:
        if not annotation["iscrowd"]:
            x, y, width, height = annotation["bbox"]
            row = [x, y, x + width, y + height, annotation["category_id"]]
            objects.setdefault(annotation["image_id"], []).append(row)
    images = [image for image in coco["images"] if image["id"] in objects]
    transform = v2.Compose([v2.RandomShortestSize(SHORT_EDGES, 1333), v2.RandomHorizontalFlip()])

    class Images(torch.utils.data.Dataset):
        def __len__(self):
            return 1000 * len(images)

        def __getitem__(self, index):
            record = images[index % len(images)]
            image = tv_tensors.Image(decode_image(f"{image_root}/{record['file_name']}", mode="RGB"))
            rows = torch.tensor(objects[record["id"]])
            boxes = tv_tensors.BoundingBoxes(rows[:, :4], format="XYXY", canvas_size=image.shape[-2:])
            return transform(image, {"boxes": boxes, "labels": rows[:, 4].long()})

    return lambda workers: torch.utils.data.DataLoader(
        Images(), BATCH_SIZE, shuffle=True, num_workers=workers, collate_fn=list
    )


def start_up(build, workers):
    """From the file to the first batch, and the most memory that this process took above its idle size."""
    idle, start = resident_mb("VmRSS"), time.perf_counter()
    batches = iter(build(workers))
    next(batches)
    return {"seconds": time.perf_counter() - start, "mb": resident_mb("VmHWM") - idle}


if __name__ == "__main__":
    library, json_file, image_root, workers = sys.argv[1:]
    print(json.dumps(start_up(detectron2_style(library, "standard", json_file, image_root), int(workers))))
