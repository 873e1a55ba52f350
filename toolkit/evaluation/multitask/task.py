"""What one task reads, how its loss is computed and what is measured."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from toolkit.evaluation.evaluator import DatasetEvaluator, DatasetEvaluators, inference_context
from toolkit.evaluation.multitask.metrics import named_metrics, update_metric
from toolkit.solver import OptimWrapper
from toolkit.solver.losses import as_scalar, collect_losses, scalar_losses
from toolkit.utils import comm
from toolkit.utils.devices import device_of, move_to
from toolkit.utils.errors import InputError, unknown_name


@dataclass
class TaskConfig:
    """What a task's `build_inputs` is given for each split. Subclass it for more settings."""

    train_data: Any = None
    validation_data: Any = None
    name: str | None = None


@dataclass(frozen=True)
class InputContext:
    """Which share of the data `build_inputs` should yield."""

    rank: int
    world_size: int


class Task:
    """Override `build_inputs`, and as a rule `build_losses` and `build_metrics`.

    A batch that is a pair is (features, labels). Any other batch serves as both.
    """

    loss = "loss"

    def __init__(self, params: Any = None, logging_dir: str | None = None, name: str | None = None) -> None:
        self.task_config = TaskConfig() if params is None else params
        self.logging_dir = logging_dir
        self.name: str = name or getattr(params, "name", None) or type(self).__name__

    def build_inputs(self, params: Any, input_context: InputContext | None = None) -> Iterable[Any]:
        """This rank's batches, given the config's `train_data` or `validation_data`."""
        raise NotImplementedError(f"{type(self).__name__} needs a build_inputs method.")

    def build_metrics(self, training: bool = True) -> Any:
        """A dict of metrics by name, or a list of metrics that have a `name`.

        A metric is one of torchmetrics, or has `reset()`, `update(labels, outputs)` and `compute()`.
        """
        return []

    def build_losses(
        self, labels: Any, model_outputs: Any, aux_losses: Sequence[Tensor] | None = None
    ) -> Tensor:
        """The loss. By default, the sum of what the model reported with `add_loss` in this step."""
        return sum(aux_losses or (), torch.zeros(()))

    def process_metrics(self, metrics: Any, labels: Any, model_outputs: Any) -> None:
        for metric in named_metrics(metrics).values():
            update_metric(metric, labels, model_outputs)

    def inference_step(self, inputs: Any, model: nn.Module) -> Any:
        """The model's outputs for features. The evaluator has turned training and gradients off."""
        return model(inputs)

    def forward_step(self, inputs: Any, model: nn.Module, metrics: Any = None) -> dict[str, Any]:
        """A training batch's logs, with the differentiable "loss". Joint training calls this."""
        return self._step(inputs, model, metrics, model)

    def train_step(
        self, inputs: Any, model: nn.Module, optimizer: Any, metrics: Any = None
    ) -> dict[str, Any]:
        """`forward_step` and one update on the ranks' mean gradient. Interleaved training calls this.

        In an override, call `optimizer.update_params(loss)` to get loss scaling and `accumulate`.
        """
        if not model.training:
            model.train()
        logs = self.forward_step(inputs, model, metrics)
        if not isinstance(optimizer, OptimWrapper):
            optimizer = OptimWrapper(optimizer, average_gradients=True)
        optimizer.update_params(as_scalar(logs[self.loss]))
        return {name: value.detach() if isinstance(value, Tensor) else value for name, value in logs.items()}

    def validation_step(self, inputs: Any, model: nn.Module, metrics: Any = None) -> dict[str, Any]:
        """Update `metrics` with a batch, and return its logs.

        In an override, `with toolkit.modeling.collect_losses() as aux_losses:` gathers the auxiliary losses.
        """
        with inference_context(model) if model.training else nullcontext():
            return self._step(inputs, model, metrics, lambda features: self.inference_step(features, model))

    def _step(self, inputs: Any, model: nn.Module, metrics: Any, call: Any) -> dict[str, Any]:
        inputs = move_to(inputs, device_of(model))
        features, labels = inputs if is_pair(inputs) else (inputs, inputs)
        with collect_losses() as auxiliary:
            outputs = call(features)
        loss = self.build_losses(labels, outputs, auxiliary)
        if metrics:
            with torch.no_grad():
                self.process_metrics(metrics, labels, outputs)
        return {self.loss: loss}

    def aggregate_logs(self, state: Any, step_logs: dict[str, Any]) -> Any:
        """Fold a step's logs into `state`, which starts as None. Each leaf is a tuple, with an entry for each
        rank that ran the step."""
        return None

    def reduce_aggregated_logs(self, aggregated_logs: Any, global_step: Any = None) -> dict[str, Any]:
        """Results from the final state, if that is truthy. They win over metrics of the same name."""
        return {}


