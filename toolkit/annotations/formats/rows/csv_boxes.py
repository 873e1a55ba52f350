"""Read CSV files with a row for each box: in pixels as Roboflow writes them, or in Open Images' fractions.

Cells may be separated by commas, semicolons or tabs. Unknown columns become extra fields. Images beside
Roboflow's _annotations.csv that have no row have no objects. Open Images' group-of boxes are crowds.

In a folder that also holds another format, a CSV file is read only if its format is asked for.
"""

import csv
import os
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from toolkit.annotations.columns import Extras
from toolkit.annotations.formats.common.building import file_splits, find_images, reporter_for
from toolkit.annotations.formats.common.folders import IMAGE_ENDINGS, find_class_list, nearby, read_lines
from toolkit.annotations.formats.common.label_files import LabelFiles, stem_of
from toolkit.annotations.formats.common.samples import files_like
from toolkit.annotations.formats.interface import Claim, Evidence, Format, Layout
from toolkit.annotations.formats.rows.boxes import PREDICTED, box_table
from toolkit.annotations.formats.rows.csv_columns import CORNERS, Columns, Header, find_header, read_columns
from toolkit.annotations.formats.source import Source
from toolkit.annotations.problems import Problem, Sieve
from toolkit.annotations.table import AnnotationTable
from toolkit.io import storage
from toolkit.io.headers import read_sizes
from toolkit.utils.errors import InputError


class CsvBoxes(Format):
    title = "CSV"
    file_kind = "boxes"
    options = {  # noqa: RUF012
        "classes": "the path of Open Images' class descriptions.",
        "missing": "'skip' leaves out the images of Open Images that are not there.",
    }

    def recognise(self, source: Source) -> Claim | None:
        names = [name for end in (".csv", ".tsv") for name in files_like(source, end, rb"(?i).*x.?max")]
        files = [name for name in names if _header(source, name)]
        # In a folder it is often made from the labels beside it.
        return Claim(files, Evidence.LIKELY) if files else None

    def layout(self, source: Source, files: Sequence[str]) -> Layout:
        headers = {name: header for name in files if (header := _header(source, name))}
        places = [p for name in files for p in nearby(storage.parent(os.path.join(source.root, name)))]
        places.append(source.root)
        described = _descriptions(source, places) if all(h.is_open_images for h in headers.values()) else {}
        readers = {
            split: partial(_read, source, name, split, headers[name], described)
            for split, name in file_splits(files).items()
        }
        # With descriptions, numbering the classes of one split does not need the rows of the others.
        return Layout(readers, not described, tuple(find_class_list(source.tree, places, by_name=True) or ()))


def _header(source: Source, name: str) -> Header | None:
    return find_header(storage.read_bytes(source.locate(name), 0, 4096))


def _descriptions(source: Source, places: list[str]) -> dict[str, str]:
    """The distinct name of each of Open Images' labels, such as "/m/01yrx", in the order of their file."""
    paths = [
        os.path.join(folder, name)
        for place in places
        for folder in (place, os.path.join(place, "metadata"))
        for name in source.tree.files(folder, ".csv")
        if "class" in name.lower() and b"/m/" in storage.read_bytes(os.path.join(folder, name), 0, 200)
    ]
    path = source.options.get("classes") or min(paths, key=lambda path: "boxable" not in path, default=None)
    if path is None:
        return {}
    if not storage.is_file(path):
        raise InputError(f"{path}: there is no such file of class descriptions. Check the path.")
    names = {row[0]: row[1] for row in csv.reader(read_lines(path)) if row[1:] and row[0] != "LabelName"}
    uses = Counter(names.values())
    return {label: name if uses[name] == 1 else f"{name} ({label})" for label, name in names.items()}


def _read(
    source: Source,
    file: str,
    split: str,
    header: Header,
    described: Mapping[str, str],
    fields: Collection[str],
    problems: list[Problem] | None,
) -> AnnotationTable:
    path = source.locate(file)
    reporter = reporter_for(source, path, problems)
    rows = read_columns(path, header, "extras" in fields, reporter)
    sieve = Sieve(len(rows.lines), lambda row: f"line {rows.lines[row]}", reporter)
    corners = np.column_stack([rows.numbers.pop(name) for name in CORNERS])
    _sift(rows, corners, sieve)
    classes, category = _classes(rows, described, sieve)

    files = find_images(source, file, split, rows.image_names)
    if os.path.basename(file) == "_annotations.csv":
        files = _with_empty_images(source, files)
    sizes = _sizes(rows, files, sieve)
    wanted = np.ones(len(sizes), bool)
    wanted[: len(rows.image_names)] = [*map(bool, rows.image_names)]
    if header.is_open_images:
        predicate = "has a corner far above 1, but Open Images' columns are fractions of the image's sides."
        sieve.reject(corners.max(axis=1) > 2, "bad-box", predicate)
        wanted &= _with_sizes(source, files, sizes, sieve)
        sieve.sound &= wanted[rows.image]
        corners *= np.tile(sizes[:, ::-1], 2)[rows.image]
    table = box_table(
        files.table_images(files.images, sizes),
        classes,
        sieve,
        image=rows.image,
        category=category,
        corners=corners,
        iscrowd=rows.numbers["crowd"] == 1 if "crowd" in rows.numbers else None,
        extras=rows.extras,
        source=path,
        image_root=files.image_root,
    )
    if described:
        labels = Extras.from_rows({"freebase_id": label} for label in described)
        table = replace(table, categories=replace(table.categories, extras=labels))
    return table if wanted.all() else table.take_images(wanted)


