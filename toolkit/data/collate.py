"""Ways to turn a list of samples into a batch without stacking them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any


def trivial_batch_collator(batch: list[Any]) -> list[Any]:
    """The list of samples itself."""
    return batch


def pseudo_collate(data_batch: Sequence[Any]) -> Any:
    """Move the batch axis inside the samples' mappings and sequences. Nothing is stacked or converted.

    Two samples `{"inputs": [1, 2], "id": 7}` give `{"inputs": [(1, 1), (2, 2)], "id": [7, 7]}`: field, then
    view, then sample. A field that holds lists of different lengths, such as each image's annotations, has
    no views and stays a list with one entry for each sample.

    Raises:
        ValueError: the batch is empty.
        RuntimeError: the samples themselves are sequences of different lengths.
    """
    if len(data_batch) == 0:
        raise ValueError("pseudo_collate needs at least one sample.")
    if _is_sequence(data_batch[0]) and _is_ragged(data_batch):
        lengths = [len(sample) for sample in data_batch]
        raise RuntimeError(f"The samples of a batch must be of equal size, but their lengths are {lengths}.")
    return _transpose(data_batch)


def _is_sequence(value: Any) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, (str, bytes))


def _is_ragged(group: Sequence[Any]) -> bool:
    try:
        return len(set(map(len, group))) > 1
    except TypeError:
        return True


def _transpose(group: Sequence[Any]) -> Any:
    first = group[0]
    kind: Any = type(first)
    if isinstance(first, Mapping):
        fields = {key: _transpose([sample[key] for sample in group]) for key in first}
        return kind(first.default_factory, fields) if isinstance(first, defaultdict) else kind(fields)
    if not _is_sequence(first) or _is_ragged(group):
        return group
    columns = [_transpose(column) for column in zip(*group, strict=True)]
    if isinstance(first, tuple):
        return kind(*columns) if hasattr(first, "_fields") else columns
    try:
        return kind(columns)
    except TypeError:
        return columns
