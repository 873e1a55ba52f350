import json
from pathlib import Path

import pytest
import torch
from PIL import Image

import model_zoo
import toolkit.model_zoo
from toolkit.config import LazyConfig, instantiate
from toolkit.data import DatasetCatalog, MetadataCatalog
from toolkit.data.datasets.shapes import register_shapes
from toolkit.engine import build_optim_wrapper
from toolkit.evaluation import DatasetEvaluator

CONFIGS = model_zoo.list_configs()
DATA = [path for path in CONFIGS if path.startswith("common/data/")]
TORCHVISION = [path for path in CONFIGS if "FPN" in path]
SINGLES = ["common/optim.py", "common/coco_schedule.py", "common/yolov5_schedule.py", "common/train.py"]


def test_each_config_has_a_test_here():
    others = ["common/torchvision_1x.py", "COCO-Detection/detr_R_50.py", "tiny_yolo.py"]
    assert sorted(DATA + TORCHVISION + SINGLES + others) == CONFIGS


def test_both_imports_are_one_implementation():
    assert toolkit.model_zoo.get_config is model_zoo.get_config


def test_wrong_requests_are_explained():
    with pytest.raises(KeyError, match=r"nearest names are: common/data/coco\.py"):
        model_zoo.get_config("common/data/coko.py")
    with pytest.raises(ValueError, match="has no model"):
        model_zoo.get("common/optim.py")
    with pytest.raises(ValueError, match="no trained weights"):
        model_zoo.get_config("common/optim.py", trained=True)


@pytest.mark.parametrize("path", CONFIGS)
def test_each_config_can_be_saved(path, tmp_path):
    cfg = model_zoo.get_config(path)
    LazyConfig.save(cfg, tmp_path / "a.yaml")
    loaded = LazyConfig.load(tmp_path / "a.yaml")
    LazyConfig.save(loaded, tmp_path / "b.yaml")
    assert loaded.keys() == cfg.keys()
    assert (tmp_path / "b.yaml").read_bytes() == (tmp_path / "a.yaml").read_bytes()


def test_the_standard_recipe():
    dataloader = model_zoo.get_config("common/data/coco.py").dataloader
    resize, flip = instantiate(dataloader.train.mapper.augmentations)
    assert (list(resize.short_edge_length), resize.max_size) == ([640, 672, 704, 736, 768, 800], 1333)
    assert (flip.prob, flip.horizontal, dataloader.train.total_batch_size) == (0.5, True, 16)
    assert dataloader.train.mapper.use_instance_mask
    assert dataloader.test.mapper.image_format == "BGR"
    assert dataloader.test.mapper.augmentations[0].short_edge_length == 800
    assert dataloader.evaluator.dataset_name == "coco_2017_val"


@pytest.fixture
def shapes(clean_catalogs, tmp_path):
    return register_shapes("zoo", tmp_path, num_images=4).name


@pytest.mark.parametrize("path", DATA)
def test_data_configs_yield_batches(path, shapes):
    dataloader = model_zoo.get_config(path).dataloader
    for loader in (dataloader.train, dataloader.test):
        names = loader.dataset.names
        assert all(name in DatasetCatalog for name in ([names] if isinstance(names, str) else names))
        loader.update(num_workers=0)
        loader.dataset.names = shapes
    dataloader.train.total_batch_size = 2
    first, _ = next(iter(instantiate(dataloader.train)))
    assert first["image"].dtype == torch.uint8
    assert first["instances"].image_size == first["image"].shape[1:] == first["sem_seg"].shape
    assert first["instances"].has("gt_masks") == dataloader.train.mapper.use_instance_mask
    [sample] = next(iter(instantiate(dataloader.test)))
    assert sample["image"].shape[1] > sample["height"]
    assert "instances" not in sample


@pytest.fixture
def every_kind_of_truth(shapes, tmp_path):
    """The shapes, with what LVIS, panoptic and Cityscapes ground truth add."""
    metadata = MetadataCatalog.get(shapes)
    document = json.loads(Path(metadata.json_file).read_bytes())
    for image in document["images"]:
        image.update(neg_category_ids=[], not_exhaustive_category_ids=[])
    for category in document["categories"]:
        category.update(frequency="f", isthing=1)
    Path(metadata.json_file).write_text(json.dumps(document))
    document["annotations"] = [
        {"image_id": image["id"], "file_name": f"{image['id']}.png", "segments_info": []}
        for image in document["images"]
    ]
    (tmp_path / "panoptic.json").write_text(json.dumps(document))
    (tmp_path / "gtFine/aachen").mkdir(parents=True)
    Image.new("I;16", (4, 4)).save(tmp_path / "gtFine/aachen/aachen_000000_000019_gtFine_instanceIds.png")
    metadata.set(panoptic_json=tmp_path / "panoptic.json", panoptic_root=tmp_path, gt_dir=tmp_path / "gtFine")
    return shapes


@pytest.mark.parametrize("path", DATA)
def test_evaluators_build(path, every_kind_of_truth):
    dataloader = model_zoo.get_config(path).dataloader
    dataloader.test.dataset.names = every_kind_of_truth
    built = instantiate(dataloader.evaluator)
    assert all(isinstance(each, DatasetEvaluator) for each in (built if isinstance(built, list) else [built]))


@pytest.mark.parametrize("path", TORCHVISION)
def test_torchvision_models_build_for_the_test_sets_classes(path):
    pytest.importorskip("torchvision")
    cfg = model_zoo.get_config(path)
    cfg.model.weights_backbone = None
    with torch.device("meta"):
        model = instantiate(cfg.model)
    assert len(model.labels) == (1 if "keypoint" in path else 80)
    assert model_zoo.get_config(path, trained=True).model.weights == "DEFAULT"


def test_optimisers_leave_norms_undecayed():
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2))
    for optimizer in model_zoo.get_config("common/optim.py").values():
        optimizer.params.model = model
        groups = instantiate(optimizer).param_groups
        decay = {parameter: group["weight_decay"] for group in groups for parameter in group["params"]}
        assert (decay[model[0].weight], decay[model[1].weight]) == (optimizer.weight_decay, 0)


def test_coco_schedules():
    cfg = model_zoo.get_config("common/coco_schedule.py")
    for name, (first, second, end) in {"1x": (60, 80, 90), "3x": (210, 250, 270)}.items():
        schedule = instantiate(cfg[f"lr_multiplier_{name}"])
        values = [schedule(thousands / end) for thousands in (0, 1, first - 0.5, first + 0.5, second + 0.5)]
        assert values == pytest.approx([0.001, 1, 1, 0.1, 0.01])
    assert all(instantiate(schedule)(0.999) == 0.01 for schedule in cfg.values())
    assert model_zoo.get_config("common/train.py").train.max_iter == 90_000


def test_yolov5_schedule_follows_the_length_of_the_run():
    cfg = model_zoo.get_config("common/yolov5_schedule.py")
    assert len(build_optim_wrapper(torch.nn.Linear(2, 2), cfg.optim_wrapper).param_groups) == 3
    assert instantiate(cfg.lr_multiplier).max_epochs == 300
    cfg.train = {"max_epochs": 10}
    assert instantiate(cfg.lr_multiplier).max_epochs == 10