class DatasetTask(Task):
    """A task for a model that takes a list of dicts, scored by a DatasetEvaluator such as COCOEvaluator.

    Args:
        test_loader, evaluator: for evaluation. Several evaluators go in a list.
        train_loader: for training, in which the model returns its losses.
    """

    renumber: Callable[[Any], Any] | None = None
    """Gives predictions the evaluator's class numbers. A trainer sets it from its checkpoint's names."""

    def __init__(
        self,
        name: str,
        test_loader: Iterable[Any] | None = None,
        evaluator: DatasetEvaluator | Sequence[DatasetEvaluator] | None = None,
        train_loader: Iterable[Any] | None = None,
    ) -> None:
        if (test_loader is None) != (evaluator is None):
            raise InputError(f"The task {name!r} needs both a test_loader and an evaluator, or neither.")
        super().__init__(TaskConfig(train_loader, test_loader), name=name)
        self.evaluator: Any = DatasetEvaluators(evaluator) if isinstance(evaluator, Sequence) else evaluator

    def build_inputs(self, params: Any, input_context: InputContext | None = None) -> Iterable[Any]:
        if params is None:
            raise InputError(f"The task {self.name!r} needs a train_loader to train, a test_loader to test.")
        return params

    def build_metrics(self, training: bool = True) -> Any:
        return {} if training else {"evaluator": self.evaluator}

    def inference_step(self, inputs: Any, model: nn.Module) -> Any:
        return getattr(model, "test_step", model)(inputs)

    def forward_step(self, inputs: Any, model: nn.Module, metrics: Any = None) -> dict[str, Any]:
        with collect_losses() as auxiliary:
            losses = scalar_losses(getattr(model, "loss_step", model)(inputs), auxiliary)
        return {**losses, self.loss: sum(losses.values())}

    def validation_step(self, inputs: Any, model: nn.Module, metrics: Any = None) -> dict[str, Any]:
        outputs = self.inference_step(inputs, model)
        self.evaluator.process(inputs, self.renumber(outputs) if self.renumber else outputs)
        return {}


def is_pair(batch: Any) -> bool:
    return isinstance(batch, (tuple, list)) and len(batch) == 2


def tasks_by_name(tasks: Sequence[Task] | Mapping[str, Task]) -> dict[str, Task]:
    if isinstance(tasks, Mapping):
        return dict(tasks)
    if not isinstance(tasks, Sequence) or not all(isinstance(task, Task) for task in tasks):
        raise InputError(f"Tasks come as a list or a dict of Task objects, not as {tasks!r:.80}.")
    named: dict[str, Task] = {}
    for task in tasks:
        if task.name in named:
            raise InputError(f"Two tasks are named {task.name!r}. Give each its own name=.")
        named[task.name] = task
    return named


def by_task(values: Mapping[str, Any] | None, tasks: Mapping[str, Task]) -> dict[str, Any]:
    """Settings by task name, each of which must name a task."""
    for name in (values or {}).keys() - tasks.keys():
        raise unknown_name("task", name, tasks)
    return dict(values or {})


def data_of(task: Task, split: str) -> Any:
    """The "train_data" or "validation_data" of a task's config, which may be a dict."""
    config = task.task_config
    return config.get(split) if isinstance(config, Mapping) else getattr(config, split, None)


def open_inputs(task: Task, split: str) -> Iterable[Any]:
    """Call `build_inputs` on the config's `split`, with an `input_context` if it takes one."""
    params = data_of(task, split)
    if "input_context" not in inspect.signature(task.build_inputs).parameters:
        return task.build_inputs(params)
    return task.build_inputs(params, input_context=InputContext(comm.get_rank(), comm.get_world_size()))


def model_for(model: Any, name: str) -> Any:
    """The sub-model of a task, if the model has `sub_tasks`, and otherwise the model."""
    if not hasattr(model, "sub_tasks"):
        return model
    if name not in model.sub_tasks:
        raise unknown_name("sub-model", name, model.sub_tasks)
    return model.sub_tasks[name]
