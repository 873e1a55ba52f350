"""The Predictor and `toolkit predict` beside a plain loop, with a model so small that the rest shows."""

import json
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from benchmarks.commands import shapes
from benchmarks.harness import Case, Result, compare
from toolkit.data.datasets import register_coco_instances
from toolkit.engine import Predictor
from toolkit.engine.inference.files import ImageFiles, predict_files
from toolkit.evaluation.common.instances import instances_to_coco_json
from toolkit.visualization import Visualizer

COUNTS = {"small": 4, "large": 40, "tenfold": 400}
SIDE = 320


def beside_a_loop(job: str, size: tuple[int, int], count: int) -> Result:
    root = shapes(4, size)
    register_coco_instances(name := f"{job} {size}", {}, root / "truth.json", root / "images")
    names = sorted(path.name for path in (root / "images").iterdir()) * (count // 4)
    images: list[Any] = [root / "images" / name for name in names]
    if job == "arrays":
        images = [np.asarray(Image.open(path)) for path in images[:4]] * (count // 4)
    changes = [
        f"dataloader.test.dataset.names='{name}'",
        f"dataloader.train.mapper.augmentations.0.size={SIDE}",
    ]
    predictor = Predictor("tiny_yolo.py", changes)

    def ours() -> Any:
        if job in ("arrays", "paths"):
            return predictor(images)
        done = predict_files(
            predictor, ImageFiles(f"{root}/images", names), folder if job == "pictures" else None
        )
        return done.write_results(f"{folder}/ours.json")

    @torch.no_grad()
    def loop() -> None:
        results = []
        for number, source in enumerate(images):
            image = Image.fromarray(source) if job == "arrays" else Image.open(source).convert("RGB")
            shape = [round(side * SIDE / max(image.size)) for side in image.size]
            pixels = torch.from_numpy(np.array(image.resize(shape, Image.Resampling.BILINEAR)))
            sample = {"image": pixels.permute(2, 0, 1), "height": image.height, "width": image.width}
            found = predictor.model([sample])[0]["instances"]
            if job in ("results", "pictures"):
                results += instances_to_coco_json(found, number)
            if job == "pictures":
                drawn = Visualizer(np.asarray(image)).draw_instance_predictions(found[found.scores >= 0.5])
                drawn.save(f"{folder}/loop.jpg")
        Path(folder, "loop.json").write_text(json.dumps(results))

    with tempfile.TemporaryDirectory() as folder:
        return compare(ours, note=f"{count} images of {size[1]}x{size[0]}", **{"a loop with Pillow": loop})


def cases(size: str) -> Iterator[Case]:
    jobs = {"Predictor": ("arrays", "paths"), "predict": ("results", "pictures")}
    for label, shape, share in (("small", (480, 640), 1), ("12 MP", (3000, 4000), 5)):
        for interface, job in ((key, job) for key, own in jobs.items() for job in own):
            count = max(COUNTS[size] // share, 4)
            yield Case(f"{interface}, {job}, {label}", partial(beside_a_loop, job, shape, count))
