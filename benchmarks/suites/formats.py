"""Readers, record loaders, writers, `toolkit check` and image decoding, on generated datasets."""

import json
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import datasets
from benchmarks.harness import Case, Result, Timing, beside_detectron2, compare, run_command
from benchmarks.label_scenes import save, scene
from benchmarks.loaders.inputs import photographs
from benchmarks.scripts.dataset_files import loader
from benchmarks.suites.json_reading import IMAGES
from benchmarks.suites.loading import RECORDS
from toolkit.annotations import read_dataset, read_predictions
from toolkit.annotations.check.dataset import check_dataset
from toolkit.annotations.convert import convert_dataset
from toolkit.io.images import read_label_map

BUDGET = 0.15
# Each loader's input, and how many of IMAGES make one of its images.
LOADERS = {
    "load_coco_json": ("instances", 1),
    "load_lvis_json": ("lvis", 1),
    "load_coco_panoptic_json": ("panoptic", 1),
    "load_voc_instances": ("voc", 1),
    "load_sem_seg": ("label_maps", 1),
    "load_cityscapes_instances, polygons": ("cityscapes", 200),
    "load_cityscapes_instances, id maps": ("cityscapes", 500),
    "load_cityscapes_semantic": ("cityscapes", 5),
    "load_cityscapes_panoptic": ("cityscapes", 5),
    "register_dataset": ("instances", 1),
    "convert_to_coco_json": ("instances", 1),
}
FORMATS = {"COCO": "instances", "YOLO": "boxes", "VOC": "voc", "DOTA": "dota"}


def folder_of(kind: str, images: int) -> Path:
    if kind in ("label_maps", "cityscapes"):
        return getattr(datasets, kind)(images)
    return (datasets.coco if kind in ("instances", "lvis", "panoptic") else datasets.label_files)(
        images, kind
    )


def path_of(kind: str, images: int) -> Path:
    folder = folder_of(kind, images)
    return next(folder.glob("truth.json"), folder)


def split_rows(folder: Path, numbers: int | None = None) -> list:
    """The least that a script of one's own would do: no checks, no image sizes and no geometry."""
    lines = (line.split() for file in folder.glob("*.txt") for line in file.read_text().splitlines())
    return [([*map(float, cells[:numbers])], cells[numbers:] if numbers else None) for cells in lines]


def class_masks(folder: Path) -> list:
    import cv2
    from pycocotools.mask import encode

    maps = (np.asfortranarray(cv2.imread(str(path), cv2.IMREAD_UNCHANGED)) for path in folder.iterdir())
    return [
        encode((labels == value).view(np.uint8))
        for labels in maps
        for value in np.bincount(labels.ravel("F")).nonzero()[0].tolist()
    ]


def read_with_globox(kind: str, path: Path):
    from globox import AnnotationSet

    if kind == "instances":
        return AnnotationSet.from_coco(path)
    if kind == "voc":
        return AnnotationSet.from_pascal_voc(path / "Annotations")
    return AnnotationSet.from_yolo_v5(path / "labels/train", image_folder=path / "images/train")


# Each reader's input, and its peer.
READERS: dict[str, tuple[str, str, Callable[[Path], object]]] = {
    "YOLO boxes": ("boxes", "globox", partial(read_with_globox, "boxes")),
    "YOLO polygons": ("polygons", "Python", lambda path: split_rows(path / "labels/train")),
    "YOLO poses": ("poses", "Python", lambda path: split_rows(path / "labels/train")),
    "Pascal VOC": ("voc", "globox", partial(read_with_globox, "voc")),
    "DOTA": ("dota", "Python", lambda path: split_rows(path / "labelTxt", 8)),
    "COCO panoptic": ("panoptic", "json", lambda path: json.loads(path.read_bytes())),
    "label maps": ("label_maps", "OpenCV and pycocotools", lambda path: class_masks(path / "masks")),
}


def read(kind: str, name: str, peer: Callable[[Path], object], images: int) -> Result:
    images //= 40 if kind == "label_maps" else 1
    path = path_of(kind, images)
    return compare(lambda: read_dataset(path), BUDGET, f"{images:,} images", **{name: lambda: peer(path)})


