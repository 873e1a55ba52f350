"""From what a reader found to a dataset: its images, its splits, and regions that ignore every class."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np

from toolkit.annotations.classes import with_categories
from toolkit.annotations.columns import Extras, Strings
from toolkit.annotations.formats.common.folders import IMAGE_ENDINGS, NO_SPLIT, split_of
from toolkit.annotations.formats.common.label_files import LabelFiles, image_folders, pair_with_best
from toolkit.annotations.formats.interface import Layout, Reader
from toolkit.annotations.formats.source import Source
from toolkit.annotations.problems import Problem, Reporter, check_hint
from toolkit.annotations.table import AnnotationTable, Categories
from toolkit.io import storage

EVERY_CLASS = "__ignore__"
"""The class that readers give a region in which no prediction counts. It is LabelMe's name for one."""


def layout_with_regions(readers: Mapping[str, Reader], listed: Sequence[str] = ()) -> Layout:
    """The layout of splits that discover their classes. Each region becomes a crowd of every class.

    That is how COCO states such a region, so scoring, training and other programs need no rule for it.
    These crowds are also marked `ignore`, which tells them from crowds of objects.
    """

    @cache
    def classes_of(split: str) -> list[str]:
        return [*readers[split]((), []).categories.names]

    def read(split: str, fields: Collection[str], problems: list[Problem] | None) -> AnnotationTable:
        table = readers[split](fields, problems)
        if EVERY_CLASS not in table.categories.names:
            return table
        others = [name for other in readers if other != split for name in classes_of(other)]
        return _spread_regions(table, [*listed, *others])

    classes = tuple(name for name in listed if name != EVERY_CLASS)
    return Layout({split: partial(read, split) for split in readers}, True, classes)


def _spread_regions(table: AnnotationTable, more_classes: list[str]) -> AnnotationTable:
    own = dict(zip(table.categories.names, table.categories.extras, strict=True))
    names = sorted({*own, *more_classes} - {EVERY_CLASS})
    extras = Extras.from_rows(own.get(name, {}) for name in names)
    new_rows = np.array([-1 if name == EVERY_CLASS else names.index(name) for name in own])
    categories = Categories(np.arange(len(names)), Strings.from_rows(names), extras)
    table = with_categories(table, categories, new_rows)
    is_region = table.annotations.category < 0
    regions = np.flatnonzero(is_region)
    found = table.annotations.take(np.concatenate([np.flatnonzero(~is_region), regions.repeat(len(names))]))
    copies = found.category < 0
    found.category[copies] = np.tile(np.arange(len(names)), len(regions))
    ids = np.arange(1, len(found) + 1)
    found = replace(found, iscrowd=found.iscrowd | copies, ignore=copies if len(regions) else None, ids=ids)
    if len(regions):
        table.notes["ignored regions became a crowd of each class"] += len(regions)
    return replace(table, annotations=found)


def reporter_for(source: Source, path: str, problems: list[Problem] | None) -> Reporter:
    """For the file at `path`, which lists many images."""
    return Reporter(path, problems, check_hint(source.path))


def file_splits(files: Sequence[str]) -> dict[str, str]:
    """Each of the files that list many images, by its split: that of its folder or name, else its path."""
    splits = [split_of(name.translate(str.maketrans("_-.", "///"))) for name in files]
    if len(files) == 1:
        return {splits[0] or NO_SPLIT: files[0]}
    stems = [os.path.splitext(name)[0] for name in files]
    names = [
        split if split and splits.count(split) == 1 else stem
        for split, stem in zip(splits, stems, strict=True)
    ]
    return {name if names.count(name) == 1 else file: file for name, file in zip(names, files, strict=True)}


def find_images(source: Source, file: str, split: str, names: Sequence[str]) -> LabelFiles:
    """Find the images that one `file` lists. Their `names` may lack an ending, or have other folders."""
    folder = storage.parent(os.path.join(source.root, file))
    candidates = [*image_folders(folder, split, source.images)]
    if source.images is None:
        bases = (folder, storage.parent(folder)) if split != NO_SPLIT else ()
        own = [os.path.join(base, *below) for base in bases for below in (("images", split), (split,))]
        candidates = [*own, os.path.join(folder, "images"), *candidates]
    names = [name.replace("\\", "/") for name in names]
    names = [name if name.lower().endswith(IMAGE_ENDINGS) else f"{name}.jpg" for name in names]
    files = pair_with_best(source.tree, folder, names, candidates)
    present = {*source.tree.find(files.image_root, IMAGE_ENDINGS)} if files.image_root else set()
    found = [
        name if name in present else image or name for name, image in zip(names, files.images, strict=True)
    ]
    return replace(files, images=found, namesakes=[], image_root=files.image_root or source.images)
