"""Datasets that a path names, and the two parts of a dataset that has no split to validate on."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from toolkit.annotations.dataset import find_splits
from toolkit.data.catalog import DatasetCatalog, TableSource
from toolkit.data.datasets.from_path import register_dataset
from toolkit.data.datasets.registrations import remembered
from toolkit.data.records.table_dataset import TableDataset
from toolkit.io import storage
from toolkit.io.storage import StrPath
from toolkit.utils.errors import InputError

_ONE_IN = 10


def register_if_path(name: object) -> bool:
    """Whether `name` is in the catalog, once it is registered if it is a dataset's `PATH` or `PATH#SPLIT`."""
    if not isinstance(name, str) or name in DatasetCatalog:
        return name in DatasetCatalog
    path, _, split = (name, "", "") if name and storage.exists(name) else name.rpartition("#")
    if not (path and storage.exists(path)):
        return False
    storage.keep_pipe(path)
    if not split and len(splits := find_splits(path).splits) > 1:
        raise InputError(f"{path} has the splits {', '.join(splits)}. Name one, as in {path}#{splits[0]}.")
    register_dataset(name, path, split=split or None)
    return True


@remembered("path", "images")
def register_part(
    name: str,
    path: StrPath,
    images: StrPath | None = None,
    *,
    held_out: bool,
    split: str,
    format: str | None = None,
    options: Mapping[str, str] | None = None,
) -> None:
    """Register every tenth image of a split in order of file name, or else all the others."""
    register_dataset(name, path, images, split=split, format=format, options=options)
    DatasetCatalog[name] = TableSource(partial(_part, DatasetCatalog[name].load, held_out))


def _part(load: Callable[[], TableDataset], held_out: bool) -> TableDataset:
    whole = load()
    if len(whole) < 2:
        raise InputError(f"{whole.table.source} has too few images to keep one for validation.")
    chosen = np.zeros(len(whole), bool)
    chosen[np.argsort([*whole.table.images.file_names], kind="stable")[::_ONE_IN]] = True
    return replace(whole, table=whole.table.take_images(chosen == held_out))
