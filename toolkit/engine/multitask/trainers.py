"""Joint and interleaved training of several tasks, on the Runner."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from toolkit.data.datasets import check_same_classes
from toolkit.engine.assembly.calls import Call, is_settings, lazy
from toolkit.engine.assembly.parts import build_task_loader, dataset_names
from toolkit.engine.distributed import copy_from_first_rank
from toolkit.engine.finite import checked_means
from toolkit.engine.multitask.samplers import TaskSampler, get_task_sampler
from toolkit.engine.runner import Runner
from toolkit.engine.state.batches import Batches
from toolkit.engine.state.classes import Renumbering, classes_of, require_same_classes
from toolkit.evaluation.multitask.evaluator import MultiTaskEvaluator
from toolkit.evaluation.multitask.metrics import Mean, MetricSet
from toolkit.evaluation.multitask.task import (
    DatasetTask,
    Task,
    by_task,
    data_of,
    is_pair,
    model_for,
    open_inputs,
    tasks_by_name,
)
from toolkit.evaluation.results_table import scalar_results
from toolkit.solver.losses import as_scalar
from toolkit.utils.errors import InputError
from toolkit.utils.seeding import derive_seed


class MultiTask:
    """Tasks by name, with their weights (1 where none is given) and their numbers of evaluation steps."""

    def __init__(
        self,
        tasks: Sequence[Task] | Mapping[str, Task],
        task_weights: Mapping[str, float] | None = None,
        task_eval_steps: Mapping[str, int | None] | None = None,
        name: str | None = None,
    ) -> None:
        self.tasks, self.name = tasks_by_name(tasks), name
        if not self.tasks:
            raise InputError("MultiTask needs at least one task.")
        self.task_weights = dict.fromkeys(self.tasks, 1.0) | by_task(task_weights, self.tasks)
        self.task_eval_steps = by_task(task_eval_steps, self.tasks)

    def task_weight(self, task_name: str) -> float:
        return self.task_weights[task_name]


def _build_tasks(call: Call) -> tuple[MultiTask, list[Any]]:
    """A MultiTask without its DatasetTasks' training loaders, which testing does not need, and those."""
    tasks = call.get("tasks") if call.makes(MultiTask) else None
    if not (is_settings(tasks) or isinstance(tasks, Sequence)):
        return call(), []
    built, loaders = {}, []
    for key, spec in tasks.items() if is_settings(tasks) else enumerate(tasks):
        task = lazy(spec)
        # A constructor of its own may look at the loader.
        plain = task.makes(DatasetTask) and task.target.__init__ is DatasetTask.__init__
        later = plain and lazy(task.get("train_loader")).target
        loaders.append(task.get("train_loader") if later else None)
        built[key] = task.without("train_loader")() if later else task()
    return call.given(tasks=built if is_settings(tasks) else [*built.values()])(), loaders


