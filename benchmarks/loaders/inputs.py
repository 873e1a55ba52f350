"""Real photographs with their annotations, under as many names and at as many pixels as a case needs."""

import itertools
import json
import shutil
from collections import defaultdict
from pathlib import Path

from benchmarks.harness import CACHE, DATASETS, Unavailable
from toolkit.io.storage import atomic_write

# An annotation file and its image folder.
Files = tuple[Path, Path]
DISTINCT = 3000


def sample(name: str = "coco/annotations/instances_val2017_100.json", folder: str = "coco/val2017") -> Files:
    """Files among the datasets. By default, 100 images of COCO's val2017."""
    if not (DATASETS / name).exists():
        raise Unavailable(f"set TOOLKIT_DATASETS to a folder with {name}")
    return DATASETS / name, DATASETS / folder


def photographs(size: str) -> Files:
    """48 of train2017 (small), 3,000 files (large), or 100 with ten times the pixels (tenfold)."""
    if size == "small":
        return sample("coco/annotations/instances_train2017.json", "coco/train2017")
    return enlarged(sample()) if size == "tenfold" else renamed(sample())


def renamed(files: Files, count: int = DISTINCT) -> Files:
    """The images copied in turn until there are `count` files, so that no small cache holds them all."""
    json_file, image_root = files
    folder = CACHE / f"loading/{image_root.name}-{count}"
    if not (made := folder / json_file.name).exists():
        folder.mkdir(parents=True, exist_ok=True)
        coco, objects = json.loads(json_file.read_bytes()), defaultdict(list)
        for each in coco["annotations"]:
            objects[each["image_id"]].append(each)
        originals, coco["images"], coco["annotations"] = coco["images"], [], []
        for number, image in enumerate(itertools.islice(itertools.cycle(originals), count)):
            name = f"{number // len(originals)}-{image['file_name']}"
            if not (folder / name).exists():
                shutil.copyfile(image_root / image["file_name"], folder / name)
            coco["images"].append(image | {"id": number + 1, "file_name": name})
            for each in objects[image["id"]]:
                coco["annotations"].append(
                    each | {"id": len(coco["annotations"]) + 1, "image_id": number + 1}
                )
        with atomic_write(made, "w") as file:
            json.dump(coco, file)
    return made, folder


def enlarged(files: Files, scale: float = 10**0.5, quality: int = 90) -> Files:
    """The images and their objects, `scale` times as wide and as high. Crowds are left out."""
    from PIL import Image

    json_file, image_root = files
    folder = CACHE / f"loading/enlarged-{scale:.2f}-{quality}"
    if not (folder / "instances.json").exists():
        coco = json.loads(json_file.read_bytes())
        for image in coco["images"]:
            image["width"], image["height"] = round(image["width"] * scale), round(image["height"] * scale)
            with Image.open(image_root / image["file_name"]) as small:
                large = small.resize((image["width"], image["height"]))
            with atomic_write(folder / image["file_name"]) as file:
                large.save(file, "JPEG", quality=quality)
        coco["annotations"] = [each for each in coco["annotations"] if not each["iscrowd"]]
        for each in coco["annotations"]:
            each["bbox"] = [value * scale for value in each["bbox"]]
            each["segmentation"] = [[value * scale for value in part] for part in each["segmentation"]]
        with atomic_write(folder / "instances.json", "w") as file:
            json.dump(coco, file)
    return folder / "instances.json", folder
