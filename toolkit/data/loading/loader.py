"""The loader, and its place in the data."""

import copy
import logging
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from torch.utils.data import DistributedSampler

from toolkit.data.collate import trivial_batch_collator
from toolkit.data.common import known_orientations
from toolkit.data.loading.ahead import fetcher_for
from toolkit.data.loading.batching import Pass
from toolkit.data.loading.feed import Feed, Numbered, formed_after, formed_before
from toolkit.data.loading.frameworks import (
    Driver,
    Guest,
    all_ranks_save_one_file,
    current_driver,
    even_share,
    under_accelerate,
)
from toolkit.data.loading.job import Job
from toolkit.data.loading.partners import block_length, room_for, with_windows
from toolkit.data.loading.pinning import can_pin, pin_ahead
from toolkit.data.loading.place import (
    PLANNED,
    STATE_VERSION,
    PassIterator,
    Place,
    check_layout,
    epoch_of,
    own_state,
)
from toolkit.data.loading.pools import Pools
from toolkit.data.loading.source import Bookmark, SampledSource, StreamSource, length_of, open_source
from toolkit.data.loading.workers import WorkerPool
from toolkit.data.samplers.base import SeededSampler, check_count, check_one_order
from toolkit.utils import comm
from toolkit.utils.errors import InputError

logger = logging.getLogger(__name__)


