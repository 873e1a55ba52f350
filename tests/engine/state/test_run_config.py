"""A run's folder is all that resuming and testing need, and its class names outlive their numbers."""

import json
import shutil

import pytest
import torch
from PIL import Image
from torch import nn

from tests.engine.test_commands import project  # noqa: F401
from toolkit import data
from toolkit.cli import main
from toolkit.config import LazyCall as L
from toolkit.data import DatasetCatalog, MetadataCatalog
from toolkit.data.datasets import register_coco_instances, register_dataset
from toolkit.engine import MultiTask, MultiTaskBaseTrainer, Runner, load_config
from toolkit.engine.state.classes import Renumbering
from toolkit.evaluation import COCOEvaluator, DatasetTask
from toolkit.modeling.adapters.base import Adapter
from toolkit.structures import Boxes, Instances
from toolkit.utils.errors import InputError

pytestmark = pytest.mark.usefixtures("clean_catalogs")
BOXES = {"cat": [0, 0, 20, 20], "dog ${x}": [50, 40, 30, 30]}


class Memory(nn.Module):
    """Predicts the boxes that it last saw, under the numbers that they had."""

    def __init__(self):
        super().__init__()
        self.unused = nn.Parameter(torch.zeros(()))
        self.register_buffer("boxes", torch.zeros(2, 4))

    def forward(self, batch):
        if self.training:
            self.boxes[batch[0]["instances"].gt_classes] = batch[0]["instances"].gt_boxes.tensor
            return {"loss": self.unused * 0}
        fields = {"pred_boxes": Boxes(self.boxes), "scores": torch.ones(2), "pred_classes": torch.arange(2)}
        return [{"instances": Instances((80, 100), **fields)} for _ in batch]


def write(folder, names):
    folder.mkdir()
    Image.new("RGB", (100, 80)).save(folder / "a.png")
    content = {
        "images": [{"id": 1, "file_name": "a.png", "width": 100, "height": 80}],
        "categories": [{"id": n, "name": name} for n, name in enumerate(names, 1)],
        "annotations": [
            {"id": n, "image_id": 1, "category_id": n, "bbox": BOXES.get(name, [1, 1, 5, 5])}
            for n, name in enumerate(names, 1)
        ],
    }
    (folder / "labels.json").write_text(json.dumps(content))
    return f"{folder.name}/labels.json", folder.name


def config(name):
    def loader(build, training, **options):
        mapper = L(data.DatasetMapper)(is_train=training, augmentations=[], image_format="RGB")
        return L(build)(dataset=L(data.get_detection_dataset_dicts)(names=name), mapper=mapper, **options)

    return {
        "model": L(Memory)(),
        "dataloader": {
            "train": loader(data.build_detection_train_loader, True, total_batch_size=1),
            "test": loader(data.build_detection_test_loader, False),
            "evaluator": L(COCOEvaluator)(dataset_name=name),
        },
        "optimizer": {"type": "SGD"},
        "train": {"max_iter": 5, "output_dir": "unused", "best_metric": "bbox/AP"},
    }


def forget(name):
    DatasetCatalog.remove(name)
    MetadataCatalog.remove(name)


@pytest.mark.parametrize(
    "register", [register_dataset, lambda n, *paths: register_coco_instances(n, {}, *paths)]
)
def test_a_moved_run_is_resumed_and_tested_by_a_program_that_registered_nothing(
    register, tmp_path, monkeypatch, capsys
):
    register("pets", *write(tmp_path / "pets", BOXES))
    Runner.from_cfg(config("pets"), work_dir="run", max_iter=1).train()
    (tmp_path / "elsewhere").mkdir()
    shutil.move("run", "elsewhere/moved")
    monkeypatch.chdir("elsewhere")
    assert load_config("moved").train.max_iter == 1
    for arguments in (["train", "moved", "--resume", "train.max_iter=2"], ["test", "moved/config.yaml"]):
        forget("pets")
        assert main(arguments) == 0
        assert "100.000" in (shown := capsys.readouterr().out)
    assert "results of moved/model_final.pth" in shown

    forget("pets")
    shutil.rmtree(tmp_path / "pets")
    runner = Runner.from_cfg(load_config("moved"))
    runner.load_checkpoint(runner.last_checkpoint())
    assert runner.classes["thing_classes"] == MetadataCatalog.get("pets").thing_classes == [*BOXES]
    assert main(["test", "moved"]) == 1
    assert str(tmp_path / "pets") in capsys.readouterr().err


