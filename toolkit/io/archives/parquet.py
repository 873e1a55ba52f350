"""The images of a Parquet file in Hugging Face's layout, as the members of an archive."""

import json
import os
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, lru_cache, partial
from itertools import accumulate
from typing import Any

import deflate

from toolkit.io.archives.archive import Archive, Span, joined, member_name
from toolkit.io.archives.parquet_pages import Reader, Value, plain_values
from toolkit.io.store import Parts
from toolkit.utils.errors import import_extra

IMAGE = "image"
_BYTES, _PATH = f"{IMAGE}.bytes", f"{IMAGE}.path"
_MARK = b"PAR1"
_ARROWS_COPIES = 6
_BOUNDS = struct.Struct("<2Q")


class Parquet(Archive):
    """A member is named by its row's `path`, or by the file and the row unless all paths are distinct.

    Local images that are stored plainly are read one by one. Otherwise a row group is a run, which is decoded
    once into the cache.

    Attributes:
        members: the row group of each, and its place there. They are in the order of the rows.
        features: the description of the columns that `datasets` stores.
    """

    members: dict[str, tuple[int, int]]
    serves_copies = True

    def _list(self) -> dict[str, tuple[int, int]]:
        self._values: dict[int, list[Value] | None] = {}
        with self._arrow() as (arrow, parquet):
            footer = self._kept("footer", self._footer) if self.is_remote else self._footer()
            self._metadata = metadata = parquet.read_metadata(arrow.BufferReader(footer))
            schema = metadata.schema.to_arrow_schema()
        self.columns, self._leaves = schema.names, [column.path for column in metadata.schema]
        described = json.loads((metadata.metadata or {}).get(b"huggingface", "{}"))
        self.features = described.get("info", {}).get("features", {})
        if _BYTES not in self._leaves:
            return {}
        sizes = (metadata.row_group(group).num_rows for group in range(metadata.num_row_groups))
        places = [(group, row) for group, size in enumerate(sizes) for row in range(size)]
        images = self.table([_PATH])[IMAGE].to_pylist() if _PATH in self._leaves else [None] * len(places)
        names = [member_name((image or {}).get("path") or "") or "" for image in images]
        if not all(names) or len({*names}) < len(names):
            stem = os.path.splitext(os.path.basename(self.path))[0]
            names = [f"{stem}-{row}{os.path.splitext(name)[1] or '.jpg'}" for row, name in enumerate(names)]
        return dict(zip(names, places, strict=True))

    def _footer(self) -> bytes:
        """Arrow would read the last 64 KiB, whatever they hold."""
        size = self.stamp.size
        tail = self._bytes(max(size - 8, 0), size)
        if not tail.endswith(_MARK) or (start := size - 8 - int.from_bytes(tail[:4], "little")) < 0:
            raise self._damaged("it does not end as Parquet does")
        return _MARK + self._bytes(start, size)

    def table(self, columns: Sequence[str]) -> Any:
        """Some columns, as Arrow's table. No other column is read."""
        archive, prefixes = self, tuple(f"{column}." for column in columns)
        if self.is_remote:
            leaves = [leaf for leaf in self._leaves if f"{leaf}.".startswith(prefixes)]
            groups = range(self._metadata.num_row_groups)
            spans = joined(self._span(group, leaf) for group in groups for leaf in leaves)
            data = self._kept(f"columns {columns}", lambda: b"".join(self._fetch_all(spans)))
            archive = self._holding(spans, data)
        with archive._opened() as file:
            return file.read(columns, use_threads=False)

    def size(self, name: str) -> int:
        return len(self.read(name))

    def span(self, name: str) -> Span:
        return self._span(self.members[name][0], _BYTES)

    def run_of(self, name: str) -> int | None:
        return None if self._is_plain and not self.is_remote else self.members[name][0]

    def run_memory(self, name: str) -> int:
        size = self._chunk(self.members[name][0], _BYTES).total_uncompressed_size
        return size if self._is_plain else _ARROWS_COPIES * size

    def read(self, name: str, start: int = 0, stop: int | None = None) -> bytes:
        group, row = self.members[name]
        if values := self._plain_values(group):
            data = bytes(self._checked(values[row], self._bytes, name))
        else:
            kept = partial(self._copy, f"group {group}", partial(_decoded, self.strict, group))
            data = kept(*_BOUNDS.unpack(kept(8 * row, 8 * row + _BOUNDS.size)))
        if not data:
            raise self._refused(name, "its row holds no image. Name the folder of the images with --images")
        return data[start:stop]

    def read_with_run(self, name: str) -> bytes:
        return self.strict.read(name)

    def read_many(self, names: Sequence[str]) -> list[bytes | OSError]:
        return [*map(self._attempt, names)]

    @cached_property
    def _is_plain(self) -> bool:
        chunks = (self._chunk(group, _BYTES) for group in range(self._metadata.num_row_groups))
        return all(chunk.compression == "UNCOMPRESSED" and not chunk.has_dictionary_page for chunk in chunks)

    def _plain_values(self, group: int) -> list[Value] | None:
        if self.is_remote or not self._is_plain:
            return None
        if group not in self._values:
            self._values[group] = self._find_values(group, self._bytes)
        return self._values[group]

    def _find_values(self, group: int, read: Reader) -> list[Value] | None:
        values = None
        with suppress(KeyError, TypeError):  # Arrow will say what is wrong with the page.
            values = plain_values(read, *self._span(group, _BYTES))
        return values if len(values or ()) == self._metadata.row_group(group).num_rows else None

    def _checked(self, value: Value, read: Reader, name: str = "") -> memoryview:
        data = memoryview(read(value.checked, value.stop))
        if value.crc is not None and deflate.crc32(data) != value.crc:
            raise self._damaged("the checksum is wrong", name)
        return data[value.start - value.checked :]

    def _images(self, group: int) -> Parts:
        """They are views of what was fetched, or else of what Arrow has decoded."""
        first, last = self._span(group, _BYTES)
        chunk = memoryview(self._bytes(first, last))

        def read(start: int, stop: int) -> Any:
            return chunk[start - first : stop - first]

        if self._is_plain and (values := self._find_values(group, read)):
            return [self._checked(value, read) for value in values]
        with self._holding([(first, last)], chunk)._opened() as file:
            column = file.read_row_group(group, [_BYTES], use_threads=False)[IMAGE].flatten()[0]
            return [memoryview(image.as_buffer() if image.is_valid else b"") for image in column]

    def _chunk(self, group: int, leaf: str) -> Any:
        return self._metadata.row_group(group).column(self._leaves.index(leaf))

    def _span(self, group: int, leaf: str) -> Span:
        chunk = self._chunk(group, leaf)
        start = min(filter(None, (chunk.dictionary_page_offset, chunk.data_page_offset)), default=0)
        return start, start + chunk.total_compressed_size

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        with self._arrow() as (_, parquet):
            # Buffering ahead takes Arrow's threads, which a forked worker has lost.
            yield parquet.ParquetFile(
                self._file(0), metadata=self._metadata, pre_buffer=False, page_checksum_verification=True
            )

    @contextmanager
    def _arrow(self) -> Iterator[tuple[Any, Any]]:
        arrow = import_extra("pyarrow", "parquet")
        try:
            yield arrow, import_extra("pyarrow.parquet", "parquet")
        except (arrow.ArrowException, OSError) as error:
            raise (error if getattr(error, "filename", None) else self._damaged(error)) from None


@lru_cache(maxsize=2)
def _decoded(archive: Parquet, group: int) -> Parts:
    """Where each image of a row group begins in the result and where the last ends, and then the images."""
    images = archive._images(group)
    bounds = [*accumulate(map(len, images), initial=8 * (len(images) + 1))]
    return [struct.pack(f"<{len(bounds)}Q", *bounds), *images]
