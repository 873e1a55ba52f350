"""What the real Ultralytics saves for right predictions scores as right, against YOLO and COCO files."""

import importlib.util
import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

from tests.annotations.files import write
from tests.annotations.formats import ultralytics_loader
from tests.annotations.pairing import ultralytics_writer
from toolkit.annotations import geometry, read_dataset
from toolkit.annotations.convert import convert_dataset
from toolkit.evaluation import evaluate_detections

SIZE = (320, 240)
# Each object is a class, a centre and a size. No object is of class 0, so ids from 0 would fit as well.
OBJECTS = {"002": [(1, 80, 70, 100, 60), (2, 220, 160, 90, 110)], "001": [(1, 160, 120, 150, 80)]}
POINTS = np.array([[-0.3, -0.3], [0.3, -0.2], [0.1, 0.35]])


@pytest.fixture(scope="module")
def peer(tmp_path_factory):
    if not importlib.util.find_spec("ultralytics"):
        pytest.skip("ultralytics is not installed")
    context, settings = multiprocessing.get_context("spawn"), tmp_path_factory.mktemp("settings")
    with ProcessPoolExecutor(1, context, ultralytics_loader.start, (settings,)) as process:
        yield process


def row(task, each, number, *box):
    centre, sides = np.reshape(box, (2, 2))
    cells = np.reshape(box, (2, 2)) / SIZE
    if task == "obb":
        cells = geometry.rotated_box_corners(np.array([[*box, 25]])) / SIZE
    elif task == "segment":
        cells = (centre + sides * [[-0.5, -0.5], [0.5, -0.5], [0.5, 0.2], [0, 0.5], [-0.5, 0.2]]) / SIZE
    elif task == "pose":
        cells = np.append(cells, np.insert((centre + sides * POINTS) / SIZE, 2, 2, axis=1)[:, :each])
    return " ".join(map(str, [number, *cells.ravel()]))


@pytest.mark.parametrize(
    ("task", "each", "iou_type"),
    [
        ("detect", 0, "bbox"),
        ("segment", 0, "segm"),
        ("pose", 3, "keypoints"),
        ("pose", 2, "keypoints"),
        ("obb", 0, "rotated"),
    ],
)
def test_saved_predictions(peer, tmp_path, caplog, task, each, iou_type):
    config = "train: images/val\nval: images/val\nnames: [plane, small vehicle, ship]\n"
    files = {"data.yaml": config + f"kpt_shape: [3, {each}]\n" * bool(each)}
    for stem, objects in OBJECTS.items():
        files[f"images/val/{stem}.jpg"] = SIZE
        files[f"labels/val/{stem}.txt"] = "\n".join(row(task, each, *one) for one in objects)
    yolo, run = write(tmp_path / "yolo", files) / "data.yaml", tmp_path / "run"
    assert peer.submit(ultralytics_writer.validate, yolo, task, run).result() > 0.99

    convert_dataset(yolo, tmp_path / "gt.json", "coco", split="val")
    # Other tools number otherwise, and the stems are then the ids of other images.
    other = json.loads((tmp_path / "gt.json").read_text())
    new_id = {image["id"]: 3 - int(image["file_name"][:3]) for image in other["images"]}
    for image in other["images"]:
        image["id"] = new_id[image["id"]]
    for category in other["categories"]:
        category["id"] *= 2
    for one in other["annotations"]:
        one.update(image_id=new_id[one["image_id"]], category_id=2 * one["category_id"])

    outputs = ["predictions.json", "labels"] + ["predictions_txt", "predictions_merged_txt"] * (task == "obb")
    for truth in (read_dataset(yolo, split="val"), tmp_path / "gt.json", other):
        for output in outputs:
            for kind in {"bbox", iou_type}:
                sigmas = {"sigmas": [0.02] * 3} if kind == "keypoints" else {}
                result = evaluate_detections(truth, run / output, kind, iou_thresholds=[0.9], **sigmas)
                assert result.summary["AP"] == pytest.approx(100), (output, kind)
                assert (result.protocol.iou_type == "rotated") == (task == "obb")
    assert not caplog.text
