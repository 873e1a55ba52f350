"""DETR from Hugging Face, with its published weights: test it as it is, or fine-tune it."""

from toolkit.config import LazyCall as L
from toolkit.modeling.adapters import HuggingFaceDetector

from ..common.coco_schedule import lr_multiplier_1x as lr_multiplier
from ..common.data.coco_detection import dataloader
from ..common.optim import AdamW as optimizer
from ..common.train import train

model = L(HuggingFaceDetector)(
    model="facebook/detr-resnet-50",
    dataset_name="${..dataloader.test.dataset.names}",
    input_format="${..dataloader.train.mapper.image_format}",
)
trained_overrides: list[str] = []

optimizer.update(lr=1e-5, weight_decay=1e-4)
train["clip_grad"] = 0.1
