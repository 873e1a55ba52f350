"""The zoo's data recipes, each beside the same recipe in torchvision, albumentations and Detectron2."""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks.harness import Case, Result, detectron2_python, run_command
from benchmarks.loaders import zoo, zoo_inputs, zoo_peers
from benchmarks.loaders.race import best_lap, result

RECIPES = {
    "coco_lsj": zoo_inputs.zoo_coco,
    "coco_keypoint": zoo_inputs.zoo_people,
    "coco_panoptic_separated": zoo_inputs.zoo_coco,
    "ade20k": zoo_inputs.zoo_ade20k,
    "cityscapes": zoo_inputs.zoo_cityscapes,
    "lvis": zoo_inputs.zoo_lvis,
    "voc": zoo_inputs.zoo_voc,
}


def described(config: str, root: Path) -> Path:
    if not (file := root / f"{config}.json").exists():
        run_command([sys.executable, "-m", zoo.__name__, config, root, file])
    return file


def race(config: str, datasets: Callable[[], Path]) -> Result:
    file = described(config, root := datasets())
    return result(
        best_lap(zoo.toolkit, config, root),
        torchvision=best_lap(zoo_peers.torchvision, file),
        albumentations=best_lap(zoo_peers.albumentations, file),
        Detectron2=best_lap(zoo_peers.detectron2, file, python=detectron2_python()),
    )


def cases(size: str) -> Iterator[Case]:
    if size == "large":
        for config, datasets in RECIPES.items():
            yield Case(f"train loader, {config}", partial(race, config, datasets), 2)
