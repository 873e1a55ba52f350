"""A loader's place in a pass, the iterator that stands there, and the checks of a saved state."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from toolkit.data.loading.batching import Mark
from toolkit.data.loading.job import Failed
from toolkit.utils.errors import InputError, ToolkitError

STATE_VERSION = 1
PLANNED = "batches formed before loading"


@dataclass
class Place:
    """How far a pass has come. `begun` is whether an iterator has taken it up."""

    epoch: int = 0
    batches: int = 0
    mark: Mark | None = None
    begun: bool = False
    ended: bool = False


class PassIterator(Iterator[Any]):
    """Raises the error of a sample in its turn, and can go on after it, which a generator cannot."""

    def __init__(self, batches: Iterator[Any]) -> None:
        self._batches = batches
        self._broken_by: str | None = None

    def __next__(self) -> Any:
        if self._broken_by:
            raise ToolkitError(f"This pass cannot go on after {self._broken_by}. Start another.")
        try:
            batch = next(self._batches)
        except StopIteration:
            raise
        except BaseException as error:
            self._broken_by = repr(error)
            raise
        if isinstance(batch, Failed):
            del self  # The traceback must not keep the workers alive.
            raise batch.take()
        return batch

    def close(self) -> None:
        """End this pass and its workers."""
        self._batches = iter(())


def epoch_of(sampler: Any) -> int | None:
    """What a sampler's `set_epoch` was last told, if it keeps that under a usual name."""
    if hasattr(sampler, "set_epoch"):
        for name in ("epoch", "_epoch", "current_epoch"):
            if isinstance(epoch := getattr(sampler, name, None), Integral):
                return int(epoch)
    return None


def own_state(state: Any, rank: int) -> Mapping[str, Any]:
    """What `rank` resumes from, given something that should be a loader's state."""
    if not isinstance(state, Mapping) or not isinstance(state.get("version"), int):
        raise InputError("This is not a loader's state. Pass what `state_dict()` returned.")
    if state["version"] > STATE_VERSION:
        raise InputError(
            f"The loader's state has format version {state['version']}, but this toolkit reads up to "
            f"version {STATE_VERSION}. Upgrade the toolkit to resume from it."
        )
    return state["ranks"][rank] if rank < len(state.get("ranks", ())) else state


def check_layout(state: Mapping[str, Any], layout: Mapping[str, Any], rank: int) -> None:
    """Refuse a state whose place would mean something else to a loader with `layout`."""
    for name, value in layout.items():
        if value != state["layout"][name]:
            raise InputError(
                f"The loader cannot resume: its state was saved with {name} {state['layout'][name]}, "
                f"which is now {value}. Restore that, or start the data afresh without the state."
            )
    if not layout[PLANNED] and state["rank"] != rank:
        raise InputError(
            f"Rank {rank} cannot resume from the loader state of rank {state['rank']}, because "
            "this loader forms its batches after loading. Save and load one state for each rank."
        )
