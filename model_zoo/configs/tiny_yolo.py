"""A detector that learns simple objects in seconds on a CPU, for trying things out with `--data`."""

from model_zoo.tiny_yolo import for_dataset
from toolkit.config import LazyCall as L

from .common.data.coco_mosaic import dataloader
from .common.train import train
from .common.yolov5_schedule import lr_multiplier, optim_wrapper

model = L(for_dataset)(dataset_name="${..dataloader.test.dataset.names}")

dataloader.train.mapper.augmentations[0].size = 160
dataloader.train.mapper.augmentations[1].scale = [0.7, 1.3]
dataloader.train.update(total_batch_size=8, num_workers=0)
dataloader.test.num_workers = 0

optim_wrapper["optimizer"].update(lr=0.03)
lr_multiplier.update(warmup_epochs=1, warmup_mim_iter=0)
train["seed"] = 0