class Loader(Guest):
    """Batches that depend only on the seed and their position, whatever the number of workers.

    Each `iter()` starts the next epoch. After `load_state_dict`, or with an endless `repeatable`
    sampler, it goes on from the last batch that was handed out. A loader follows the process group that
    exists when it is used, whether or not that existed when it was built.

    Before each sample it seeds the global generators of NumPy, `random` and torch, and those that the
    dataset, mapper or `collate_fn` holds. This process's own generators are left as they were. torch's
    `get_worker_info()` answers in a worker's dataset, mapper and `worker_init_fn`, and nowhere else.

    Args:
        dataset: anything indexable, or an IterableDataset. A stream is read in this process, and what
            `MapDataset` applies to it runs in the workers.
        sampler: this rank's indices. By default, the ranks take turns on the dataset in order.
        batch_size: samples in a batch on this rank.
        total_batch_size: samples in the batches of all ranks together, in place of `batch_size`.
        collate_fn: makes a batch of a list of samples. By default the batch is that list.
        aspect_ratio_grouping: whether to batch wide images apart from the others.
        seed: decides the random numbers of each sample, and the order of a sampler that has no seed. For
            such a sampler all ranks take rank 0's. If None, they draw one from NumPy's global generator;
            testing uses 0.
        training: if False, each pass is the same, and a mapper that returns None is an error.
        shard_stream: whether each rank keeps only its share of an IterableDataset. If None, the stream
            says so with `shards_itself`. On several ranks, one of the two must be given.
        prefetch_factor: batches that each worker keeps in memory. By default 2, or enough for 8 samples.
        num_workers, drop_last, persistent_workers, pin_memory, worker_init_fn, multiprocessing_context,
            timeout: as in `torch.utils.data.DataLoader`.

    Attributes:
        retries: how often a sample was replaced because its mapper returned None.
    """

    def __init__(
        self,
        dataset: Any,
        sampler: Iterable[Any] | None = None,
        batch_size: int = 1,
        *,
        total_batch_size: int | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        drop_last: bool = False,
        aspect_ratio_grouping: bool = False,
        seed: int | None = None,
        training: bool = True,
        shard_stream: bool | None = None,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory: bool = False,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        timeout: float = 0,
    ) -> None:
        self._batch_size, self._total_batch_size = check_count("batch_size", batch_size), total_batch_size
        self.num_workers = check_count("num_workers", num_workers, least=0)
        if prefetch_factor is not None:
            check_count("prefetch_factor", prefetch_factor)
        self._prefetch_factor = prefetch_factor
        if timeout < 0:
            raise InputError(f"`timeout` must be a number of seconds, or 0 for none, not {timeout}.")
        self._dataset, self.collate_fn = dataset, collate_fn or trivial_batch_collator
        self.drop_last, self.training, self.timeout = drop_last, training, timeout
        self.persistent_workers, self.pin_memory = persistent_workers, pin_memory
        self.worker_init_fn, self.multiprocessing_context = worker_init_fn, multiprocessing_context
        self.retries = 0
        if pin_memory and not can_pin():
            logger.warning("pin_memory has no effect, because there is no accelerator that uses it.")

        self._source = source = open_source(dataset, sampler, training, shard_stream)
        self._stream = source if isinstance(source, StreamSource) else None
        if self.num_workers and self._stream and not self._stream.mappers:
            logger.warning(
                "num_workers has no effect, because this process reads a stream and workers only map it. "
                "Move slow work into a mapper, or pass DataLoader(stream, batch_size=None, num_workers=n)."
            )
        self._grouped = aspect_ratio_grouping
        self._groups = known_orientations(source.dataset) if self._grouped else None

        self._mixes_nearby = training
        self._place = Place()
        self._told_epoch = 0
        # The place before the last batch, while a framework holds that batch unused.
        self._used: Place | None = None
        self._padded: tuple[Loader, int] | None = None
        self._pools = Pools()
        self._rank, self._world_size = comm.get_rank(), comm.get_world_size()
        _ = self.batch_size  # Refuse at once what these ranks cannot divide.

        self._seed_is_drawn = seed is None and training
        self._agreed = self._was_loaded = False
        if self._seed_is_drawn:
            seed = comm.shared_random_seed()
        self._set_seed(check_count("seed", seed or 0, least=0))
        if self._seed_is_drawn or self._sampler_follows:
            self._agree()

    @property
    def _sampler_follows(self) -> bool:
        return isinstance(self.sampler, SeededSampler) and self.sampler.follows_loader

    def _agree(self) -> None:
        """The ranks take turns on one order. Were it not the same, they would repeat and miss samples."""
        shares_stream = self._stream is not None and self._stream.shard
        if self.training and (self._seed_is_drawn or self._sampler_follows or shares_stream):
            self._set_seed(comm.all_gather(self.seed)[0])
        if self._seed_is_drawn:
            logger.info("The loader's seed is %d.", self.seed)
        if self.training and self._world_size > 1:
            if self._sampler_follows:
                self.sampler.agree()
            elif isinstance(self.sampler, DistributedSampler) and self.sampler.shuffle:
                check_one_order(self.sampler, self.sampler.seed)
        self._agreed = True

    def _follow_group(self) -> None:
        """A place in the data of other ranks means nothing, so the epoch starts again."""
        if (group := (comm.get_rank(), comm.get_world_size())) == (self._rank, self._world_size):
            return
        if self._place.batches and not self._place.begun:
            raise InputError(
                f"The loader's state was loaded on {self._world_size} ranks, and there are now {group[1]}. "
                "Load it once the process group exists."
            )
        self.close()
        self._rank, self._world_size = group
        self._place, self._agreed = Place(self._current_place().epoch), False
        self._used = self._padded = None

    @property
    def batch_size(self) -> int:
        """The number of samples in a batch on this rank."""
        total, ranks = self._total_batch_size, comm.get_world_size()
        if total is None:
            return self._batch_size
        if total <= 0 or total % ranks:
            raise InputError(
                f"`total_batch_size` must be a positive multiple of the number of ranks, {ranks}, "
                f"not {total}."
            )
        return check_count("total_batch_size", total) // ranks

    @property
    def prefetch_factor(self) -> int:
        return self._prefetch_factor or max(2, 8 // self.batch_size)

    @property
    def dataset(self) -> Any:
        return self._dataset

    @property
    def sampler(self) -> Any:
        return None if self._stream else self._source.order

    @property
    def _planned(self) -> bool:
        """Whether batches are formed before their samples are loaded."""
        return not (self._stream or self._source.mappers or (self._grouped and self._groups is None))

    @property
    def _block_length(self) -> int:
        return block_length(self._source, self.batch_size) if self._mixes_nearby else 0

    def _job(self) -> Job:
        collate_fn = self.collate_fn if self._planned else None
        recent = room_for(block_length(self._source, self.batch_size), self.num_workers * self.batch_size)
        fetcher = fetcher_for(self._source.dataset, self.sampler)
        return Job(self._source.dataset, self._source.mappers, collate_fn, self.training, recent, fetcher)

    def _set_seed(self, seed: int) -> None:
        self.seed = seed
        if isinstance(self.sampler, SeededSampler):
            self.sampler.offer_seed(seed)

    def __len__(self) -> int:
        """The number of batches in a pass. Samples that a stream's mapper rejects are not foreseen."""
        if self._pads_for(self._accelerator):
            return len(self._padded_copy()[0])
        if (size := self._source.size()) is None:
            raise TypeError("This loader has no length, because its sampler or stream has none.")
        return size // self.batch_size if self.drop_last else math.ceil(size / self.batch_size)

    def __bool__(self) -> bool:
        return True

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_pools": Pools(), "_accelerator": None, "_padded": None}

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next pass. A state that was just loaded for it keeps its position."""
        if self._place.begun or self._place.epoch != epoch:
            self._place, self._used = Place(check_count("epoch", epoch, least=0)), None
        self._tell_epoch(self._place.epoch)

    def _tell_epoch(self, epoch: int) -> None:
        if hasattr(self._source.order, "set_epoch"):
            self._source.order.set_epoch(epoch)
            self._told_epoch = epoch

    def _current_place(self) -> Place:
        """Where the loader stands. The end of a pass is the start of the next."""
        place = self._used or self._place
        return Place(place.epoch + self.training) if place.ended else place

    def __iter__(self) -> Iterator[Any]:
        return self.iterate_from(0)

    def iterate_from(self, number: int) -> Iterator[Any]:
        """The next pass without its first `number` batches. A place that is further on is kept.

        They are not loaded, unless this loader forms its batches after loading.
        """
        return PassIterator(self._iterate(check_count("number", number, least=0)))

    def _iterate(self, skip: int) -> Iterator[Any]:
        # This waits for the first batch. Frameworks call `iter()` early, and also just to see if they can.
        driver = current_driver()
        accelerator = self._accelerator or (None if self.training else driver.gatherer)
        loader, remainder = self._padded_copy() if self._pads_for(accelerator) else (self, 0)
        batches = loader._run(loader._begin(driver), skip, driver.fetches_ahead)
        if accelerator:
            yield from under_accelerate(accelerator, batches, remainder, self._moves_batches)
        else:
            yield from (batch for batch, _ in batches)

    def _pads_for(self, accelerator: Any) -> bool:
        """Whether `accelerator` expects equal batches on all ranks, and takes the padding off the results."""
        if accelerator is None or self.training or self._stream:
            return False
        return accelerator.even_batches and comm.get_world_size() > 1

    def _padded_copy(self) -> tuple["Loader", int]:
        self._follow_group()
        if self._padded is None:
            share, remainder = even_share(list(self.sampler), self.batch_size, self.drop_last)
            loader = copy.copy(self)
            loader._source = SampledSource(self._source.dataset, share)
            loader._grouped, loader._groups = False, None
            self._padded = loader, remainder
        return self._padded

    def _begin(self, driver: Driver) -> Place:
        self._follow_group()
        is_fresh = self._place == Place() and not self._was_loaded
        if driver.seed is not None and self._seed_is_drawn and not self._was_loaded:
            self._set_seed(driver.seed)
        if not self._agreed:
            self._agree()
        # Training loops written for torch tell the epoch to the sampler, not to the loader.
        epoch = epoch_of(self._source.order)
        if epoch is not None and epoch != self._told_epoch and (is_fresh or not driver.miscounts_epochs):
            self.set_epoch(epoch)
        place = self._current_place()
        goes_on = self.training and self._source.can_repeat and self._source.size() is None
        if (place.begun or driver.begins_epoch) and (place.batches or place.mark) and not goes_on:
            place = Place(place.epoch + self.training, begun=place.begun and not self.training)
        if place.begun and self._stream and self._stream.can_repeat:
            # It has been read beyond the place.
            self._stream.order.load_state_dict(self._stream_state(place))
        self._place, self._used = replace(place, begun=True), None
        self._tell_epoch(place.epoch)
        return self._place

    def _run(self, place: Place, skip: int, one_ahead: bool) -> Iterator[tuple[Any, bool]]:
        """Each batch from `place` on, and whether it is known to be the last."""
        last = length_of(self) if self._planned else None
        if self._planned and skip > place.batches:
            place.batches, place.mark = skip, None
        elif skip > place.batches:
            logger.info("Loading %d batches to skip them, as batches are formed after loading.", skip)
        has_work = not self._stream or self._stream.mappers
        pool = self._pools.take(self._start_workers) if self.num_workers and has_work else None
        try:
            for batch, (mark, number) in self._batches(place, pool):
                if one_ahead:
                    self._used = replace(place)
                place.batches, place.mark = number, mark
                place.ended = number == last and not self._source.overran
                if number > skip or not skip:
                    yield batch, place.ended
            place.ended, self._used = True, None
        finally:
            if pool:
                self._pools.give_back(pool, keep=self.persistent_workers)

    def _start_workers(self) -> WorkerPool:
        context, init_fn = self.multiprocessing_context, self.worker_init_fn
        return WorkerPool(self._job(), self.num_workers, context, init_fn, self.seed + self._rank)

    def _batches(self, place: Place, pool: WorkerPool | None) -> Iterator[Numbered]:
        key = self.seed, place.epoch, self._rank
        start = Bookmark(*place.mark["start"]) if self._stream and place.mark else Bookmark()
        entries = self._source.read(key, start, self.batch_size)
        feed = Feed(self._job(), pool, self.prefetch_factor, self.timeout, self._count_retries)
        stride = self._world_size if self._stream and self._stream.shard else 1
        run = Pass(
            key, with_windows(entries, self._block_length, stride), feed.load, self.batch_size, self.drop_last
        )
        if self._planned:
            batches = formed_before(run, place, self._groups)
        else:
            batches = formed_after(run, place, self._grouped, self.collate_fn)
        return pin_ahead(batches) if self.pin_memory and can_pin() else batches

    def _count_retries(self, count: int) -> None:
        self.retries += count

    def _layout(self) -> dict[str, Any]:
        """What must be unchanged for a saved place to mean the same."""
        return {
            "world size": self._world_size,
            "batch size": self.batch_size,
            "dataset length": length_of(self._source.dataset),
            "aspect ratio grouping": bool(self._grouped),
            PLANNED: self._planned,
        }

    def _stream_state(self, place: Place) -> Any:
        assert self._stream is not None
        return place.mark["start"][1] if place.mark else self._stream.first_state(place.begun)

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch that was handed out, in plain Python values."""
        self._follow_group()
        place = self._current_place()
        state = {
            "version": STATE_VERSION,
            "seed": self.seed,
            "epoch": place.epoch,
            "batches": place.batches,
            "mark": place.mark,
            "rank": self._rank,
            "layout": self._layout(),
            "mixes nearby": self._mixes_nearby,
        }
        if self._stream:
            state["stream"] = {"state": self._stream_state(place), "shard": self._stream.shard}
        elif self._accelerator and self._planned:
            # All ranks write it to one file, so it must be the same on each.
            state |= {"mark": None, "rank": 0}
        if not self._planned and self._world_size > 1 and all_ranks_save_one_file():
            return {**state, "ranks": comm.all_gather(state)}
        return state

    @property
    def use_stateful_dataloader(self) -> bool:
        """Whether accelerate's `save_state` is to save this loader, in one file for all ranks."""
        alone = comm.get_world_size() == 1 and (not self._stream or self._stream.can_repeat)
        return self.training and (self._planned or alone)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next `iter()` continue with exactly the batches that followed `state`."""
        self._follow_group()
        state = own_state(state, self._rank)
        self._check_resumable(state)
        if self._stream:
            if self._stream.can_repeat:
                self._stream.order.load_state_dict(state["stream"]["state"])
            if state["stream"]["shard"] is not None and self._world_size > 1:
                self._stream.told_to_shard = state["stream"]["shard"]
        if self._planned and not state["layout"][PLANNED]:
            # The saved run did not know the orientations beforehand, and its mark means nothing to a plan.
            self.close()
            self._groups = None
        self._set_seed(state["seed"])
        # A run whose state does not say so draws partners from the whole dataset, and goes on that way.
        self._mixes_nearby = state.get("mixes nearby", False)
        # Another rank's count of batches holds here too, but its last indices do not.
        mark = state["mark"] if state["rank"] == self._rank else None
        self._place = Place(state["epoch"], state["batches"], mark)
        self._used, self._was_loaded = None, True
        self._tell_epoch(state["epoch"])

    def _check_resumable(self, state: Mapping[str, Any]) -> None:
        if self._stream and not self._stream.can_repeat and state["mark"]:
            raise InputError(
                f"The loader cannot resume the stream {type(self._stream.order).__name__}. Give the stream "
                "`state_dict` and `load_state_dict` methods, or use ToIterableDataset."
            )
        layout = self._layout()
        if self._grouped:
            # Grouping can always wait for the samples.
            layout[PLANNED] = layout[PLANNED] and state["layout"][PLANNED]
        check_layout(state, layout, self._rank)

    def close(self) -> None:
        """End all workers now, without waiting for the loader and its iterators to be dropped."""
        if self._padded:
            self._padded[0].close()
        self._pools.close()
