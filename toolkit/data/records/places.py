"""Where the images of records lie, if they are costly to reach."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from toolkit.data.records.record_list import RecordList
from toolkit.io import storage
from toolkit.io.store import Stamp
from toolkit.utils.errors import InputError

_SAMPLE = 16


class Places(NamedTuple):
    """How the images of a dataset are fetched.

    Attributes:
        runs: (N,) for each image, the position of the first of those that are fetched with it.
        archive_bytes: the size of the archives that have such runs.
        stamps: the version of each archive, by its path.
    """

    runs: np.ndarray
    archive_bytes: int
    stamps: dict[str, Stamp]


def files_of(record: Any) -> list[str]:
    """The paths in a record's "file_name", "sem_seg_file_name" and the like."""
    fields = record.items() if isinstance(record, Mapping) else ()
    return [path for key, path in fields if isinstance(path, str) and str(key).endswith("file_name")]


def image_places(records: Sequence[Any]) -> Places | None:
    """None if a sample of the images shows that each is at hand, as local files and most archives are."""
    peek = records.peek if isinstance(records, RecordList) else records.__getitem__
    sample = map(peek, range(0, len(records), len(records) // _SAMPLE + 1))
    if not any(_is_costly(path) for record in sample for path in files_of(record)):
        return None
    runs, size, stamps = np.arange(len(records)), 0, {}
    for archive, members in storage.ARCHIVES.by_archive(_image_paths(records)):
        firsts: dict[int, int] = {}
        for row, name in members.items():
            if (run := archive.run_of(name)) is not None:
                runs[row] = firsts.setdefault(run, row)
        size += archive.stamp.size if firsts else 0
        stamps[archive.path] = archive.stamp
    return Places(runs, size, stamps)


def _is_costly(path: str) -> bool:
    try:
        found = storage.ARCHIVES.by_archive([path])
        in_runs = (archive.run_of(name) is not None for archive, names in found for name in names.values())
        return storage.is_remote(path) or any(in_runs)
    except InputError:  # No store has this path, so a mapper of the user's own reads it.
        return False


def _image_paths(records: Sequence[Any]) -> list[str]:
    paths, built = np.full(len(records), "", object), np.arange(len(records))
    if isinstance(records, RecordList):
        tables, built = records.split()
        for dataset, positions, rows in tables:
            root = dataset.table.image_root or ""
            paths[positions] = [
                storage.join(root, name) for name in dataset.table.images.file_names.take(rows)
            ]
    for position in built.tolist():
        path = record.get("file_name") if isinstance(record := records[position], Mapping) else None
        paths[position] = os.fspath(path) if isinstance(path, str | os.PathLike) else ""
    return paths.tolist()
