"""Time one library's loader on a COCO file: `LIBRARY RECIPE JSON IMAGE_ROOT WORKERS...`.

toolkit and Detectron2 run the same code here, apart from the name of the package.
"""

import copy
import importlib
import itertools
import json
import multiprocessing
import sys
import time

import numpy as np
import torch

from benchmarks.stopwatch import resident_mb

SHORT_EDGES = (640, 672, 704, 736, 768, 800)
BATCH_SIZE = 16
WARM_UP, SECONDS = 0.7, 1.5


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


def detectron2_style(library, recipe, json_file, image_root):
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

    def build(workers):
        records = data.get_detection_dataset_dicts("benchmark", filter_empty=recipe != "test")
        if recipe == "test":
            return data.build_detection_test_loader(records * 200, mapper=mapper, num_workers=workers)
        return data.build_detection_train_loader(
            records, mapper=mapper, total_batch_size=BATCH_SIZE, num_workers=workers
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


def throughput(build, workers):
    """Wall time and this process's CPU time for one image, once the workers are in their stride."""
    idle, batches = shared_out_mb(), iter(build(workers))
    # Workers deliver in bursts, so count whole rounds.
    per_round = max(workers, 1) * BATCH_SIZE // len(next(batches))
    for _ in itertools.islice(batches, per_round - 1):
        pass

    def images_within(seconds):
        count, end = 0, time.perf_counter() + seconds
        while time.perf_counter() < end:
            count += sum(len(batch) for batch in itertools.islice(batches, per_round))
        return count

    images_within(WARM_UP)
    start, cpu_start = time.perf_counter(), time.process_time()
    count = images_within(SECONDS)
    seconds, cpu = time.perf_counter() - start, time.process_time() - cpu_start
    return {"seconds": seconds / count, "consumer_seconds": cpu / count, "mb": shared_out_mb() - idle}


def shared_out_mb():
    """The memory of this process and its workers, counting each shared page once."""
    processes = [multiprocessing.current_process(), *multiprocessing.active_children()]
    return sum(resident_mb("Pss", f"{process.pid}/smaps_rollup") for process in processes)


def start_up(build, workers):
    """From the file to the first batch, and the most memory that this process took above its idle size."""
    idle, start = resident_mb("VmRSS"), time.perf_counter()
    batches = iter(build(workers))
    next(batches)
    return {"seconds": time.perf_counter() - start, "mb": resident_mb("VmHWM") - idle}


def main(library, recipe, json_file, image_root, *worker_counts):
    np.random.seed(0)
    if library == "torchvision":
        build = torchvision_style(json_file, image_root)
    else:
        build = detectron2_style(library, recipe, json_file, image_root)
    counts = [int(count) for count in worker_counts]
    if recipe == "start":
        report = start_up(build, counts[0])
    else:
        report = min((throughput(build, count) for count in counts), key=lambda r: r["seconds"])
    print(json.dumps(report))


if __name__ == "__main__":
    main(*sys.argv[1:])
