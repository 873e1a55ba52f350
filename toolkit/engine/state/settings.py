"""Resume with the optimiser's and the schedules' settings of today, and the progress of the checkpoint."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from torch.optim import Optimizer

from toolkit.engine.hooks import Hook
from toolkit.engine.recipes.schedules import LRSchedulerHook

logger = logging.getLogger(__name__)

_SCHEDULE_HOOKS = ("MultiplierHook.", "LRSchedulerHook.", "YOLOv5ParamSchedulerHook.")


class Settings:
    """What the config says of each parameter group, which schedules and hooks then change.

    Make it before the schedules are built, and tell it of them with `start`.
    """

    def __init__(self, optimizer: Optimizer) -> None:
        self._optimizer = optimizer
        keys = getattr(optimizer, "defaults", ["lr"])
        self._groups = [_unscheduled(group, keys) for group in optimizer.param_groups]

    def start(self, schedules: Sequence[Hook]) -> None:
        self._kinds = [type(hook).__name__ for hook in schedules]
        self._stepped = [hook for hook in schedules if isinstance(hook, LRSchedulerHook) and hook.replays]
        self._first = [{k: v for k, v in g.items() if k != "params"} for g in self._optimizer.param_groups]

    def state_dict(self) -> dict[str, Any]:
        return {"groups": self._groups, "schedules": self._kinds}

    def apply(self, state: Mapping[str, Any], iteration: int, epoch: int) -> None:
        """Put in force what differs from a Runner's `state`, once that has been loaded."""
        stored = state.get("settings") or self._of_format_1(state)
        changes = set()
        for group, old, new in zip(self._optimizer.param_groups, stored["groups"], self._groups, strict=True):
            for key in old.keys() & new.keys():
                if not np.array_equal(old[key], new[key]):
                    changes.add(f"{key} is {new[key]} in place of {old[key]}")
                    # The rate keeps the share of its base that the schedule has reached.
                    group[key] = new[key] * (group[key] / old[key]) if key == "lr" and old[key] else new[key]
                    if f"initial_{key}" in group:
                        group[f"initial_{key}"] = new[key]
        rescheduled = stored["schedules"] != self._kinds or not all(hook.restored for hook in self._stepped)
        if rescheduled or (changes and self._stepped):
            for group, first in zip(self._optimizer.param_groups, self._first, strict=True):
                group.update(first)
            for hook in self._stepped:
                hook.replay(iteration, epoch)
        if changes or rescheduled:
            said = "; ".join(sorted(changes)) or "the schedule is another"
            logger.warning("The config has changed since the checkpoint, and the run follows it: %s.", said)

    def _of_format_1(self, state: Mapping[str, Any]) -> dict[str, Any]:
        """It kept no settings. They are the groups' values, as far as no hook can have changed those."""
        hooks = state["ranks"][0]["hooks"]
        known = all(name.startswith(_SCHEDULE_HOOKS) and "goal" not in own for name, own in hooks.items())
        groups = []
        for group, new in zip(self._optimizer.param_groups, self._groups, strict=True):
            old = _unscheduled(group, new)
            unsure = {key for key in old if not known and f"initial_{key}" not in group}
            groups.append({key: value for key, value in old.items() if key not in unsure})
            if kept := {key: old[key] for key in unsure if not np.array_equal(old[key], new[key])}:
                logger.warning("A hook may have set the checkpoint's %s, so the run goes on with that.", kept)
        return {"groups": groups, "schedules": self._kinds}


def _unscheduled(group: Mapping[str, Any], keys: Any) -> dict[str, Any]:
    values = {key: group.get(f"initial_{key}", group[key]) for key in keys if key in group}
    return {key: value.tolist() if hasattr(value, "tolist") else value for key, value in values.items()}
