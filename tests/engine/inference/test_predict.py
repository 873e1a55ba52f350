import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from toolkit.annotations import read_dataset
from toolkit.cli import main
from toolkit.data import DatasetCatalog, MetadataCatalog
from toolkit.data.datasets import register_dataset
from toolkit.engine import Predictor
from toolkit.evaluation import evaluate_coco
from toolkit.utils.errors import InputError

CONFIG = """
from toolkit import model_zoo
from toolkit.config import LazyCall as L

dataloader = model_zoo.get_config("common/data/coco_detection.py").dataloader
dataloader.test.update(num_workers=0)
dataloader.test.dataset.names = "painted"
dataloader.test.mapper.image_format = "RGB"
dataloader.test.mapper.augmentations[0].update(short_edge_length=60, max_size=1000)
model = L("tests.modeling.painted.Finder")()
"""
BOXES = {"a.png": (0, [10, 20, 30, 10]), "more/a.png": (2, [40, 5, 20, 50])}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("config.py").write_text(CONFIG)
    Path("photos/more").mkdir(parents=True)
    truth = {
        "images": [],
        "annotations": [],
        "categories": [{"id": 7, "name": "blue"}, {"id": 9, "name": "red"}],
    }
    for number, (name, (channel, (x, y, w, h))) in enumerate(BOXES.items(), 50):
        pixels = np.zeros((60, 80, 3), np.uint8)
        pixels[y : y + h, x : x + w, channel] = 255
        Image.fromarray(pixels).save(f"photos/{name}")
        outline = [[x, y, x + w, y, x + w, y + h, x, y + h]]
        truth["images"].append({"id": number, "file_name": name, "height": 60, "width": 80})
        truth["annotations"].append(
            {
                "id": number,
                "image_id": number,
                "category_id": 9 - channel,
                "bbox": [x, y, w, h],
                "area": w * h,
                "segmentation": outline,
            }
        )
    Path("truth.json").write_text(json.dumps(truth))
    DatasetCatalog.register("painted", lambda: pytest.fail("No dataset is needed."))
    MetadataCatalog.get("painted").thing_classes = ["red", "green", "blue"]
    yield
    DatasetCatalog.remove("painted")
    MetadataCatalog.remove("painted")


@pytest.mark.parametrize("order, red", [("RGB", 0), ("BGR", 2)])
def test_every_form_of_an_image_gives_the_same(order, red):
    predictor = Predictor("config.py", [f"dataloader.test.mapper.image_format={order}"])
    path = Path("photos/a.png")
    with Image.open(path) as image:
        forms = [path, str(path), path.read_bytes(), image, image.convert("RGBA"), np.asarray(image)]
        for output in predictor(forms):
            assert output["instances"].pred_boxes.tensor.tolist() == [[10, 20, 40, 30]]
            assert output["instances"].pred_classes.tolist() == [red]
    with pytest.raises(InputError, match="uint8"):
        predictor(np.zeros((3, 60, 80), np.uint8))


def test_results_pair_with_other_ids_and_a_broken_image_costs_no_other(capsys):
    Path("photos/0.jpg").write_bytes(b"not an image")
    assert main(["predict", "config.py", "photos", "--pictures", "drawn"]) == 1
    assert "0.jpg" in capsys.readouterr().err
    assert main(["eval", "truth.json", "predictions.json", "--images", "photos", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["bbox"]["AP"] == pytest.approx(100)
    assert sorted(map(str, Path("drawn").rglob("*.jpg"))) == ["drawn/a.png.jpg", "drawn/more/a.png.jpg"]


@pytest.mark.parametrize("format", ["coco", "yolo", "voc"])
def test_labels_to_correct_are_a_dataset(format):
    assert main(["predict", "config.py", "photos", "--to", format]) == 0
    table = read_dataset("labels")
    names = [table.categories.names[row] for row in table.annotations.category]
    assert dict(zip(names, table.annotations.boxes.round().tolist(), strict=True)) == {
        "red": BOXES["a.png"][1],
        "blue": BOXES["more/a.png"][1],
    }
    assert all(Path(table.image_root, name).is_file() for name in table.images.file_names)


def test_labels_are_never_overwritten():
    before = Path("truth.json").read_text()
    assert main(["predict", "config.py", "photos", "-o", "truth.json"]) == 1
    assert main(["predict", "config.py", "photos", "--to", "yolo", "-o", "photos"]) == 1
    assert Path("truth.json").read_text() == before


def test_tiles_find_what_the_shrunken_image_hides():
    small = ["model.least=100", "dataloader.test.mapper.augmentations.0.short_edge_length=30"]
    assert len(Predictor("config.py", small)("photos/a.png")["instances"]) == 0
    assert main(["predict", "config.py", "photos", *small, "--tile", "40", "--pictures", "drawn"]) == 0
    results = json.loads(Path("predictions.json").read_text())
    assert [one["category_name"] for one in results] == ["red", "blue"]
    np.testing.assert_allclose([one["bbox"] for one in results], [box for _, box in BOXES.values()], atol=2)


def test_tiled_masks_are_scored():
    truth = json.loads(Path("truth.json").read_text())
    truth["categories"] = [{"id": 9 - n, "name": name} for n, name in enumerate(["red", "green", "blue"])]
    Path("truth.json").write_text(json.dumps(truth))
    DatasetCatalog.remove("painted")
    register_dataset("painted", "truth.json", "photos")
    assert main(["test", "config.py", "--tile", "30", "dataloader.evaluator.output_dir=scored"]) == 0
    for task in ("bbox", "segm"):
        assert evaluate_coco("truth.json", "scored/coco_instances_results.json", task).stats[
            0
        ] == pytest.approx(1)


def test_only_images_of_one_size_share_a_batch():
    rng = np.random.default_rng(0)
    images = [
        np.kron(rng.integers(0, 256, (6, n, 3)), np.ones((9, 9, 1))).astype("u1") for n in (8, 8, 8, 5, 8)
    ]
    predictor = Predictor("config.py", batch_size=2)
    together = predictor(images)
    assert predictor.model.batches == [2, 1, 1, 1]
    for image, output in zip(images, together, strict=True):
        assert output["instances"].pred_boxes.tensor.equal(predictor(image)["instances"].pred_boxes.tensor)


def test_names_stay_with_their_images_in_a_batch_with_a_broken_one():
    Path("photos/b.jpg").write_bytes(b"not an image")
    assert main(["predict", "config.py", "photos", "--batch-size", "3"]) == 1
    results = json.loads(Path("predictions.json").read_text())
    found = {one["file_name"].partition("photos/")[2]: one["bbox"] for one in results}
    assert found == {name: box for name, (_, box) in BOXES.items()}
