"""Whole iterations of a `DefaultTrainer`, from reading images to the hooks, in either library."""

import logging
import tempfile
from importlib import import_module
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn

from benchmarks.stopwatch import Call

STAGES = ["res2", "res3", "res4", "res5"]


def two_stage_model(library: str) -> type:
    """A small detector on the building blocks: ResNet, FPN, anchors, matching, sampling and pooling."""
    modeling, structures = import_module(f"{library}.modeling"), import_module(f"{library}.structures")
    blocks = {
        name: import_module(f"{library}.modeling.{name}") for name in ("matcher", "poolers", "sampling")
    }
    coder = import_module(f"{library}.modeling.box_regression").Box2BoxTransform((1, 1, 1, 1))

    class BlocksDetector(nn.Module):
        def __init__(self, cfg) -> None:
            super().__init__()
            self.backbone = modeling.build_backbone(cfg)
            shapes, width = [*self.backbone.output_shape().values()], cfg.MODEL.FPN.OUT_CHANNELS
            self.anchors = modeling.build_anchor_generator(cfg, shapes)
            self.matcher = blocks["matcher"].Matcher([0.3, 0.5], [0, -1, 1], True)
            self.pooler = blocks["poolers"].ROIPooler(7, [1 / s.stride for s in shapes[:4]], 0, "ROIAlignV2")
            self.dense, self.classes = nn.Conv2d(width, 5 * 3, 1), nn.Linear(width * 49, 3)

        def forward(self, batch: list[dict]) -> dict[str, torch.Tensor]:
            images = structures.ImageList.from_tensors([one["image"] / 128 - 1 for one in batch], 32)
            maps = [*self.backbone(images.tensor).values()]
            anchors = structures.Boxes.cat(self.anchors(maps))
            dense = torch.cat([self.dense(m).permute(0, 2, 3, 1).reshape(len(batch), -1, 5) for m in maps], 1)
            first, regions, classes = 0, [], []
            for predicted, truth in zip(dense, (one["instances"] for one in batch), strict=True):
                nearest, labels = self.matcher(structures.pairwise_iou(truth.gt_boxes, anchors))
                positive, negative = blocks["sampling"].subsample_labels(labels, 128, 0.5, 0)
                chosen = torch.cat([positive, negative])
                deltas = coder.get_deltas(anchors.tensor[positive], truth.gt_boxes.tensor[nearest[positive]])
                first += F.binary_cross_entropy_with_logits(predicted[chosen, 0], labels[chosen].float())
                first += F.l1_loss(predicted[positive, 1:], deltas)
                regions.append(anchors[chosen])
                classes.append(truth.gt_classes[nearest[chosen]])
            logits = self.classes(self.pooler(maps[:4], regions).flatten(1))
            return {"loss_first": first, "loss_second": F.cross_entropy(logits, torch.cat(classes))}

    return BlocksDetector


def iterations(library: str, count: int, folder: str, narrow: bool) -> Call:
    """`folder` holds `write_shapes`' files. A `narrow` network leaves more of the time to the library."""
    name, output = f"shapes, {folder}", tempfile.TemporaryDirectory()
    if name not in import_module(f"{library}.data").DatasetCatalog:
        register = import_module(f"{library}.data.datasets").register_coco_instances
        register(name, {}, str(Path(folder, "annotations.json")), str(Path(folder, "images")))
    cfg = import_module(f"{library}.config").get_cfg()
    cfg.merge_from_list(["MODEL.DEVICE", "cpu", "OUTPUT_DIR", output.name, "DATALOADER.NUM_WORKERS", 0])
    cfg.DATASETS.TRAIN, cfg.INPUT.MIN_SIZE_TRAIN = (name,), (192,)
    cfg.SOLVER.update(IMS_PER_BATCH=2, BASE_LR=1e-4, MAX_ITER=10**6, CHECKPOINT_PERIOD=10**6)
    cfg.MODEL.BACKBONE.NAME, cfg.MODEL.ANCHOR_GENERATOR.SIZES = "build_resnet_fpn_backbone", [[48]]
    cfg.MODEL.RESNETS.OUT_FEATURES = cfg.MODEL.FPN.IN_FEATURES = STAGES
    cfg.MODEL.RESNETS.NORM, cfg.MODEL.BACKBONE.FREEZE_AT = "BN", 2
    if narrow:
        cfg.MODEL.RESNETS.update(STEM_OUT_CHANNELS=8, RES2_OUT_CHANNELS=16, WIDTH_PER_GROUP=4)
        cfg.MODEL.FPN.OUT_CHANNELS = 16
    engine = import_module(f"{library}.engine")

    class Trainer(engine.DefaultTrainer):
        @classmethod
        def build_model(cls, cfg) -> nn.Module:
            return two_stage_model(library)(cfg)

    trainer = Trainer(cfg)
    logging.getLogger(library).setLevel(logging.ERROR)
    storage = trainer.storage = import_module(f"{library}.utils.events").EventStorage()
    with storage:
        trainer.iter = 0
        trainer.before_train()

    def call() -> object:
        with storage:
            for _ in range(count):
                trainer.before_step()
                trainer.run_step()
                trainer.after_step()
                trainer.iter += 1
        return output  # which keeps the folder for as long as this call is kept

    return call
