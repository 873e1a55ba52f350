"""What a checkpoint keeps of a run beside the weights. Users have it stored, so its keys stay."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from toolkit.engine.hooks import HookList
from toolkit.engine.state.batches import Batches
from toolkit.utils import comm
from toolkit.utils.errors import InputError
from toolkit.utils.seeding import get_rng_state, set_rng_state

if TYPE_CHECKING:
    from toolkit.engine.runner import Runner

logger = logging.getLogger(__name__)


def capture(runner: Runner, batches: Batches, hooks: HookList, validation_due: bool) -> dict[str, Any]:
    """The state between two optimiser steps. All ranks call it, and only rank 0's is complete."""
    own = {"rng": get_rng_state(), "batches": batches.state_dict(), "hooks": hooks.state_dict()}
    return {
        "position": (runner.iter, runner.epoch, validation_due),
        "iters_per_epoch": runner.iters_per_epoch,
        "optim_wrapper": runner.optim_wrapper.state_dict(),
        "ema": runner.ema.state_dict() if runner.ema else None,
        "smoothing_hints": runner.storage.smoothing_hints(),
        "ranks": comm.gather(own),
    }


def restore(runner: Runner, batches: Batches, hooks: HookList, state: Mapping[str, Any]) -> bool:
    """Call it once the model holds the checkpoint's weights. Returns whether a validation was due."""
    if (state["ema"] is None) != (runner.ema is None):
        raise InputError("`ema` must be as it was in the run that is resumed: on in both, or off in both.")
    if state["iters_per_epoch"] != runner.iters_per_epoch:
        raise InputError(
            f"An epoch had {state['iters_per_epoch']} iterations and now has {runner.iters_per_epoch}. "
            "Resume with the same data and total batch size, or start anew from init_checkpoint."
        )
    if runner.ema:
        runner.ema.load_state_dict(state["ema"])
    runner.iter, runner.epoch, validation_due = state["position"]
    runner.storage.iter = runner.iter - 1
    runner.storage.smoothing_hints().update(state["smoothing_hints"])
    runner.optim_wrapper.load_state_dict(state["optim_wrapper"])
    same_ranks = len(state["ranks"]) == comm.get_world_size()
    own = state["ranks"][comm.get_rank() if same_ranks else 0]
    hooks.load_state_dict(own["hooks"])
    if same_ranks:
        batches.load_state_dict(own["batches"])
        set_rng_state(own["rng"])
    else:
        logger.warning("The run had %d ranks, so the data starts afresh.", len(state["ranks"]))
    logger.info("Resuming after %d iterations.", runner.iter)
    return validation_due
