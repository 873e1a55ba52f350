"""Read a dataset or predictions from a path, whatever the format."""

import os
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from toolkit.annotations.classes import all_classes, renumber_classes
from toolkit.annotations.formats.coco.reader import FIELDS, read_coco
from toolkit.annotations.formats.coco.results import read_coco_results
from toolkit.annotations.formats.common.class_lists import is_class_list
from toolkit.annotations.formats.common.folders import split_kind, split_name
from toolkit.annotations.formats.interface import Layout, Reader
from toolkit.annotations.formats.registry import choose_format, format_names, get_format, is_built_in
from toolkit.annotations.formats.source import Source
from toolkit.annotations.pairing.options import OPTIONS
from toolkit.annotations.problems import Problem
from toolkit.annotations.repairs import repair_geometry
from toolkit.annotations.table import AnnotationTable
from toolkit.io import storage, witness
from toolkit.io.pipes import reading_once
from toolkit.io.pixel_rules import KEYS, PixelRules, read_rules, rules_in_force
from toolkit.io.storage import StrPath
from toolkit.utils.errors import InputError, unknown_name


@reading_once()
def read_dataset(
    path: StrPath | Mapping[str, Any],
    images: StrPath | None = None,
    *,
    split: str | None = None,
    fields: Collection[str] = FIELDS,
    format: str | None = None,
    options: Mapping[str, str] | None = None,
) -> AnnotationTable:
    """Read ground truth in any known format.

    In formats with a label file for each image, the two are paired by name. That name, without its extension,
    is the image's id. Folders that are named after no split make up the split "default".

    Args:
        path: a file, config or folder (see docs/formats.md), parsed COCO JSON or a `datasets.Dataset`.
        images: the folder of the images. By default the usual places beside the annotations are tried.
        split: which one to read, where `path` has several.
        fields: which of "masks", "keypoints" and "extras" are needed.
        format: its name, such as "voc", where `path` holds more than one.
        options: what the files leave open, by the names in the format's `options` or of `PixelRules`.

    Raises:
        InputError: naming the file, the record and the remedy.
    """
    path = as_path(path)
    if not isinstance(path, str | os.PathLike):
        return read_coco(path, image_root=images, fields=fields)
    layout = find_layout(path, images, format=format, options=options)
    split = choose_split(layout, split, path)
    return read_splits(layout, [split], fields)[split]


@reading_once()
def read_predictions(
    path: StrPath | Sequence[Mapping[str, Any]] | Mapping[str, Any],
    table: AnnotationTable,
    *,
    fields: Collection[str] = FIELDS,
    format: str | None = None,
    options: Mapping[str, str] | None = None,
) -> AnnotationTable:
    """Read predictions for the ground truth `table`, from a path or from parsed COCO results.

    Images and classes are paired by their names, else by where the boxes lie. `options` say what that leaves
    open, such as `{"classes": "from-1"}`: see docs/evaluation.md. The other arguments are `read_dataset`'s.
    """
    if not isinstance(path, str | os.PathLike):
        return read_coco_results(path, table, fields=fields, options=options)
    source = Source(path, None, options)
    if not (found := choose_format(source, lambda each: each.recognise_predictions(source), format, OPTIONS)):
        raise InputError(
            f"{source.path} holds no predictions in {format or 'a known format'}. "
            "If they are in one file, name that."
        )
    reader, claim = found
    return reader.read_predictions(source, claim.files, table, fields)


def as_path(source: Any) -> Any:
    """The path at which a `Dataset` or `DatasetDict` is served from now on. Others stay as they are."""
    kinds = ("Dataset", "DatasetDict", "IterableDataset", "IterableDatasetDict")
    if not any(isinstance(source, getattr(sys.modules.get("datasets"), kind, ())) for kind in kinds):
        return source
    from toolkit.annotations.formats.shards.in_memory import DatasetStore

    storage.register_store(store := DatasetStore(source))
    return store.root


