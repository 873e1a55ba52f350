"""Hugging Face's layout, with the columns `image` and `objects`: in Parquet files, or in memory."""

import json
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, islice
from typing import IO, Any, cast

from toolkit.annotations.formats.common.writing import Output
from toolkit.annotations.formats.interface import Claim, Evidence, Format, Layout
from toolkit.annotations.formats.shards.document import CLASS_KEYS, OBJECT_LISTS
from toolkit.annotations.formats.shards.files import claim_shards, named_shard, shards_by_split
from toolkit.annotations.formats.shards.in_memory import DatasetStore, Rows
from toolkit.annotations.formats.shards.reading import OPTIONS, SAMPLE_KEYS, Shard, sample_layout
from toolkit.annotations.formats.shards.writing import Sample, write_shards
from toolkit.annotations.formats.source import Source
from toolkit.annotations.table import AnnotationTable
from toolkit.io import storage
from toolkit.io.archives.parquet import IMAGE, Parquet
from toolkit.utils.errors import InputError, import_extra

# As in the files of `datasets`. From a server, a group's images are fetched together.
_ROWS_IN_GROUP = 100
# How deep in lists the values of each field of the objects lie, and their type.
_FIELDS = {
    "bbox": (2, "float64"),
    "category": (1, "int64"),
    "area": (1, "float64"),
    "iscrowd": (1, "bool"),
    "ignore": (1, "bool"),
    "segmentation": (3, "float64"),
    "rle": (1, "string"),
    "keypoints": (2, "float64"),
}


class HuggingFace(Format):
    title = "Hugging Face"
    file_kind = "Parquet"
    options = OPTIONS

    def recognise(self, source: Source) -> Claim | None:
        if named_shard(source, ".parquet") or isinstance(storage.store_of(source.root), DatasetStore):
            return Claim([storage.absolute(source.path)], Evidence.DECLARED)
        return claim_shards(source, ".parquet")

    def layout(self, source: Source, files: Sequence[str]) -> Layout:
        if isinstance(store := storage.store_of(source.root), DatasetStore):
            splits = {name: [folder] for name, folder in store.splits.items()}
        else:
            splits = shards_by_split(source, files)
        classes = _class_names(_opened(next(iter(splits.values()))[0]).features)
        return sample_layout(source, splits, partial(_samples, classes), classes)

    def write(self, tables: Mapping[str, AnnotationTable], output: Output) -> None:
        # `datasets` wants the same columns in every split.
        optional = {"ignore": "ignore", "segmentation": "polygons", "rle": "rles", "keypoints": "keypoints"}
        fields = [
            field
            for field in _FIELDS
            if field not in optional
            or any(getattr(table.annotations, optional[field]) is not None for table in tables.values())
        ]
        write = partial(_write_parquet, _schema(fields, [*next(iter(tables.values())).categories.names]))
        for split, table in tables.items():
            write_shards(table, output.file_names(table, set()), output, f"data/{split}-*.parquet", write)


def _opened(shard: str) -> Parquet | Rows:
    store = storage.store_of(shard)
    if isinstance(store, DatasetStore):
        return store.folders[shard]
    return cast(Parquet, storage.ARCHIVES.archive_at(shard))


def _samples(classes: list[str] | None, shard: str) -> Shard:
    opened = _opened(shard)
    rows = opened.table([column for column in opened.columns if column in SAMPLE_KEYS])
    if {*opened.columns}.isdisjoint(OBJECT_LISTS) or len(rows) != len(opened.members):
        raise InputError(
            f'{shard} has the columns {", ".join(opened.columns)}. It needs "{IMAGE}", with the bytes of '
            'each image, and "objects", with their "bbox" and "category".'
        )
    if _class_names(opened.features) != classes:
        raise InputError(f"{shard} lists other classes than the first shard. Name the shards of one dataset.")
    return Shard([*opened.members], table=rows)


def _class_names(features: Mapping[str, Any]) -> list[str] | None:
    """The names of the objects' ClassLabel, however the release of `datasets` has nested it in lists."""

    def inner(feature: Any) -> Any:
        if isinstance(feature, list):
            return inner(feature[0])
        return inner(feature["feature"]) if "_type" in feature and "feature" in feature else feature

    objects = inner(next((features[key] for key in OBJECT_LISTS if key in features), {}))
    return inner(next((objects[key] for key in CLASS_KEYS if key in objects), {})).get("names")


def _schema(fields: list[str], classes: list[str]) -> Any:
    arrow = import_extra("pyarrow", "parquet")

    def column(depth: int, dtype: str, feature: dict[str, Any] | None = None) -> tuple[Any, Any]:
        kind, feature = arrow.type_for_alias(dtype), feature or {"dtype": dtype, "_type": "Value"}
        for _ in range(depth):  # Every release of `datasets` reads a "Sequence".
            kind, feature = arrow.list_(kind), {"feature": feature, "_type": "Sequence"}
        return kind, feature

    def struct(members: dict[str, tuple[Any, Any]]) -> tuple[Any, Any]:
        kinds = [(name, kind) for name, (kind, _) in members.items()]
        return arrow.struct(kinds), {name: feature for name, (_, feature) in members.items()}

    objects = {field: column(*_FIELDS[field]) for field in fields}
    objects["category"] = column(*_FIELDS["category"], {"names": classes, "_type": "ClassLabel"})
    row, features = struct(
        {
            IMAGE: (arrow.struct({"bytes": arrow.binary(), "path": arrow.string()}), {"_type": "Image"}),
            **dict.fromkeys(("image_id", "width", "height"), column(0, "int64")),
            "objects": struct(objects),
            "bbox_format": column(0, "string"),
            "toolkit_version": column(0, "int64"),
        }
    )
    return arrow.schema(row, {"huggingface": json.dumps({"info": {"features": features}})})


def _write_parquet(schema: Any, samples: Iterator[Sample], file: IO[bytes]) -> None:
    arrow, parquet = import_extra("pyarrow", "parquet"), import_extra("pyarrow.parquet", "parquet")
    options = {"use_dictionary": False, "write_statistics": False, "write_page_checksum": True}
    # With a page for each image, each has a checksum of its own.
    pages = {"write_batch_size": 1, "data_page_size": 4096}
    with parquet.ParquetWriter(file, schema, compression="none", **options, **pages) as writer:
        for first in samples:
            group = chain([first], islice(samples, _ROWS_IN_GROUP - 1))
            rows = [{IMAGE: {"bytes": image, "path": name}, **fields} for name, image, fields in group]
            writer.write_table(arrow.Table.from_pylist(rows, schema))
