"""Datasets that wrap a list, a mapper or a sampler."""

import bisect
import copy as copying
import io
import itertools
import logging
import pickle
import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from torch.utils.data import ConcatDataset, Dataset, IterableDataset, get_worker_info

from toolkit.annotations.columns import offsets_of
from toolkit.data.records.places import Places, image_places
from toolkit.data.records.record_list import RecordList
from toolkit.data.records.statistics import UNKNOWN, orientations
from toolkit.data.sample_context import current_retries, mapped_dataset, usable_indices
from toolkit.data.samplers.base import check_count
from toolkit.data.samplers.grouped import group_batches
from toolkit.io.images import image_name
from toolkit.io.pixel_rules import PixelRules
from toolkit.utils.credentials import hide_credentials
from toolkit.utils.errors import InputError
from toolkit.utils.logger import log_every_n_seconds
from toolkit.utils.serialize import PicklableWrapper

__all__ = [
    "AspectRatioGroupedDataset",
    "DatasetFromList",
    "MapDataset",
    "ToIterableDataset",
    "set_default_dataset_from_list_serialize_method",
]

# A mapper that rejects nine samples in ten stays within this limit; one that rejects all ends in seconds.
MAX_ATTEMPTS = 1000


def is_stream(dataset: Any) -> bool:
    """Whether `dataset` is read by iterating: an IterableDataset, or an iterable that takes no index."""
    if isinstance(dataset, IterableDataset):
        return True
    return isinstance(dataset, Iterable) and not hasattr(dataset, "__getitem__")


def inherits(value: Any, method: str, base: type) -> bool:
    """Whether `value` is a `base` whose `method` is not overridden, and so is known."""
    return isinstance(value, base) and getattr(type(value), method) is getattr(base, method)


def _shown(name: Any) -> str:
    return image_name(name) if isinstance(name, bytes) else hide_credentials(str(name))


def describe(record: Any, index: int) -> str:
    """How messages name a sample."""
    if isinstance(record, Mapping):
        for key in ("file_name", "image_id"):
            if key in record:
                return f"sample {index} ({key} {_shown(record[key])})"
    return f"sample {index}"


class _PackedRecords:
    """Records as bytes in one array, or in their table. Reading them dirties no page that workers share."""

    def __init__(self, records: Sequence[Any]) -> None:
        lengths = np.zeros(len(records), np.int64)
        built: Any = slice(None)
        self._tables = RecordList()
        if isinstance(records, RecordList):
            tables, built = records.split()
            for dataset, _, _ in tables:
                # Build the index once, here, for all workers to share.
                _ = dataset.table.by_image
            self._tables, records = records.unedited(), records.take(built)
        file, ends = io.BytesIO(), [0]
        for record in records:
            pickle.dump(record, file, pickle.HIGHEST_PROTOCOL)
            ends.append(file.tell())
        lengths[built] = np.diff(ends)
        # Zeros that are never written take no memory.
        offsets = offsets_of(lengths) if file.tell() else np.zeros(len(lengths) + 1, np.int64)
        self._bytes, self._offsets = np.frombuffer(file.getvalue(), np.uint8), offsets

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, index: int) -> Any:
        return self.peek(index)

    def peek(self, index: int, objects: bool = True) -> Any:
        index = range(len(self))[index]
        packed = self._bytes[self._offsets[index] : self._offsets[index + 1]].data
        return pickle.loads(packed) if packed else self._tables.peek(index, objects)


_serialize: Callable[[Any], Any] = _PackedRecords


@contextmanager
def set_default_dataset_from_list_serialize_method(new: Callable[[Any], Any]) -> Iterator[None]:
    """Within the block, `serialize=True` of `DatasetFromList` stands for the callable `new`."""
    global _serialize
    before, _serialize = _serialize, new
    try:
        yield
    finally:
        _serialize = before


class DatasetFromList(Dataset):
    """An indexable dataset over a list, or over what `get_detection_dataset_dicts` returns.

    Args:
        copy: whether each read gives a deep copy, so that mappers cannot change the list.
        serialize: whether to hold the records as they are now in a compact form that all workers share.
            Each read then gives a fresh object. A callable turns `lst` into the sequence to read from.
    """

    def __init__(
        self, lst: Sequence[Any], copy: bool = True, serialize: bool | Callable[[Any], Any] = True
    ) -> None:
        self.image_orientations = orientations(lst)
        self.image_places = image_places(lst)
        self._copy = copy and not serialize
        self._records: Any = lst
        if serialize:
            self._records = serialize(lst) if callable(serialize) else _serialize(lst)

    def __len__(self) -> int:
        return len(self._records)

    def __getitem__(self, index: int) -> Any:
        record = self._records[int(index)]
        return copying.deepcopy(record) if self._copy else record


