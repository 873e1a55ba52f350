"""What the hooks of Detectron2's trainers have in common."""

from collections.abc import Callable
from typing import Any

Callback = Callable[[Any], object]


class HookBase:
    """Override the methods you need. Hooks run in the order in which they are registered.

    A hook that has a `state_dict` also needs a `load_state_dict`. Checkpoints hold rank 0's.

    Attributes:
        trainer: a weak reference to the trainer, once the hook is registered.
    """

    trainer: Any = None

    def before_train(self) -> None:
        pass

    def before_step(self) -> None:
        pass

    def after_backward(self) -> None:
        pass

    def after_step(self) -> None:
        """Random numbers that are drawn here leave those of training as they are."""

    def after_train(self) -> None:
        """It is also called after an error, and `trainer.iter` is then below `trainer.max_iter`."""

    def state_dict(self) -> dict[str, Any]:
        return {}


def ends_period(trainer: Any, period: int) -> bool:
    """Whether the step in progress completes `period` steps. A period of 0 never ends."""
    return period > 0 and (trainer.iter + 1) % period == 0


def is_last_step(trainer: Any) -> bool:
    return trainer.iter + 1 == trainer.max_iter


class CallbackHook(HookBase):
    """A hook made of functions, each of which takes the trainer."""

    def __init__(
        self,
        *,
        before_train: Callback | None = None,
        after_train: Callback | None = None,
        before_step: Callback | None = None,
        after_step: Callback | None = None,
    ) -> None:
        self._before_train, self._after_train = before_train, after_train
        self._before_step, self._after_step = before_step, after_step

    def _call(self, callback: Callback | None) -> None:
        if callback:
            callback(self.trainer)

    def before_train(self) -> None:
        self._call(self._before_train)

    def before_step(self) -> None:
        self._call(self._before_step)

    def after_step(self) -> None:
        self._call(self._after_step)

    def after_train(self) -> None:
        self._call(self._after_train)
