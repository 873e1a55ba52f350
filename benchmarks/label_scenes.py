"""Generated panoptic, semantic and Cityscapes ground truth with imperfect predictions. Tests use it too."""

import json
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from benchmarks.object_scenes import SHAPES

Size = tuple[int, int]
CITYSCAPES_THINGS = (24, 25, 26, 27, 28, 31, 32, 33)


def scene(rng: np.random.Generator, size: Size, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Two (H, W) maps of regions 1 to `count` on 0, the second a rough copy of the first."""
    canvases = [Image.new("I", size[::-1]) for _ in range(2)]
    angles = np.linspace(0, 2 * np.pi, 40, endpoint=False)
    for region, radius in enumerate(np.geomspace(0.7, 0.03, count) * min(size), 1):
        reach = radius * (1 + np.convolve(rng.normal(0, 0.08, 44), np.ones(5), "valid"))
        outline = rng.uniform(0, size[::-1]) + reach[:, None] * np.column_stack(
            [np.cos(angles), np.sin(angles)]
        )
        moved = outline + rng.normal(0, radius * rng.choice([0.02, 0.1, 0.4]), 2)
        for canvas, points in zip(canvases, (outline, moved), strict=True):
            if rng.random() < 0.92:
                ImageDraw.Draw(canvas).polygon(points.ravel().tolist(), fill=region)
    return np.asarray(canvases[0]), np.asarray(canvases[1])


def confused(rng: np.random.Generator, classes: np.ndarray, choices: object) -> np.ndarray:
    return np.where(rng.random(len(classes)) < 0.85, classes, rng.choice(choices, len(classes)))


def save(path: Path, pixels: np.ndarray) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def _layout(rng: np.random.Generator, size: Size | None) -> tuple[Size, int]:
    """An image's size and its number of regions. Without a given size, both vary as in COCO."""
    return (size, 20) if size else (SHAPES[rng.integers(len(SHAPES))], int(rng.integers(4, 30)))


def write_panoptic(root: Path, images: int, seed: int, size: Size | None = None, classes: int = 133) -> None:
    """Writes `truth.json`, `found.json` and their folders. Every third category is stuff."""
    rng, listed = np.random.default_rng(seed), []
    categories = [
        {"id": 10 * (i + 1), "name": f"class {i}", "isthing": int(i % 3 > 0)} for i in range(classes)
    ]
    records: dict[str, list] = {"truth": [], "found": []}
    for image in range(1, images + 1):
        (height, width), count = _layout(rng, size)
        listed.append({"id": image, "file_name": f"{image}.jpg", "height": height, "width": width})
        true = rng.integers(0, classes, count + 1)
        crowds = {int(true[region]): region for region in rng.integers(1, count + 1, 2)}.values()
        sides = zip(
            records, scene(rng, (height, width), count), (true, confused(rng, true, classes)), strict=True
        )
        for side, regions, numbers in sides:
            ids = np.append(0, rng.choice((1 << 24) - 1, count, replace=False) + 1).astype("<u4")
            save(root / side / f"{image}.png", ids[regions][..., None].view(np.uint8)[..., :3])
            segments = [
                {"id": int(ids[region]), "category_id": categories[numbers[region]]["id"], "area": area}
                | ({"iscrowd": int(region in crowds), "bbox": [0, 0, 2, 2]} if side == "truth" else {})
                for region, area in enumerate(np.bincount(regions.ravel()).tolist())
                if region and area
            ]
            records[side].append({"image_id": image, "file_name": f"{image}.png", "segments_info": segments})
    for side, annotations in records.items():
        document = {"images": listed, "annotations": annotations, "categories": categories}
        (root / f"{side}.json").write_text(json.dumps(document))


def write_semantic(root: Path, images: int, seed: int, size: Size | None = None, classes: int = 150) -> None:
    """Writes the folders `truth`, where 255 is unlabelled, and `found`."""
    rng = np.random.default_rng(seed)
    for image in range(images):
        shape, count = _layout(rng, size)
        truth, found = scene(rng, shape, count)
        true = rng.integers(0, classes, count + 1)
        save(root / f"found/{image}.png", confused(rng, true, classes).astype(np.uint8)[found])
        true[0] = 255
        save(root / f"truth/{image}.png", true.astype(np.uint8)[truth])


def write_cityscapes(root: Path, images: int, seed: int, size: Size = (1024, 2048)) -> None:
    """Writes `gtFine`, and predictions in the benchmark's formats in `pixels` and `instances`."""
    rng, count = np.random.default_rng(seed), 30
    scored = (7, 8, 11, 12, 13, 17, 19, 20, 21, 22, 23, *CITYSCAPES_THINGS)
    for image in range(images):
        frame = f"town{image % 2}_000000_{image:06}"
        truth, found = scene(rng, size, count)
        labels = np.where(
            rng.random(count + 1) < 0.5, rng.integers(0, 34, count + 1), rng.integers(24, 34, count + 1)
        )
        numbered = (labels >= 24) & (rng.random(count + 1) < 0.8)
        instances = np.where(numbered, 1000 * labels + np.arange(count + 1), labels)
        save(root / f"gtFine/town{image % 2}/{frame}_gtFine_labelIds.png", labels.astype(np.uint8)[truth])
        save(
            root / f"gtFine/town{image % 2}/{frame}_gtFine_instanceIds.png",
            instances.astype(np.uint16)[truth],
        )
        answers = confused(rng, labels, scored)
        save(root / f"pixels/{frame}_pred.png", answers.astype(np.uint8)[found])
        lines = []
        for region in np.flatnonzero(np.isin(answers, CITYSCAPES_THINGS)):
            # Some objects are found twice, and some scores tie.
            for copy, regions in enumerate((found, truth)[: rng.choice([1, 1, 2])]):
                name = f"masks/{frame}_{region}_{copy}.png"
                save(root / "instances" / name, (regions == region) * np.uint8(255))
                lines.append(f"{name} {answers[region]} {rng.random():.1f}\n")
        (root / f"instances/{frame}_pred.txt").write_text("".join(lines))