def without_keeping(dataset: Any) -> Any:
    """`dataset`, or for a RecordList a form of it that does not keep each record that is read."""
    return DatasetFromList(dataset) if isinstance(dataset, RecordList) else dataset


class MapDataset(Dataset):
    """`map_func` applied to each record of `dataset`.

    Where `map_func` returns None, another record is drawn in its place with Python's global generator, up to
    `MAX_ATTEMPTS` times. `retries` counts those draws. Over an IterableDataset the result is an
    IterableDataset too, which skips such records.
    """

    def __new__(cls, dataset: Any = None, *args: Any, **kwargs: Any) -> Any:
        if is_stream(dataset):
            return MapIterableDataset(dataset, *args, **kwargs)
        return super().__new__(cls)

    def __init__(self, dataset: Any, map_func: Callable[[Any], Any]) -> None:
        self._dataset = without_keeping(dataset)
        self._map_func = map_func
        self.retries = 0

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_map_func": PicklableWrapper(self._map_func)}

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: int) -> Any:
        sample = apply_mapper(self._map_func, self._dataset[index := int(index)], index, self._dataset)
        return self._substitute(index) if sample is None else sample

    def _substitute(self, index: int) -> Any:
        for attempt in range(MAX_ATTEMPTS):
            policy = current_retries()
            if not policy.allowed:
                raise rejected(self._dataset[index], index)
            policy.count += 1
            self.retries += 1
            if attempt == 3:
                name = describe(self._dataset[index], index)
                log_every_n_seconds(logging.WARNING, f"The mapper rejected {name} and 3 substitutes.", n=60)
            candidate = self._draw_substitute(index, alike=attempt < 10)
            sample = apply_mapper(self._map_func, self._dataset[candidate], candidate, self._dataset)
            if sample is not None:
                return sample
        raise InputError(
            f"The mapper returned None for {describe(self._dataset[index], index)} and for "
            f"{MAX_ATTEMPTS} others drawn in its place. Make it return a sample, or filter the dataset."
        )

    def _draw_substitute(self, index: int, alike: bool) -> int:
        """A random index. If `alike`, of an image of the same orientation, which a grouped batch needs."""
        groups = getattr(self._dataset, "image_orientations", None) if alike else None
        indices = usable_indices(self._dataset)
        for _ in range(100):
            candidate = int(indices[random.randrange(len(indices))])
            if groups is None or groups[candidate] == groups[index]:
                break
        return candidate


def _unmapped(dataset: Any) -> Any:
    while isinstance(dataset, MapDataset):
        dataset = dataset._dataset
    return dataset


def unmapped_record(dataset: Any, index: int) -> Any:
    """The record behind `dataset[index]`, perhaps without its objects. None if only the user's code knows."""
    records = _unmapped(dataset)
    if inherits(records, "__getitem__", ConcatDataset):
        part = bisect.bisect_right(records.cumulative_sizes, index)
        return unmapped_record(records.datasets[part], index - [0, *records.cumulative_sizes][part])
    if inherits(records, "__getitem__", DatasetFromList) and isinstance(records._records, _PackedRecords):
        return records._records.peek(int(index), objects=False)
    is_plain = any(inherits(records, "__getitem__", base) for base in (DatasetFromList, list))
    return records[index] if is_plain else None


def known_orientations(dataset: Any) -> bytes | None:
    """The orientation of each sample, if all of them are known without loading any.

    A dataset declares them as `image_orientations`, with the values of `statistics.orientations`.
    """
    records = _unmapped(dataset)
    if inherits(records, "__getitem__", ConcatDataset):
        parts = [known_orientations(part) for part in records.datasets]
        return None if None in parts else b"".join(filter(None, parts))
    if hasattr(records, "image_orientations"):
        groups = np.asarray(records.image_orientations, np.uint8).tobytes()
    elif isinstance(records, list):
        groups = orientations(records).tobytes()
    else:
        return None
    return groups if len(groups) == len(dataset) and UNKNOWN not in groups else None


def known_places(dataset: Any) -> Places | None:
    """Where the images of `dataset` lie, if that is known and they are costly to reach."""
    records = _unmapped(dataset)
    if not inherits(records, "__getitem__", ConcatDataset):
        return records.image_places if inherits(records, "__getitem__", DatasetFromList) else None
    runs, parts, stamps = np.arange(len(records)), [*map(known_places, records.datasets)], {}
    for part, stop in zip(parts, records.cumulative_sizes, strict=True):
        if part:
            runs[stop - len(part.runs) : stop] = part.runs + stop - len(part.runs)
            stamps.update(part.stamps)
    return Places(runs, sum(part.archive_bytes for part in parts if part), stamps) if any(parts) else None


