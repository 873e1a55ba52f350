"""What a loader reads, and in which order: a sampler's indices into a dataset, or a stream's records.

Both are read in the training process, so the order cannot depend on the workers.
"""

import copy
import itertools
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Any, NamedTuple

from toolkit.data.common import (
    MapDataset,
    MapIterableDataset,
    ToIterableDataset,
    inherits,
    is_stream,
    known_places,
    without_keeping,
)
from toolkit.data.loading.transport import snapshot
from toolkit.data.samplers import DefaultSampler
from toolkit.data.samplers.base import SeededSampler, is_repeatable
from toolkit.utils import comm
from toolkit.utils.errors import InputError
from toolkit.utils.seeding import loader_seeds, separate_rng

# How many indices of a sampler that is not `repeatable` are drawn under one seed.
_PIECE = 256

Mappers = tuple[Callable[[Any], Any], ...]


class Bookmark(NamedTuple):
    """A position from which reading can start again, given the stream's own `state` at that point."""

    position: int = 0
    state: Any = None


# A position in the pass, the index or record there, and a bookmark at or before it.
Entry = tuple[int, Any, Bookmark]


class SampledSource:
    """An indexable dataset in a sampler's order.

    Attributes:
        overran: whether this pass has more indices than the sampler's length, as an endless one may have.
            That is known by the time the last batch within that length is formed.
    """

    def __init__(self, dataset: Any, sampler: Any, mappers: Mappers = ()) -> None:
        self.dataset, self.order, self.mappers = without_keeping(dataset), sampler, mappers
        if isinstance(sampler, SeededSampler):
            places = known_places(self.dataset)
            sampler.offer_runs(places.runs if places and places.archive_bytes else None)
        self.can_repeat = is_repeatable(sampler)
        self.overran = False
        self._next_epoch = self._batch_size = 0

    def size(self) -> int | None:
        """The number of entries in a pass, if that is known."""
        return length_of(self.order)

    def read(self, key: tuple[int, ...], start: Bookmark, batch_size: int) -> Iterator[Entry]:
        """The entries of one pass. A sampler has no bookmarks, as drawing its indices again costs little."""
        self._batch_size = batch_size
        indices = iter(self.order) if self.can_repeat else self._foreign_indices(*key)
        return zip(itertools.count(), indices, itertools.repeat(start))

    def _foreign_indices(self, seed: int, epoch: int, rank: int) -> Iterator[Any]:
        if (size := self.size()) is not None and not hasattr(self.order, "set_epoch"):
            # Its own generator, if it has one, reaches this epoch only through the earlier ones.
            for missed in range(self._next_epoch, epoch):
                indices = itertools.chain.from_iterable(self._seeded_pieces((seed, missed, rank)))
                deque(itertools.islice(indices, min(2 * size + 1, sys.maxsize)), maxlen=0)
            self._next_epoch = epoch + 1
        return itertools.chain.from_iterable(self._seeded_pieces((seed, epoch, rank)))

    def _seeded_pieces(self, key: tuple[int, ...]) -> Iterator[list[Any]]:
        """Such a sampler may draw from the global generators, as torch's RandomSampler does."""
        indices, drawn = _lazily(self.order), 0
        for number in itertools.count():
            size = self.size()
            near_end = size is not None and 0 <= size - drawn <= _PIECE + self._batch_size
            with separate_rng(loader_seeds("sampler", *key, number), gpu=False):
                length = _PIECE + self._batch_size + 1 if near_end else _PIECE
                piece = [_plain(index) for index in itertools.islice(indices, length)]
            if not piece:
                return
            drawn += len(piece)
            self.overran = size is not None and drawn > size
            yield piece


