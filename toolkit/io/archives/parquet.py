"""The images of a Parquet file in Hugging Face's layout, as the members of an archive."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from toolkit.io.archives.archive import Archive, member_name
from toolkit.utils.errors import import_extra

IMAGE = "image"
_BLOCK = 4096


class Parquet(Archive):
    """A member is named by its row's `path`, or by the file and the row unless all paths are distinct.

    Attributes:
        members: the row group of each, and its place there. They are in the order of the rows.
        features: the description of the columns that `datasets` stores.
    """

    members: dict[str, tuple[int, int]]

    def _list(self) -> dict[str, tuple[int, int]]:
        self._metadata = None
        with self._opened() as file:
            self._metadata = metadata = file.metadata
            self.columns = file.schema_arrow.names
            described = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
            self.features = described.get("info", {}).get("features", {})
            leaves = {column.path for column in file.schema}
        if f"{IMAGE}.bytes" not in leaves:
            return {}
        sizes = (metadata.row_group(group).num_rows for group in range(metadata.num_row_groups))
        places = [(group, row) for group, size in enumerate(sizes) for row in range(size)]
        rows = self.rows([f"{IMAGE}.path"]) if f"{IMAGE}.path" in leaves else [{IMAGE: None}] * len(places)
        names = [member_name((row[IMAGE] or {}).get("path") or "") or "" for row in rows]
        if not all(names) or len({*names}) < len(names):
            stem = os.path.splitext(os.path.basename(self.path))[0]
            names = [f"{stem}-{row}{os.path.splitext(name)[1] or '.jpg'}" for row, name in enumerate(names)]
        return dict(zip(names, places, strict=True))

    def rows(self, columns: Sequence[str]) -> list[dict[str, Any]]:
        """The values of some columns. No other column is read."""
        with self._opened() as file:
            groups = (file.read_row_group(n, columns, use_threads=False) for n in range(file.num_row_groups))
            return [row for group in groups for row in group.to_pylist()]

    def size(self, name: str) -> int:
        return len(self.read(name))

    def read(self, name: str, start: int = 0, stop: int | None = None) -> bytes:
        group, row = self.members[name]
        if (data := (_images(self, group)[row].as_py() or {}).get("bytes")) is None:
            raise self._refused(name, "its row holds no image. Name the folder of the images with --images")
        return data[start:stop]

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        arrow, parquet = import_extra("pyarrow", "parquet"), import_extra("pyarrow.parquet", "parquet")
        try:
            # Buffering ahead takes Arrow's threads, which a forked worker has lost.
            yield parquet.ParquetFile(
                self._file(_BLOCK), metadata=self._metadata, pre_buffer=False, page_checksum_verification=True
            )
        except (arrow.ArrowException, OSError) as error:
            raise (error if getattr(error, "filename", None) else self._damaged(error)) from None


@lru_cache(maxsize=2)
def _images(archive: Parquet, group: int) -> Any:
    """Parquet gives no less than a row group. Reading in order needs each only once."""
    with archive._opened() as file:
        return file.read_row_group(group, [f"{IMAGE}.bytes"], use_threads=False)[IMAGE]
