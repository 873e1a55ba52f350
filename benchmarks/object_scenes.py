"""Generated COCO and LVIS ground truth, and what a detector of about 40 AP makes of it.

Counts, sizes, vertices, digits and run lengths follow val2017 and DETR's output on it.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from toolkit.annotations import rle
from toolkit.annotations.columns import Polygons, Ragged

SHAPES = [(480, 640), (427, 640), (640, 480), (426, 640), (375, 500), (640, 427), (428, 640), (612, 612)]
# An outline is this many distances from its box's centre, evenly around it.
SPOKES = 48
JOINTS = 17
Rng = np.random.Generator


@dataclass(frozen=True)
class Objects:
    """(N,) category ids, (N, 4) x, y, width, height, (N, SPOKES) outlines and (N, JOINTS, 2) poses."""

    classes: np.ndarray
    boxes: np.ndarray
    reach: np.ndarray
    poses: np.ndarray


def categories(style: str) -> list[dict]:
    """Ordered from the most frequent, with gaps in COCO's ids."""
    if style == "lvis":
        return [
            {"id": n, "name": f"class_{n}", "synset": f"class_{n}.n.01", "synonyms": [f"class_{n}"]}
            | {"def": f"a generated class of rank {n}", "frequency": "fcr"[(n > 405) + (n > 866)]}
            for n in range(1, 1204)
        ]
    listed = [{"supercategory": "thing", "id": 1 + n + n // 8, "name": f"class {n}"} for n in range(80)]
    joints = {"keypoints": [f"joint {n}" for n in range(JOINTS)], "skeleton": [[1, 2], [2, 3]]}
    return [listed[0] | joints] if style == "people" else listed


def scenes(style: str, iou_type: str, count: int, seed: int) -> Iterator[tuple[dict, list[dict], list[dict]]]:
    """Each image with its annotations and its results, all without ids. `style` is coco, people or lvis."""
    # With a generator each, the ground truth is the same for every type of result.
    rng, detector = np.random.default_rng(seed).spawn(2)
    ids = np.array([category["id"] for category in categories(style)])
    chances = np.append(1, 0.35 / np.arange(2, len(ids) + 1) ** 0.75)
    chances /= chances.sum()
    for _ in range(count):
        size = SHAPES[rng.integers(len(SHAPES))]
        name = f"{rng.integers(600_000):012}.jpg"
        image = {"license": 4, "file_name": name, "coco_url": f"http://images.example.org/val2017/{name}"}
        image |= {"height": size[0], "width": size[1], "date_captured": "2013-11-14 17:02:52"}
        image["flickr_url"] = f"http://farm.example.org/{rng.integers(1 << 62)}_z.jpg"
        # The classes that are present come first. The rest are the ones that the detector confuses them with.
        likely = rng.choice(ids, min(len(ids), 60), replace=False, p=chances)
        objects = _objects(rng, size, likely, style)
        annotations = _annotations(rng, objects, size, style)
        if style == "lvis":
            absent = np.setdiff1d(rng.choice(np.append(likely, rng.choice(ids, 200)), 9), objects.classes)
            image["neg_category_ids"] = absent.tolist()
            image["not_exhaustive_category_ids"] = objects.classes[: int(rng.random() < 0.15)].tolist()
        if style == "people" and rng.random() < 0.47:
            yield image, [], []
        else:
            yield image, annotations, _results(detector, objects, size, likely, style, iou_type)


def _objects(rng: Rng, size: tuple[int, int], likely: np.ndarray, style: str) -> Objects:
    count = min(rng.geometric(1 / {"coco": 7.3, "people": 4, "lvis": 12}[style]), 90)
    sides = rng.lognormal(3.6 if style == "lvis" else 3.95, 1.05, (count, 1)) * rng.lognormal(
        0, 0.35, (count, 2)
    )
    sides = sides.clip(3, size[::-1])
    boxes = np.hstack([rng.random((count, 2)) * (size[::-1] - sides), sides])
    waves = np.arange(2, 8)[:, None]
    angles = waves * np.linspace(0, 2 * np.pi, SPOKES, endpoint=False) + rng.uniform(0, 7, (count, 6, 1))
    reach = np.exp((rng.normal(0, 0.2, (count, 6, 1)) / waves**0.8 * np.sin(angles)).sum(1))
    classes = likely[np.minimum(rng.geometric(0.35, count), len(likely)) - 1]
    return Objects(classes, boxes, reach, rng.random((count, JOINTS, 2)))


def _outlines(reach: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """The (N, K, 2) vertices of (N, K) outlines, stretched to touch their boxes."""
    angles = np.linspace(0, 2 * np.pi, reach.shape[1], endpoint=False)
    points = reach[..., None] * np.column_stack([np.cos(angles), np.sin(angles)])
    points -= points.min(1, keepdims=True)
    return boxes[:, None, :2] + points / points.max(1, keepdims=True) * boxes[:, None, 2:]


def _annotations(rng: Rng, objects: Objects, size: tuple[int, int], style: str) -> list[dict]:
    rows = []
    for label, box, reach, pose in zip(*vars(objects).values(), strict=True):
        density = {"coco": 2.3, "people": 3.3, "lvis": 4.6}[style] * rng.lognormal(0, 0.45)
        spokes = np.linspace(0, SPOKES, max(4, int(density * (box[2] * box[3]) ** 0.25)), endpoint=False)
        points = _outlines(np.interp(spokes, range(SPOKES), reach, period=SPOKES)[None], box[None])[0].round(
            2
        )
        # Something in front cuts a few objects in two.
        parts = np.array_split(points, 2 if len(points) >= 12 and rng.random() < 0.1 else 1)
        area = sum(abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2 for x, y in (part.T for part in parts))
        row = {"segmentation": [part.ravel().tolist() for part in parts], "area": float(area)}
        if style == "lvis":
            row["area"] = round(row["area"], 2)
        else:
            row["iscrowd"] = int(box[2] > 120 and rng.random() < 0.05)
        if row.get("iscrowd"):
            ragged = reach * rng.lognormal(0, 0.25, SPOKES)
            mask = rle.from_polygons(_outlines(ragged[None], box[None]), *size)
            row |= {"segmentation": rle.uncompress(mask), "area": rle.area(mask)}
        if style == "people":
            seen = rng.choice(3, JOINTS, p=[0.35, 0.1, 0.55]) * (area > 32**2 and not row["iscrowd"])
            joints = np.column_stack([box[:2] + pose * box[2:], seen]).round() * (seen > 0)[:, None]
            row |= {"num_keypoints": int((seen > 0).sum()), "keypoints": joints.astype(int).ravel().tolist()}
        rows.append(row | {"bbox": box.round(2).tolist(), "category_id": int(label)})
    return rows


def _results(
    rng: Rng, objects: Objects, size: tuple[int, int], likely: np.ndarray, style: str, iou_type: str
) -> list[dict]:
    """One close guess for most objects. The others lie near an object, are larger and score low."""
    present = len(objects.classes)
    count = {"coco": 100, "people": 6 * present, "lvis": 300}[style]
    order = rng.permutation(count)
    near = np.where(order < present, order, rng.integers(present, size=count))
    close = (order < present) & (rng.random(count) < 0.9)
    corners, sides = objects.boxes[near, :2], objects.boxes[near, 2:]
    error = np.where(close, rng.lognormal(-1.15, 0.6, count) / sides.prod(1) ** 0.2, 0.5)[:, None]
    centres = corners + sides * (0.5 + error * rng.normal(size=(count, 2)))
    sides = (sides * rng.lognormal(0.3 * ~close[:, None], error, (count, 2))).clip(2, size[::-1])
    boxes = np.hstack([(centres - sides / 2).clip(0, size[::-1] - sides), sides])

    wrong = rng.random(count) < np.where(close, 0.06, 0.6 if style == "lvis" else 0.3)
    others = likely[np.minimum(rng.geometric(0.04 if style == "lvis" else 0.25, count), len(likely)) - 1]
    scores = 1 / (1 + np.exp(-rng.normal(np.where(close, -2.5 - 1.6 * np.log(error[:, 0]), -4), 2.1)))
    if iou_type == "segm":
        reach = objects.reach[near] * rng.lognormal(0, np.where(close, 0.02, 0.08)[:, None], (count, SPOKES))
        flat = Ragged(_outlines(reach, boxes).ravel(), np.arange(count + 1) * 2 * SPOKES)
        masks = rle.encode_polygons(Polygons(flat, np.arange(count + 1)), size)[0]
        key, values = "segmentation", [masks[n] for n in range(count)]
    elif iou_type == "keypoints":
        poses = objects.poses[near] + rng.normal(0, 0.005, (count, JOINTS, 2))
        joints = np.dstack([boxes[:, None, :2] + poses * boxes[:, None, 2:], rng.random((count, JOINTS))])
        key, values = "keypoints", joints.astype(np.float32).reshape(count, -1).tolist()
    else:
        key, values = "bbox", boxes.astype(np.float32).tolist()
    rows = zip(np.where(wrong, others, objects.classes[near]).tolist(), values, scores.tolist(), strict=True)
    return [{"category_id": label, key: value, "score": score} for label, value, score in rows]