@pytest.mark.parametrize("file", ["model_final.pth", "model_best.pth"])
def test_a_checkpoint_meets_a_dataset_by_its_class_names(tmp_path, file):
    for name, classes in {"pets": BOXES, "reversed": [*BOXES][::-1], "dogs": ["dog ${x}"], "x": "xy"}.items():
        register_coco_instances(name, {}, *write(tmp_path / name, classes))
    Runner.from_cfg(config("pets"), work_dir="run").train()

    def tested(name):
        return Runner.from_cfg(config(name), init_checkpoint=f"run/{file}").test()["bbox"]["AP"]

    assert tested("reversed") == tested("dogs") == pytest.approx(100)
    with pytest.raises(InputError, match="cannot be paired"):
        tested("x")
    with pytest.raises(InputError, match="not those of the training data"):
        Runner.from_cfg(config("reversed"), work_dir="run", resume=True).train()
    tuned = Runner.from_cfg(config("reversed"), init_checkpoint=f"run/{file}")
    assert tuned.train()["bbox"]["AP"] == pytest.approx(100)


def test_each_task_has_its_class_names(tmp_path):
    def trainer(name, classes):
        register_coco_instances(name, {}, *write(tmp_path / name, classes))
        parts = config(name)["dataloader"]
        task = L(DatasetTask)(
            name="a", train_loader=parts["train"], test_loader=parts["test"], evaluator=parts["evaluator"]
        )
        options = {"work_dir": "run", "max_iter": 1, "resume": True}
        return MultiTaskBaseTrainer(L(MultiTask)(tasks=[task]), Memory(), {"type": "SGD"}, options)

    trainer("pets", BOXES).train()
    assert trainer("reversed", [*BOXES][::-1]).test()["a"]["bbox"]["AP"] == pytest.approx(100)


def test_keypoints_and_label_maps_are_renumbered():
    model = {"keypoint_names": ["nose", "tail"], "stuff_classes": ["sky", "sea"]}
    dataset = {"keypoint_names": ["tail", "nose"], "stuff_classes": ["sea", "sand", "sky"]}
    found = Instances((1, 1), pred_keypoints=torch.tensor([[[1.0] * 3, [2.0] * 3]]))
    [output] = Renumbering(model, dataset)([{"instances": found, "sem_seg": torch.tensor([[[5.0]], [[7]]])}])
    assert output["instances"].pred_keypoints[0, :, 0].tolist() == [2, 1]
    assert output["sem_seg"].flatten().tolist() == [7, -torch.inf, 5]
    with pytest.raises(InputError, match="keypoint_names cannot be paired"):
        Renumbering(model, {"keypoint_names": ["nose", "ear"]})([{"instances": found}])
    with pytest.raises(InputError, match="panoptic"):
        Renumbering(model, dataset)([{"panoptic_seg": None}])


@pytest.mark.parametrize("shape", [(2, 2), (1, 2, 2)])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.int64])
def test_label_maps_of_class_numbers_are_renumbered(shape, dtype):
    renumber = Renumbering(
        {"stuff_classes": ["sky", "sea", "ice"]}, {"stuff_classes": ["sea", "sand", "sky"]}
    )
    labels = torch.tensor([0, 1, 1, 255], dtype=dtype).view(shape)
    for given in (labels, labels.numpy()):
        [output] = renumber([{"sem_seg": given}])
        assert output["sem_seg"].shape == shape
        assert output["sem_seg"].flatten().tolist() == [2, 0, 0, 255]
    with pytest.raises(InputError, match="'ice', which the dataset lacks"):
        renumber([{"sem_seg": torch.full(shape, 2, dtype=dtype)}])


def test_an_adapter_must_take_the_mappers_colour_order():
    runner = Runner.from_cfg(config("pets"), model=Adapter(Memory(), [0, 1], "BGR"))
    with pytest.raises(InputError, match="image_format is RGB"):
        runner.test()


def test_an_override_that_nothing_reads_is_refused(capsys):
    assert main(["train", "config.py", "max_iter=2"]) == 1
    assert "Write train.max_iter=" in capsys.readouterr().err
