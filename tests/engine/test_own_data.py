import json
import re
import shutil

import pytest
import torch

from toolkit.annotations.convert import convert_dataset
from toolkit.cli import main
from toolkit.data import DatasetCatalog, MetadataCatalog, get_detection_dataset_dicts
from toolkit.data.datasets.shapes import write_shapes
from toolkit.engine import load_config
from toolkit.engine.assembly.own_data import train_on
from toolkit.evaluation import COCOEvaluator
from toolkit.modeling.adapters import HuggingFaceDetector, TorchvisionDetector
from toolkit.utils.errors import InputError

DETR = "COCO-Detection/detr_R_50.py"
SMALL = [
    f"dataloader.{split}.{setting}"
    for split in ("train", "test")
    for setting in ("num_workers=0", "mapper.augmentations.0.short_edge_length=[32,32]")
]


@pytest.fixture(autouse=True)
def forget(tmp_path, monkeypatch):
    """Returns a function that empties the catalogs of the test's datasets, as a new process has them."""
    monkeypatch.chdir(tmp_path)
    before = {*DatasetCatalog, *MetadataCatalog}

    def forget():
        for catalog in (DatasetCatalog, MetadataCatalog):
            for name in catalog.keys() - before:
                catalog.remove(name)

    yield forget
    forget()


def export(**counts):
    for split, count in counts.items():
        write_shapes(f"coco/{split}/_annotations.coco.json", f"coco/{split}", num_images=count)
    convert_dataset("coco", "data", "yolo", task="detect")


def tiny_detr():
    transformers = pytest.importorskip("transformers")
    backbone = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8, 8], depths=[1, 1], out_features=["stage2"]
    )
    sizes = {"encoder_ffn_dim": 8, "decoder_ffn_dim": 8, "encoder_layers": 1, "decoder_layers": 1}
    config = transformers.DetrConfig(backbone_config=backbone, num_queries=6, d_model=32, **sizes)
    transformers.DetrForObjectDetection(config).save_pretrained("detr")
    transformers.DetrImageProcessor().save_pretrained("detr")
    return ["model.model=detr", "dataloader.train.total_batch_size=2", *SMALL]


def test_a_zoo_model_is_fine_tuned_on_a_folder_and_the_run_is_all_that_the_rest_needs(forget, capsys):
    export(train=5, valid=2, test=3)
    assert main(["train", DETR, "--data", "data", "--epochs", "2", *tiny_detr()]) == 0
    trained = capsys.readouterr().out
    stored = torch.load("output/model_final.pth")
    assert stored["iteration"] == 2 * 3 - 1
    assert stored["classes"]["thing_classes"] == ["ellipse", "rectangle", "triangle"]
    shutil.move("output", "run")
    for command in (["test", "run"], ["report", "run"], ["test", "run", "--data", "coco", "--split", "test"]):
        forget()
        assert main(command) == 0
        printed = capsys.readouterr().out
        if command == ["test", "run"]:
            assert [line for line in printed.splitlines() if "ellipse" in line][-1] in trained
    with open("report.html") as page:
        assert "triangle" in page.read()
    shutil.copytree("run", "twin")
    for data in ([], ["--data", "coco", "--split", "test"]):
        forget()
        assert main(["report", "run", "--compare", "twin", *data]) == 0
        with open("report.html") as page:
            assert re.search(rf"\b{3 if data else 2} images.*do not tell the two apart", page.read(), re.S)
    forget()
    shutil.rmtree("data")
    assert main(["predict", "run", "coco/test"]) == 0
    with open("predictions.json") as file:
        assert {one["category_name"] for one in json.load(file)} & {"ellipse", "rectangle", "triangle"}


def test_a_run_on_tiles_is_tested_on_tiles(forget, monkeypatch):
    export(train=2, valid=1)
    assert main(["train", DETR, "--data", "data", "--epochs", "1", "--tile", "64", *tiny_detr()]) == 0
    forget()
    assert load_config("output").dataloader.train.mapper.augmentations[0].size == 64
    sizes, forward = [], HuggingFaceDetector.forward
    monkeypatch.setattr(HuggingFaceDetector, "forward", lambda *a: sizes.append(len(a[1])) or forward(*a))
    assert main(["test", "output"]) == 0
    assert sizes == [4, 4, 1, 1]
    assert main(["test", "output", "--tile", "0"]) == 0
    assert sizes[4:] == [1]


def test_without_a_validation_split_a_tenth_is_kept_out():
    write_shapes("all.json", "images", num_images=12)
    loaders = load_config(DETR, edit=lambda cfg: train_on(cfg, "all.json")).dataloader
    train, val = (
        {r["image_id"] for r in DatasetCatalog.get(loaders[k].dataset.names)} for k in ("train", "test")
    )
    assert val == {1, 11}
    assert train == set(range(1, 13)) - val
    assert len(COCOEvaluator(loaders.evaluator.dataset_name).ground_truth.images) == 2


def test_a_path_stands_for_a_name():
    export(train=3, valid=2)
    assert len(COCOEvaluator("data#val").ground_truth.images) == 2
    assert len(get_detection_dataset_dicts("data#train")) == 3
    with open("coco/valid/_annotations.coco.json") as file:
        assert len(DatasetCatalog.get(file.name)) == len(json.load(file)["images"])
    with pytest.raises(InputError, match="Name one, as in data#"):
        get_detection_dataset_dicts("data")


@pytest.mark.parametrize("name", ["retinanet_resnet50_fpn", "maskrcnn_resnet50_fpn"])
def test_torchvision_weights_get_last_layers_for_unknown_classes(name, monkeypatch):
    models = pytest.importorskip("torchvision").models
    export(train=1)
    published = models.get_model(name, weights_backbone=None).state_dict()
    monkeypatch.setattr(models.WeightsEnum, "get_state_dict", lambda *_, **__: published)
    model = TorchvisionDetector(name, "data", weights="DEFAULT", new_classes="if_unknown")
    changed = {key for key, weight in model.network.state_dict().items() if not weight.equal(published[key])}
    assert {key.split(".")[-2] for key in changed} in (
        {"cls_logits"},
        {"cls_score", "bbox_pred", "mask_fcn_logits"},
    )
    [output] = model.eval()([{"image": torch.zeros(3, 32, 32)}])
    assert set(output["instances"].pred_classes.tolist()) <= {0, 1, 2}
