"""A `datasets.Dataset` as a folder of images, so that records have paths and no image is copied."""

import errno
import io
import os
from collections.abc import Mapping, Sequence
from typing import IO, Any

from toolkit.annotations.formats.common.folders import NO_SPLIT
from toolkit.io import storage, witness
from toolkit.io.archives.parquet import IMAGE
from toolkit.io.store import Kind, Store
from toolkit.utils.errors import InputError


class Rows:
    """One Dataset. Its attributes are those of `Parquet`."""

    def __init__(self, dataset: Any) -> None:
        import datasets

        if not isinstance(dataset, datasets.Dataset):
            raise InputError(
                "A streamed Dataset has no rows to go back to. Load it without streaming=True, or name its "
                "Parquet files, as in hf://datasets/OWNER/NAME, which are read in place."
            )
        if not isinstance(dataset.features.get(IMAGE), datasets.Image):
            raise InputError(f'The Dataset needs a column "{IMAGE}" whose feature is datasets.Image.')
        self._dataset = dataset.with_format(None).cast_column(IMAGE, datasets.Image(decode=False))
        self.images = self._dataset.select_columns(IMAGE)
        self.columns, self.features = dataset.column_names, dataset.features.to_dict()

    @property
    def members(self) -> list[str]:
        return [f"{row}.jpg" for row in range(len(self.images))]

    def table(self, columns: Sequence[str]) -> Any:
        return self._dataset.select_columns(columns).with_format("arrow")[:]


class DatasetStore(Store):
    """Serves row 7 as "dataset://KEY/7.jpg", or of a DatasetDict as "dataset://KEY/train/7.jpg".

    Attributes:
        splits: the folder of each.
        folders: the rows in each.
    """

    def __init__(self, source: Any) -> None:
        self.root = f"dataset://{os.urandom(6).hex()}"
        parts = source if isinstance(source, Mapping) else {NO_SPLIT: source}
        self.splits = {str(name): f"{self.root}/{name}" if parts is source else self.root for name in parts}
        self.folders = dict(zip(self.splits.values(), map(Rows, parts.values()), strict=True))

    def holds(self, path: str) -> bool:
        return f"{path}/".startswith(f"{self.root}/")

    def kind(self, path: str) -> Kind | None:
        witness.give_up()  # No other process knows this path, so storing its table would serve nobody.
        if path.rstrip("/") in (self.root, *self.folders):
            return "folder"
        return None if self._row(path) is None else "file"

    def entries(self, folder: str) -> tuple[list[str], list[str]]:
        rows = self.folders.get(folder.rstrip("/"))
        return ([], [*self.splits]) if rows is None else (rows.members, [])

    def open(self, path: str) -> IO[bytes]:
        row = self._row(path)
        if row is None or (image := self.folders[storage.parent(path)].images[row][IMAGE]) is None:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
        return storage.open_binary(image["path"]) if image["bytes"] is None else io.BytesIO(image["bytes"])

    def _row(self, path: str) -> int | None:
        folder, _, stem = path.removesuffix(".jpg").rpartition("/")
        is_there = (
            folder in self.folders and stem.isdecimal() and int(stem) < len(self.folders[folder].images)
        )
        return int(stem) if is_there else None