def _sift(rows: Columns, corners: np.ndarray, sieve: Sieve) -> None:
    """Leave the rows that describe a box. One with nothing but an image stands for an image without any."""
    no_image = np.array([not name for name in rows.image_names], bool)[rows.image]
    no_class = np.array([not name for name in rows.class_names], bool)[rows.category]
    sieve.reject(no_image, "bad-row", "names no image. Fill in every row.")
    sieve.sound &= ~(no_class & np.isnan(corners).all(axis=1))
    sieve.reject(no_class, "no-category", "names no class. Fill in every row.")
    if (scores := rows.numbers.get("score")) is not None:
        sieve.reject((scores > 0) & (scores != 1), "bad-row", PREDICTED)


def _classes(rows: Columns, described: Mapping[str, str], sieve: Sieve) -> tuple[list[str], np.ndarray]:
    """The names of the classes, and the position among them of each row."""
    labels = [*described] or sorted(filter(None, rows.class_names))
    names = [*described.values()] or labels
    place = {key: number for keys in (names, labels) for number, key in enumerate(keys)}
    category = np.array([place.get(label, -1) for label in rows.class_names], np.int32)[rows.category]
    sieve.reject(
        category < 0,
        "missing-category",
        lambda row: (
            f"has the label {rows.class_names[rows.category[row]]!r}, which the class descriptions lack. "
            "Name those of this version with --option classes=PATH."
        ),
    )
    return names, category


def _with_empty_images(source: Source, files: LabelFiles) -> LabelFiles:
    """Roboflow gives each split a folder of its own, and writes no row for an image without objects."""
    if files.image_root != files.label_root:
        return files
    rest = sorted({*source.tree.files(files.label_root, IMAGE_ENDINGS)}.difference(files.images))
    return replace(files, stems=[*files.stems, *map(stem_of, rest)], images=[*files.images, *rest])


def _sizes(rows: Columns, files: LabelFiles, sieve: Sieve) -> np.ndarray:
    """(I, 2) heights and widths: as the rows state them, else from the image files, else 0."""
    sizes = np.zeros((len(files.images), 2), np.int32)
    if rows.numbers.keys() >= {"height", "width"}:
        stated = np.nan_to_num(np.column_stack([rows.numbers["height"], rows.numbers["width"]]))
        whole = ((stated >= 0) & (stated < 2**31) & (stated % 1 == 0)).all(axis=1)
        sieve.reject(~whole, "bad-size", "has a width or height that is not a whole number of pixels.")
        known = whole & stated.all(axis=1)
        sizes[rows.image[known][::-1]] = stated[known][::-1]
        predicate = "gives its image another width or height than an earlier row. They are not the box's."
        sieve.reject(known & (sizes[rows.image] != stated).any(axis=1), "bad-size", predicate)
    if files.image_root is not None:
        unknown = np.flatnonzero(~sizes.all(axis=1))
        sizes[unknown] = read_sizes([files.images[row] for row in unknown.tolist()], files.image_root)
    return sizes


def _with_sizes(source: Source, files: LabelFiles, sizes: np.ndarray, sieve: Sieve) -> np.ndarray:
    """(I,) bool: the images whose fractions can be turned into pixels."""
    known: np.ndarray = sizes.min(axis=1) > 0
    absent = np.flatnonzero(~known)
    if source.choice("missing", "skip") and known.any():
        sieve.reporter.repaired("skipped", "images that are not there were left out", len(absent))
    elif len(absent):
        predicate = (
            f"{len(absent):,} of its {len(known):,} images, such as {files.images[absent[0]]}, are absent. "
            "Open Images' boxes are fractions, so the images are needed. Name their folder with --images, "
            "and add --option missing=skip if you have only some."
        )
        sieve.reporter.error("missing-image", "", predicate)
    return known