def find_layout(
    path: StrPath,
    images: StrPath | None = None,
    *,
    format: str | None = None,
    options: Mapping[str, str] | None = None,
) -> Layout:
    """Tell the format and the splits at `path`, without reading the annotations."""
    if images is not None:
        images = storage.absolute(images)
        # Other stores may serve files without knowing of folders.
        if storage.is_local(images) and not storage.is_folder(images):
            raise InputError(f"{images}: there is no such folder of images. Check the path.")
    stated = PixelRules.of(options or {}).over(rules_in_force())
    source = Source(path, images, {key: value for key, value in (options or {}).items() if key not in KEYS})
    if source.file is None or is_class_list(source.file):
        source.enter()
        # Archives often unpack into a folder within a folder.
        files, folders = source.tree.entries(source.root)
        while not files and len(folders) == 1 and not split_name(folders[0]):
            source.enter(folders[0])
            files, folders = source.tree.entries(source.root)
    if not (found := choose_format(source, lambda each: each.recognise(source), format)):
        tried = map(get_format, [format] if format else format_names())
        kinds = ", ".join(f"{each.title} {each.file_kind}" for each in tried if each.reads)
        raise InputError(f"{source.path}: no annotations were found. Looked for: {kinds}. Check the path.")
    reader, claim = found
    if not (reader.version or is_built_in(reader)):
        witness.give_up()
    layout, rules = reader.layout(source, claim.files), stated.over(read_rules(source.root))
    splits = {split: partial(_read_under, rules, read) for split, read in layout.splits.items()}
    return replace(layout, splits=splits, format=reader)


class Outline(NamedTuple):
    """The names in a `Layout`."""

    splits: list[str]
    absent: tuple[tuple[str, str], ...]


def find_splits(
    path: StrPath,
    images: StrPath | None = None,
    *,
    format: str | None = None,
    options: Mapping[str, str] | None = None,
) -> Outline:
    """What `find_layout` tells of the splits. For a large dataset it is stored, since listing takes long."""
    from toolkit.annotations.stored.keeping import stored

    def find() -> tuple[Any, ...]:
        layout = find_layout(path, images, format=format, options=options)
        return [*layout.splits], layout.absent

    return Outline(*stored(["splits", path, images, format, dict(options or {})], find))


def _read_under(
    rules: PixelRules, read: Reader, fields: Collection[str], problems: list[Problem] | None
) -> AnnotationTable:
    with rules.in_force():
        table = read(fields, problems)
    return replace(table, pixel_rules=rules.over(table.pixel_rules))


def choose_split(layout: Layout | Outline, split: str | None, path: StrPath) -> str:
    """The name in `layout` of the split that is asked for. "val" also finds "valid" and "val2017"."""
    if split is None:
        if len(layout.splits) > 1:
            raise InputError(
                f"{path} has the splits {', '.join(layout.splits)}. "
                "Choose one with --split (split= in Python)."
            )
        return next(iter(layout.splits))
    if split in layout.splits:
        return split
    if len(alike := [name for name in layout.splits if split_kind(name) == split_kind(split)]) == 1:
        return alike[0]
    for name, place in layout.absent:
        if split_kind(name) == split_kind(split):
            raise InputError(
                f"{path}: the split {name} should be in {place}, which is not there. Correct the path."
            )
    raise unknown_name(f"split of {path}", split, layout.splits)


def read_splits(
    layout: Layout,
    splits: Sequence[str],
    fields: Collection[str] = FIELDS,
    problems: Mapping[str, list[Problem]] | None = None,
) -> dict[str, AnnotationTable]:
    """Read `splits`, each with its list in `problems` if given. Discovered classes get one numbering."""
    tables = {
        split: layout.splits[split](fields, None if problems is None else problems[split]) for split in splits
    }
    tables = {split: replace(table, real_ids=layout.format.real_ids) for split, table in tables.items()}
    tables = {split: repair_geometry(table, (problems or {}).get(split)) for split, table in tables.items()}
    if layout.finds_classes:
        others = [read((), []) for split, read in layout.splits.items() if split not in tables]
        found = {name for table in (*tables.values(), *others) for name in table.categories.names}
        by_number = all(name.isdecimal() for name in found)
        names = all_classes([layout.listed_classes, sorted(found, key=int if by_number else str)])
        tables = {split: renumber_classes(table, names, "the dataset") for split, table in tables.items()}
    if len(layout.splits) > 1 and not layout.separate:
        tables = {
            split: replace(table, source=f"{table.source} ({split})") for split, table in tables.items()
        }
    return tables


def shared_classes(layout: Layout, tables: Mapping[str, AnnotationTable]) -> list[str]:
    """One list of classes for every split of `layout`, given the `tables` of those already read.

    Where they list theirs differently, the training split's order holds.
    """
    if not layout.separate:
        return [*next(iter(tables.values())).categories.names]
    order = sorted(layout.splits, key=lambda split: split_kind(split) != "train")
    every = (tables[split] if split in tables else layout.splits[split]((), []) for split in order)
    return all_classes([[*table.categories.names] for table in every])
