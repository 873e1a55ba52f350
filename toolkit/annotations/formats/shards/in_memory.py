"""A `datasets.Dataset` as a folder of images, so that records have paths and no image is copied."""

import errno
import io
import os
from collections.abc import Sequence
from typing import IO, Any

from toolkit.io import storage
from toolkit.io.archives.parquet import IMAGE
from toolkit.io.store import Kind, Store
from toolkit.utils.errors import InputError


class DatasetStore(Store):
    """Serves row 7 as "dataset://KEY/7.jpg". Its other attributes are those of `Parquet`."""

    def __init__(self, dataset: Any) -> None:
        import datasets

        if not isinstance(dataset.features.get(IMAGE), datasets.Image):
            raise InputError(f'The Dataset needs a column "{IMAGE}" whose feature is datasets.Image.')
        self._dataset = dataset.with_format(None).cast_column(IMAGE, datasets.Image(decode=False))
        self._images = self._dataset.select_columns(IMAGE)
        self.root = f"dataset://{os.urandom(6).hex()}"
        self.columns, self.features = dataset.column_names, dataset.features.to_dict()

    @property
    def members(self) -> list[str]:
        return [f"{row}.jpg" for row in range(len(self._images))]

    def table(self, columns: Sequence[str]) -> Any:
        return self._dataset.select_columns(columns).with_format("arrow")[:]

    def holds(self, path: str) -> bool:
        return f"{path}/".startswith(f"{self.root}/")

    def kind(self, path: str) -> Kind | None:
        return "folder" if path.rstrip("/") == self.root else None if self._row(path) is None else "file"

    def entries(self, folder: str) -> tuple[list[str], list[str]]:
        return self.members, []

    def open(self, path: str) -> IO[bytes]:
        if (row := self._row(path)) is None or (image := self._images[row][IMAGE]) is None:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
        return storage.open_binary(image["path"]) if image["bytes"] is None else io.BytesIO(image["bytes"])

    def _row(self, path: str) -> int | None:
        stem = path.removeprefix(f"{self.root}/").removesuffix(".jpg")
        return int(stem) if stem.isdecimal() and int(stem) < len(self._images) else None
