"""What Lightning, accelerate and Hugging Face's Trainer expect of a loader. None of them is imported.

They rebuild a torch DataLoader from its parts, which would lose our workers and seeds, and tell any other
loader nothing: not that it was prepared, nor that a batch was fetched and not yet used. So this module, and
no other, looks at who is calling. tests/data/frameworks runs each case against the real library.
"""

import itertools
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch.utils.data import DataLoader

from toolkit.data.loading.source import length_of
from toolkit.utils import comm
from toolkit.utils.errors import InputError

_LIGHTNING = ("lightning.pytorch", "pytorch_lightning")
# Modules that only pass a call on.
_GO_BETWEENS = (
    __package__,
    "torch.utils.data",
    *(f"{name}.utilities.combined_loader" for name in _LIGHTNING),
)
# A DataLoader with these leaves all the work to its dataset.
_IDLE_OPTIONS = {
    "sampler": None,
    "num_workers": 0,
    "prefetch_factor": None,
    "persistent_workers": False,
    "multiprocessing_context": None,
    "timeout": 0,
    "pin_memory": False,
}
_PARTS = {"dataset", "batch_sampler", "collate_fn", "generator", *_IDLE_OPTIONS}


def _module(frame: FrameType) -> str:
    return frame.f_globals.get("__name__") or ""


def _caller(*modules: str) -> Any:
    """The object whose method called the loader, if that is in one of `modules`."""
    frame = sys._getframe()
    while frame.f_back and _module(frame).startswith(_GO_BETWEENS):
        frame = frame.f_back
    return frame.f_locals.get("self") if _module(frame) in modules else None


class Driver(NamedTuple):
    """What the framework that asks for the first batch of a pass means by that.

    Attributes:
        fetches_ahead: whether it holds one batch that it has not used yet.
        begins_epoch: whether it expects a whole epoch.
        miscounts_epochs: whether the epoch that it tells the sampler can be off after resuming.
        seed: its seed, if it resumes without saving the loader's.
        gatherer: the Accelerator with which it gathers the ranks' results after each batch.
    """

    fetches_ahead: bool = False
    begins_epoch: bool = False
    miscounts_epochs: bool = False
    seed: int | None = None
    gatherer: Any = None


def current_driver() -> Driver:
    """The framework that is asking for a batch. For any other caller, all fields have their defaults."""
    if (fetcher := _caller(*(f"{name}.loops.fetchers" for name in _LIGHTNING))) is not None:
        sized = fetcher.length is not None
        return Driver(
            fetches_ahead=not sized and getattr(fetcher, "prefetch_batches", 0) > 0,
            begins_epoch=sized and fetcher.fetched == 0,
            # It counts an epoch that `max_steps` cut short as done, and then resumes in the middle of it.
            miscounts_epochs=True,
        )
    if (trainer := _caller("transformers.trainer")) is not None:
        seed = trainer.args.seed if trainer.args.data_seed is None else trainer.args.data_seed
        return Driver(seed=seed, gatherer=trainer.accelerator)
    return Driver()


def all_ranks_save_one_file() -> bool:
    """Whether Lightning is asking each rank for its state, of which it will keep only rank 0's."""
    return _caller(*(f"{name}.loops.fit_loop" for name in _LIGHTNING)) is not None


class Guest:
    """The side of a `Loader` that the frameworks see."""

    # Lightning reads this of whatever has a sampler.
    batch_sampler = None
    # Set by `accelerator.prepare`.
    _accelerator: Any = None
    _moves_batches = False

    def __getattribute__(self, name: str) -> Any:
        if name in _PARTS and _module(asker := sys._getframe(1)) == "accelerate.data_loader":
            return _part_for_skipping(self, name, asker)
        if name in ("__class__", "_is_accelerate_prepared"):
            asker = sys._getframe(1)
            if _module(asker) == "accelerate.accelerator":
                # `prepare` passes over all but DataLoaders, and takes one that is prepared as it is.
                if name == "__class__":
                    return DataLoader
                self._accelerator, wish = asker.f_locals["self"], asker.f_locals.get("device_placement")
                self._moves_batches = self._accelerator.device_placement if wish is None else wish
                return True
        return super().__getattribute__(name)


def _part_for_skipping(loader: Any, name: str, asker: FrameType) -> Any:
    """`skip_first_batches` builds a DataLoader of a loader's parts. Of these, it hands on our batches."""
    if "skip_first_batches" not in (asker.f_code.co_name, asker.f_back and asker.f_back.f_code.co_name):
        raise InputError(
            "This loader shares itself out. Pass it to `accelerator.prepare`, or use it as it is."
        )
    parts = {
        "dataset": _BatchesByNumber(loader),
        "batch_sampler": _BatchNumbers(loader),
        "collate_fn": lambda batch: batch,
        # Otherwise it would draw from the global one.
        "generator": torch.Generator(),
    }
    return {**_IDLE_OPTIONS, **parts}[name]


@dataclass
class _BatchNumbers:
    loader: Any

    def __iter__(self) -> Iterator[int]:
        return itertools.islice(itertools.count(), length_of(self.loader))

    def __len__(self) -> int:
        return len(self.loader)

    def set_epoch(self, epoch: int) -> None:
        self.loader.set_epoch(epoch)


class _BatchesByNumber:
    def __init__(self, loader: Any) -> None:
        self._loader = loader
        self._batches: Iterator[Any] = iter(())
        self._expected: int | None = None

    def __getitems__(self, number: int) -> Any:
        if number != self._expected:
            self._batches = self._loader.iterate_from(number)
        self._expected = number + 1
        return next(self._batches)

    def __len__(self) -> int:
        return len(self._loader.dataset)


@dataclass(eq=False)
class Progress:
    """What accelerate reads of the running loader, to end an accumulation and to drop the padding.

    `remainder` is how many of the last samples of all ranks are real, or 0 for all.
    """

    remainder: int = 0
    end_of_dataloader: bool = False


def even_share(indices: list[Any], batch_size: int, drop_last: bool) -> tuple[list[Any], int]:
    """All ranks' `indices` dealt out again in equally many full batches, and the `remainder` of `Progress`.

    Gathering the ranks' batches gives the samples in order, and then the padding.
    """
    order = list(itertools.chain.from_iterable(comm.all_gather(indices)))
    step = batch_size * comm.get_world_size()
    remainder = len(order) % step
    length = len(order) - remainder if drop_last else len(order) + -len(order) % step
    order = list(itertools.islice(itertools.cycle(order), length))
    starts = range(batch_size * comm.get_rank(), length, step)
    return [
        index for start in starts for index in order[start : start + batch_size]
    ], 0 if drop_last else remainder


def under_accelerate(
    accelerator: Any, batches: Iterator[tuple[Any, bool]], remainder: int, move: bool
) -> Iterator[Any]:
    """The first of each (batch, whether it is the last), as a loader that accelerate prepared gives it."""
    progress, state = Progress(remainder), accelerator.gradient_state
    send = sys.modules["accelerate.utils"].send_to_device
    state._add_dataloader(progress)
    try:
        for batch, progress.end_of_dataloader in batches:
            yield send(batch, accelerator.device, accelerator.non_blocking) if move else batch
    finally:
        state._remove_dataloader(progress)
