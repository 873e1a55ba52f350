"""Evaluate several tasks in one call."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import nn
from tqdm import tqdm

from toolkit.evaluation.evaluator import inference_context
from toolkit.evaluation.multitask.metrics import Mean, MetricSet
from toolkit.evaluation.multitask.task import Task, by_task, model_for, open_inputs, tasks_by_name
from toolkit.utils import comm
from toolkit.utils.devices import device_of, move_to
from toolkit.utils.errors import InputError

_END = object()


class MultiTaskEvaluator:
    """Runs each task's `validation_step` on its own data, on every rank.

    Args:
        model: one for all tasks, or a MultiTaskBaseModel.
        global_step: an integer or a scalar tensor, which is passed on to the tasks and the exporter.
        eval_steps: steps by task name, in place of the `num_steps` of `evaluate`.
        checkpoint_exporter: its `maybe_export_checkpoint(checkpoint, results, step)` is called at the end.
    """

    def __init__(
        self,
        eval_tasks: Sequence[Task] | Mapping[str, Task],
        model: nn.Module,
        global_step: Any = None,
        eval_steps: Mapping[str, int | None] | None = None,
        checkpoint_exporter: Any = None,
    ) -> None:
        self._tasks = tasks_by_name(eval_tasks)
        self.tasks = list(self._tasks.values())
        # Ranks may run different numbers of steps, which a distributed wrapper would wait on.
        self.model = model.module if isinstance(model, nn.parallel.DistributedDataParallel) else model
        self.global_step = 0 if global_step is None else global_step
        self._eval_steps = by_task(eval_steps, self._tasks)
        self._exporter = checkpoint_exporter
        self._models = {name: model_for(self.model, name) for name in self._tasks}
        self._inputs = {name: open_inputs(task, "validation_data") for name, task in self._tasks.items()}
        self._metrics = {
            name: MetricSet(task.build_metrics(training=False), device_of(self._models[name]))
            for name, task in self._tasks.items()
        }
        self.validation_metrics = {name: metrics.given for name, metrics in self._metrics.items()}
        self.validation_losses = {name: Mean("validation_loss") for name in self._tasks}

    @property
    def checkpoint(self) -> dict[str, Any]:
        """The model, the step, and the model's `checkpoint_items` if it has any."""
        items = getattr(self.model, "checkpoint_items", {})
        return {"model": self.model, "global_step": self.global_step, **items}

    def evaluate(self, num_steps: int | torch.Tensor = -1) -> dict[str, dict[str, Any]]:
        """Run each task for `num_steps` batches a rank, or until its data ends, which is what -1 asks for.

        Returns:
            On every rank, `{task: {metric: value}}`. Its "validation_loss" is the unweighted mean over steps,
            ranks and elements. A short last batch therefore counts as much as a full one, unless the loss
            has an element for each sample. A task whose steps log no loss has none.
        """
        with inference_context(self.model), torch.no_grad():
            results = {
                name: self._run(name, int(self._eval_steps.get(name) or num_steps)) for name in self._tasks
            }
        if self._exporter is not None:
            self._exporter.maybe_export_checkpoint(self.checkpoint, results, int(self.global_step))
        return results

    def _restart(self, name: str) -> Iterator[Any]:
        inputs: Iterable[Any] | None = self._inputs.get(name)
        if inputs is None:
            inputs = open_inputs(self._tasks[name], "validation_data")
        elif isinstance(inputs, Iterator):
            # It cannot go back to its start, so the next evaluation builds another.
            del self._inputs[name]
        return iter(inputs)

    def _run(self, name: str, steps: int) -> dict[str, Any]:
        if steps < -1:
            raise InputError(f"The task {name!r} cannot run {steps} steps. Give a count, or -1 for all.")
        task, metrics, loss = self._tasks[name], self._metrics[name], self.validation_losses[name]
        metrics.reset()
        loss.reset()
        batches, state, ran = self._restart(name), None, False
        quiet, alone = not comm.is_main_process(), comm.get_world_size() == 1
        aggregates = getattr(task.aggregate_logs, "__func__", None) is not Task.aggregate_logs
        for _ in tqdm(
            itertools.count() if steps < 0 else range(steps), name, leave=False, disable=quiet or None
        ):
            own = None
            if (batch := next(batches, _END)) is not _END:
                own = task.validation_step(batch, self._models[name], metrics.given) or {}
            everyone = [own] if alone else comm.all_gather(move_to(own, torch.device("cpu")))
            if not (ranks := [logs for logs in everyone if logs is not None]):
                break
            ran = True
            metrics.exchange()
            for logs in ranks:
                if task.loss in logs:
                    loss.update(logs[task.loss])
            if aggregates:
                state = task.aggregate_logs(state, _by_leaf(ranks))
        results = metrics.results()
        if loss.count or not ran:
            results[loss.name] = loss.compute()
        if state:
            results.update(task.reduce_aggregated_logs(state, global_step=self.global_step))
        return results


def _by_leaf(ranks: list[Any]) -> Any:
    """The ranks' logs as one structure, in which each leaf is a tuple over ranks."""
    first = ranks[0]
    if isinstance(first, Mapping):
        keys = dict.fromkeys(key for logs in ranks for key in logs)
        return {key: _by_leaf([logs[key] for logs in ranks if key in logs]) for key in keys}
    if isinstance(first, (list, tuple)):
        longest = max(map(len, ranks))
        items = [_by_leaf([logs[i] for logs in ranks if i < len(logs)]) for i in range(longest)]
        return first._make(items) if hasattr(first, "_make") else type(first)(items)
    return tuple(ranks)
