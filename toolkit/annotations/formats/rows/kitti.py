"""Read KITTI's object labels: a text file for each image, whose rows are a class and fourteen numbers."""

import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from toolkit.annotations.classes import categories_of
from toolkit.annotations.formats.common.building import EVERY_CLASS, layout_with_regions
from toolkit.annotations.formats.common.folders import find_class_list, nearby, read_lines
from toolkit.annotations.formats.common.label_files import (
    LabelFiles,
    image_folders,
    label_folders,
    pair_with_best,
)
from toolkit.annotations.formats.common.samples import labels_like
from toolkit.annotations.formats.common.text_rows import Rows, byte_rows
from toolkit.annotations.formats.interface import Claim, Format, Layout
from toolkit.annotations.formats.rows.boxes import PREDICTED, box_table, leading_cells, number_extras
from toolkit.annotations.formats.source import Source
from toolkit.annotations.problems import Problem, Sieve
from toolkit.annotations.table import AnnotationTable
from toolkit.io import storage
from toolkit.io.headers import read_sizes

CLASSES = ("Car", "Van", "Truck", "Pedestrian", "Person_sitting", "Cyclist", "Tram", "Misc")

_ROW = rb"[^\s\d.+#-][^\s:]*([ \t]+[-+.\d][-+.,\deE]*){14,15}[ \t]*([\r\n#]|$)"


class Kitti(Format):
    title = "KITTI"
    file_kind = "text labels"
    refines = ("yolo",)

    def recognise(self, source: Source) -> Claim | None:
        return Claim(labels) if (labels := labels_like(source, _ROW)) else None

    def layout(self, source: Source, files: Sequence[str]) -> Layout:
        paired = {
            split: _paired(source, split, *folder)
            for split, folder in label_folders(source.root, [*files]).items()
        }
        unlisted: tuple[str, ...] = ()
        if len(paired) == 1 and (lists := _split_lists(source)):
            (every,) = paired.values()
            paired, unlisted = every.divided(lists)
        readers = {split: partial(read_kitti, source.root, some) for split, some in paired.items()}
        listed: Sequence[str] | None = find_class_list(source.tree, nearby(source.root), by_name=True)
        if listed is None:
            found = {name for read in readers.values() for name in read((), []).categories.names}
            listed = CLASSES if found <= {*CLASSES, EVERY_CLASS} else ()
        layout = layout_with_regions(readers, [name for name in listed if name.lower() != "dontcare"])
        return replace(layout, unlisted=unlisted)


def _paired(source: Source, split: str, root: str, labels: list[str]) -> LabelFiles:
    if len(folders := {name.rpartition("/")[0] for name in labels}) == 1 and (below := folders.pop()):
        root, labels = os.path.join(root, below), [name[len(below) + 1 :] for name in labels]
    candidates = [*image_folders(root, split, source.images)]
    above, name = storage.split(root)
    camera = name.replace("label", "image")
    if source.images is not None:
        candidates.insert(0, os.path.join(source.images, split, camera))
    elif camera != name:
        # The images and the labels are two downloads, which may have been unpacked side by side.
        apart = above.replace(f"data_object_{name}", f"data_object_{camera}")
        candidates = [os.path.join(above, camera), os.path.join(apart, camera), *candidates]
    return pair_with_best(source.tree, root, labels, candidates)


def _split_lists(source: Source) -> dict[str, list[str]]:
    """The customary division of the labelled images. Those of "test.txt" are others, with the same names."""
    paths = {s: os.path.join(source.root, "ImageSets", f"{s}.txt") for s in ("train", "val", "trainval")}
    return {split: read_lines(path) for split, path in paths.items() if storage.is_file(path)}


def read_kitti(
    source: str, files: LabelFiles, fields: Collection[str], problems: list[Problem] | None
) -> AnnotationTable:
    """Read one split. What a row says about occlusion and three dimensions becomes extra fields."""
    reporter = files.reporter(source, problems)
    for stem, label in zip(files.stems, files.labels, strict=True):
        if not label:
            reporter.error("missing-label", stem, "is in the list of its split, but has no label file.")
    rows = Rows.parse(files.read(reporter), files.labels)
    starts, lengths = rows.cells.offsets[:-1], rows.cells.lengths
    cells = leading_cells(rows.cells.values, starts, 16)
    sieve = Sieve(len(starts), rows.name, reporter)
    malformed = (lengths < 15) | (lengths > 16) | ~np.isnan(cells[:, 0])
    sieve.reject(malformed, "bad-row", "is not a KITTI row: a class name without spaces, and 14 numbers.")
    predicate = "has something else where a number belongs. Write decimals with a point."
    sieve.reject(rows.count_per_row(~np.isfinite(rows.cells.values)) > 1, "bad-number", predicate)
    sieve.reject((lengths == 16) & ~np.isin(cells[:, 15], (0, 1)), "bad-row", PREDICTED)

    words = byte_rows(rows.words)
    names = [words[word] for word in np.searchsorted(rows.word_cells, starts[sieve.sound]).tolist()]
    names = [EVERY_CLASS.encode() if name.lower() == b"dontcare" else name for name in names]
    category = np.zeros(len(starts), np.int32)
    categories, category[sieve.sound] = categories_of(names, files.label_root)
    others = {
        "truncated": cells[:, 1],
        "occluded": np.where(sieve.sound, cells[:, 2], 0).astype(int),
        "alpha": cells[:, 3],
        "dimensions": cells[:, 8:11],
        "location": cells[:, 11:14],
        "rotation_y": cells[:, 14],
    }
    return box_table(
        files.table_images(files.image_names(".png"), read_sizes(files.images, files.image_root or "")),
        [*categories.names],
        sieve,
        image=rows.file,
        category=category,
        corners=cells[:, 4:8],
        extras=number_extras(others) if "extras" in fields else None,
        source=source,
        image_root=files.image_root,
    )
