"""Generated datasets of any size in every format that is read, made once and cached."""

import json
import os
import shutil
from collections.abc import Callable, Iterator
from functools import wraps
from pathlib import Path

import numpy as np

from benchmarks.harness import CACHE
from benchmarks.label_scenes import save, scene

SEED = 7
CLASSES = 80
# Heights and widths. Image n has the shape n % 5.
SHAPES = ((426, 640), (480, 640), (640, 512), (400, 600), (500, 500))
# Objects are drawn from this many distinct ones.
POOL = 3000
# Further text files are links, since each takes a block of the disk.
DISTINCT_FILES = 40_000


def cached(write: Callable[..., None]) -> Callable[..., Path]:
    """Turn `write(folder, *args)` into a function of `args` that returns the folder, in the page cache."""

    @wraps(write)
    def folder_for(*args: object) -> Path:
        folder = CACHE / f"datasets-seed{SEED}" / "-".join(map(str, (write.__name__, *args)))
        if not (done := folder / ".done").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            write(folder, *args)
            done.touch()
        # Otherwise whoever is timed first would wait for the disk alone.
        distinct = {entry.inode(): entry for place, _, _ in os.walk(folder) for entry in os.scandir(place)}
        for entry in filter(os.DirEntry.is_file, distinct.values()):
            with open(entry, "rb", buffering=0) as file:
                while file.read(1 << 16):
                    pass
        return folder

    return folder_for


def outline(rng: np.random.Generator) -> np.ndarray:
    """The (N, 2) vertices of a blob, of a size as in COCO, within the first 375 rows and 480 columns."""
    angles = np.linspace(0, 2 * np.pi, rng.integers(6, 50), endpoint=False)
    radius = np.exp(rng.uniform(2, 5))
    reach = radius * rng.uniform(0.7, 1, (len(angles), 1))
    centre = rng.uniform(radius, (480 - radius, 375 - radius))
    return centre + reach * np.column_stack([np.cos(angles), np.sin(angles)])


def box_of(points: np.ndarray) -> np.ndarray:
    return np.append(points.min(axis=0), np.ptp(points, axis=0))


def _drawn(make: Callable[[np.random.Generator], str], images: int) -> Iterator[list[str]]:
    """For each image, the texts of its objects: 7.3 on average, as in COCO."""
    rng = np.random.default_rng(SEED)
    pool = [make(rng) for _ in range(POOL)]
    for count in rng.geometric(1 / 7.3, images).clip(max=90):
        yield [pool[n] for n in rng.integers(POOL, size=count).tolist()]


def _stem(image: int) -> str:
    return f"{image + 1:012}"


def _repeat(originals: list[Path], paths: list[Path]) -> None:
    """Fill one folder with links, which keep many images from needing gigabytes."""
    paths[0].parent.mkdir(parents=True, exist_ok=True)
    for number, path in enumerate(paths):
        os.link(originals[number % len(originals)], path)


@cached
def pictures(folder: Path, images: int) -> None:
    """JPEG files, in the subfolder "train"."""
    rng, originals = np.random.default_rng(SEED), [folder / f".{n}.jpg" for n in range(len(SHAPES))]
    for path, shape in zip(originals, SHAPES, strict=True):
        colours = rng.integers(30, 200, (21, 3))[scene(rng, shape, 20)[0]]
        save(path, (colours + rng.integers(50, size=(*shape, 1))).astype(np.uint8))
    _repeat(originals, [folder / f"train/{_stem(n)}.jpg" for n in range(images)])


