"""The Runner and Detectron2's trainers, with their hooks, schedules and checkpoints; multitask training."""

from toolkit.checkpoint import DetectionCheckpointer
from toolkit.engine.assembly.build import EVALUATORS, HOOKS, OPTIMIZERS, build_optim_wrapper
from toolkit.engine.assembly.config import build_train_loader, load_config
from toolkit.engine.defaults import (
    DefaultPredictor,
    DefaultTrainer,
    create_ddp_model,
    default_argument_parser,
    default_setup,
    default_writers,
)
from toolkit.engine.distributed import DistributedModel
from toolkit.engine.finite import NonFiniteLossError
from toolkit.engine.hooks import (
    AutogradProfiler,
    BestCheckpointer,
    CallbackHook,
    EvalHook,
    Hook,
    HookBase,
    IterationTimer,
    LRScheduler,
    PeriodicCheckpointer,
    PeriodicWriter,
    PreciseBN,
    TorchMemoryStats,
    TorchProfiler,
)
from toolkit.engine.inference.predictor import Predictor
from toolkit.engine.launch import DEFAULT_TIMEOUT, launch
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
from toolkit.engine.train_loop import AMPTrainer, SimpleTrainer, TrainerBase
from toolkit.solver import OptimWrapper

__all__ = [
    "DEFAULT_TIMEOUT",
    "EVALUATORS",
    "HOOKS",
    "OPTIMIZERS",
    "AMPTrainer",
    "AnnealingTaskSampler",
    "AutogradProfiler",
    "BestCheckpointer",
    "CallbackHook",
    "DefaultPredictor",
    "DefaultTrainer",
    "DetectionCheckpointer",
    "DistributedModel",
    "EvalHook",
    "Hook",
    "HookBase",
    "IterationTimer",
    "LRScheduler",
    "ModelEMA",
    "MultiTask",
    "MultiTaskBaseTrainer",
    "MultiTaskInterleavingTrainer",
    "NonFiniteLossError",
    "OptimWrapper",
    "PeriodicCheckpointer",
    "PeriodicWriter",
    "PreciseBN",
    "Predictor",
    "ProportionalTaskSampler",
    "RunOptions",
    "Runner",
    "SimpleTrainer",
    "TaskSampler",
    "TorchMemoryStats",
    "TorchProfiler",
    "TrainerBase",
    "UniformTaskSampler",
    "YOLOv5OptimizerConstructor",
    "YOLOv5ParamSchedulerHook",
    "build_optim_wrapper",
    "build_train_loader",
    "create_ddp_model",
    "default_argument_parser",
    "default_setup",
    "default_writers",
    "get_task_sampler",
    "launch",
    "load_config",
]