class StreamSource:
    """An IterableDataset, of which each rank takes its share unless the stream sees to that itself.

    Attributes:
        told_to_shard: whether the loader is to share the records out, or None if nobody has said.
    """

    dataset = None
    overran = False

    def __init__(self, stream: Any, mappers: Mappers, shard: bool | None) -> None:
        self.order, self.mappers = stream, mappers
        if shard is None and hasattr(stream, "shards_itself"):
            shard = not stream.shards_itself
        self.told_to_shard = shard
        self._first_state = None
        self.can_repeat = hasattr(stream, "state_dict") and hasattr(stream, "load_state_dict")

    @property
    def shard(self) -> bool | None:
        """`told_to_shard`, except that a single rank has nothing to share out."""
        return comm.get_world_size() > 1 and self.told_to_shard

    def size(self) -> int | None:
        """The number of entries in a pass, if that is known."""
        size = length_of(self.order)
        return len(range(comm.get_rank(), size, comm.get_world_size())) if size and self.shard else size

    def bookmark(self, position: int) -> Bookmark:
        """Where the stream stands now, which the caller knows as `position`."""
        return Bookmark(position, copy.deepcopy(self.order.state_dict()) if self.can_repeat else None)

    def first_state(self, is_being_read: bool) -> Any:
        """The stream's state at the start of the pass that is being read, or else of the next."""
        is_known = is_being_read and self._first_state is not None
        return self._first_state if is_known else self.bookmark(0).state

    def read(self, key: tuple[int, ...], start: Bookmark, batch_size: int) -> Iterator[Entry]:
        """The entries of one pass from `start`, to which the stream has been set."""
        rank, ranks = comm.get_rank(), comm.get_world_size()
        if self.shard is None:
            raise InputError(
                f"The stream {type(self.order).__name__} is read on {ranks} ranks, but does not "
                "say whether it gives each rank its own records. If it does, set `shards_itself = True` on "
                "it or pass shard_stream=False to the loader. If all ranks read the same records, set "
                "`shards_itself = False` or pass shard_stream=True."
            )
        records, length = _lazily(self.order), batch_size * ranks
        for first in itertools.count(start.position, length):
            bookmark = self.bookmark(first)
            if first == 0:
                self._first_state = bookmark.state
            # The rank comes last in `key`. The ranks begin alike, so that a stream that shuffles as it starts
            # has one order. They stay alike if the loader shares it out.
            seeds = loader_seeds("stream", *(key[:-1] if self.shard or first == 0 else key), first)
            with separate_rng(seeds, gpu=False):
                piece = list(map(self._held, range(length), records))
            entries = zip(itertools.count(first), piece, itertools.repeat(bookmark))
            yield from itertools.islice(entries, rank, None, ranks) if self.shard else entries
            if len(piece) < length:
                return

    def _held(self, number: int, record: Any) -> Any:
        """A record that waits to be mapped. The stream may reuse its own, and the mapper may edit this."""
        is_ours = not self.shard or number % comm.get_world_size() == comm.get_rank()
        return snapshot(record) if self.mappers and is_ours else record


def _lazily(items: Iterable[Any]) -> Iterator[Any]:
    """Put off `iter(items)`, which may draw random numbers, until the first item is wanted."""
    # `yield from` would close a generator that its owner means to go on with.
    return itertools.chain(items)


def _plain(index: Any) -> Any:
    return index.item() if getattr(index, "ndim", None) == 0 else index


def length_of(items: Any) -> int | None:
    """`len(items)`, or None if it has none."""
    try:
        return len(items) if isinstance(items, Sized) else None
    except (TypeError, NotImplementedError):
        return None


def open_source(
    dataset: Any, sampler: Any, training: bool, shard_stream: bool | None
) -> SampledSource | StreamSource:
    """Look through our wrappers, so that mapping goes to the workers and indices can be skipped."""
    if not is_stream(dataset):
        if not hasattr(dataset, "__getitem__"):
            raise TypeError(f"A loader needs an indexable or iterable dataset, not {type(dataset).__name__}.")
        if sampler is None:
            sampler = DefaultSampler(dataset, shuffle=False, round_up=training)
        return SampledSource(dataset, sampler)
    if sampler is not None:
        raise InputError("An IterableDataset has its own order, so `sampler` must be None.")
    mappers: Mappers = ()
    while isinstance(dataset, MapIterableDataset):
        dataset, mappers = dataset.dataset, (dataset.map_func, *mappers)
    if not inherits(dataset, "__iter__", ToIterableDataset):
        return StreamSource(dataset, mappers, shard_stream)
    dataset, sampler = dataset.dataset, dataset.sampler
    if training and length_of(sampler) is not None:
        # One pass must not repeat a sample, so one that is rejected is skipped.
        return SampledSource(dataset, sampler, mappers)
    for mapper in mappers:
        dataset = MapDataset(dataset, mapper)
    return SampledSource(dataset, sampler)
