"""Any loader as an endless stream of batches that can be resumed."""

import itertools
import logging
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from toolkit.data.loading.source import length_of
from toolkit.utils import comm
from toolkit.utils.errors import InputError
from toolkit.utils.seeding import derive_seed, equal_seeds, run_seeds, separate_rng

logger = logging.getLogger(__name__)
_END = object()


def epoch_length(loader: Any, given: int | None) -> int | None:
    """The loader's length, or else the `given` iters_per_epoch. All ranks call it."""
    length = length_of(loader)
    if length is not None and given not in (None, length):
        raise InputError(f"iters_per_epoch is {given}, but the loader has {length} batches. Leave it out.")
    if length is not None and len(lengths := set(comm.all_gather(length))) > 1:
        raise InputError(
            f"The ranks have {sorted(lengths)} training batches, and would wait for each other for ever. "
            "Use a sampler that gives them equally many, such as DefaultSampler."
        )
    return given if length is None else length or 1


class Batches:
    """Goes through `loader` again and again.

    A loader with `state_dict` and `load_state_dict` resumes by itself. Any other begins each pass from
    generators seeded by (seed, pass, rank), so replaying the pass up to the saved position finds the same
    batches.
    """

    def __init__(self, loader: Any, seed: int) -> None:
        self.loader = loader
        self._seed, self._passes, self._taken = seed, 0, 0
        self._equal_seeds = False
        self._length = length_of(loader)
        self._stateful = hasattr(loader, "state_dict") and hasattr(loader, "load_state_dict")
        self._iterator: Iterator[Any] | None = None
        batch_sampler = getattr(loader, "batch_sampler", None)
        self._parts = [loader]
        if not hasattr(loader, "set_epoch"):
            self._parts += [getattr(loader, "sampler", None), batch_sampler]
            self._parts += [getattr(batch_sampler, "sampler", None), getattr(loader, "dataset", None)]
        owned = (getattr(part, "generator", None) for part in self._parts)
        self._generators = [generator for generator in owned if isinstance(generator, torch.Generator)]
        self._note_generators()

    def __iter__(self) -> "Batches":
        return self

    def __next__(self) -> Any:
        # A pass may turn out to have ended, and one that is resumed at its very end is empty.
        for _ in range(3):
            batch = self._open() if self._iterator is None else next(self._iterator, _END)
            if batch is not _END:
                self._taken += 1
                if self._taken == self._length:
                    self._end_pass()
                return batch
            self._end_pass()
        raise InputError(
            "The training loader has no batches. Is the dataset empty, smaller than a batch with drop_last, "
            "or a generator that has run out?"
        )

    def _open(self) -> Any:
        for part in self._parts:
            if hasattr(part, "set_epoch") and not (self._stateful and self._taken and part is self.loader):
                part.set_epoch(self._passes)
        seed = derive_seed(self._seed, self._passes, comm.get_rank())
        with separate_rng(equal_seeds(seed) if self._equal_seeds else run_seeds(seed)):
            self._iterator = iter(self.loader)
            # Samplers draw their order with the first batch.
            if not self._taken:
                return next(self._iterator, _END)
            if not self._stateful:
                logger.info("Replaying %d batches, since the loader has no state_dict.", self._taken)
                for _ in itertools.islice(self._iterator, self._taken):
                    pass
        return next(self._iterator, _END)

    def _end_pass(self) -> None:
        # An empty pass is the end of the one before, which has been counted.
        self._iterator, self._passes, self._taken = None, self._passes + bool(self._taken), 0
        self._note_generators()

    def _note_generators(self) -> None:
        self._generator_states = [generator.get_state() for generator in self._generators]

    def close(self) -> None:
        """Stop the loader's workers."""
        self._iterator = None
        if not isinstance(self.loader, Iterator) and hasattr(self.loader, "close"):
            self.loader.close()

    def state_dict(self) -> dict[str, Any]:
        return {
            "position": (self._seed, self._passes, self._taken),
            "equal seeds": self._equal_seeds,
            "generators": self._generator_states,
            "loader": self.loader.state_dict() if self._stateful else None,
        }

    def bookmark(self) -> dict[str, Any] | None:
        """The state, unless finding it again would replay the whole run, as with an endless loader."""
        return self.state_dict() if self._stateful or self._length is not None else None

    def return_to(self, bookmark: Mapping[str, Any] | None) -> None:
        """Go to the bookmark, or warn that the data starts afresh."""
        if bookmark is None:
            logger.warning("The data starts afresh, since its loader has neither a state_dict nor a length.")
            return
        try:
            self.load_state_dict(bookmark)
        except InputError as error:
            logger.warning("The data starts afresh. %s", error)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if self._stateful != (state["loader"] is not None):
            raise InputError("The checkpoint comes from another kind of loader, so it cannot be resumed.")
        self._iterator = None
        self._seed, self._passes, self._taken = state["position"]
        # A run that release 0.1.0 began gave all generators one seed, and keeps to that.
        self._equal_seeds = state.get("equal seeds", True)
        for generator, saved in zip(self._generators, state["generators"], strict=False):
            generator.set_state(saved)
        self._note_generators()
        if self._stateful:
            self.loader.load_state_dict(state["loader"])
        elif self._passes and getattr(self.loader, "persistent_workers", False):
            logger.warning(
                "torch's persistent workers carry random state across epochs, which cannot be restored. "
                "Augmentations will differ from an unbroken run's. toolkit.data.Loader resumes exactly."
            )
