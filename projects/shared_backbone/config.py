"""Two tasks on two generated datasets, trained in turns and scored in one table."""

from typing import Any

from fvcore.common.param_scheduler import CosineParamScheduler

from projects.shapes import shapes
from projects.shared_backbone.model import build_model
from toolkit import model_zoo
from toolkit.config import LazyCall as L
from toolkit.data import transforms as T
from toolkit.engine import MultiTask, MultiTaskInterleavingTrainer
from toolkit.evaluation import COCOEvaluator, DatasetTask, SemSegEvaluator

train = {"output_dir": "output/shared_backbone", "max_iter": 500, "seed": 0}


def _task(name: str, evaluator: type, seed: int) -> Any:
    loaders = model_zoo.get_config("common/data/coco_detection.py").dataloader
    root = "${train.output_dir}/data"
    loaders.train.dataset.names = L(shapes)(name=f"{name}_train", num_images=256, seed=seed, root=root)
    loaders.train.mapper.augmentations = [L(T.RandomFlip)()]
    loaders.train.update(total_batch_size=16, num_workers=0)
    loaders.test.dataset.names = L(shapes)(name=f"{name}_val", num_images=100, seed=seed + 1, root=root)
    loaders.test.mapper.update(augmentations=[], image_format="BGR")
    loaders.test.num_workers = 0
    return L(DatasetTask)(
        name=name,
        train_loader=loaders.train,
        test_loader=loaders.test,
        evaluator=L(evaluator)(dataset_name="${..test_loader.dataset.names}"),
    )


model = L(build_model)(thing_classes=3, stuff_classes=4)
trainer = L(MultiTaskInterleavingTrainer)(
    multi_task=L(MultiTask)(
        tasks=[_task("detection", COCOEvaluator, 1), _task("semantic", SemSegEvaluator, 3)]
    ),
    task_sampler={"type": "uniform"},
)
optimizer = model_zoo.get_config("common/optim.py").AdamW
optimizer.update(lr=0.004, weight_decay=0.01)
lr_multiplier = L(CosineParamScheduler)(start_value=1.0, end_value=0.01)
