"""Write a dataset in another format."""

import os
import re
from collections import Counter
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import chain, count
from pathlib import PurePath

import numpy as np

from toolkit.annotations.classes import renumber_classes
from toolkit.annotations.dataset import as_path, choose_split, find_layout, read_splits, shared_classes
from toolkit.annotations.formats.common.writing import Output
from toolkit.annotations.formats.interface import Format
from toolkit.annotations.formats.registry import get_format, writable_formats
from toolkit.annotations.frames import settle_frame
from toolkit.annotations.ids import id_array
from toolkit.annotations.repairs import MADE_UPRIGHT, TURNED, upright
from toolkit.annotations.table import AnnotationTable
from toolkit.io import storage
from toolkit.io.pipes import reading_once
from toolkit.io.pixel_rules import FILE_NAME, UNSTATED, PixelRules
from toolkit.io.storage import StrPath
from toolkit.utils.collector import collector_paused
from toolkit.utils.errors import InputError, unknown_name

TASKS = ("detect", "segment", "obb", "pose")


@dataclass(frozen=True)
class Conversion:
    """What was read, and how often each thing that the new format cannot hold was left out or changed."""

    source_format: str
    num_images: int
    num_annotations: int
    losses: Counter[str]


@reading_once()
def convert_dataset(
    path: StrPath,
    output: StrPath,
    to: str | None = None,
    images: StrPath | None = None,
    *,
    split: str | None = None,
    task: str | None = None,
    copy_images: bool = True,
    overwrite: bool = False,
    format: str | None = None,
    options: Mapping[str, str] | None = None,
) -> Conversion:
    """Write what `read_dataset` reads in the format named `to`. The output appears whole or not at all.

    Names that collide or lead outside the output are changed, and only files that are images are copied. An
    output in another store is built in the temporary folder and then uploaded.

    Args:
        output: a new or empty folder, which gets every split and a copy of the images. Where the format
            has one, it may be a single file such as a .json, which needs no `to` and gets one split
            and no images.
        task: what YOLO rows hold: "detect", "segment", "obb" or "pose". By default the richest that the
            dataset has. For COCO, any but "obb" writes rotated boxes as upright ones.
        overwrite: replace a single file that exists. The input, and a folder with files, are never replaced.
    """
    if task is not None and task not in TASKS:
        raise unknown_name("task", task, TASKS)
    path = as_path(path)
    writer, target = _writer(to, os.fspath(output)), _resolved(output)
    is_file = os.fspath(output).lower().endswith(writer.single_file)
    _require_free(_resolved(path), target, is_file and overwrite, is_file)
    layout = find_layout(path, images, format=format, options=options)
    splits = [choose_split(layout, split, path)] if is_file or split is not None else [*layout.splits]
    tables = read_splits(layout, splits)
    classes = shared_classes(layout, tables)
    written = Output(target, copy_images and not is_file, task, is_file)
    if split is None:
        written.lose("label files are in the list of no split, so they were left out", len(layout.unlisted))
        for name, place in layout.absent:
            written.lose(f"split, {name}, was left out, as {place} is not there", 1)
    for name, table in tables.items():
        written.losses += table.notes
        tables[name] = _prepared(table, layout.format, writer, classes, written)

    staging = nullcontext(target) if is_file else storage.atomic_folder(target)
    with collector_paused(), staging as written.root:
        writer.write(_with_safe_names(tables), written)
        _write_pixel_rules(tables, written)
    num_images = sum(len(table.images) for table in tables.values())
    num_annotations = sum(len(table.annotations) for table in tables.values())
    return Conversion(layout.format.title, num_images, num_annotations, written.losses)


def _write_pixel_rules(tables: Mapping[str, AnnotationTable], output: Output) -> None:
    """Images are copied as they are, so the rules for decoding them go along."""
    every = [settle_frame(table).pixel_rules for table in tables.values()]
    frames = {rules.exif_frame for rules in every} - {None}
    # Masks have become objects. Splits that prove different frames prove them again when they are read.
    rules = PixelRules(every[0].pixel_range, frames.pop() if len(frames) == 1 else None)
    if rules == UNSTATED:
        return
    if output.single_file:
        output.lose(f"file has no place for {' and '.join(rules.as_dict())}, so state that again", 1)
    else:
        output.write(FILE_NAME, rules.as_text())
        output.lose(f"file, {FILE_NAME}, says how to decode the images; other programs do not read it", 1)


