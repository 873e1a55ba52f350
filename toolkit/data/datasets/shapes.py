"""A generated dataset of coloured shapes, for demos, examples and tests."""

import io
import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from toolkit.data.catalog import Metadata, MetadataCatalog
from toolkit.data.datasets.builtin_meta import (
    COCO_PERSON_KEYPOINT_FLIP_MAP,
    COCO_PERSON_KEYPOINT_NAMES,
    KEYPOINT_CONNECTION_RULES,
)
from toolkit.data.datasets.coco import register_coco_instances
from toolkit.io.storage import StrPath, absolute, atomic_write, join

SHAPE_NAMES = ("ellipse", "rectangle", "triangle")
SHAPE_COLORS = ((220, 60, 60), (60, 190, 80), (70, 100, 230))

_ANGLES = np.linspace(0, 2 * np.pi, 24, endpoint=False)
# Outlines and keypoints are fractions of an object's box.
_OUTLINES = (
    0.5 + 0.5 * np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], axis=1),
    np.array([[0, 0], [1, 0], [1, 1], [0, 1]]),
    np.array([[0.5, 0], [1, 1], [0, 1]]),
)
# A stick figure: the nose, then eyes, ears, shoulders, elbows, wrists, hips, knees and ankles in pairs.
_PAIRS = [
    (0.04, 0.1),
    (0.08, 0.14),
    (0.15, 0.3),
    (0.24, 0.44),
    (0.3, 0.58),
    (0.1, 0.6),
    (0.13, 0.76),
    (0.16, 0.92),
]
_FIGURE = np.array([(0.5, 0.16), *((0.5 + side * x, y) for x, y in _PAIRS for side in (1, -1))])


def register_shapes(
    name: str,
    root: StrPath,
    num_images: int = 32,
    seed: int = 0,
    *,
    image_size: tuple[int, int] = (128, 160),
    max_objects: int = 4,
) -> Metadata:
    """Generate a dataset in the folder `root/name`, register it as `name` and return its metadata.

    The folder holds `annotations.json` (COCO), `images/` and `label_maps/`. Records have boxes, polygons,
    keypoints and a "sem_seg_file_name". `write_shapes` describes the arguments.
    """
    folder = absolute(join(root, name))
    json_file, images, label_maps = (join(folder, n) for n in ("annotations.json", "images", "label_maps"))
    metadata = {
        "thing_classes": list(SHAPE_NAMES),
        "thing_colors": [list(color) for color in SHAPE_COLORS],
        "thing_dataset_id_to_contiguous_id": {index + 1: index for index in range(len(SHAPE_NAMES))},
        "stuff_classes": ["background", *SHAPE_NAMES],
        "ignore_label": 255,
        "keypoint_names": COCO_PERSON_KEYPOINT_NAMES,
        "keypoint_flip_map": COCO_PERSON_KEYPOINT_FLIP_MAP,
        "keypoint_connection_rules": KEYPOINT_CONNECTION_RULES,
    }
    register_coco_instances(name, metadata, json_file, images, sem_seg_root=label_maps)
    write_shapes(
        json_file, images, label_maps, num_images, seed, image_size=image_size, max_objects=max_objects
    )
    return MetadataCatalog.get(name)


def write_shapes(
    json_file: StrPath,
    image_root: StrPath,
    label_map_root: StrPath | None = None,
    num_images: int = 32,
    seed: int = 0,
    *,
    image_size: tuple[int, int] = (128, 160),
    max_objects: int = 4,
    categories: Sequence[dict[str, Any]] | None = None,
) -> None:
    """Write JPEGs of shapes that do not overlap, their COCO annotations and, if asked, label maps.

    Each object has a box, a polygon and COCO's 17 keypoints. A label map holds 0 for the background and
    1 to 3 for the shapes.

    Args:
        image_size: (height, width). About one image in three is turned to (width, height).
        max_objects: an image has from one to this many objects.
        categories: COCO categories to use instead of the three shapes. They take the shapes in turn.
    """
    rng = np.random.default_rng(seed)
    categories = categories or [{"id": index + 1, "name": name} for index, name in enumerate(SHAPE_NAMES)]
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    files: dict[str, bytes] = {}
    for image_id in range(1, num_images + 1):
        height, width = image_size[::-1] if rng.random() < 1 / 3 else image_size
        picture = Image.fromarray(rng.integers(10, 90, (4, 4, 3), dtype=np.uint8)).resize((width, height))
        labels = Image.new("L", (width, height))
        for box in _separate_boxes(rng, height, width, int(rng.integers(1, max_objects + 1))):
            index = int(rng.integers(len(categories)))
            shape = index % len(SHAPE_NAMES)
            outline = (box[:2] + _OUTLINES[shape] * box[2:]).round(2)
            # Pillow's coordinates name pixel centres, and it fills the outline's own pixels too.
            drawn = (box[:2] + _OUTLINES[shape] * (box[2:] - 1)).round().ravel().tolist()
            color = np.add(SHAPE_COLORS[shape], rng.integers(-25, 26, 3))
            ImageDraw.Draw(picture).polygon(drawn, fill=tuple(color.tolist()))
            ImageDraw.Draw(labels).polygon(drawn, fill=shape + 1)
            ids = {"id": len(annotations) + 1, "image_id": image_id, "category_id": categories[index]["id"]}
            annotations.append(ids | _geometry(box, outline))
        images.append({"id": image_id, "file_name": f"{image_id:012d}.jpg", "height": height, "width": width})
        files[join(image_root, f"{image_id:012d}.jpg")] = _encode(picture, "JPEG", quality=90)
        if label_map_root is not None:
            files[join(label_map_root, f"{image_id:012d}.png")] = _encode(labels, "PNG")
    document = {"info": {"description": "Generated shapes"}, "images": images, "annotations": annotations}
    described = [{"keypoints": COCO_PERSON_KEYPOINT_NAMES, **category} for category in categories]
    # Each write waits for the disk, so many go at once.
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(_save, files, files.values()))
    _save(json_file, json.dumps(document | {"categories": described}).encode())


def _separate_boxes(rng: np.random.Generator, height: int, width: int, count: int) -> list[np.ndarray]:
    """Up to `count` boxes as integer x, y, width, height."""
    shortest = min(height, width)
    boxes: list[np.ndarray] = []
    for _ in range(10 * count):
        size = rng.integers(max(shortest // 7, 2), max(shortest // 2, 3), 2)
        corner = rng.integers(0, np.array([width, height]) - size + 1)
        if not any(((corner < box[:2] + box[2:]) & (box[:2] < corner + size)).all() for box in boxes):
            boxes.append(np.concatenate([corner, size]))
        if len(boxes) == count:
            break
    return boxes


def _geometry(box: np.ndarray, outline: np.ndarray) -> dict[str, Any]:
    x, y = outline.T
    points = (box[:2] + _FIGURE * box[2:]).astype(int)
    return {
        "bbox": box.astype(float).tolist(),
        "area": float(abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2),
        "iscrowd": 0,
        "segmentation": [outline.ravel().tolist()],
        "keypoints": np.column_stack([points, np.full(len(points), 2)]).ravel().tolist(),
        "num_keypoints": len(points),
    }


def _encode(image: Image.Image, format: str, **options: Any) -> bytes:
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def _save(path: StrPath, contents: bytes) -> None:
    with atomic_write(path) as file:
        file.write(contents)
