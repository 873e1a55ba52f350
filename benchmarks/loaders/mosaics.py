"""The zoo's mosaic recipes and Ultralytics' datasets, on the same files."""

import json
from collections import defaultdict
from pathlib import Path

from benchmarks.harness import CACHE
from toolkit.io.storage import atomic_write

# For each of the zoo's recipes, where Ultralytics departs from its defaults.
SETTINGS = {"coco_mosaic": {}, "coco_mosaic_mixup": {"task": "segment", "mixup": 0.15, "copy_paste": 0.3}}


def toolkit(config, json_file, image_root, batch_size, mask_format="polygon"):
    from toolkit import model_zoo
    from toolkit.config import instantiate
    from toolkit.data.datasets import register_coco_instances

    register_coco_instances("benchmark", {}, json_file, image_root)
    train = model_zoo.get_config(f"common/data/{config}.py").dataloader.train
    train.dataset.names, train.total_batch_size = "benchmark", batch_size
    train.mapper.instance_mask_format = mask_format

    def build(workers):
        train.num_workers = workers
        return instantiate(train)

    return build


def yolo_copy(json_file: Path, image_root: Path, task: str) -> Path:
    """A folder of links to the images that have objects, beside their labels. An object keeps one polygon."""
    folder = CACHE / f"loading/yolo-{task}-{image_root.name}"
    if not (done := folder / "done").exists():
        coco, lines = json.loads(json_file.read_bytes()), defaultdict(list)
        classes = {each["id"]: number for number, each in enumerate(coco["categories"])}
        images = {each["id"]: each for each in coco["images"]}
        for each in coco["annotations"]:
            if not each["iscrowd"]:
                image, (x, y, w, h) = images[each["image_id"]], each["bbox"]
                xy = max(each["segmentation"], key=len) if task == "segment" else [x + w / 2, y + h / 2, w, h]
                shares = (value / image["height" if i % 2 else "width"] for i, value in enumerate(xy))
                lines[image["file_name"]].append(" ".join(map(str, (classes[each["category_id"]], *shares))))
        for part in ("images", "labels"):
            (folder / part).mkdir(parents=True, exist_ok=True)
        for name, objects in lines.items():
            (folder / "images" / name).unlink(missing_ok=True)
            (folder / "images" / name).symlink_to(image_root / name)
            (folder / "labels" / name).with_suffix(".txt").write_text("\n".join(objects))
        with atomic_write(done, "w"):
            pass
    return folder / "images"


def ultralytics_dataset(config, images, batch_size):
    from ultralytics.cfg import get_cfg
    from ultralytics.data import build_yolo_dataset

    data = {"names": dict(enumerate(map(str, range(80)))), "nc": 80, "channels": 3}
    return build_yolo_dataset(get_cfg(overrides=SETTINGS[config]), str(images), batch_size, data)


def ultralytics(config, images, batch_size):
    """Its dataset in torch's loader, as its own would run no more workers than there are cores."""
    import torch

    dataset = ultralytics_dataset(config, images, batch_size)

    def build(workers):
        order = torch.utils.data.RandomSampler(dataset, num_samples=1 << 30)
        loader = torch.utils.data.DataLoader(
            dataset,
            batch_size,
            sampler=order,
            num_workers=workers,
            collate_fn=dataset.collate_fn,
            prefetch_factor=4,
        )
        return (batch["img"] for batch in loader)

    return build