def _writer(name: str | None, output: str) -> Format:
    """The format that is named, or else the one whose single files end as `output` does."""
    if name is not None and (format := get_format(name)).writes:
        return format
    writable = writable_formats()
    fitting = [format for format in writable.values() if output.lower().endswith(format.single_file)]
    if name is None and len(fitting) == 1:
        return fitting[0]
    cause = "" if name is None else f"The format {name} cannot be written. "
    raise InputError(f"{cause}Say which format to write, with --to {' or '.join(writable)}.")


def _resolved(path: StrPath) -> str:
    return os.path.realpath(path) if storage.is_local(path) else storage.absolute(path)


def _require_free(source: str, target: str, may_replace: bool, is_file: bool) -> None:
    are_local = all(storage.is_local(path) and storage.exists(path) for path in (source, target))
    if (
        PurePath(source).is_relative_to(target)
        or PurePath(target).is_relative_to(source)
        or (are_local and os.path.samefile(source, target))
    ):
        raise InputError(f"{target} overlaps the input, {source}. Choose an output outside it.")
    if not storage.exists(target) or (may_replace and storage.is_file(target)):
        return
    if is_file:
        raise InputError(f"{target} exists. Choose another name, or pass --overwrite.")
    if not storage.is_folder(target) or any(storage.entries(target)):
        raise InputError(f"{target} exists and is not an empty folder. Choose a new one.")
    if os.path.ismount(target) or target == os.getcwd():
        # The finished output takes the folder's place, which these cannot give up.
        raise InputError(f"{target} is in use as a mount point or the current folder. Name a new one in it.")


def _prepared(
    table: AnnotationTable, source: Format, target: Format, classes: list[str], output: Output
) -> AnnotationTable:
    """`table` with the masks, classes and ids that the new format needs."""
    if table.images.label_maps is not None and not source.semantic:
        table = _segments_as_objects(table)
        output.lose("panoptic segments became separate objects", len(table.annotations))
    objects = table.annotations
    has_more = objects.has_mask.any() or objects.keypoints is not None
    if has_more and output.task is None and objects.rotated is not None and TURNED in table.notes:
        # A few turned boxes do not make a dataset of masks or poses one of rotated boxes.
        output.lose(MADE_UPRIGHT, len(objects))
        table = upright(table)
    if not target.real_ids:
        if source.real_ids:
            _count_lost_records(table, output)
        return renumber_classes(table, classes, "the other splits")
    if [*table.categories.names] != classes:
        # Ids from 1 in the shared order, so that sorting by id numbers every split alike.
        table = renumber_classes(table, classes, "the other splits")
        table = replace(
            table, categories=replace(table.categories, ids=table.categories.ids + 1, quoted=None)
        )
        output.lose("splits got new category ids, to list the same classes as the others", 1)
    if not source.real_ids and table.images.ids.dtype == object:
        # Most readers need integer ids, which stems such as "000005" still are.
        stems = table.images.ids.tolist()
        ids = id_array(int(stem) if str(stem).isdecimal() else stem for stem in stems)
        if ids.dtype == object or len(np.unique(ids)) < len(ids):
            ids = np.arange(1, len(stems) + 1)
        table = replace(table, images=replace(table.images, ids=ids, quoted=None))
    return table


def _count_lost_records(table: AnnotationTable, output: Output) -> None:
    """Count the ids, and what else only formats with ids have a place for."""
    output.lose("images and their objects lost their ids; classes now count from 0", len(table.images))
    if table.images.negative is not None:
        output.lose("images lost LVIS's lists of absent and partly labelled classes", len(table.images))
    output.lose("fields of the whole file, such as info and licenses, were left out", len(table.extras))
    # Every split lists the same categories again.
    described = sum(bool(extras.keys() - {"keypoints"}) for extras in table.categories.extras)
    output.losses |= Counter({"categories lost their other fields, such as supercategory": described})


def _segments_as_objects(table: AnnotationTable) -> AnnotationTable:
    from toolkit.annotations.formats.label_maps import with_segment_masks

    annotations = with_segment_masks(table).annotations
    return replace(table, annotations=replace(annotations, ids=np.arange(1, len(annotations) + 1)))


def _with_safe_names(tables: Mapping[str, AnnotationTable]) -> dict[str, AnnotationTable]:
    """Splits name files and folders. A dataset's only split may be named after anything."""
    named: dict[str, AnnotationTable] = {}
    for split, table in tables.items():
        name = re.sub(r"[^\w-]+", "-", split).strip("-_")[:100] or "split"
        choices = chain([name], (f"{name}{number}" for number in count(len(named))))
        named[next(each for each in choices if each not in named)] = table
    return named
