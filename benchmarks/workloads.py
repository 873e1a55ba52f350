"""Ground truth and predictions of any size for the evaluation benchmarks, generated once and cached.

The first `distinct` images differ. Further ones are copies of them under new ids and with slightly other
scores, which are much quicker to write.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import count, cycle, islice
from pathlib import Path

import numpy as np

from benchmarks import object_scenes
from benchmarks.harness import CACHE, DATASETS, Unavailable
from toolkit.annotations import rle

# Nothing is tuned to this seed.
SEED = 4
DISTINCT = 5000
Files = tuple[Path, Path]
Scene = tuple[dict, list[dict], list[dict]]


def coco(iou_type: str, images: int, distinct: int = DISTINCT) -> Files:
    """About 7 objects and 100 results an image. For keypoints, 2 people and 6 results for each."""
    style = "people" if iou_type == "keypoints" else "coco"
    return _cached(f"coco-{iou_type}", images, _scenes(style, iou_type), style, distinct)


def lvis(images: int, iou_type: str = "bbox", distinct: int = DISTINCT) -> Files:
    """About 12 objects and 300 results an image, of 1,203 classes."""
    return _cached(f"lvis-{iou_type}", images, _scenes("lvis", iou_type), "lvis", distinct)


def real() -> Files:
    """100 images of val2017, and DETR's boxes on them."""
    truth = DATASETS / "coco/annotations/instances_val2017_100.json"
    results = DATASETS.parent / "predictions/detr_r50_val2017_100_bbox.json"
    if not (truth.exists() and results.exists()):
        raise Unavailable(f"it needs {truth} and {results}")
    return truth, results


def boundary(images: int) -> Files:
    """The mask workload with each mask's box, which vernier asks for."""

    def boxed() -> Iterator[Scene]:
        for image, annotations, results in _scenes("coco", "segm"):
            boxes = rle.to_bbox([row["segmentation"] for row in results]).tolist()
            yield image, annotations, [row | {"bbox": box} for row, box in zip(results, boxes, strict=True)]

    return _cached("boundary", images, boxed())


def rotated(images: int, key: str = "bbox") -> Files:
    """The box workload, turned. Under the key "obb" it is as hotcoco reads it, in radians."""

    def turned() -> Iterator[Scene]:
        rng = np.random.default_rng(SEED)
        for image, annotations, results in _scenes("coco", "bbox"):
            annotations, turn = [row for row in annotations if not row["iscrowd"]], rng.uniform(-90, 90)
            for row in (*annotations, *results):
                row.pop("segmentation", None)
                x, y, w, h = row.pop("bbox")
                angle = rng.normal(turn, 3)
                row[key] = [x + w / 2, y + h / 2, w, h, angle if key == "bbox" else -np.radians(angle)]
            yield image, annotations, results

    return _cached(f"rotated-{key}", images, turned())


def dense(images: int) -> Files:
    """2,000 small objects of two classes in each image, and 3,000 predictions."""

    def crowded() -> Iterator[Scene]:
        rng = np.random.default_rng(SEED)
        while True:
            boxes = np.hstack([rng.uniform(0, 1950, (2000, 2)), rng.uniform(10, 50, (2000, 2))]).round(2)
            annotations = [
                {"category_id": n % 2 + 1, "iscrowd": 0, "bbox": box, "area": box[2] * box[3]}
                for n, box in enumerate(boxes.tolist())
            ]
            near = rng.integers(2000, size=3000)
            guesses = np.abs(boxes[near] + rng.normal(0, 0.08, (3000, 4)) * boxes[near][:, [2, 3, 2, 3]])
            classes = (near + (rng.random(3000) < 0.25)) % 2 + 1
            results = [
                {"category_id": label, "bbox": box, "score": rng.random()}
                for label, box in zip(classes.tolist(), guesses.astype(np.float32).tolist(), strict=True)
            ]
            yield {"height": 2000, "width": 2000}, annotations, results

    return _cached("dense", images, crowded(), distinct=100)


