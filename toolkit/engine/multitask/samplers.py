"""How often each task is trained in interleaved training."""

import bisect
import itertools
import math
from collections.abc import Mapping
from typing import Any

from toolkit.engine.assembly.calls import without
from toolkit.utils.errors import InputError
from toolkit.utils.seeding import step_fraction


class TaskSampler:
    """Draws task i with a probability in proportion to its weight to the power `alpha_at(step)`."""

    def __init__(self, task_weights: Mapping[str, float]) -> None:
        weights = self.task_weights = dict(task_weights)
        if not any(weights.values()) or not all(0 <= weight < math.inf for weight in weights.values()):
            raise InputError(
                f"Task weights are finite, none is negative and not all are 0, unlike {weights}."
            )

    def alpha_at(self, global_step: int) -> float:
        raise NotImplementedError

    def task_cumulative_distribution(self, global_step: Any) -> list[float]:
        """The running sums of the probabilities, in the order of `task_weights`. The last is exactly 1."""
        alpha, weights = self.alpha_at(int(global_step)), self.task_weights.values()
        # In logarithms, since a large exponent would overflow.
        logs = [alpha * math.log(weight) if weight else -math.inf for weight in weights]
        top = max(logs)
        sums = list(itertools.accumulate(math.exp(value - top) for value in logs))
        return [value / sums[-1] for value in sums]

    def task_at(self, global_step: int) -> str:
        """The task of a step. It depends on nothing else, so all ranks and a resumed run agree."""
        draw = step_fraction(global_step)
        return list(self.task_weights)[bisect.bisect(self.task_cumulative_distribution(global_step), draw)]


class UniformTaskSampler(TaskSampler):
    """Every task equally often, whatever its weight."""

    def task_cumulative_distribution(self, global_step: Any) -> list[float]:
        return [(index + 1) / len(self.task_weights) for index in range(len(self.task_weights))]


class ProportionalTaskSampler(TaskSampler):
    """In proportion to weight ** `alpha`."""

    def __init__(self, task_weights: Mapping[str, float], alpha: float = 1.0) -> None:
        super().__init__(task_weights)
        self.alpha = alpha

    def alpha_at(self, global_step: int) -> float:
        return self.alpha


class AnnealingTaskSampler(TaskSampler):
    """From favouring heavy tasks towards uniform: alpha is 1 - 0.8 (e - 1) / (E - 1) in epoch e of E.

    As in the published recipe, e counts from 0. With one epoch or less, alpha is 1.
    """

    def __init__(self, task_weights: Mapping[str, float], steps_per_epoch: int, total_steps: int) -> None:
        super().__init__(task_weights)
        if steps_per_epoch < 1 or total_steps < 1:
            raise InputError("steps_per_epoch and total_steps must be at least 1.")
        self.steps_per_epoch, self.total_steps = steps_per_epoch, total_steps

    def alpha_at(self, global_step: int) -> float:
        epoch, epochs = global_step // self.steps_per_epoch, self.total_steps / self.steps_per_epoch
        return 1 - 0.8 * (epoch - 1) / (epochs - 1 + 1e-10) if epochs > 1 else 1.0


class UnknownSamplerError(InputError, RuntimeError):
    """A task sampler's type that is none of the three."""


def get_task_sampler(config: Mapping[str, Any], task_weights: Mapping[str, float]) -> TaskSampler:
    """The sampler that `config["type"]` names, with the other keys as its arguments."""
    kinds: dict[Any, Any] = {
        "uniform": UniformTaskSampler,
        "proportional": ProportionalTaskSampler,
        "annealing": AnnealingTaskSampler,
    }
    if config.get("type") not in kinds:
        raise UnknownSamplerError(
            f"A task sampler's type is one of {list(kinds)}, not {config.get('type')!r}."
        )
    return kinds[config["type"]](task_weights, **without(config, "type"))
