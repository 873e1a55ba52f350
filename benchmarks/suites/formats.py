"""Readers, writers, `toolkit check` and image decoding.

Datasets repeat real annotations over 1,200, 12,000 and 120,000 images.
"""

import json
import os
import shutil
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np

from benchmarks.harness import (
    CACHE,
    Case,
    Result,
    Timing,
    compare,
    detectron2_python,
    run_command,
    run_script,
)
from benchmarks.suites.loading import IMAGES, photographs, repeated

SCRIPT = "benchmarks.scripts.dataset_files"
# Case -> (task, input, peers). The inputs are in `dataset`.
TASKS = {
    "read YOLO boxes": ("read-yolo", "yolo", ["globox"]),
    "read Pascal VOC": ("read-voc", "voc", ["globox"]),
    "read DOTA": ("read-dota", "dota", ["python"]),
    "read YOLO predictions": ("read-predictions", "predictions", ["python"]),
    "convert COCO to COCO": ("write-coco", "coco", ["python"]),
    "convert VOC to COCO": ("write-coco", "voc", ["globox"]),
    "convert COCO to VOC": ("write-voc", "coco", ["globox"]),
    "convert COCO to YOLO": ("write-yolo", "coco", ["globox"]),
    "load_coco_json": ("load_coco_json", "coco", ["detectron2"]),
    "load_voc_instances": ("load_voc_instances", "voc", ["detectron2"]),
    "load_sem_seg": ("load_sem_seg", "yolo", ["detectron2"]),
    "convert_to_coco_json": ("convert_to_coco_json", "coco", ["detectron2"]),
}
CHECK_LIMIT = Timing(5)


def dataset(kind: str, size: str) -> Path:
    """The same annotations as "coco", "yolo", "voc", "dota" or YOLO "predictions"."""
    from toolkit.annotations import read_dataset
    from toolkit.annotations.coco_writer import write_coco
    from toolkit.annotations.columns import Strings
    from toolkit.annotations.convert import convert_dataset
    from toolkit.utils.atomic import atomic_write

    source, photos = repeated(IMAGES[size])
    root = CACHE / f"formats/{size}"
    if kind == "coco":
        if not (root / "coco.json").exists():
            table = read_dataset(source)
            names = Strings.from_rows(f"{image_id:012}.jpg" for image_id in table.images.ids)
            with atomic_write(root / "coco.json") as file:
                write_coco(replace(table, images=replace(table.images, file_names=names)), file)
        return root / "coco.json"
    if (root / f"{kind}.done").exists():
        return root / kind
    shutil.rmtree(root / kind, ignore_errors=True)
    if kind in ("yolo", "voc"):
        convert_dataset(dataset("coco", size), root / kind, kind, task="detect", copy_images=False)
    if kind == "yolo":
        # The reader takes sizes from real headers. Links keep that from needing gigabytes.
        shutil.copytree(photos, root / "photos", dirs_exist_ok=True)
        originals, labels = sorted((root / "photos").iterdir()), root / "yolo/labels/train"
        (labels / "image_sizes.json").unlink()
        (root / "yolo/images/train").mkdir(parents=True)
        for number, label in enumerate(labels.iterdir()):
            os.link(originals[number % len(originals)], root / f"yolo/images/train/{label.stem}.jpg")
    elif kind != "voc":
        convert_dataset(dataset("yolo", size), root / kind / "boxes.json", "coco")
        table = read_dataset(root / kind / "boxes.json")
        write_rows(table, root / kind / ("labelTxt" if kind == "dota" else "found"), kind)
        if kind == "dota":
            (root / kind / "boxes.json").unlink()
    (root / f"{kind}.done").touch()
    return root / kind