def voc(images: int) -> Files:
    """The box workload, with the ground truth also in Pascal VOC's layout in the same folder."""
    files = coco("bbox", images)
    if not (files[0].parent / "ImageSets/Main/val.txt").exists():
        write_voc(files[0].parent, json.loads(files[0].read_bytes()))
    return files


def write_voc(root: Path, dataset: dict) -> None:
    """Write the split "val" with whole-pixel boxes, which is all that Detectron2 reads."""
    for folder in ("Annotations", "ImageSets/Main"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    name_of, objects_of = {c["id"]: c["name"] for c in dataset["categories"]}, defaultdict(str)
    for row in dataset["annotations"]:
        x, y, w, h = map(int, row["bbox"])
        objects_of[row["image_id"]] += (
            f"<object><name>{name_of[row['category_id']]}</name><pose>Left</pose><truncated>0</truncated>"
            f"<difficult>{row.get('difficult', 0)}</difficult><bndbox><xmin>{x + 1}</xmin>"
            f"<ymin>{y + 1}</ymin><xmax>{x + w}</xmax><ymax>{y + h}</ymax></bndbox></object>"
        )
    for image in dataset["images"]:
        (root / f"Annotations/{image['id']}.xml").write_text(
            f"<annotation><filename>{image['id']}.jpg</filename><size><width>{image['width']}</width>"
            f"<height>{image['height']}</height></size>{objects_of[image['id']]}</annotation>"
        )
    (root / "ImageSets/Main/val.txt").write_text("".join(f"{image['id']}\n" for image in dataset["images"]))


def _scenes(style: str, iou_type: str) -> Iterator[Scene]:
    return object_scenes.scenes(style, iou_type, DISTINCT, SEED)


def _cached(
    name: str, images: int, scenes: Iterable[Scene], style: str = "coco", distinct: int = DISTINCT
) -> Files:
    root = CACHE / f"{name}-{images}{f'-of-{distinct}' * (distinct != DISTINCT)}-seed{SEED}"
    files = root / "truth.json", root / "results.json"
    if not (root / "done").exists():
        root.mkdir(parents=True, exist_ok=True)
        _write(files, images, islice(scenes, distinct), object_scenes.categories(style))
        (root / "done").touch()
    return files


def _write(files: Files, images: int, scenes: Iterable[Scene], categories: list[dict]) -> None:
    def as_text(scene: Scene) -> tuple[dict, list[str], list[str], np.ndarray]:
        """Each record is left without its closing brace, for what differs between copies."""
        image, *tables = scene
        scores = np.array([row.pop("score") for row in tables[1]])
        return image, *([json.dumps(row)[:-1] for row in rows] for rows in tables), scores

    rng, numbers = np.random.default_rng(SEED), count(1)
    ids = (rng.choice(12 * images, images, replace=False) + 1).tolist()
    listed, annotations, separator = [], [], ""
    with files[1].open("w") as results:
        results.write("[")
        copies = islice(cycle(map(as_text, scenes)), images)
        for key, (image, objects, found, scores) in zip(ids, copies, strict=True):
            listed.append(image | {"id": key})
            annotations += [f'{text}, "image_id": {key}, "id": {next(numbers)}}}' for text in objects]
            scores = (scores * rng.uniform(0.99, 1, len(scores))).astype(np.float32).tolist()
            for text, score in zip(found, scores, strict=True):
                results.write(f'{separator}{{"image_id": {key}, {text[1:]}, "score": {score}}}')
                separator = ", "
        results.write("]")
    head = json.dumps({"info": {"description": "generated"}, "licenses": [], "images": listed})[:-1]
    tail = json.dumps({"categories": categories})[1:]
    files[0].write_text(f'{head}, "annotations": [{", ".join(annotations)}], {tail}')
