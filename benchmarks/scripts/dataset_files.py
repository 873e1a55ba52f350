"""Time one library on one dataset task: `python -m benchmarks.scripts.dataset_files LIBRARY TASK PATH...`

A library's function does its imports, and returns the work of each task that it can do.
"""

import importlib
import json
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

Tasks = dict[str, Callable[[], object]]


def toolkit(path: Path, scratch: Path) -> Tasks:
    from toolkit.annotations import detection, read_dataset, read_predictions, yolo_writer  # noqa: F401
    from toolkit.annotations.convert import convert_dataset

    def convert(to: str, name: str) -> object:
        return convert_dataset(path, scratch / name, to, task="detect", copy_images=False)

    return {
        **dict.fromkeys(("read-yolo", "read-voc", "read-dota"), lambda: read_dataset(path)),
        "read-predictions": lambda: read_predictions(path / "found", read_dataset(path / "boxes.json")),
        "write-coco": lambda: convert("coco", "out.json"),
        "write-voc": lambda: convert("voc", "out"),
        "write-yolo": lambda: convert("yolo", "out"),
    }


def globox(path: Path, scratch: Path) -> Tasks:
    from globox import AnnotationSet

    def to_yolo() -> None:
        dataset = AnnotationSet.from_coco(path)
        labels = sorted({box.label for box in dataset.all_boxes})
        dataset.save_yolo_v5(scratch, label_to_id={label: number for number, label in enumerate(labels)})

    return {
        "read-yolo": lambda: AnnotationSet.from_yolo_v5(
            path / "labels/train", image_folder=path / "images/train"
        ),
        "read-voc": lambda: AnnotationSet.from_pascal_voc(path / "Annotations"),
        "write-coco": lambda: AnnotationSet.from_pascal_voc(path / "Annotations").save_coco(
            scratch / "out.json", auto_ids=True
        ),
        "write-voc": lambda: AnnotationSet.from_coco(path).save_pascal_voc(scratch),
        "write-yolo": to_yolo,
    }


def python(path: Path, scratch: Path) -> Tasks:
    """The least that a script of one's own would do: no checks, and no geometry."""

    def rows(folder: Path, numbers: int) -> list:
        lines = (line.split() for file in folder.iterdir() for line in file.read_text().splitlines())
        return [([*map(float, cells[:numbers])], cells[numbers:]) for cells in lines]

    return {
        "read-dota": lambda: rows(path / "labelTxt", 8),
        "read-predictions": lambda: (json.loads((path / "boxes.json").read_bytes()), rows(path / "found", 6)),
        "write-coco": lambda: (scratch / "out.json").write_text(json.dumps(json.loads(path.read_bytes()))),
    }


def records(package: str, path: Path, scratch: Path) -> Tasks:
    """The functions that have one name in toolkit and in Detectron2."""
    if package == "detectron2":
        vars(importlib.import_module("numpy"))["str"] = str  # Its VOC loader predates NumPy 1.24.
    datasets = importlib.import_module(f"{package}.data.datasets")

    def export() -> None:
        datasets.register_coco_instances("timed", {}, str(path), "")
        datasets.convert_to_coco_json("timed", str(scratch / "out.json"))

    def voc() -> object:
        return datasets.load_voc_instances(
            str(path), "default", (path / "classes.txt").read_text().splitlines()
        )

    return {
        "load_coco_json": lambda: datasets.load_coco_json(str(path), "", "timed"),
        "load_voc_instances": voc,
        "load_sem_seg": lambda: datasets.load_sem_seg(
            str(path / "labels/train"), str(path / "images/train"), "txt"
        ),
        "convert_to_coco_json": export,
    }


def main(library: str, task: str, path: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        places = Path(path), Path(scratch)
        tasks = records(library, *places) if "_" in task else globals()[library](*places)
        start = time.perf_counter()
        kept = tasks[task]()  # Freeing it is no part of the work.
        seconds = time.perf_counter() - start
    print(json.dumps({"seconds": seconds, "result": type(kept).__name__}))


if __name__ == "__main__":
    main(*sys.argv[1:])
