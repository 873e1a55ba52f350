"""Datasets of the shape of Objects365: 365 classes, 15 boxes an image, and images in folders of a thousand.

Every image is a link to one file, so only the annotations take room.
"""

import json
import os
import re
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.harness import CACHE
from toolkit.io import storage

CLASSES, OBJECTS, PER_FOLDER = 365, 15, 1000
_IMAGE = '{"id":_______,"file_name":"patch####/###.jpg","height":480,"width":640},'
_OBJECT = (
    '{"id":________,"image_id":_______,"category_id":___,"bbox":[___.##,___.##,___.##,___.##],"area":_____},'
)
_ROW = "___ 0.#### 0.#### 0.#### 0.####\n"


def _filled(template: str, *columns: np.ndarray) -> bytes:
    """A copy of `template` for each row. Each run of _ or # takes a column, padded with blanks or zeros."""
    text = np.tile(np.frombuffer(template.encode(), np.uint8), (len(columns[0]), 1))
    for run, column in zip(re.finditer("_{2,}|#+", template), columns, strict=True):
        left = column.astype(np.int32)
        for place in reversed(range(*run.span())):
            is_padding = (left == 0) & (run[0][0] == "_" and place < run.end() - 1)
            left, digit = np.divmod(left, 10)
            text[:, place] = np.where(is_padding, ord(" "), ord("0") + digit)
    return text.tobytes()


def _link_images(root: Path, images: int) -> None:
    (first := root / "images/patch0000").mkdir(parents=True)
    Image.new("RGB", (640, 480), "teal").save(first / "000.jpg")
    for number in range(1, PER_FOLDER):
        os.link(first / "000.jpg", first / f"{number:03}.jpg")
    for number in range(1, images // PER_FOLDER):
        first.with_name(f"patch{number:04}").symlink_to(first.name)


def _write_coco(root: Path, images: int, rng: np.random.Generator) -> None:
    categories = [{"id": number, "name": f"class {number}"} for number in range(1, CLASSES + 1)]
    with open(root / "train.json", "wb") as file:
        rows = np.arange(images)
        file.write(
            b'{"images":[%s],"annotations":[' % _filled(_IMAGE, rows, *np.divmod(rows, PER_FOLDER))[:-1]
        )
        for rows in np.split(np.arange(images * OBJECTS), images // PER_FOLDER):
            whole, hundredths = rng.integers(8, 230, (4, len(rows))), rng.integers(0, 100, (4, len(rows)))
            box = [part for pair in zip(whole, hundredths, strict=True) for part in pair]
            classes = rng.integers(1, CLASSES + 1, len(rows))
            file.write(_filled(_OBJECT, rows + 1, rows // OBJECTS, classes, *box, whole[2] * whole[3]))
        file.seek(-1, os.SEEK_CUR)
        file.write(b'],"categories":%s}' % json.dumps(categories).encode())


def _write_yolo(root: Path, images: int, rng: np.random.Generator) -> None:
    names = [f"class {number}" for number in range(CLASSES)]
    (root / "data.yaml").write_text(json.dumps({"train": "images", "names": names}))
    for patch in range(images // PER_FOLDER):
        (folder := root / f"labels/patch{patch:04}").mkdir(parents=True)
        count = PER_FOLDER * OBJECTS
        boxes = *rng.integers(2000, 8000, (2, count)), *rng.integers(200, 4000, (2, count))
        text, size = _filled(_ROW, rng.integers(0, CLASSES, count), *boxes), len(_ROW) * OBJECTS
        for number in range(PER_FOLDER):
            (folder / f"{number:03}.txt").write_bytes(text[number * size : (number + 1) * size])


def large_dataset(format: str, images: int) -> Path:
    """The folder of a "coco" or "yolo" dataset. `images` is a whole number of thousands."""
    root = CACHE / f"objects-{format}-{images}"
    if not root.exists():
        with storage.atomic_folder(root) as folder:
            _link_images(Path(folder), images)
            {"coco": _write_coco, "yolo": _write_yolo}[format](Path(folder), images, np.random.default_rng(0))
    return root
