"""The datasets of the zoo's recipes in their own layouts, made from real photographs.

Each has the real dataset's image sizes, compression and numbers of objects. Its files are links to a few.
"""

import itertools
import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.datasets import SEED, cached, outline
from benchmarks.label_scenes import save, scene
from benchmarks.loaders.inputs import DISTINCT, sample
from benchmarks.workloads import write_voc

# An entry of "images", its annotations, and the file with its pixels.
Original = tuple[dict, list[dict], Path]
STREETS = 300


def _originals(name: str = "coco/annotations/instances_val2017_100.json") -> tuple[list[Original], list]:
    """The images of a sample file, and its categories."""
    json_file, image_root = sample(name)
    coco, objects = json.loads(json_file.read_bytes()), defaultdict(list)
    for each in coco["annotations"]:
        objects[each["image_id"]].append(each)
    found = [(image, objects[image["id"]], image_root / image["file_name"]) for image in coco["images"]]
    return found, coco["categories"]


def _link(original: Path, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    os.link(original, path)


def _repeated(originals: list[Original], image_root: Path, categories: list) -> dict:
    """A COCO document with `DISTINCT` images, whose files are in `image_root`."""
    images, annotations = [], []
    for key, (image, objects, file) in zip(range(1, DISTINCT + 1), itertools.cycle(originals)):
        _link(file, image_root / (name := f"{key}.jpg"))
        images.append(
            image
            | {
                "id": key,
                "file_name": name,
                "coco_url": f"http://images.cocodataset.org/{image_root.name}/{name}",
            }
        )
        annotations += [each | {"image_id": key, "id": 1000 * key + n} for n, each in enumerate(objects)]
    return {"images": images, "annotations": annotations, "categories": categories}


def _write(path: Path, document: dict) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document))


def _copied(folder: Path, originals: list[Original]) -> list[Original]:
    """With their files in `folder`, since a link cannot lead to another disk."""
    for _, _, file in originals:
        (folder / f".{file.name}").write_bytes(file.read_bytes())
    return [(image, objects, folder / f".{file.name}") for image, objects, file in originals]


def _resaved(folder: Path, size_of: Callable[[dict], tuple[int, int]], quality: int) -> Iterator[Original]:
    """COCO's photographs and boxes at the width and height `size_of(image)`."""
    for image, objects, file in _originals()[0]:
        width, height = size_of(image)
        Image.open(file).resize((width, height)).save(folder / f".{file.name}", quality=quality)
        scale = np.array([width / image["width"], height / image["height"]] * 2)
        moved = [each | {"bbox": (each["bbox"] * scale).tolist()} for each in objects]
        yield image | {"width": width, "height": height}, moved, folder / f".{file.name}"


def _label_maps(folder: Path, originals: list[Original], classes: int, target: Path) -> None:
    """A map of 12 regions for each image that `_repeated` lists."""
    rng = np.random.default_rng(SEED)
    for n, (image, _, _) in enumerate(originals):
        regions = scene(rng, (image["height"], image["width"]), 12)[0]
        save(folder / f".{n}.png", rng.integers(classes, size=13).astype(np.uint8)[regions])
    for n in range(DISTINCT):
        _link(folder / f".{n % len(originals)}.png", target / f"{n + 1}.png")


@cached
def zoo_coco(folder: Path) -> None:
    """Real instances, and generated maps of stuff."""
    originals, categories = _originals()
    document = _repeated(_copied(folder, originals), folder / "coco/train2017", categories)
    _write(folder / "coco/annotations/instances_train2017.json", document)
    _label_maps(folder, originals, 54, folder / "coco/panoptic_stuff_train2017")


@cached
def zoo_people(folder: Path) -> None:
    originals, categories = _originals("coco/annotations/person_keypoints_val2017_100.json")
    shown = [each for each in originals if any(person["num_keypoints"] for person in each[1])]
    document = _repeated(_copied(folder, shown), folder / "coco/train2017", categories)
    _write(folder / "coco/annotations/person_keypoints_train2017.json", document)


@cached
def zoo_lvis(folder: Path) -> None:
    """Real outlines. Each image is a photograph of COCO that has its size."""
    from toolkit.data.datasets.lvis_v1_categories import LVIS_CATEGORIES

    file_of = {(image["width"], image["height"]): file for image, _, file in _originals()[0]}
    originals = [
        (
            image,
            [each | {"category_id": min(each["category_id"], len(LVIS_CATEGORIES))} for each in objects],
            file,
        )
        for image, objects, _ in _originals("lvis/lvis_val_100.json")[0]
        if (file := file_of.get((image["width"], image["height"])))
    ]
    document = _repeated(_copied(folder, originals), folder / "coco/train2017", list(LVIS_CATEGORIES))
    _write(folder / "lvis/lvis_v1_train.json", document)


@cached
def zoo_voc(folder: Path) -> None:
    """Images with a long edge of 500. Both years have the same."""
    from toolkit.data.datasets.pascal_voc import CLASS_NAMES

    def size_of(image: dict) -> tuple[int, int]:
        scale = 500 / max(image["width"], image["height"])
        return round(image["width"] * scale), round(image["height"] * scale)

    # VOC has 2.4 objects an image.
    originals = [(image, objects[:3], file) for image, objects, file in _resaved(folder, size_of, 95)]
    categories = [{"id": key, "name": CLASS_NAMES[key % len(CLASS_NAMES)]} for key in range(100)]
    write_voc(root := folder / "VOC2007", _repeated(originals, root / "JPEGImages", categories))
    (root / "ImageSets/Main/val.txt").rename(root / "ImageSets/Main/trainval.txt")
    (folder / "VOC2012").symlink_to(root.name)


@cached
def zoo_ade20k(folder: Path) -> None:
    """Most images have a short edge of 512, and the others are 256 x 256."""

    def size_of(image: dict) -> tuple[int, int]:
        scale = 512 / min(image["width"], image["height"])
        return (
            (round(image["width"] * scale), round(image["height"] * scale)) if image["id"] % 4 else (256, 256)
        )

    originals, root = list(_resaved(folder, size_of, 75)), folder / "ADEChallengeData2016"
    _repeated(originals, root / "images/training", [])
    _label_maps(folder, originals, 150, root / "annotations_detectron2/training")


@cached
def zoo_cityscapes(folder: Path) -> None:
    """PNG files of 2048 x 1024 and a good 2 MB, with 18 people and vehicles each."""
    rng, files, distinct = np.random.default_rng(SEED), [each[2] for each in _originals()[0]], 10
    for n in range(distinct):
        halves = [Image.open(file).convert("RGB").resize((1024, 1024)) for file in files[2 * n : 2 * n + 2]]
        # The real ones are dull, which makes them compress better than COCO's.
        save(folder / f".{n}.png", np.hstack(halves) // 2 + 30)
        objects = [
            {"label": label, "polygon": (outline(rng) * (4.2, 2.7)).astype(int).tolist()}
            for label in rng.choice(["car", "person", "bicycle"], 18).tolist()
        ]
        _write(folder / f".{n}.json", {"imgHeight": 1024, "imgWidth": 2048, "objects": objects})
    for n in range(STREETS):
        frame = f"train/town/town_000000_{n:06}"
        _link(folder / f".{n % distinct}.png", folder / f"cityscapes/leftImg8bit/{frame}_leftImg8bit.png")
        _link(folder / f".{n % distinct}.json", folder / f"cityscapes/gtFine/{frame}_gtFine_polygons.json")