def write_rows(table, folder: Path, kind: str) -> None:
    from toolkit.annotations.geometry import rotated_box_corners
    from toolkit.annotations.writing import format_rows

    found, rng = table.annotations, np.random.default_rng(0)
    centred = np.hstack([found.boxes[:, :2] + found.boxes[:, 2:] / 2, found.boxes[:, 2:]])
    if kind == "dota":
        corners = rotated_box_corners(np.column_stack([centred, rng.uniform(-90, 90, len(found))]))
        rows = zip(format_rows(corners.reshape(-1, 8).round(1), " "), found.category, strict=True)
        lines = [f"{row} class-{category} 0\n" for row, category in rows]
    else:
        sizes = np.tile(np.column_stack([table.images.widths, table.images.heights]), 2)[found.image]
        values = np.column_stack([found.category, centred / sizes, rng.random(len(found))])
        lines = [f"{row}\n" for row in format_rows(values.round(6), " ")]
    folder.mkdir()
    for image, name in enumerate(table.images.file_names):
        (folder / name).with_suffix(".txt").write_text("".join(lines[row] for row in table.by_image[image]))


def in_page_cache(path: Path) -> Path:
    """Read the annotations once, so that whoever is timed first does not wait for the disk alone."""
    for file in [path, *path.rglob("*")]:
        if file.suffix in (".json", ".txt", ".xml"):
            file.read_bytes()
    return path


def time_task(task: str, kind: str, peers: list[str], size: str) -> Result:
    for peer in set(peers) - {"python", "detectron2"}:
        import_module(peer)
    pythons = {
        peer: detectron2_python() if peer == "detectron2" else sys.executable for peer in ["toolkit", *peers]
    }
    path = in_page_cache(dataset(kind, size))
    timings = {
        name: run_script(SCRIPT, name, task, path, python=python)[0] for name, python in pythons.items()
    }
    return Result(timings.pop("toolkit"), timings)


def time_check(kind: str, size: str) -> Result:
    timing, output = run_command(
        [sys.executable, "-m", "toolkit", "check", in_page_cache(dataset(kind, size)), "--json"]
    )
    return Result(timing, {"the limit,": CHECK_LIMIT}, f"{json.loads(output)['annotations']:,} annotations")


def time_check_images(size: str) -> Result:
    from PIL import Image

    from toolkit.annotations.check import check_dataset

    json_file, folder = photographs(size)
    return compare(
        lambda: check_dataset(json_file, folder),
        **{
            "Pillow, decoding only": lambda: [
                Image.open(path).load() and None for path in folder.glob("*.jpg")
            ]
        },
    )


def time_decoding(size: str) -> Result:
    import cv2
    from PIL import Image
    from torchvision.io import decode_image

    from toolkit.annotations.images import read_pixels

    paths = [str(path) for path in sorted(photographs(size)[1].glob("*.jpg"))[:30]]
    return compare(
        lambda: [read_pixels(path, "BGR").shape for path in paths],
        opencv=lambda: [cv2.imread(path).shape for path in paths],
        pillow=lambda: [np.asarray(Image.open(path).convert("RGB")).shape for path in paths],
        torchvision=lambda: [decode_image(path, "RGB", apply_exif_orientation=True).shape for path in paths],
    )


def time_label_maps(size: str) -> Result:
    import cv2
    from PIL import Image

    from benchmarks.label_scenes import save, scene
    from toolkit.annotations.images import read_label_map

    shape = {"small": (256, 256), "large": (512, 683), "tenfold": (1322, 2644)}[size]
    path = CACHE / f"formats/{size}/labels.png"
    save(path, scene(np.random.default_rng(1), shape, 20)[0].astype(np.uint8))
    return compare(
        lambda: read_label_map(path),
        opencv=lambda: cv2.imread(str(path), cv2.IMREAD_UNCHANGED),
        pillow=lambda: np.asarray(Image.open(path)),
    )


def cases(size: str) -> Iterator[Case]:
    for name, task in TASKS.items():
        yield Case(name, partial(time_task, *task, size))
    for kind in ("coco", "yolo", "voc", "dota"):
        yield Case(f"toolkit check, {kind}", partial(time_check, kind, size))
    yield Case("check with images", partial(time_check_images, size))
    yield Case("decode JPEG", partial(time_decoding, size))
    yield Case("decode label map", partial(time_label_maps, size))
