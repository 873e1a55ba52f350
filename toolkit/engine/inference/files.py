"""Predict on image files, and write the results, pictures and labels to correct."""

import json
import logging
import os
import tempfile
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tqdm import tqdm

from toolkit.annotations import rle
from toolkit.annotations.convert import Conversion, convert_dataset
from toolkit.annotations.formats.common.folders import IMAGE_ENDINGS, Tree
from toolkit.engine.inference.ahead import map_ahead
from toolkit.engine.inference.predictor import Predictor
from toolkit.evaluation.common.instances import instances_to_coco_json
from toolkit.io import storage
from toolkit.io.images import read_pixels
from toolkit.io.pixel_rules import PixelRules
from toolkit.utils.credentials import hide_credentials
from toolkit.utils.errors import InputError
from toolkit.utils.terminal import printable

logger = logging.getLogger(__name__)

_SEEN = 0.05


@dataclass(frozen=True)
class ImageFiles:
    """Images by their paths below `root`."""

    root: str
    names: list[str]

    @classmethod
    def find(cls, paths: Sequence[str]) -> "ImageFiles":
        """Each file of `paths`, and the images at any depth of each folder."""
        found, folders = [], []
        for path in map(storage.absolute, paths):
            is_folder = storage.is_folder(path)
            below = Tree().find(path, IMAGE_ENDINGS) if is_folder else []
            if not (below or storage.is_file(path)):
                raise InputError(f"{path}: there is no image there. Check the path.")
            found += [storage.join(path, name) for name in below] or [path]
            folders.append(storage.join(path if is_folder else storage.parent(path), ""))
        root = os.path.commonprefix(folders)  # noqa: RUF071
        root = root[: root.rfind("/") + 1]
        return cls(root, [path.removeprefix(root) for path in dict.fromkeys(found)])


@dataclass
class Predictions:
    """COCO's records of the images that were read, and of the objects found in them."""

    root: str
    metadata: Mapping[str, Any]
    images: list[dict[str, Any]] = field(default_factory=list)
    results: list[dict[str, Any]] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)

    def add(self, name: str, size: tuple[int, int], instances: Any) -> None:
        classes = self.metadata.get("thing_classes")
        self.images.append(
            {"id": len(self.images) + 1, "file_name": name, "height": size[0], "width": size[1]}
        )
        path = hide_credentials(storage.join(self.root, name))
        for result in instances_to_coco_json(instances, None):
            del result["image_id"]
            if classes and not 0 <= result["category_id"] < len(classes):
                raise InputError(f"The model predicts class {result['category_id']}, but has {len(classes)}.")
            named = {"category_name": classes[result["category_id"]]} if classes else {}
            self.results.append({"file_name": path, **named, **result})

    def write_results(self, path: str) -> None:
        """A JSON list. "category_id" is the model's own number, from 0."""
        with storage.atomic_write(path, "w") as file:
            file.write(json.dumps(self.results))  # several times as fast as json.dump

    def write_dataset(self, path: str, format: str, options: Mapping[str, str] | None = None) -> Conversion:
        """A new folder with the images, and the objects as their labels."""
        count = max((result["category_id"] + 1 for result in self.results), default=0)
        points = {"keypoints": names} if (names := self.metadata.get("keypoint_names")) else {}
        categories = [
            {"id": number, "name": str(name), **points}
            for number, name in enumerate(self.metadata.get("thing_classes") or range(count), 1)
        ]
        paths = (hide_credentials(storage.join(self.root, image["file_name"])) for image in self.images)
        ids = {path: image["id"] for path, image in zip(paths, self.images, strict=True)}
        labels = [_label(one, number, ids[one["file_name"]]) for number, one in enumerate(self.results, 1)]
        with tempfile.TemporaryDirectory() as folder:
            with storage.atomic_write(source := storage.join(folder, "train.json"), "w") as file:
                file.write(
                    json.dumps({"images": self.images, "categories": categories, "annotations": labels})
                )
            return convert_dataset(source, path, format, self.root, options=options)


def _label(result: Mapping[str, Any], number: int, image_id: int) -> dict[str, Any]:
    label = {"id": number, "image_id": image_id, "category_id": result["category_id"] + 1, "iscrowd": 0}
    mask = result.get("segmentation")
    label["area"] = rle.area(mask) if mask else result["bbox"][2] * result["bbox"][3]
    label |= {key: result[key] for key in ("bbox", "segmentation") if key in result}
    if points := result.get("keypoints"):
        triples = zip(points[::3], points[1::3], points[2::3], strict=True)
        label["keypoints"] = [
            v for x, y, score in triples for v in ((x, y, 2) if score > _SEEN else (0, 0, 0))
        ]
    return label


def predict_files(
    predictor: Predictor, files: ImageFiles, pictures: str | None = None, drawn_from: float = 0.5
) -> Predictions:
    """Predict on each file. One that cannot be read is logged, and listed as `unreadable`.

    Args:
        pictures: a folder for a JPEG of each image with the objects that score `drawn_from` or more.
    """
    done = Predictions(files.root, predictor.metadata)
    waiting: deque[str] = deque()

    def readable() -> Iterator[dict[str, Any]]:
        reads = predictor.read_ahead(storage.join(files.root, name) for name in files.names)
        names = tqdm(files.names, desc="Predicting", unit="image", leave=False, disable=None)
        for name, read in zip(names, reads, strict=True):
            if isinstance(error := read.exception(), InputError | OSError):
                logger.warning("%s is left out. %s", printable(name), printable(str(error)))
                done.unreadable.append(name)
            else:
                waiting.append(name)
                yield read.result()

    def to_draw() -> Iterator[tuple[str, PixelRules, Any]]:
        for sample, output in predictor.run(readable()):
            if not isinstance(output, Mapping) or "instances" not in output:
                raise InputError(
                    'Only "instances" can be written, and this model has none. Use the Predictor.'
                )
            name, found = waiting.popleft(), output["instances"]
            done.add(name, (sample["height"], sample["width"]), found)
            if pictures is not None:
                yield name, PixelRules.of(sample), found[found.scores >= drawn_from] if len(found) else found

    def draw(job: tuple[str, PixelRules, Any]) -> None:
        from toolkit.visualization import Visualizer
        from toolkit.visualization.canvas import save_image

        name, rules, found = job
        visualizer = Visualizer(read_pixels(storage.join(files.root, name), rules=rules), done.metadata)
        # The whole name stays, so that a.png and a.jpg get a picture each.
        target = storage.join(str(pictures), name.replace("://", "/").lstrip("/") + ".jpg")
        save_image(visualizer.draw_instance_predictions(found).get_image(), target)

    for drawn in map_ahead(draw, to_draw(), predictor.threads):
        drawn.result()
    return done
