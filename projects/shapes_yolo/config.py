"""The model zoo's tiny YOLO on generated shapes, with test-time augmentation."""

from model_zoo.tiny_yolo import Backbone, Yolo
from projects.shapes import shapes
from toolkit import model_zoo
from toolkit.config import LazyCall as L
from toolkit.modeling import DetectionTTA

train = {"output_dir": "output/shapes_yolo", "max_epochs": 16, "iters_per_epoch": 32, "seed": 0}

_recipe = model_zoo.get_config("tiny_yolo.py")
dataloader, optim_wrapper, lr_multiplier = _recipe.dataloader, _recipe.optim_wrapper, _recipe.lr_multiplier
_root = "${train.output_dir}/data"
dataloader.train.dataset.names = L(shapes)(name="shapes_train", num_images=512, seed=1, root=_root)
dataloader.test.dataset.names = L(shapes)(name="shapes_val", num_images=100, seed=2, root=_root)
dataloader.train.total_batch_size = 16
dataloader.evaluator.output_dir = "${train.output_dir}"

model = L(DetectionTTA)(
    module=L(Yolo)(backbone=L(Backbone)(), num_classes=3), min_sizes=[128, 160], max_size=256, flip=True
)
