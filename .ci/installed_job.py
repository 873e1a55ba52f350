"""The main job in a bare installation: config, loaders, a native layer, the evaluator and the commands."""

import importlib.util
import json
import subprocess

import torch

import model_zoo
from toolkit.config import instantiate
from toolkit.data import DatasetCatalog, MetadataCatalog
from toolkit.data import detection_utils as utils
from toolkit.data.datasets.shapes import register_shapes
from toolkit.evaluation import inference_on_dataset
from toolkit.layers import batched_nms
from toolkit.structures import Instances


def command(*words, status=0):
    done = subprocess.run(["toolkit", *map(str, words)], capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stderr if status else done.stdout


def perfect_model(batch):
    """Finds each object twice, and leaves it to NMS to keep one."""
    [sample] = batch
    size = sample["height"], sample["width"]
    truth = utils.annotations_to_instances(objects[sample["image_id"]] * 2, size)
    found = Instances(size, pred_boxes=truth.gt_boxes, pred_classes=truth.gt_classes)
    found.scores = torch.rand(len(found))
    return [
        {"instances": found[batched_nms(found.pred_boxes.tensor, found.scores, found.pred_classes, 0.99)]}
    ]


assert not any(map(importlib.util.find_spec, ("torchvision", "transformers", "pycocotools")))
register_shapes("shapes", "data", num_images=32)
objects = {record["image_id"]: record["annotations"] for record in DatasetCatalog.get("shapes")}
dataloader = model_zoo.get_config("common/data/coco.py").dataloader
dataloader.train.dataset.names = dataloader.test.dataset.names = "shapes"
dataloader.evaluator.output_dir = "output"
assert len(next(iter(instantiate(dataloader.train)))) == 16
results = inference_on_dataset(perfect_model, instantiate(dataloader.test), instantiate(dataloader.evaluator))
assert round(results["bbox"]["AP"], 6) == 100

shapes = MetadataCatalog.get("shapes")
files = shapes.json_file, "output/coco_instances_results.json"
assert json.loads(command("eval", *files, "--json"))["bbox"]["AP"] == results["bbox"]["AP"]
command("check", shapes.json_file, "--images", shapes.image_root)
command("report", *files, "--images", shapes.image_root, "-o", "report.html")
assert "[huggingface]" in command("test", "COCO-Detection/detr_R_50.py", status=1)
print(command("env"))