def predictions(images: int) -> Result:
    truth, folder = read_dataset(path_of("instances", images)), folder_of("predictions", images)
    return compare(
        lambda: read_predictions(folder, truth),
        BUDGET,
        f"{images:,} images",
        Python=lambda: split_rows(folder),
    )


def load(name: str, images: int) -> Result:
    kind, divisor = LOADERS[name]
    count = max(1, images // divisor)
    arguments = name, folder_of(kind, count), datasets.pictures(images) / "train"
    note = f"{count:,} images" + ", to get_detection_dataset_dicts" * (name == "register_dataset")
    return beside_detectron2(loader, *arguments, budget=BUDGET, note=note)


def convert(source: str, target: str, images: int) -> Result:
    path, to = path_of(FORMATS[source], images), target.lower()

    def with_json(output: Path) -> None:
        output.write_text(json.dumps(json.loads(path.read_bytes())))

    def with_globox(output: Path) -> None:
        found = read_with_globox(FORMATS[source], path)
        if to == "coco":
            return found.save_coco(output, auto_ids=True)
        output.mkdir()
        if to == "voc":
            return found.save_pascal_voc(output)
        found.save_yolo_v5(output, label_to_id={f"class-{n}": n for n in range(datasets.CLASSES)})

    name, peer = ("json", with_json) if source == target else ("globox", with_globox)
    with tempfile.TemporaryDirectory() as scratch:
        outputs = (Path(scratch, f"{n}{'.json' * (to == 'coco')}") for n in count())
        return compare(
            lambda: convert_dataset(path, next(outputs), to, task="detect", copy_images=False),
            BUDGET,
            f"{images:,} images",
            **{name: lambda: peer(next(outputs))},
        )


def convert_command(images: int) -> Result:
    path = path_of("voc", images)
    with tempfile.TemporaryDirectory() as scratch:
        ours = "toolkit", "convert", path, f"{scratch}/ours.json"
        theirs = "globox", "convert", path / "Annotations", f"{scratch}/theirs.json"
        own, other = (
            run_command([sys.executable, "-m", *command])[0]
            for command in (ours, (*theirs, "-f", "pascalvoc", "-F", "coco", "--coco_auto_ids"))
        )
    return Result(own, {"globox": other}, f"{images:,} images")


def check_command(kind: str, images: int) -> Result:
    timing, output = run_command([sys.executable, "-m", "toolkit", "check", path_of(kind, images), "--json"])
    note = f"{images:,} images, {json.loads(output)['annotations']:,} annotations"
    return Result(timing, {"the limit,": Timing(5)}, note)


def check_images(size: str) -> Result:
    json_file, folder = photographs(size)

    def decode() -> None:
        for path in folder.glob("*.jpg"):
            Image.open(path).load()

    return compare(lambda: check_dataset(json_file, folder), BUDGET, **{"Pillow, decoding only": decode})


def decode_label_map(size: str) -> Result:
    import cv2

    shape = {"small": (256, 256), "large": (512, 683), "tenfold": (1322, 2644)}[size]
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "labels.png")
        save(path, scene(np.random.default_rng(datasets.SEED), shape, 20)[0].astype(np.uint8))
        return compare(
            lambda: read_label_map(path),
            BUDGET,
            f"{shape[0]} by {shape[1]}",
            OpenCV=lambda: cv2.imread(str(path), cv2.IMREAD_UNCHANGED),
            Pillow=lambda: np.asarray(Image.open(path)),
        )


def cases(size: str) -> Iterator[Case]:
    images = IMAGES[size]
    for name, reader in READERS.items():
        yield Case(f"read {name}", partial(read, *reader, images))
    yield Case("read YOLO predictions", partial(predictions, images))
    for name in LOADERS:
        yield Case(name, partial(load, name, images))
    for source, target in (("COCO", "COCO"), ("VOC", "COCO"), ("COCO", "VOC"), ("COCO", "YOLO")):
        yield Case(f"convert {source} to {target}", partial(convert, source, target, images))
    yield Case("toolkit convert, VOC to COCO", partial(convert_command, images))
    for name, kind in FORMATS.items():
        yield Case(f"toolkit check, {name}", partial(check_command, kind, RECORDS[size]))
    yield Case("check with images", partial(check_images, size))
    yield Case("decode label map", partial(decode_label_map, size))