@cached
def coco(folder: Path, images: int, kind: str) -> None:
    """truth.json, with "instances", those of "lvis", or "panoptic" segments."""

    def fields(rng: np.random.Generator) -> str:
        points = outline(rng).round(2)
        box = box_of(points).round(2).tolist()
        record = {"category_id": int(rng.integers(CLASSES)) + 1, "bbox": box, "area": box[2] * box[3] * 0.7}
        record |= {} if kind == "lvis" else {"iscrowd": 0}
        record |= {} if kind == "panoptic" else {"segmentation": [points.ravel().tolist()]}
        return json.dumps(record)[1:]

    def image(n: int) -> dict:
        (height, width), name = SHAPES[n % len(SHAPES)], f"{_stem(n)}.jpg"
        record = {"id": n + 1, "height": height, "width": width, "license": 3, "date_captured": "2013-11-14"}
        record["coco_url"] = f"http://images.cocodataset.org/train2017/{name}"
        if kind != "lvis":
            return record | {"file_name": name}
        return record | {"neg_category_ids": [*range(n % 70 + 1, 81, 9)], "not_exhaustive_category_ids": []}

    categories = [{"id": n + 1, "name": f"class-{n}", "isthing": int(n < 50)} for n in range(CLASSES)]
    lists = {"info": {}, "images": [*map(image, range(images))], "categories": categories}
    with open(folder / "truth.json", "w") as file:
        file.write(f'{json.dumps(lists)[:-1]}, "annotations": [')
        for n, objects in enumerate(_drawn(fields, images)):
            owner = "" if kind == "panoptic" else f'"image_id": {n + 1}, '
            text = ", ".join(f'{{"id": {100 * n + k + 1}, {owner}{rest}' for k, rest in enumerate(objects))
            if kind == "panoptic":
                text = f'{{"image_id": {n + 1}, "file_name": "{_stem(n)}.png", "segments_info": [{text}]}}'
            file.write(f", {text}" if n else text)
        file.write("]}")
    (folder / f"{_stem(0)}.png").touch()  # Detectron2 looks for the first panoptic PNG.


