"""Ground truth and predictions of any size for the evaluation benchmarks, generated once and cached."""

import json
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.harness import CACHE, DATASETS, Unavailable

# Nothing is tuned to this seed.
SEED = 1
Files = tuple[Path, Path]


def coco(iou_type: str, images: int) -> Files:
    """The real split and a detector's output on it, grown by the script that lies beside the datasets."""
    root = CACHE / f"workload-{images}-seed{SEED}-{iou_type}"
    if not (root / "done").exists():
        script = DATASETS.parent / "tools/make_workload.py"
        if not script.exists():
            raise Unavailable("there is no tools/make_workload.py beside TOOLKIT_DATASETS")
        options = ["--images", str(images), "--seed", str(SEED), "--kinds", iou_type]
        subprocess.run([sys.executable, script, root, *options], check=True, stdout=subprocess.DEVNULL)
        (root / "done").touch()
    truth = "person_keypoints.json" if iou_type == "keypoints" else "instances.json"
    return root / truth, root / f"{iou_type}.json"


def boundary(images: int) -> Files:
    """The mask workload with each mask's box, which vernier asks for."""

    def make() -> tuple[dict, list]:
        from toolkit.annotations import rle

        truth, results = (json.loads(path.read_bytes()) for path in coco("segm", images))
        boxes = rle.to_bbox([row["segmentation"] for row in results]).tolist()
        return truth, [row | {"bbox": box} for row, box in zip(results, boxes, strict=True)]

    return _cached(f"boundary-{images}", make)


def rotated(images: int, key: str = "bbox") -> Files:
    """The box workload, turned. Under the key "obb" it is as hotcoco reads it, in radians."""

    def make() -> tuple[dict, list]:
        rng = np.random.default_rng(SEED)
        truth, results = (json.loads(path.read_bytes()) for path in coco("bbox", images))
        truth["annotations"] = [row for row in truth["annotations"] if not row["iscrowd"]]
        turn = {image["id"]: rng.uniform(-90, 90) for image in truth["images"]}
        for row in (*truth["annotations"], *results):
            row.pop("segmentation", None)
            x, y, w, h = row.pop("bbox")
            angle = turn[row["image_id"]] + rng.normal(0, 3)
            row[key] = [x + w / 2, y + h / 2, w, h, angle if key == "bbox" else -np.radians(angle)]
        return truth, results

    return _cached(f"rotated-{key}-{images}", make)


def dense(images: int) -> Files:
    """2,000 small objects of two classes in each image, and 3,000 predictions."""

    def make() -> tuple[dict, list]:
        rng, annotations, results = np.random.default_rng(SEED), [], []
        for image in range(1, images + 1):
            boxes = np.hstack([rng.uniform(0, 1950, (2000, 2)), rng.uniform(10, 50, (2000, 2))]).round(2)
            own = [
                {"id": len(annotations) + n + 1, "image_id": image, "category_id": n % 2 + 1, "iscrowd": 0}
                | {"bbox": box, "area": box[2] * box[3]}
                for n, box in enumerate(boxes.tolist())
            ]
            annotations += own
            results += _guesses(rng, own, 3000, [1, 2])
        return {
            "images": [{"id": image, "height": 2000, "width": 2000} for image in range(1, images + 1)],
            "categories": [{"id": 1, "name": "first"}, {"id": 2, "name": "second"}],
            "annotations": annotations,
        }, results

    return _cached(f"dense-{images}", make)


def lvis(images: int) -> Files:
    """Copies of the real LVIS images, with 300 generated boxes each."""

    def make() -> tuple[dict, list]:
        if not (path := DATASETS / "lvis/lvis_val_100.json").exists():
            raise Unavailable("TOOLKIT_DATASETS has no lvis/lvis_val_100.json")
        rng, real, objects_of = np.random.default_rng(SEED), json.loads(path.read_bytes()), defaultdict(list)
        for row in real["annotations"]:
            objects_of[row["image_id"]].append(row)
        sources = [image for image in real["images"] if objects_of[image["id"]]]
        truth, results = real | {"images": [], "annotations": []}, []
        category_ids = [category["id"] for category in real["categories"]]
        for image in range(1, images + 1):
            source, first = sources[image % len(sources)], len(truth["annotations"]) + 1
            own = [
                row | {"id": first + n, "image_id": image} for n, row in enumerate(objects_of[source["id"]])
            ]
            truth["images"].append(source | {"id": image})
            truth["annotations"] += own
            results += _guesses(rng, own, 300, category_ids)
        return truth, results

    return _cached(f"lvis-{images}", make)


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


def _guesses(
    rng: np.random.Generator, objects: list[dict], count: int, category_ids: list[int]
) -> list[dict]:
    """Boxes near one image's objects, half of them with a class drawn at random."""
    near = [objects[n] for n in rng.integers(len(objects), size=count)]
    boxes = np.array([row["bbox"] for row in near])
    boxes = np.abs(boxes + rng.normal(0, 0.08, boxes.shape) * boxes[:, [2, 3, 2, 3]]).astype(np.float32)
    classes = np.where(
        rng.random(count) < 0.5, [row["category_id"] for row in near], rng.choice(category_ids, count)
    )
    rows = zip(classes.tolist(), boxes.tolist(), rng.random(count, np.float32).tolist(), strict=True)
    return [{"image_id": near[0]["image_id"], "category_id": c, "bbox": b, "score": s} for c, b, s in rows]


def _cached(name: str, make: Callable[[], tuple[dict, list]]) -> Files:
    root = CACHE / f"{name}-seed{SEED}"
    files = root / "truth.json", root / "results.json"
    if not (root / "done").exists():
        contents = make()
        root.mkdir(parents=True, exist_ok=True)
        for path, document in zip(files, contents, strict=True):
            path.write_text(json.dumps(document))
        (root / "done").touch()
    return files
