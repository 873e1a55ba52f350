"""The model zoo's mosaic recipe and YOLOv5 schedule, scaled down to generated shapes."""

from projects.shapes import shapes
from projects.shapes_yolo.model import Backbone, Yolo
from toolkit import model_zoo
from toolkit.config import LazyCall as L
from toolkit.modeling import DetectionTTA

train = {"output_dir": "output/shapes_yolo", "max_epochs": 16, "iters_per_epoch": 32, "seed": 0}

dataloader = model_zoo.get_config("common/data/coco_mosaic.py").dataloader
_root = "${train.output_dir}/data"
dataloader.train.dataset.names = L(shapes)(name="shapes_train", num_images=512, seed=1, root=_root)
dataloader.test.dataset.names = L(shapes)(name="shapes_val", num_images=100, seed=2, root=_root)
dataloader.train.mapper.augmentations[0].size = 160
dataloader.train.mapper.augmentations[1].scale = [0.7, 1.3]
dataloader.train.update(total_batch_size=16, num_workers=0)
dataloader.test.num_workers = 0
dataloader.evaluator.output_dir = "${train.output_dir}"

_schedule = model_zoo.get_config("common/yolov5_schedule.py")
optim_wrapper, lr_multiplier = _schedule.optim_wrapper, _schedule.lr_multiplier
optim_wrapper.optimizer.lr = 0.03
lr_multiplier.update(warmup_epochs=1, warmup_mim_iter=0)

model = L(DetectionTTA)(
    module=L(Yolo)(backbone=L(Backbone)(), num_classes=3), min_sizes=[128, 160], max_size=256, flip=True
)
