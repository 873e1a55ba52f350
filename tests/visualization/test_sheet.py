import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from tests.processes import printed_json
from toolkit.cli import main
from toolkit.config import LazyConfig
from toolkit.data import DatasetCatalog, MetadataCatalog, pseudo_collate
from toolkit.data.datasets.shapes import register_shapes
from toolkit.engine import build_train_loader
from toolkit.structures import Boxes, Instances
from toolkit.utils.errors import InputError
from toolkit.visualization import Visualizer, draw_batches, draw_dataset, draw_records, sheet

CONFIG = """
from toolkit import data
from toolkit.config import LazyCall as L
from toolkit.data import transforms as T

dataloader = {"train": L(data.build_detection_train_loader)(
    dataset=L(data.get_detection_dataset_dicts)(names="sheet_shapes"),
    mapper=L(data.DatasetMapper)(
        is_train=True, image_format="BGR", use_instance_mask=True,
        augmentations=[L(T.RandomRotation)(angle=[-30, 30])],
    ),
    total_batch_size=2,
)}
model = None
train = {"seed": 1}
"""


@pytest.fixture
def shapes(tmp_path, monkeypatch, clean_catalogs):
    monkeypatch.chdir(tmp_path)
    return register_shapes("sheet_shapes", tmp_path, num_images=6)


@pytest.fixture
def captions(monkeypatch):
    written, render = [], sheet.render_text
    monkeypatch.setattr(sheet, "render_text", lambda text, size: written.append(text) or render(text, size))
    return written


def test_a_path_and_a_name_show_the_same_images_and_leave_no_trace(shapes, captions):
    known = DatasetCatalog.list(), MetadataCatalog.list()
    assert main(["show", shapes.json_file, "-n", "3", "--width", "600"]) == 0
    assert Image.open("sheet.jpg").width == 600
    assert (DatasetCatalog.list(), MetadataCatalog.list()) == known
    draw_dataset("sheet_shapes", count=3)
    assert captions[:3] == captions[3:] and captions[2].endswith("000000000003.jpg")


def test_labels_without_images_are_drawn_and_marked(shapes, captions, caplog):
    shutil.rmtree(shapes.image_root)
    shutil.rmtree("sheet_shapes/label_maps")
    assert np.ptp(draw_dataset(shapes.json_file, count=1), axis=2).max() > 100
    assert captions[0].startswith("NO IMAGE") and "not found" in caplog.text


def test_images_are_chosen_by_class_and_by_seed(shapes, captions):
    records = DatasetCatalog.get("sheet_shapes")
    DatasetCatalog.register("plain", lambda: records)
    MetadataCatalog.get("plain").thing_classes = shapes.thing_classes
    draw_dataset("plain", classes=["triangle"], seed=3)
    wanted = [
        Path(r["file_name"]).name for r in records if any(a["category_id"] == 2 for a in r["annotations"])
    ]
    shown = [caption.split()[-1] for caption in captions]
    assert sorted(shown) == wanted != shown and len(wanted) < len(records)


def test_a_config_shows_what_its_loader_yields(shapes, captions, monkeypatch):
    Path("config.py").write_text(CONFIG)
    labels, draw_text = [], Visualizer.draw_text
    monkeypatch.setattr(
        Visualizer, "draw_text", lambda v, t, *a, **k: labels.append(t) or draw_text(v, t, *a, **k)
    )
    assert main(["show", "config.py", "train.seed=5", "-n", "3", "-o", "a.png"]) == 0
    assert [caption[:7] for caption in captions] == ["batch 0", "batch 0", "batch 1"]
    assert "ellipse" in labels and set(labels) <= {"background", *shapes.thing_classes}

    cfg = LazyConfig.apply_overrides(LazyConfig.load("config.py"), ["train.seed=5"])
    expected = draw_batches(build_train_loader(cfg), shapes, count=3, image_format="BGR")
    np.testing.assert_array_equal(Image.open("a.png"), expected)
    LazyConfig.save(cfg, "saved.yaml")
    assert main(["show", "saved.yaml", "-n", "3", "-o", "b.png"]) == 0
    np.testing.assert_array_equal(Image.open("b.png"), expected)


def test_a_multitask_config_shows_each_task(tmp_path, clean_catalogs, captions):
    config = Path(__file__).parents[2] / "projects/shared_backbone/config.py"
    few = [f"trainer.multi_task.tasks[{i}].train_loader.dataset.names.num_images=4" for i in (0, 1)]
    output = ["-n", "2", "-o", str(tmp_path / "a.png")]
    assert main(["show", str(config), f"train.output_dir={tmp_path}", *few, *output]) == 0
    assert len(captions) == 4


def test_samples_are_drawn_in_true_colours_with_their_boxes():
    blue_first = torch.tensor([200, 0, 0], dtype=torch.uint8)[:, None, None].expand(3, 60, 80)
    objects = Instances((60, 80), gt_boxes=Boxes([[40, 30, 70, 55]]))
    sample = {"image": blue_first, "instances": objects, "sem_seg_file_name": "not in this frame.png"}
    options = {"image_format": "BGR", "width": 416, "columns": 1}
    picture = draw_batches([[sample]], **options)[8:, 8:]
    assert picture[20, 20].tolist() == [0, 0, 200] and picture[200, 200, 1] > 100
    np.testing.assert_array_equal(draw_batches([pseudo_collate([sample])], **options)[8:, 8:], picture)
    normalised = draw_batches([[{"image": blue_first / 100 - 1}]], **options)
    assert normalised[30, 30].tolist() == [0, 0, 255]
    with pytest.raises(InputError, match="list of dicts"):
        draw_batches([torch.zeros(2, 3, 8, 8)])


def test_odd_shapes_fit_and_a_wrong_size_is_said(tmp_path, captions):
    records = []
    for i, size in enumerate([(3000, 2), (2, 900), (1, 1), (64, 48)]):
        Image.new("L", size).save(tmp_path / f"{i}.png")
        records.append({"file_name": str(tmp_path / f"{i}.png"), "width": 64, "height": 48})
    assert draw_records(records, width=500).shape[1] == 500
    assert [caption.startswith("RECORDED AS 64x48") for caption in captions] == [True, True, True, False]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sheet_shape"], "nearest names are: sheet_shapes"),
        (["sheet_shapes", "--class", "triangel"], "triangle"),
        (["sheet_shapes", "a=1"], "no config"),
        (["sheet_shapes", "-o", "annotations.json"], ".png"),
        (["sheet_shapes", "-n", "0"], "no image"),
        (["sheet_shapes/annotations.json", "--images", "sheet_shapes/label_maps"], "--images"),
        (["config.py", "--seed", "1"], "train.seed"),
    ],
)
def test_mistakes_are_explained(shapes, capsys, arguments, message):
    assert main(["show", *arguments]) == 1
    assert message in capsys.readouterr().err and not Path("sheet.jpg").exists()


@pytest.mark.parametrize("folder", ["yolo/maize-obb", "ade20k/sceneparsing"])
def test_real_exports(real_sample, captions, folder):
    draw_dataset(real_sample("exports") / folder, count=2)
    assert len(captions) == 2


def test_a_dataset_is_shown_without_torch(shapes):
    code = "import sys, toolkit.cli as c; print([c.main(sys.argv[1:]), int('torch' in sys.modules)])"
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    assert printed_json(sys.executable, "-c", code, "show", shapes.json_file, env=environment) == [0, 0]