def rejected(record: Any, index: int) -> InputError:
    """The error for a mapper that returns None where no other sample may take its place."""
    return InputError(
        f"The mapper returned None for {describe(record, index)}. A test loader cannot skip or replace a "
        "sample, as that would change the score. Make the mapper return one, or remove it from the dataset."
    )


def apply_mapper(mapper: Callable[[Any], Any], record: Any, index: int, dataset: Any = None) -> Any:
    """`mapper(record)`, during which `draw_record` draws from `dataset` and the record's pixel rules hold.

    An error that does not name the record's file is raised again with that name.
    """
    token = mapped_dataset.set(dataset)
    try:
        with PixelRules.of(record if isinstance(record, dict) else {}).in_force():
            return mapper(record)
    except Exception as error:
        name = record.get("file_name") if isinstance(record, Mapping) else None
        if name is not None and _shown(name) in str(error):
            raise
        raise _with_place(error, f"(while mapping {describe(record, index)})") from error
    finally:
        mapped_dataset.reset(token)


def _with_place(error: Exception, place: str) -> Exception:
    """`error` with `place` added to its message: of the same type if that takes one, else a RuntimeError."""
    # StopIteration would pass for the end of the data.
    if not isinstance(error, StopIteration):
        with suppress(Exception):
            if "while mapping" in str(same_type := type(error)(f"{error} {place}")):
                return same_type
    return RuntimeError(f"{type(error).__name__}: {error} {place}")


class MapIterableDataset(IterableDataset):
    """What `MapDataset` gives for an IterableDataset."""

    def __init__(self, dataset: IterableDataset, map_func: Callable[[Any], Any]) -> None:
        self.dataset: Any = dataset
        self.map_func = PicklableWrapper(map_func)

    def __len__(self) -> int:
        return len(self.dataset)

    def __iter__(self) -> Iterator[Any]:
        indexable = self.dataset.dataset if isinstance(self.dataset, ToIterableDataset) else None
        for position, record in enumerate(self.dataset):
            sample = apply_mapper(self.map_func, record, position, indexable)
            if sample is not None:
                yield sample


class ToIterableDataset(IterableDataset):
    """The samples of an indexable `dataset` in the order of `sampler`.

    Args:
        shard_sampler: whether the workers of a `torch.utils.data.DataLoader` take turns on the sampler's
            indices. Turn it off for a sampler that shards itself. Our own loaders need no sharding.
        shard_chunk_size: how many indices a worker takes in one turn. With the batch size here, batches
            hold consecutive indices.
    """

    # A sampler gives the indices of its own rank.
    shards_itself = True

    def __init__(
        self, dataset: Any, sampler: Iterable[int], shard_sampler: bool = True, shard_chunk_size: int = 1
    ) -> None:
        if is_stream(dataset):
            raise TypeError(f"ToIterableDataset needs an indexable dataset, not {type(dataset).__name__}.")
        if not isinstance(sampler, Iterable):
            raise TypeError(f"`sampler` must be an iterable of indices, not {type(sampler).__name__}.")
        self.dataset = without_keeping(dataset)
        self.sampler: Any = sampler
        self.shard_sampler = shard_sampler
        self.shard_chunk_size = check_count("shard_chunk_size", shard_chunk_size)

    def __len__(self) -> int:
        return len(self.sampler)

    def __iter__(self) -> Iterator[Any]:
        indices = self.sampler
        if self.shard_sampler and (worker := get_worker_info()):
            turns = [w == worker.id for w in range(worker.num_workers) for _ in range(self.shard_chunk_size)]
            indices = itertools.compress(indices, itertools.cycle(turns))
        return (self.dataset[index] for index in indices)


def is_wide(sample: Any) -> bool:
    """Whether a sample that is to be grouped by aspect ratio is wider than high."""
    try:
        return sample["width"] > sample["height"]
    except (LookupError, TypeError):
        raise InputError(
            'Grouping by aspect ratio needs samples that are dicts with "width" and "height". '
            "Add those, or pass aspect_ratio_grouping=False."
        ) from None


class AspectRatioGroupedDataset(IterableDataset):
    """Lists of `batch_size` samples that are all wider than high, or all not, and so need little padding.

    `dataset` yields dicts with "width" and "height". Those that fill no batch by its end are dropped.
    """

    def __init__(self, dataset: Iterable[Any], batch_size: int) -> None:
        self.dataset = dataset
        self.batch_size = check_count("batch_size", batch_size)

    def __iter__(self) -> Iterator[list[Any]]:
        return group_batches(self.dataset, is_wide, self.batch_size)
