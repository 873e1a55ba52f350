"""A lazy config that both libraries read, and Detectron2's side of the commands: `COMMAND CONFIG`."""

import sys
from importlib import import_module
from pathlib import Path

import torch

CONFIG = """
import torch
from fvcore.common.param_scheduler import CosineParamScheduler
from benchmarks.scripts.tiny_job import OneBox
from {library} import data, evaluation, solver
from {library}.config import LazyCall as L
from {library}.data import transforms as T
from {library}.data.datasets import register_coco_instances

register_coco_instances("tiny", {{}}, "{data}/truth.json", "{data}/images")
model = L(OneBox)(library="{library}")
dataset = L(data.get_detection_dataset_dicts)(names="tiny")
mapper = lambda train, steps: L(data.DatasetMapper)(is_train=train, augmentations=steps, image_format="RGB")
dataloader = dict(
    train=L(data.build_detection_train_loader)(
        dataset=dataset, mapper=mapper(True, [L(T.RandomFlip)()]), total_batch_size=2
    )
)
if {tested}:
    dataloader["test"] = L(data.build_detection_test_loader)(dataset=dataset, mapper=mapper(False, []))
    dataloader["evaluator"] = L(evaluation.COCOEvaluator)(dataset_name="tiny")
optimizer = L(torch.optim.SGD)(params=L(solver.get_default_optimizer_params)(), lr=0.001, momentum=0.9)
lr_multiplier = L(CosineParamScheduler)(start_value=1, end_value=0)
train = dict(output_dir="{output}", max_iter={count}, device="cpu", seed=0)
"""


class OneBox(torch.nn.Module):
    """Guesses one box from an image's mean colour."""

    def __init__(self, library: str) -> None:
        super().__init__()
        self.layer, self.structures = torch.nn.Linear(3, 4), import_module(f"{library}.structures")

    def forward(self, batch: list[dict]) -> object:
        colors = torch.stack([sample["image"][:, ::8, ::8].float().mean((1, 2)) for sample in batch])
        boxes = self.layer(colors / 255) + torch.tensor([20, 20, 90, 90])
        if self.training:
            truth = torch.stack([sample["instances"].gt_boxes.tensor[0] for sample in batch])
            return {"loss_box": (boxes - truth).abs().mean()}
        sure = {"scores": torch.ones(1), "pred_classes": torch.zeros(1, dtype=torch.int64)}
        found = (sure | {"pred_boxes": self.structures.Boxes(box)} for box in boxes[:, None])
        size = batch[0]["height"], batch[0]["width"]
        return [{"instances": self.structures.Instances(size, **fields)} for fields in found]


def main(command: str, path: str) -> None:
    from detectron2.config import LazyConfig, instantiate
    from detectron2.utils.logger import setup_logger

    cfg = LazyConfig.load(path)
    if command == "show":
        return _show(instantiate(cfg.dataloader.train), cfg.train.max_iter, Path(path).parent)
    from detectron2.checkpoint import DetectionCheckpointer

    folder, model = cfg.train.output_dir, instantiate(cfg.model)
    setup_logger(folder)
    if command == "test":
        from detectron2.evaluation import inference_on_dataset

        DetectionCheckpointer(model, folder).resume_or_load("")
        return print(
            inference_on_dataset(model, *map(instantiate, (cfg.dataloader.test, cfg.dataloader.evaluator)))
        )
    from detectron2.engine import SimpleTrainer, hooks
    from detectron2.utils.events import CommonMetricPrinter, JSONWriter

    cfg.optimizer.params.model, steps = model, cfg.train.max_iter
    trainer = SimpleTrainer(model, instantiate(cfg.dataloader.train), instantiate(cfg.optimizer))
    trainer.register_hooks(
        [
            hooks.IterationTimer(),
            hooks.LRScheduler(scheduler=instantiate(cfg.lr_multiplier)),
            hooks.PeriodicCheckpointer(DetectionCheckpointer(model, folder, trainer=trainer), 10**6),
            hooks.PeriodicWriter([CommonMetricPrinter(steps), JSONWriter(f"{folder}/metrics.json")]),
        ]
    )
    trainer.train(0, steps)


def _show(loader, count: int, folder: Path) -> None:
    from detectron2.data import MetadataCatalog
    from detectron2.utils.visualizer import Visualizer

    metadata = MetadataCatalog.get("tiny")
    for number, sample in zip(range(count), (sample for batch in loader for sample in batch), strict=False):
        truth, visualizer = sample["instances"], Visualizer(sample["image"].permute(1, 2, 0), metadata, 2.4)
        labels = [metadata.thing_classes[n] for n in truth.gt_classes]
        visualizer.overlay_instances(boxes=truth.gt_boxes, labels=labels).save(folder / f"{number}.jpg")


if __name__ == "__main__":
    main(*sys.argv[1:])
