"""Write a dataset in another format."""

import os
import re
import shutil
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from toolkit.annotations.classes import renumber_classes
from toolkit.annotations.columns import Strings
from toolkit.annotations.dataset import choose_split, find_layout, read_splits, shared_classes
from toolkit.annotations.formats.coco.writer import write_coco
from toolkit.annotations.formats.common.folders import Layout
from toolkit.annotations.formats.common.writing import NOT_COPIED, Output
from toolkit.annotations.formats.voc.writer import write_voc
from toolkit.annotations.ids import id_array
from toolkit.annotations.table import AnnotationTable
from toolkit.io.storage import StrPath, atomic_write
from toolkit.utils.collector import collector_paused
from toolkit.utils.errors import InputError, unknown_name

FORMATS = ("coco", "voc", "yolo")
TASKS = ("detect", "segment", "obb", "pose")


@dataclass(frozen=True)
class Conversion:
    """What was read, and how often each thing that the new format cannot hold was left out or changed."""

    source_format: str
    num_images: int
    num_annotations: int
    losses: Counter[str]


def convert_dataset(
    path: StrPath,
    output: StrPath,
    to: str,
    images: StrPath | None = None,
    *,
    split: str | None = None,
    task: str | None = None,
    copy_images: bool = True,
    overwrite: bool = False,
) -> Conversion:
    """Write what `read_dataset` reads as "coco", "voc" or "yolo". The output appears whole or not at all.

    Args:
        output: a new or empty folder, which gets every split and a copy of the images. For COCO it may be a
            .json file instead, which gets one split and no images.
        task: what YOLO rows hold: "detect", "segment", "obb" or "pose". By default the richest that the
            dataset has. For COCO, any but "obb" writes rotated boxes as upright ones.
        overwrite: replace a .json file that exists. The input, and a folder with files, are never replaced.
    """
    for kind, value, known in (("format", to, FORMATS), ("task", task or TASKS[0], TASKS)):
        if value not in known:
            raise unknown_name(kind, value, known)
    target = Path(output).resolve()
    is_file = to == "coco" and os.fspath(output).lower().endswith(".json")
    _require_free(Path(path).resolve(), target, is_file and overwrite, is_file)
    layout = find_layout(path, images)
    splits = [choose_split(layout, split, path)] if is_file or split is not None else [*layout.splits]
    tables = read_splits(layout, splits)
    classes = shared_classes(layout, tables)
    written = Output(target, copy_images)
    if split is None:
        written.lose("label files are in the list of no split, so they were left out", len(layout.unlisted))
        for name, place in layout.absent:
            written.lose(f"split, {name}, was left out, as {place} is not there", 1)
    for name, table in tables.items():
        written.losses += table.notes
        tables[name] = _prepared(table, layout, classes, to, task, written)

    with collector_paused():
        if is_file:
            with atomic_write(target) as file:
                write_coco(tables[splits[0]], file)
        else:
            with _atomic_folder(target) as written.root:
                _write_folder(_with_safe_names(tables), written, to, task)
    num_images = sum(len(table.images) for table in tables.values())
    num_annotations = sum(len(table.annotations) for table in tables.values())
    return Conversion(layout.format, num_images, num_annotations, written.losses)


def _require_free(source: Path, target: Path, may_replace: bool, is_file: bool) -> None:
    if (
        source.is_relative_to(target)
        or target.is_relative_to(source)
        or (target.exists() and source.exists() and target.samefile(source))
    ):
        raise InputError(f"{target} overlaps the input, {source}. Choose an output outside it.")
    if not target.exists() or (may_replace and target.is_file()):
        return
    if is_file:
        raise InputError(f"{target} exists. Choose another name, or pass --overwrite.")
    if not target.is_dir() or any(target.iterdir()):
        raise InputError(f"{target} exists and is not an empty folder. Choose a new one.")
    if target.is_mount() or target == Path.cwd():
        # The finished output takes the folder's place, which these cannot give up.
        raise InputError(f"{target} is in use as a mount point or the current folder. Name a new one in it.")


def _prepared(
    table: AnnotationTable, layout: Layout, classes: list[str], to: str, task: str | None, output: Output
) -> AnnotationTable:
    """`table` with the masks, classes and ids that the new format needs."""
    if table.images.label_maps is not None and layout.format == "COCO":
        table = _segments_as_objects(table)
        output.lose("panoptic segments became separate objects", len(table.annotations))
    if to != "coco":
        if layout.format == "COCO":
            _count_coco_losses(table, output)
        return renumber_classes(table, classes, "the other splits")
    if [*table.categories.names] != classes:
        # Ids from 1 in the shared order, so that sorting by id numbers every split alike.
        table = renumber_classes(table, classes, "the other splits")
        table = replace(table, categories=replace(table.categories, ids=table.categories.ids + 1))
        output.lose("splits got new category ids, to list the same classes as the others", 1)
    if table.annotations.rotated is not None and task not in (None, "obb"):
        output.lose("rotated boxes became the upright boxes around them", len(table.annotations))
        table = replace(table, annotations=replace(table.annotations, rotated=None))
    if layout.format != "COCO" and table.images.ids.dtype == object:
        # Most COCO readers need integers, which stems such as "000005" still are.
        stems = table.images.ids.tolist()
        ids = id_array(int(stem) if str(stem).isdecimal() else stem for stem in stems)
        if ids.dtype == object or len(np.unique(ids)) < len(ids):
            ids = np.arange(1, len(stems) + 1)
        table = replace(table, images=replace(table.images, ids=ids))
    return table


def _count_coco_losses(table: AnnotationTable, output: Output) -> None:
    """Count what only COCO JSON has a place for."""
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
        named[name if name not in named else f"{name}{len(named)}"] = table
    return named


def _write_folder(tables: dict[str, AnnotationTable], output: Output, to: str, task: str | None) -> None:
    if to == "voc":
        write_voc(tables, output)
    elif to == "yolo":
        from toolkit.annotations.formats.yolo.writer import write_yolo

        write_yolo(tables, output, task or _richest_task(tables))
    else:
        for split, table in tables.items():
            if output.with_images and not table.image_root:
                output.lose(NOT_COPIED, len(table.images))
            elif output.with_images:
                names = output.file_names(table, set())
                output.copy_images(table, names, f"images/{split}")
                table = replace(table, images=replace(table.images, file_names=Strings.from_rows(names)))
            with atomic_write(output.root / f"annotations/instances_{split}.json") as file:
                write_coco(table, file)


def _richest_task(tables: Mapping[str, AnnotationTable]) -> str:
    every = [table.annotations for table in tables.values()]
    if any(a.keypoints is not None and len(a.keypoints.values) for a in every):
        return "pose"
    if any(a.rotated is not None for a in every):
        return "obb"
    return "segment" if any((a.has_mask & ~a.iscrowd).any() for a in every) else "detect"


@contextmanager
def _atomic_folder(target: Path) -> Iterator[Path]:
    """A temporary folder that becomes `target` when the block ends without an error."""
    partial = target.with_name(f".{os.urandom(6).hex()}.partial")
    partial.mkdir(parents=True)
    try:
        yield partial
        os.rename(partial, target)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
