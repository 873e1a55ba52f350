"""Read DOTA's text files, whose rows are four corners in pixels, a class name and a difficulty.

Corners whose sides cross are put in order and counted.
"""

import re
from collections.abc import Collection, Sequence
from functools import partial

import numpy as np

from toolkit.annotations import geometry
from toolkit.annotations.classes import categories_of, renumber_classes
from toolkit.annotations.columns import Polygons, Ragged
from toolkit.annotations.formats.common.folders import find_class_list, nearby
from toolkit.annotations.formats.common.label_files import (
    LabelFiles,
    paired_splits,
)
from toolkit.annotations.formats.common.label_texts import find_label_texts, label_texts
from toolkit.annotations.formats.common.text_rows import Rows, byte_rows
from toolkit.annotations.formats.interface import Claim, Evidence, Format, Layout
from toolkit.annotations.formats.source import Source
from toolkit.annotations.formats.yolo.config import CONFIG_ENDINGS, config_of, read_settings, read_spec
from toolkit.annotations.formats.yolo.files import split_files
from toolkit.annotations.formats.yolo.places import find_places, label_folder
from toolkit.annotations.problems import Problem, Sieve
from toolkit.annotations.table import Annotations, AnnotationTable
from toolkit.io import storage
from toolkit.io.headers import read_sizes

_HEADER = re.compile(rb"(?i)(?<![^\r\n])[ \t'\"]*(?:imagesource|gsd|acquisition dates?)['\"]?\s*:[^\r\n]*")


class Dota(Format):
    title = "DOTA"
    file_kind = "text labels"
    refines = ("yolo",)

    def recognise(self, source: Source) -> Claim | None:
        if config := config_of(source):
            return (
                Claim([config], Evidence.DECLARED) if _looks_like_dota(_start_under(source, config)) else None
            )
        labels = label_texts(source)
        return Claim(labels) if _looks_like_dota(source.start(labels)) else None

    def layout(self, source: Source, files: Sequence[str]) -> Layout:
        if files[0].lower().endswith(CONFIG_ENDINGS):
            return _config_layout(source, files[0])
        paired = paired_splits(source, files)
        splits = {split: partial(read_dota, source.root, some) for split, some in paired.items()}
        return Layout(
            splits, True, tuple(find_class_list(source.tree, nearby(source.root), by_name=True) or ())
        )


def _start_under(source: Source, name: str) -> bytes:
    """How the labels begin that a YOLO config leads to. YOLOv5-OBB keeps DOTA's rows under one."""
    tree, config = source.tree, storage.join(source.root, name)
    places = find_places(tree, config, read_settings(config))
    entries = [entry for entries in places.splits.values() for entry in entries] or places.bases[:1]
    roots = (label_folder(tree, entry) for entry in entries)
    return source.start(storage.join(root, label) for root in roots for label in find_label_texts(tree, root))


def _config_layout(source: Source, name: str) -> Layout:
    tree, config = source.tree, storage.join(source.root, name)
    settings = read_settings(config)
    names, places = read_spec(tree, config, settings).names, find_places(tree, config, settings)
    every = {split: split_files(tree, places, split, source.images) for split in places.splits}

    def read(files: LabelFiles, fields: Collection[str], problems: list[Problem] | None) -> AnnotationTable:
        table = read_dota(config, files, fields, problems)
        return renumber_classes(table, names, "its config") if names else table

    every = every or paired_splits(source, find_label_texts(tree, source.root))
    return Layout(
        {split: partial(read, files) for split, files in every.items()}, not names, absent=places.absent
    )


def _looks_like_dota(start: bytes) -> bool:
    """Whether a label file that begins with `start` is DOTA's and not YOLO's."""
    cells = next((line.split() for line in start.splitlines() if line.split() and b"#" not in line), [])
    if _HEADER.search(start):
        return True
    numbers = Rows.parse([b" ".join(cells)], [""]).cells.values
    if len(numbers) < 9 or np.isnan(numbers[:8]).any():
        return False
    return bool(np.isnan(numbers[8]) or (len(numbers) <= 10 and (numbers[:8] > 2).sum() > 4))


def read_dota(
    source: str, files: LabelFiles, fields: Collection[str], problems: list[Problem] | None
) -> AnnotationTable:
    """Read one split. Each object has its corners as a polygon, and the smallest rotated box around them."""
    reporter = files.reporter(source, problems)
    contents = [_HEADER.sub(b" ", text) if b":" in text else text for text in files.read(reporter)]
    rows = Rows.parse(contents, files.labels)
    values, starts, lengths = rows.cells.values, rows.cells.offsets[:-1], rows.cells.lengths
    sieve = Sieve(len(starts), rows.name, reporter)
    first_word = np.searchsorted(rows.word_cells, starts)
    worded = np.searchsorted(rows.word_cells, starts + np.minimum(lengths, 8)) > first_word
    sieve.reject(worded & (lengths > 8), "bad-number", rows.not_a_number)
    predicate = (
        "is not a DOTA row: x1 y1 x2 y2 x3 y3 x4 y4, a class name and, optionally, 0 or 1 for difficult."
    )
    sieve.reject(lengths < 9, "bad-row", predicate)

    last = values[starts + lengths - 1]
    has_difficulty = (lengths > 9) & ~np.isnan(last)
    predicate = (
        "ends in a fraction where 0 or 1 for difficult belongs. These may be predictions, not ground truth."
    )
    sieve.reject(has_difficulty & (last != np.floor(last)), "bad-row", predicate)
    words = [*byte_rows(rows.words), b""]
    names = [words[word] for word in first_word.tolist()]
    name_lengths = lengths - 8 - has_difficulty
    for row in np.flatnonzero(
        sieve.sound & ((name_lengths > 1) | ~np.isnan(values[np.minimum(starts + 8, len(values) - 1)]))
    ):
        # A name with spaces, or one that is a number.
        line = contents[rows.file[row]].splitlines()[rows.line[row] - 1]
        names[row] = b" ".join(line.split()[8 : 8 + name_lengths[row]])

    kept = np.flatnonzero(sieve.sound)
    categories, category = categories_of([names[row] for row in kept.tolist()], files.label_root)
    written = values[starts[kept, None] + np.arange(8)].reshape(-1, 4, 2)
    corners = geometry.untwisted(written)
    crossed = kept[(corners != written).any(axis=(1, 2))].tolist()
    note, predicate = "quadrilaterals whose sides cross were put in order", "has sides that cross."
    reporter.repaired("swapped-corners", note, len(crossed), map(rows.name, crossed), predicate)
    rings = Ragged(corners.ravel(), np.arange(len(kept) + 1) * 8)
    annotations = Annotations(
        rows.file[kept],
        category,
        geometry.bounds(rings),
        areas=geometry.ring_areas(rings),
        iscrowd=np.zeros(len(kept), bool),
        ids=np.arange(1, len(kept) + 1),
        ignore=(has_difficulty & (last > 0))[kept],
        # Whatever the `fields`, since DOTA's protocol compares the corners themselves.
        polygons=Polygons(rings, np.arange(len(kept) + 1)),
        rotated=geometry.enclosing_rotated_boxes(corners),
    )
    images = files.table_images(files.image_names(".png"), read_sizes(files.images, files.image_root or ""))
    return AnnotationTable(
        images, categories, annotations, source, files.image_root, notes=reporter.notes, protocol="dota"
    )
