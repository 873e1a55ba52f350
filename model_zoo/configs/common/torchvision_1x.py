"""What the configs of torchvision's detectors share. Add a `dataloader`, and name the `model.model`."""

from toolkit.config import LazyCall as L
from toolkit.modeling.adapters import TorchvisionDetector

from .coco_schedule import lr_multiplier_1x as lr_multiplier
from .optim import SGD as optimizer
from .train import train

model = L(TorchvisionDetector)(
    model="???",
    dataset_name="${..dataloader.test.dataset.names}",
    input_format="${..dataloader.train.mapper.image_format}",
    weights=None,
    weights_backbone="IMAGENET1K_V1",
)
trained_overrides = ["model.weights=DEFAULT"]
