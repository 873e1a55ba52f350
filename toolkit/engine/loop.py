"""The training loop. It knows hooks, batches and counters, and nothing of models, configs or files."""

import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from toolkit.engine.hooks import HookList
from toolkit.utils import comm
from toolkit.utils.errors import InputError
from toolkit.utils.events import EventStorage
from toolkit.utils.seeding import get_rng_state, separate_rng, set_rng_state

logger = logging.getLogger(__name__)


def _repeatable_scripts(device: torch.device) -> AbstractContextManager[Any]:
    """TorchScript optimises a function after its first calls, which changes the last bits of its gradients.

    A resumed run would make those first calls again. A GPU is exact only on request, and until then it keeps
    the fusion.
    """
    inexact = device.type != "cpu" and not torch.are_deterministic_algorithms_enabled()
    return nullcontext() if inexact else torch.jit.optimized_execution(False)


class Loop:
    """The loop under the Runner and under Detectron2's trainers, and what each rank needs to resume in it."""

    def __init__(self) -> None:
        self.iter = 0
        self.storage = EventStorage()

    def _run(self, stop: int) -> None:
        self._begin()
        self._validate_if_due()
        while self.iter < stop and not self._ended_early():
            with _repeatable_scripts(self._model_device()):
                self._iterate()
            self._between_steps(stop)
            self._validate_if_due()

    def _model_device(self) -> torch.device:
        return torch.device("cpu")

    def _begin(self) -> None:
        raise NotImplementedError

    def _iterate(self) -> None:
        """Take a step between its hooks, and move `iter` on."""
        raise NotImplementedError

    def _between_steps(self, stop: int) -> None:
        """Log, save and validate. `iter` has moved on, so a state that is captured here resumes exactly."""

    def _validate_if_due(self) -> None:
        """It comes after the checkpoint of its iteration, so a resumed run begins with it."""

    def _ended_early(self) -> bool:
        """Whether to train no further. All ranks must answer alike."""
        return False

    def _data_state(self) -> Any:
        raise NotImplementedError

    def _load_data_state(self, state: Any) -> None:
        raise NotImplementedError

    def _capture_ranks(self, **more: Any) -> list[dict[str, Any]]:
        """Each rank's random state, place in the data and `more`. All ranks call it, and rank 0 gets it."""
        return comm.gather({"rng": get_rng_state(), "batches": self._data_state(), **more})

    def _restore_rank(self, ranks: Sequence[Mapping[str, Any]]) -> Mapping[str, Any]:
        """Go back to this rank's state, and return it. On another number of ranks, only return rank 0's."""
        if len(ranks) != comm.get_world_size():
            logger.warning("The run had %d ranks, so the data starts afresh.", len(ranks))
            return ranks[0]
        own = ranks[comm.get_rank()]
        self._load_data_state(own["batches"])
        set_rng_state(own["rng"])
        return own


class TrainingLoop(Loop):
    """The loop with epochs and Hooks. A trainer sets `_batches` and `run_step`, and runs within `storage`.

    Attributes:
        iter, epoch: zero-based, those in progress or about to begin.
    """

    _batches: Any
    """An endless iterator with `state_dict` and `load_state_dict`, such as Batches."""

    def __init__(self) -> None:
        super().__init__()
        self.epoch = 0
        self._hooks = HookList()
        self._validation_due = False

    @property
    def iters_per_epoch(self) -> int | None:
        return None

    def run_step(self, batch: Any) -> dict[str, float]:
        """Train on one batch, and return the numbers to log."""
        raise NotImplementedError

    def _after_step(self) -> None:
        """Finish a step before the hooks see it."""

    def _run(self, stop: int) -> None:
        super()._run(stop)
        self._hooks.call("after_train", self)

    def _begin(self) -> None:
        # A resumed run makes this call once more than an unbroken one.
        with separate_rng():
            self._hooks.call("before_train", self)

    def _iterate(self) -> None:
        hooks, length = self._hooks, self.iters_per_epoch
        self.storage.iter = self.iter
        index = self.iter % length if length else self.iter
        if length and index == 0:
            hooks.call("before_train_epoch", self)
        began = time.perf_counter()
        batch = next(self._batches)
        loaded = time.perf_counter()
        hooks.call("before_train_iter", self, index, batch)
        losses = self.run_step(batch)
        self._after_step()
        self.storage.put_scalars(time=time.perf_counter() - began, data_time=loaded - began)
        for name, value in losses.items():
            self.storage.put_scalar(name, value)
        hooks.call("after_train_iter", self, index, batch, losses)
        if index + 1 == length:
            hooks.call("after_train_epoch", self)
            self.epoch += 1
        self.iter += 1

    def _data_state(self) -> Any:
        return self._batches.state_dict()

    def _load_data_state(self, state: Any) -> None:
        self._batches.load_state_dict(state)

    def _capture(self) -> dict[str, Any]:
        """What a checkpoint keeps beside the weights. Users have it stored, so its keys stay.

        All ranks call it, and only rank 0's is complete. A trainer adds its optimiser.
        """
        return {
            "position": (self.iter, self.epoch, self._validation_due),
            "iters_per_epoch": self.iters_per_epoch,
            "smoothing_hints": self.storage.smoothing_hints(),
            "ranks": self._capture_ranks(hooks=self._hooks.state_dict()),
        }

    def _restore(self, state: Mapping[str, Any]) -> None:
        if state["iters_per_epoch"] != self.iters_per_epoch:
            raise InputError(
                f"An epoch had {state['iters_per_epoch']} iterations and now has {self.iters_per_epoch}. "
                "Resume with the same data and total batch size, or start anew from init_checkpoint."
            )
        self.iter, self.epoch, self._validation_due = state["position"]
        self.storage.iter = self.iter - 1
        self.storage.smoothing_hints().update(state["smoothing_hints"])
        own = self._restore_rank(state["ranks"])
        with separate_rng():
            self._hooks.load_state_dict(own["hooks"])
        logger.info("Resuming after %d iterations.", self.iter)