class _TaskBatches:
    """`{task: batch}` for the tasks that `choose` names at each step."""

    def __init__(self, loaders: Mapping[str, Any], choose: Callable[[], Iterable[str]], seed: int) -> None:
        numbered = enumerate(loaders.items())
        self._streams = {name: Batches(loader, derive_seed(seed, n)) for n, (name, loader) in numbered}
        self._choose = choose
        self.counts = dict.fromkeys(loaders, 0)

    def __next__(self) -> dict[str, Any]:
        batches = {name: next(self._streams[name]) for name in self._choose()}
        for name in batches:
            self.counts[name] += 1
        return batches

    def close(self) -> None:
        for stream in self._streams.values():
            stream.close()

    def state_dict(self) -> dict[str, Any]:
        return {name: (self.counts[name], stream.state_dict()) for name, stream in self._streams.items()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if state.keys() != self._streams.keys():
            raise InputError(
                f"The checkpoint has the tasks {list(state)}, and this run {list(self._streams)}."
            )
        for name, (count, position) in state.items():
            self.counts[name] = count
            self._streams[name].load_state_dict(position)


class MultiTaskBaseTrainer(Runner):
    """Joint training: each step takes a batch of every task, and lowers the weighted sum of their losses.

    Validation covers the tasks that have `validation_data` or a number of evaluation steps.

    Args:
        multi_task_model: one model for all tasks, or a MultiTaskBaseModel.
        optimizer: what `build_optim_wrapper` takes.
        trainer_options: the Runner's other keywords, such as `work_dir`, `max_iter` or `hooks`.
        train_datasets: batches by task name, in place of the tasks' `build_inputs`.
    """

    def __init__(
        self,
        multi_task: MultiTask | Mapping[str, Any],
        multi_task_model: Any,
        optimizer: Any,
        trainer_options: Mapping[str, Any] | None = None,
        train_datasets: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(multi_task_model, optim_wrapper=optimizer, **trainer_options or {})
        for key, value in (trainer_options or {}).items():
            if key.endswith(("_dataloader", "_evaluator", "tta")) and value is not None:
                raise InputError(f"A multitask trainer has no use for {key}, since each task brings its own.")
        # Only now, since loaders need to know the ranks and the seed.
        self.multi_task, loader_specs = _build_tasks(lazy(multi_task))
        self._tasks = self.multi_task.tasks
        self._loader_specs = dict(zip(self._tasks, loader_specs, strict=False))
        self._train_datasets = lazy(train_datasets)
        self._models = {name: model_for(self._trained, name) for name in self._tasks}
        self._losses = {name: Mean("training_loss") for name in (*self._tasks, "total_loss")}

    @property
    def global_step(self) -> int:
        return self.iter

    @property
    def train_dataloader(self) -> None:
        """Each task has its own, so epochs need `iters_per_epoch`."""

    def task_step_counter(self, name: str) -> int:
        """How many steps have trained a task, those before a resume included."""
        return self._batches.counts[name] if self._started else 0

    @cached_property
    def _metrics(self) -> dict[str, MetricSet]:
        return {
            name: MetricSet(task.build_metrics(training=True), self.device)
            for name, task in self._tasks.items()
        }

    def train(self, num_steps: int | None = None) -> dict[str, Any]:
        """Train to the end, or for `num_steps` more steps.

        Returns:
            For these steps, each task's metrics and unweighted "training_loss", the weighted sum as the
            task "total_loss", and "learning_rate". The last validation is in `results`.
        """
        for mean in self._losses.values():
            mean.reset()
        for metrics in self._metrics.values():
            metrics.reset()
        super().train(num_steps)
        report: dict[str, Any] = {name: {loss.name: loss.compute()} for name, loss in self._losses.items()}
        for name, metrics in self._metrics.items():
            if self._losses[name].count:
                report[name].update(metrics.results())
        return {**report, "learning_rate": self.optim_wrapper.param_groups[0]["lr"]}

    def run_step(self, batch: Mapping[str, Any]) -> dict[str, float]:
        logs, terms = {}, []
        for name, inputs in batch.items():
            task = self._tasks[name]
            if type(task).forward_step is Task.forward_step and not (
                is_pair(inputs) or isinstance(inputs, Mapping)
            ):
                raise InputError(
                    f"A batch of {name!r} is a (features, labels) pair or a dict, not {inputs!r:.80}."
                )
            with self._autocast():
                logs[name] = task.forward_step(inputs, self._models[name], self._metrics[name].given)
            terms.append(self.multi_task.task_weight(name) * as_scalar(logs[name][task.loss]))
        self.optim_wrapper.backward(sum(terms[1:], terms[0]))
        numbers = self._record(logs, self.multi_task.task_weights)
        self.optim_wrapper.step_if_due()
        return numbers

    def _record(
        self, logs: Mapping[str, Mapping[str, Any]], weights: Mapping[str, float]
    ) -> dict[str, float]:
        """Check a step's losses and add them to the running means. Returns its numbers as "task/name"."""
        numbers = {}
        for name, own in logs.items():
            key = self._tasks[name].loss
            scalars = scalar_results({**own, key: as_scalar(own[key])})
            # Only the loss stops training. The other numbers then tell which part of it failed.
            failed = not math.isfinite(scalars[key])
            numbers.update({f"{name}/{k}": v for k, v in scalars.items() if failed or math.isfinite(v)})
        means = checked_means(numbers, self.iter)
        losses = {name: means[f"{name}/{self._tasks[name].loss}"] for name in logs}
        means["total_loss"] = losses["total_loss"] = sum(weights[name] * losses[name] for name in logs)
        for name, loss in losses.items():
            self._losses[name].update(loss)
        for name in logs:
            self._metrics[name].exchange()
        return means

    def _tasks_now(self) -> Iterable[str]:
        return self._tasks

    def _build_batches(self, seed: int) -> _TaskBatches:
        given, loaders = by_task(self._train_datasets(), self._tasks), {}
        for place, (name, task) in enumerate(self._tasks.items()):
            if name not in given and (spec := self._loader_specs.get(name)) is not None:
                task.task_config.train_data = build_task_loader(spec, self.options.seed, place)
            loaders[name] = given[name] if name in given else open_inputs(task, "train_data")
        return _TaskBatches(loaders, self._tasks_now, seed)

    def _dataset_tasks(self) -> dict[str, DatasetTask]:
        return {name: task for name, task in self._tasks.items() if isinstance(task, DatasetTask)}

    def _classes_of_data(self) -> dict[str, Any]:
        tasks = {}
        for name, task in self._dataset_tasks().items():
            names = dataset_names(self._loader_specs.get(name), [task.evaluator])
            check_same_classes(names)
            tasks[name] = classes_of(names)
        return {"tasks": tasks}

    def _check_resumed_classes(self, stored: Mapping[str, Any]) -> None:
        for name, classes in self._trained_classes["tasks"].items():
            remedy = f"Give the task {name!r} the checkpoint's classes, or start anew from init_checkpoint."
            require_same_classes(stored.get("tasks", {}).get(name, {}), classes, remedy)

    def _distribute(self) -> None:
        # A step uses whichever sub-models it likes, which DistributedDataParallel cannot follow.
        copy_from_first_rank([*self._trained.parameters(), *self._trained.buffers()])
        self.optim_wrapper.average_gradients = True

    @cached_property
    def _evaluator(self) -> MultiTaskEvaluator | None:
        steps = {name: count for name, count in self.multi_task.task_eval_steps.items() if count}
        tasks = {
            name: task
            for name, task in self._tasks.items()
            if name in steps or data_of(task, "validation_data") is not None
        }
        return MultiTaskEvaluator(tasks, self.model, eval_steps=steps) if tasks else None

    def _can_validate(self) -> bool:
        return self._evaluator is not None

    def _evaluate(self, split: str) -> dict[str, Any]:
        if self._evaluator is None:
            raise InputError("No task has validation_data, a test_loader or task_eval_steps.")
        for name, task in self._dataset_tasks().items():
            scored = classes_of(dataset_names(None, [task.evaluator]))
            task.renumber = Renumbering(self.classes.get("tasks", {}).get(name, {}), scored)
        self._evaluator.global_step = self.iter
        return self._evaluator.evaluate(-1)


class MultiTaskInterleavingTrainer(MultiTaskBaseTrainer):
    """Interleaved training: each step runs the `train_step` of one task, which `task_sampler` picks.

    Args:
        task_sampler: a TaskSampler, or a config for `get_task_sampler`, which gets the tasks' weights.
    """

    def __init__(
        self,
        multi_task: MultiTask | Mapping[str, Any],
        multi_task_model: Any,
        optimizer: Any,
        task_sampler: TaskSampler | Mapping[str, Any],
        trainer_options: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(multi_task, multi_task_model, optimizer, trainer_options)
        weights = self.multi_task.task_weights
        if is_settings(task_sampler):
            task_sampler = get_task_sampler(task_sampler, weights)
        self.task_sampler: TaskSampler = lazy(task_sampler)(task_weights=weights)
        if (named := self.task_sampler.task_weights.keys()) != weights.keys():
            raise InputError(f"The sampler has weights for {list(named)}, but the tasks are {list(weights)}.")

    def _tasks_now(self) -> Iterable[str]:
        return [self.task_sampler.task_at(self.iter)]

    def run_step(self, batch: Mapping[str, Any]) -> dict[str, float]:
        [(name, inputs)] = batch.items()
        with self._autocast():
            logs = self._tasks[name].train_step(
                inputs, self._models[name], self.optim_wrapper, self._metrics[name].given
            )
        if self.optim_wrapper.iteration == self.iter and self.optim_wrapper.accumulative_counts > 1:
            raise InputError(
                f"The train_step of {name!r} steps the optimiser itself, so nothing would be accumulated. "
                "Call optimizer.update_params(loss) there, or leave `accumulate` out."
            )
        # A task's own step may call the optimiser directly, which counts no iteration.
        self.optim_wrapper.iteration = self.iter + 1
        return self._record({name: logs}, {name: 1.0})

    def train(self, num_steps: int | None = None) -> dict[str, Any]:
        """As for joint training, without "total_loss"."""
        report = super().train(num_steps)
        del report["total_loss"]
        return report
