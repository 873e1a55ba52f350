"""Which other records a sample is mixed with: those at nearby positions, whose images were just decoded.

A rank's positions form blocks. A sample's first partner is from the block before its own, its second from
the one before that, and so on in turn through `DEPTH` blocks. Each draw pairs two blocks by a permutation of
its own. So every image serves equally often, and the images of one block's mosaics are all different.
The first blocks of a pass, which have too few before them, take turns among themselves.

This is a part of the stored format: with another rule, a resumed run would get other batches.
"""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from toolkit.data.common import MAX_ATTEMPTS, apply_mapper
from toolkit.data.loading.reach import Reach
from toolkit.data.loading.recent_images import RecentImages
from toolkit.data.loading.source import Bookmark, Entry, Mappers, SampledSource, StreamSource
from toolkit.data.loading.transport import snapshot
from toolkit.data.sample_context import current_partners, recent_images
from toolkit.utils.errors import InputError
from toolkit.utils.seeding import loader_seeds

DEPTH = 3
# A stream's blocks are shorter, as they hold records and not indices.
_LEAST_BLOCK, _LEAST_STREAM_BLOCK = 64, 8


class Window(NamedTuple):
    """The blocks of indices or records that the samples of block `number` draw from, in turn.

    A rank has every `stride`th position.
    """

    number: int
    blocks: tuple[list[Any], ...]
    stride: int


# An entry whose bookmark lies before all of its window.
Placed = tuple[int, Any, Bookmark, Window | None]


def block_length(source: SampledSource | StreamSource, batch_size: int) -> int:
    """The positions in a block. 0 for a stream whose mappers do not say that they draw samples."""
    if isinstance(source, SampledSource):
        return max(batch_size, _LEAST_BLOCK)
    is_needed = any(getattr(mapper, "draws_samples", False) for mapper in source.mappers)
    return max(batch_size, _LEAST_STREAM_BLOCK) if is_needed else 0


def room_for(length: int, loading: int) -> RecentImages:
    """For the images of a window and its own block, and of the `loading` samples that workers are at."""
    return RecentImages((DEPTH + 1) * length + loading)


def with_windows(entries: Iterator[Entry], length: int, stride: int = 1) -> Iterator[Placed]:
    """Each entry with its window, for blocks of `length`. With a length of 0, there are no windows."""
    if not length:
        yield from ((*entry, None) for entry in entries)
        return
    first: list[Entry] = []
    try:
        first.extend(itertools.islice(entries, (DEPTH + 1) * length))
    except Exception as error:
        # It is raised in its turn, after the batches before it.
        entries = _failing(error)
    blocks: dict[int, list[Any]] = {}
    bookmarks: dict[int, Bookmark] = {}
    opening, is_short = 0, False
    if first and first[0][0] < stride:
        is_short = len(first) < (DEPTH + 1) * length
        length = max(len(first) // (DEPTH + 1), 1)
        opening = min(len(first), DEPTH + 1)
        blocks = {n: [entry[1] for entry in first[n * length : (n + 1) * length]] for n in range(opening)}
    span, end = length * stride, 0
    for position, item, bookmark in itertools.chain(_drained(first), entries):
        if position >= end:
            number = position // span
            end, bookmarks[number] = (number + 1) * span, bookmark
            earlier = [number - back for back in range(1, DEPTH + 1)]
            own: list[Any] = []
            if number < opening:
                earlier = [n % opening for n in earlier]
            else:
                blocks[number] = own
            # A stream that resumes lacks the blocks of its first entries, but those are not loaded again.
            window = Window(number, tuple(blocks.get(n, []) for n in earlier), stride)
            start = bookmarks[min(bookmarks)]
            # A short pass has shorter blocks, which shows only from its start.
            if not is_short:
                blocks.pop(number - DEPTH, None)
                bookmarks.pop(number - DEPTH, None)
        own.append(item)
        yield position, item, start, window


def _failing(error: Exception) -> Iterator[Entry]:
    yield from ()
    raise error


def _drained(entries: list[Entry]) -> Iterator[Entry]:
    """The entries, each of which leaves the list, so that a stream's records are not held."""
    entries.reverse()
    while entries:
        yield entries.pop()


@lru_cache(64)
def _pairing(length: int, *key: int) -> list[int]:
    return np.random.RandomState(loader_seeds("partners", *key).numpy).permutation(length).tolist()


def partner_item(key: tuple[int, ...], position: int, window: Window, turn: int) -> Any:
    """The index or record that the sample at `position` gets when it draws for the `turn`th time, from 0."""
    number, blocks, stride = window
    block = blocks[turn % DEPTH]
    return block[_pairing(len(block), *key, number, turn)[position // stride % len(block)]]


class Partners:
    """Gives one sample's partners in turn. A substitute for a rejected sample goes on with the next ones.

    Attributes:
        reach: that of the dataset that the window's items index, or None if they are records.
        mappers: those of a stream that have been applied to the sample so far, and so are to its partners.
        drawn: how many have been given.
    """

    def __init__(
        self, key: tuple[int, ...], position: int, window: Window, reach: Reach | None, recent: RecentImages
    ) -> None:
        self._key, self._position, self._window, self.reach = key, position, window, reach
        self.mappers: Mappers = ()
        self._recent, self.drawn = recent, 0

    @contextmanager
    def in_force(self) -> Iterator[None]:
        """Within the block, `draw_record` asks this object. Images are kept once any sample has drawn."""
        self._recent.count_sample()
        tokens = current_partners.set(self), recent_images.set(self._recent if self._recent.is_used else None)
        try:
            yield
        finally:
            for token in tokens:
                token.var.reset(token)

    def serves(self, dataset: Any) -> bool:
        """Whether the window's items stand for records of `dataset`, as they may not behind a wrapper."""
        if self.reach is None or dataset is None:
            return self.reach is None and dataset is None
        return self.reach.leads_to(dataset)

    def draw(self, dataset: Any) -> Any:
        """The next partner, from a dataset that it `serves`."""
        self._recent.is_used = True
        recent_images.set(self._recent)
        if self.reach is not None:
            return dataset[self.reach.translate(self._next_item(), dataset)]
        for _ in range(MAX_ATTEMPTS):
            record, mappers = snapshot(self._next_item()), self.mappers
            for number, mapper in enumerate(mappers):
                self.mappers = mappers[:number]
                record = None if record is None else apply_mapper(mapper, record, self._position)
            self.mappers = mappers
            if record is not None:
                return record
        raise InputError("There is no sample to mix with, as an earlier mapper returned None for all nearby.")

    def _next_item(self) -> Any:
        self.drawn += 1
        return partner_item(self._key, self._position, self._window, self.drawn - 1)
