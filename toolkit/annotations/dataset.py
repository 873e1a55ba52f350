"""Read a dataset or predictions from a path, whatever the format."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from toolkit.annotations.classes import all_classes, renumber_classes
from toolkit.annotations.formats.coco.files import coco_layout
from toolkit.annotations.formats.coco.reader import FIELDS, read_coco, read_coco_results
from toolkit.annotations.formats.common.folders import NO_SPLIT, Layout, split_kind
from toolkit.annotations.problems import Problem
from toolkit.annotations.table import AnnotationTable
from toolkit.io.storage import StrPath, is_local
from toolkit.utils.errors import InputError, unknown_name

_LABEL_ENDINGS = (".yaml", ".yml", ".data", ".names", ".xml", ".txt")


def read_dataset(
    path: StrPath | Mapping[str, Any],
    images: StrPath | None = None,
    *,
    split: str | None = None,
    fields: Collection[str] = FIELDS,
) -> AnnotationTable:
    """Read ground truth in any known format.

    Args:
        path: a COCO, LVIS or panoptic file (or its parsed JSON), a YOLO data.yaml or obj.names, or a folder
            of any of those, of Pascal VOC or DOTA files, or of label maps.
        images: the folder of the images. By default the usual places beside the annotations are tried.
        split: which one to read, where `path` has several.
        fields: which of "masks", "keypoints" and "extras" are needed.

    Raises:
        InputError: naming the file, the record and the remedy.
    """
    if not isinstance(path, str | os.PathLike):
        return read_coco(path, image_root=images, fields=fields)
    layout = find_layout(path, images)
    split = choose_split(layout, split, path)
    return read_splits(layout, [split], fields)[split]


def read_predictions(
    path: StrPath | Sequence[Mapping[str, Any]] | Mapping[str, Any],
    table: AnnotationTable,
    *,
    fields: Collection[str] = FIELDS,
) -> AnnotationTable:
    """Read predictions for the ground truth `table`: COCO results, or a folder of text files.

    Those are YOLO's, one for each image, or those of the VOC and DOTA challenges, one for each class.
    """
    if not isinstance(path, str | os.PathLike):
        return read_coco_results(path, table, fields=fields)
    path = os.fspath(path)
    if not os.path.isdir(path) and not path.lower().endswith(".txt"):
        return read_coco_results(path, table, fields=fields)
    from toolkit.annotations.formats.detection import read_text_predictions

    return read_text_predictions(path, table, fields)


def find_layout(path: StrPath, images: StrPath | None = None) -> Layout:
    """Tell the format and the splits at `path`, without reading the annotations."""
    path = os.fspath(path)
    if images is not None:
        images = os.fspath(images)
        if is_local(images) and not os.path.isdir(images := os.path.abspath(images)):
            raise InputError(f"{images}: there is no such folder of images. Check the path.")
    if not os.path.isdir(path) and not path.lower().endswith(_LABEL_ENDINGS):
        return coco_layout({NO_SPLIT: path}, images)
    # Scoring a COCO file should not wait for the other readers to be imported.
    from toolkit.annotations.formats.detection import detect_layout

    return detect_layout(path, images)


def choose_split(layout: Layout, split: str | None, path: StrPath) -> str:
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
    if layout.finds_classes:
        others = [read((), []) for split, read in layout.splits.items() if split not in tables]
        found = {name for table in (*tables.values(), *others) for name in table.categories.names}
        by_number = all(name.isdecimal() for name in found)
        names = all_classes([layout.listed_classes, sorted(found, key=int if by_number else str)])
        tables = {split: renumber_classes(table, names, "the dataset") for split, table in tables.items()}
    if len(layout.splits) > 1 and layout.format != "COCO":
        tables = {
            split: replace(table, source=f"{table.source} ({split})") for split, table in tables.items()
        }
    return tables


def shared_classes(layout: Layout, tables: Mapping[str, AnnotationTable]) -> list[str]:
    """One list of classes for every split of `layout`, given the `tables` of those already read.

    Only COCO files can list theirs differently. The training split's order then holds.
    """
    if layout.format != "COCO":
        return [*next(iter(tables.values())).categories.names]
    order = sorted(layout.splits, key=lambda split: split_kind(split) != "train")
    every = (tables[split] if split in tables else layout.splits[split]((), []) for split in order)
    return all_classes([[*table.categories.names] for table in every])
