"""Hooks: code that a Runner calls at fixed points of its loops."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from toolkit.config.instantiate import ArgumentError
from toolkit.utils.errors import InputError

if TYPE_CHECKING:
    from toolkit.engine.runner import Runner


class Hook:
    """Override the methods you need. A lower `priority` runs earlier; equal ones run in the order given.

    A resumed run makes the calls that an unbroken one would, after `load_state_dict` and `before_train`.
    """

    priority: int = 50

    def before_train(self, runner: Runner) -> None:
        pass

    def before_train_epoch(self, runner: Runner) -> None:
        pass

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        pass

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        """`outputs` holds the losses as floats, averaged over ranks, with their sum as "total_loss"."""

    def after_train_epoch(self, runner: Runner) -> None:
        pass

    def after_train(self, runner: Runner) -> None:
        pass

    def before_val(self, runner: Runner) -> None:
        pass

    def after_val_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        pass

    def after_val(self, runner: Runner, metrics: dict[str, Any]) -> None:
        """`metrics` is the same on every rank."""

    def before_test(self, runner: Runner) -> None:
        pass

    def after_test_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        pass

    def after_test(self, runner: Runner, metrics: dict[str, Any]) -> None:
        pass

    def state_dict(self) -> dict[str, Any]:
        """What a checkpoint should keep for this hook, in tensors and plain values."""
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        pass


_STAGES = [name for name in vars(Hook) if name.startswith(("before_", "after_"))]


def by_class_and_count(hooks: Iterable[Any], naming: str = "__name__") -> dict[str, Any]:
    """Names such as "Timer.1", so that adding a hook before resuming leaves the others their state."""
    seen: Counter[str] = Counter()
    named = {}
    for hook in hooks:
        seen[kind := getattr(type(hook), naming)] += 1
        named[f"{kind}.{seen[kind]}"] = hook
    return named


class HookList:
    """Hooks in order of priority."""

    def __init__(self) -> None:
        self._entries: list[tuple[int, Hook]] = []

    def add(self, hook: Hook, priority: int | None = None) -> None:
        if not isinstance(hook, Hook):
            raise ArgumentError(f"A hook is an instance of toolkit.engine.Hook, not {hook!r}.")
        for name in dir(hook):
            if (
                name.startswith(("before_", "after_"))
                and name not in _STAGES
                and callable(getattr(hook, name))
            ):
                raise InputError(
                    f"{type(hook).__name__}.{name} would never be called. The stages are {_STAGES}."
                )
        priority = hook.priority if priority is None else priority
        if not isinstance(priority, int):
            raise InputError(f"A hook's priority is a number, where lower runs earlier, not {priority!r}.")
        self._entries = sorted([*self._entries, (priority, hook)], key=lambda entry: entry[0])

    def call(self, stage: str, *args: Any) -> None:
        for _, hook in self._entries:
            getattr(hook, stage)(*args)

    def _named(self) -> dict[str, Hook]:
        return by_class_and_count(hook for _, hook in self._entries)

    def state_dict(self) -> dict[str, Any]:
        return {name: hook.state_dict() for name, hook in self._named().items()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name, hook in self._named().items():
            if name in state:
                hook.load_state_dict(state[name])