@cached
def results(folder: Path, images: int, kind: str, per_image: int) -> None:
    """results.json, with "bbox", "segm" or "keypoints" predictions for `coco`."""
    from toolkit.annotations import rle

    def fields(shape: tuple[int, int]) -> str:
        record = {"category_id": int(rng.integers(CLASSES)) + 1, "score": float(rng.random(dtype=np.float32))}
        if kind == "segm":
            return json.dumps(record | {"segmentation": rle.from_polygons([outline(rng)], *shape)})[1:]
        numbers = box_of(outline(rng)) if kind == "bbox" else rng.uniform(0, [480, 375, 1], (17, 3)).ravel()
        return json.dumps(record | {kind: numbers.astype(np.float32).tolist()})[1:]

    rng = np.random.default_rng(SEED)
    pools = [[fields(shape) for _ in range(POOL // len(SHAPES))] for shape in SHAPES]
    rows = (
        f'{{"image_id": {n + 1}, {pools[n % len(SHAPES)][k]}'
        for n, drawn in enumerate(rng.integers(len(pools[0]), size=(images, per_image)).tolist())
        for k in drawn
    )
    (folder / "results.json").write_text(f"[{', '.join(rows)}]")


def _row(kind: str, rng: np.random.Generator) -> str:
    points, number = outline(rng), rng.integers(CLASSES)
    x, y, width, height = box_of(points)
    if kind == "voc":
        return (
            f"<object><name>class-{number}</name><pose>Left</pose><truncated>0</truncated>"
            f"<difficult>0</difficult><bndbox><xmin>{x + 1:.0f}</xmin><ymin>{y + 1:.0f}</ymin>"
            f"<xmax>{x + width:.0f}</xmax><ymax>{y + height:.0f}</ymax></bndbox></object>\n"
        )
    if kind == "dota":
        corners = points[np.arange(4) * len(points) // 4].ravel()
        return f"{' '.join(f'{value:.1f}' for value in corners)} class-{number} 0\n"
    box = np.array([x + width / 2, y + height / 2, width, height]) / (480, 375, 480, 375)
    values = {
        "boxes": box,
        "predictions": [*box, rng.random()],
        "polygons": (points / (480, 375)).ravel(),
        "poses": [*box, *np.column_stack([rng.random((17, 2)), rng.integers(3, size=17)]).ravel()],
    }[kind]
    return f"{number} {' '.join(f'{value:.6f}' for value in values)}\n"


@cached
def label_files(folder: Path, images: int, kind: str) -> None:
    """A file for each image: "voc", "dota", or YOLO's "boxes", "polygons", "poses" or "predictions"."""
    labels = folder / {"voc": "Annotations", "dota": "labelTxt", "predictions": ""}.get(kind, "labels/train")
    labels.mkdir(parents=True, exist_ok=True)
    for n, rows in enumerate(_drawn(lambda rng: _row(kind, rng), images)):
        text = "".join(rows)
        if kind != "voc" and n >= DISTINCT_FILES:
            os.link(labels / f"{_stem(n % DISTINCT_FILES)}.txt", labels / f"{_stem(n)}.txt")
            continue
        if kind == "voc":
            height, width = SHAPES[n % len(SHAPES)]
            text = (
                f"<annotation><filename>{_stem(n)}.jpg</filename><size><width>{width}</width>"
                f"<height>{height}</height></size>\n{text}</annotation>\n"
            )
        (labels / f"{_stem(n)}.{'xml' if kind == 'voc' else 'txt'}").write_text(text)
    if kind == "voc":
        (folder / "ImageSets/Main").mkdir(parents=True)
        (folder / "ImageSets/Main/train.txt").write_text("".join(f"{_stem(n)}\n" for n in range(images)))
    elif kind not in ("dota", "predictions"):
        (folder / "images").symlink_to(os.path.relpath(pictures(images), folder))
        names = [f"class-{n}" for n in range(CLASSES)]
        pose = "kpt_shape: [17, 3]\n" * (kind == "poses")
        (folder / "data.yaml").write_text(f"train: images/train\nnames: {names}\n{pose}")


@cached
def label_maps(folder: Path, images: int) -> None:
    """Semantic label maps with up to 21 of 150 classes each, in the subfolder "masks"."""
    rng, originals = np.random.default_rng(SEED), [folder / f".{n}.png" for n in range(20)]
    for n, path in enumerate(originals):
        save(path, rng.integers(150, size=21).astype(np.uint8)[scene(rng, SHAPES[n % len(SHAPES)], 20)[0]])
    _repeat(originals, [folder / f"masks/{_stem(n)}.png" for n in range(images)])


@cached
def cityscapes(folder: Path, images: int) -> None:
    """The split "val", with polygons, id maps and panoptic JSON. Its photographs are empty files."""
    rng, size = np.random.default_rng(SEED), {"imgHeight": 1024, "imgWidth": 2048}
    id_of = {"road": 7, "building": 11, "pole": 17, "person": 24, "car": 26, "bicycle": 33}
    starts = [f"town_000000_{n:06}" for n in range(images)]
    for n in range(5):
        objects = [
            {"label": label, "polygon": (outline(rng) * (4.2, 2.7)).astype(int).tolist()}
            for label in rng.choice([*id_of], 60).tolist()
        ]
        (folder / f".{n}_polygons.json").write_text(json.dumps(size | {"objects": objects}, indent=4))
        labels, regions = rng.choice([*id_of.values()], 31), scene(rng, (1024, 2048), 30)[0]
        instances = np.where(labels < 24, labels, 1000 * labels + np.arange(31))
        save(folder / f".{n}_instanceIds.png", instances.astype(np.uint16)[regions])
        save(folder / f".{n}_labelIds.png", labels.astype(np.uint8)[regions])
        save(folder / f".{n}_labelTrainIds.png", (labels % 19).astype(np.uint8)[regions])
    for ending in ("polygons.json", "instanceIds.png", "labelIds.png", "labelTrainIds.png"):
        paths = [folder / f"gtFine/val/town/{start}_gtFine_{ending}" for start in starts]
        _repeat([folder / f".{n}_{ending}" for n in range(5)], paths)
    (empty := folder / ".empty").touch()
    _repeat([empty], [folder / f"leftImg8bit/val/town/{start}_leftImg8bit.png" for start in starts])

    def segment(number: int) -> dict:
        box, label = box_of(outline(rng)).astype(int).tolist(), int(rng.choice([*id_of.values()]))
        return {"id": number, "category_id": label, "area": box[2] * box[3], "bbox": box, "iscrowd": 0}

    pool = [segment(number) for number in range(1, 100)]
    document = {
        "images": [{"id": s, "height": 1024, "width": 2048, "file_name": f"{s}.png"} for s in starts],
        "categories": [{"id": key, "name": name, "isthing": int(key >= 24)} for name, key in id_of.items()],
        "annotations": [
            {
                "image_id": start,
                "file_name": f"{start}_gtFine_panoptic.png",
                "segments_info": pool[n % 70 :][:28],
            }
            for n, start in enumerate(starts)
        ],
    }
    (folder / "panoptic.json").write_text(json.dumps(document))
    _repeat([empty], [folder / f"panoptic/{start}_gtFine_panoptic.png" for start in starts])
