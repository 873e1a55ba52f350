"""The Runner with its hooks, optimisers, schedules and checkpoints, and multitask training."""

from toolkit.checkpoint import DetectionCheckpointer
from toolkit.engine.assembly.build import EVALUATORS, HOOKS, OPTIMIZERS, build_optim_wrapper
from toolkit.engine.assembly.config import build_train_loader, load_config
from toolkit.engine.distributed import DistributedModel
from toolkit.engine.finite import NonFiniteLossError
from toolkit.engine.hooks import Hook
from toolkit.engine.multitask.samplers import (
    AnnealingTaskSampler,
    ProportionalTaskSampler,
    TaskSampler,
    UniformTaskSampler,
    get_task_sampler,
)
from toolkit.engine.multitask.trainers import MultiTask, MultiTaskBaseTrainer, MultiTaskInterleavingTrainer
from toolkit.engine.options import RunOptions
from toolkit.engine.recipes.ema import ModelEMA
from toolkit.engine.recipes.yolov5 import YOLOv5OptimizerConstructor, YOLOv5ParamSchedulerHook
from toolkit.engine.runner import Runner
from toolkit.solver import OptimWrapper

__all__ = [
    "EVALUATORS",
    "HOOKS",
    "OPTIMIZERS",
    "AnnealingTaskSampler",
    "DetectionCheckpointer",
    "DistributedModel",
    "Hook",
    "ModelEMA",
    "MultiTask",
    "MultiTaskBaseTrainer",
    "MultiTaskInterleavingTrainer",
    "NonFiniteLossError",
    "OptimWrapper",
    "ProportionalTaskSampler",
    "RunOptions",
    "Runner",
    "TaskSampler",
    "UniformTaskSampler",
    "YOLOv5OptimizerConstructor",
    "YOLOv5ParamSchedulerHook",
    "build_optim_wrapper",
    "build_train_loader",
    "get_task_sampler",
    "load_config",
]
