"""A task's metrics, combined over ranks however much data each of them had."""

import functools
import sys
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from toolkit.evaluation.evaluator import DatasetEvaluator
from toolkit.utils import comm
from toolkit.utils.devices import move_to
from toolkit.utils.errors import InputError

_CPU = torch.device("cpu")


class Mean:
    """The mean of all elements of all values given, or 0 for none."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.reset()

    def reset(self) -> None:
        self.total, self.count = 0.0, 0

    def update(self, values: Any) -> None:
        values = torch.as_tensor(values, dtype=torch.float64, device="cpu")
        self.total, self.count = self.total + values.sum().item(), self.count + values.numel()

    def compute(self) -> float:
        return self.total / self.count if self.count else 0.0


def named_metrics(metrics: Any) -> dict[str, Any]:
    if hasattr(metrics, "items"):
        return dict(metrics.items())
    named: dict[str, Any] = {}
    for metric in metrics or ():
        name = getattr(metric, "name", None)
        if name is None or name in named:
            raise InputError("Each metric in a list needs a `name` of its own. Or return a dict of metrics.")
        named[name] = metric
    return named


def _torchmetrics_in(metric: Any) -> list[Any]:
    """The metric and those that it wraps, if they are from torchmetrics."""
    package = sys.modules.get("torchmetrics")
    if package is None or not isinstance(metric, nn.Module):
        return []
    return [part for part in metric.modules() if isinstance(part, package.Metric)]


def update_metric(metric: Any, labels: Any, outputs: Any) -> None:
    """torchmetrics takes the outputs first."""
    labels, outputs = tree_map_only(Tensor, Tensor.detach, (labels, outputs))
    package = sys.modules.get("torchmetrics")
    outputs_first = package and (isinstance(metric, package.Metric) or _torchmetrics_in(metric))
    metric.update(*(outputs, labels) if outputs_first else (labels, outputs))


def _is_additive(metric: Any) -> bool:
    if len(parts := _torchmetrics_in(metric)) != 1:
        return False
    from torchmetrics.utilities.data import dim_zero_sum

    return set(parts[0]._reductions.values()) == {dim_zero_sum}


class MetricSet:
    """The metrics of one task on all ranks.

    The totals of additive torchmetrics are summed at the end, and a DatasetEvaluator merges by itself. Any
    other metric's updates are repeated on rank 0. The synchronisation of torchmetrics is turned off, since it
    hangs or fails when ranks have seen different numbers of batches.

    Attributes:
        given: what `build_metrics` returned.
    """

    def __init__(self, given: Any, device: torch.device) -> None:
        self.given, self._device = given, device
        self._named = named_metrics(given)
        self._additive: list[Any] = []
        self._repeated: dict[str, Any] = {}
        self._updates: list[tuple[str, Any]] = []
        for name, metric in self._named.items():
            if isinstance(metric, nn.Module):
                metric.to(device)
            if comm.get_world_size() == 1 or isinstance(metric, DatasetEvaluator):
                continue
            for part in _torchmetrics_in(metric):
                part.distributed_available_fn = bool  # which, called without arguments, says no
            if _is_additive(metric):
                self._additive += _torchmetrics_in(metric)
            else:
                self._repeated[name] = metric

    def _note_update(self, name: str, *args: Any, **kwargs: Any) -> None:
        self._updates.append((name, move_to((args, kwargs), _CPU)))

    def reset(self) -> None:
        self._updates.clear()
        if not comm.is_main_process():
            for name, metric in self._repeated.items():
                metric.update = functools.partial(self._note_update, name)
        for metric in self._named.values():
            metric.reset()

    def exchange(self) -> None:
        """All ranks call it after each step, whether or not they had a batch."""
        if self._repeated:
            for updates in comm.gather(self._updates):
                for name, arguments in updates:
                    args, kwargs = move_to(arguments, self._device)
                    self._repeated[name].update(*args, **kwargs)
            self._updates.clear()

    def results(self) -> dict[str, Any]:
        """All ranks call it once after a reset, and get the same. Single numbers come as floats."""
        for metric in self._additive:
            for other in comm.gather(move_to(metric.metric_state, _CPU))[1:]:
                for key, total in move_to(other, self._device).items():
                    setattr(metric, key, getattr(metric, key) + total)
        results: dict[str, Any] = {}
        for name, metric in self._named.items():
            if isinstance(metric, DatasetEvaluator):
                results.update(metric.evaluate() or {})
            elif comm.is_main_process():
                results[name] = _plain(metric.compute())
        return comm.all_gather(results)[0]


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, Tensor):
        return value.item() if value.ndim == 0 else value.cpu()
    return value
