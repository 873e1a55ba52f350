"""Read Pascal VOC's XML files.

VOC counts pixels from 1 and includes both ends, so a box has x = xmin - 1 and width = xmax - xmin + 1.
Tools such as CVAT write the edges of a box instead, from 0.

An object may stand at any depth, and each of its <bndbox> elements is a box. Corners in the wrong order are
put right and counted. Normalised coordinates are an error.
"""

import json
import os
import re
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any
from xml.etree import ElementTree

import numpy as np

from toolkit import _C
from toolkit.annotations.classes import categories_of
from toolkit.annotations.columns import Extras, Ragged, Strings
from toolkit.annotations.formats.coco.coordinates import are_fractions
from toolkit.annotations.formats.common.folders import (
    IMAGE_ENDINGS,
    NO_SPLIT,
    Tree,
    find_class_list,
    nearby,
    read_lines,
)
from toolkit.annotations.formats.common.label_files import (
    LabelFiles,
    image_folders,
    label_folders,
    pair_with_best,
    stem_of,
)
from toolkit.annotations.formats.common.text_rows import byte_rows
from toolkit.annotations.formats.interface import Layout, Reader
from toolkit.annotations.problems import Problem, Reporter, Sieve
from toolkit.annotations.repairs import turn_boxes
from toolkit.annotations.sizes import fill_image_sizes
from toolkit.annotations.table import Annotations, AnnotationTable
from toolkit.io import storage

_CLASS_ROW = re.compile(rb"(.*[ \t](-?1|0))?[ \t\r]*(\n|\Z)")
# A declaration that can be read as ASCII is not in UTF-16, whatever it says.
_OTHER_ENCODING = re.compile(rb"\s*<\?xml[^>]*encoding\s*=\s*['\"](?!(?i:utf-?(?:8|16)))([\w.-]+)")
_FROM_ZERO = (
    "some boxes start at 0, but VOC counts pixels from 1. If the tool that wrote these files counts from 0, "
    "read them with --option origin=0, or each box is a pixel larger to the left and the top."
)


def voc_layout(tree: Tree, root: str, labels: list[str], images: str | None, origin: int | None) -> Layout:
    """The splits among the XML `labels` below `root`: their folders, or the lists in ImageSets/Main."""
    folders = label_folders(root, labels)
    sets = os.path.join(root, "ImageSets")
    lists = _split_lists(tree, os.path.join(sets, "Main")) or _split_lists(tree, sets)
    if lists and all(name.startswith("Annotations/") for name in labels):
        names = [name.removeprefix("Annotations/") for name in labels]
        # Where the lists name subfolders, those are no splits, whatever they are called.
        if {stem_of(name) for name in names if "/" in name}.intersection(chain(*lists.values())):
            folders = {NO_SPLIT: (os.path.join(root, "Annotations"), names)}
    files = {split: _paired(tree, *folder, split, images) for split, folder in folders.items()}
    unlisted: tuple[str, ...] = ()
    if lists and len(files) == 1:
        (every,) = files.values()
        files, unlisted = every.divided(lists)
    splits: dict[str, Reader] = {
        split: partial(read_voc, root, some, origin=origin) for split, some in files.items()
    }
    places = [place for label_root, _ in folders.values() for place in nearby(label_root)]
    classes = find_class_list(tree, [*places, root], by_name=True) or []
    return Layout(splits, True, tuple(classes), unlisted=unlisted)


def _split_lists(tree: Tree, folder: str) -> dict[str, list[str]]:
    """The names that each split lists."""
    names = {name[:-4] for name in tree.entries(folder)[0] if name.endswith(".txt")}
    lists = {}
    for name in sorted(names):
        path = os.path.join(folder, f"{name}.txt")
        # Lists such as "cat_train" say which images of a split show one class, with 1, 0 or -1.
        if name.rpartition("_")[2] in names - {name} and _CLASS_ROW.match(storage.read_bytes(path, 0, 4096)):
            continue
        lists[name] = [line.replace("\\", "/") for line in read_lines(path)]
    return lists


def _paired(tree: Tree, label_root: str, labels: list[str], split: str, images: str | None) -> LabelFiles:
    candidates = [*image_folders(label_root, split, images)]
    files = pair_with_best(tree, label_root, labels, candidates)
    if files.image_root is not None:
        return files
    # No image is named after its label, so only <filename> can tell which it is.
    return replace(files, image_root=next((f for f in candidates if tree.find(f, IMAGE_ENDINGS)), None))


def read_voc_split(root: str, split: str) -> AnnotationTable:
    """One split in the layout of the VOC challenge, without listing its folders."""
    stems = [*dict.fromkeys(read_lines(os.path.join(root, "ImageSets", "Main", f"{split}.txt")))]
    labels, images = [f"{stem}.xml" for stem in stems], [f"{stem}.jpg" for stem in stems]
    files = LabelFiles(
        os.path.join(root, "Annotations"), os.path.join(root, "JPEGImages"), stems, labels, images
    )
    return read_voc(root, files, (), None)


def read_voc(
    source: str,
    files: LabelFiles,
    fields: Collection[str],
    problems: list[Problem] | None,
    origin: int | None = None,
) -> AnnotationTable:
    """Read one split. Elements that have no column, such as <pose> and <part>, become extras.

    `origin` is what pixels count from: by default 0 in files with CVAT's rotation attribute, and otherwise 1.
    """
    reporter = files.reporter(source, problems)
    for stem, label, image in zip(files.stems, files.labels, files.images, strict=True):
        if not label and not image:
            reporter.error(
                "missing-label",
                stem,
                "is in the list of its split, but has no XML file. Add one, or unlist it.",
            )
    parsed = _parse(files, "extras" in fields, reporter)
    texts = {key: Strings(Ragged(*parsed[key])) for key in ("file_names", "image_extras", "names", "extras")}

    # The image beside a label is surer than <filename>, which keeps its old value when both are renamed.
    names = [
        image or _beside(stem, written)
        for stem, image, written in zip(files.stems, files.images, texts["file_names"], strict=True)
    ]
    sizes = np.nan_to_num(parsed["sizes"]).clip(0, 2**31 - 1).round()
    images = files.table_images(names, sizes)

    file, corners = parsed["file"], parsed["corners"].reshape(-1, 4)

    def name(row: int) -> str:
        return f"{files.labels[file[row]]} object {row - np.searchsorted(file, file[row]) + 1}"

    sieve = Sieve(len(file), name, reporter)
    sieve.reject(texts["names"].data.lengths == 0, "no-category", "has no <name>. Add its class.")
    predicate = (
        "has no <bndbox> with a number in each of <xmin>, <ymin>, <xmax> and <ymax>. "
        "Write decimals with a point. For rotated boxes in <robndbox>, export DOTA's format instead."
    )
    sieve.reject(np.isnan(corners).any(axis=1), "bad-box", predicate)
    sound = sieve.sound
    if are_fractions(corners[sound]):
        predicate = (
            "every coordinate is between 0 and 1, so they look normalised, but VOC's are pixels. "
            "Multiply them by each image's width and height."
        )
        reporter.error("normalised", "", predicate)
    by_cvat = np.isin(file, file[~np.isnan(parsed["rotations"])])
    first = np.where(by_cvat, 0, 1)[:, None] if origin is None else np.full((len(file), 1), origin)
    if origin is None and problems is not None and (corners[sound & ~by_cvat, :2] == 0).any():
        problems.append(Problem("warning", "counts-from-0", "", _FROM_ZERO))
    # From 1, a box under one pixel wide has its minimum up to 1 above its maximum.
    backwards = corners[:, :2] - corners[:, 2:] > first
    low, high = np.hsplit(np.where(np.tile(backwards, 2), corners[:, [2, 3, 0, 1]], corners), 2)
    swapped = np.flatnonzero(sound & backwards.any(axis=1))
    note = "boxes with a minimum above their maximum were put in order"
    reporter.repaired(
        "swapped-corners", note, len(swapped), map(name, swapped.tolist()), "has its corners swapped."
    )
    boxes = np.hstack([low - first, high - low + first])[sound]
    categories, category = categories_of(byte_rows(texts["names"].take(sound)), files.label_root)
    annotations = Annotations(
        file[sound],
        category,
        boxes,
        areas=boxes[:, 2] * boxes[:, 3],
        iscrowd=np.zeros(len(boxes), bool),
        ids=np.arange(1, len(boxes) + 1),
        ignore=parsed["difficult"].view(bool)[sound],
    )
    if "extras" in fields:
        images = replace(images, extras=Extras(texts["image_extras"]))
        annotations = replace(
            annotations, extras=Extras(texts["extras"] if sound.all() else texts["extras"].take(sound))
        )
    annotations = turn_boxes(annotations, parsed["rotations"][sound], reporter)
    table = AnnotationTable(images, categories, annotations, source, files.image_root, {}, reporter.notes)
    return fill_image_sizes(table)


def _beside(stem: str, written: str) -> str:
    """The name of an image that was not found: <filename>, in the subfolder of its label."""
    name = written.replace("\\", "/").rpartition("/")[2]
    return stem[: stem.rfind("/") + 1] + name if "." in name else f"{stem}.jpg"


def _parse(files: LabelFiles, with_extras: bool, reporter: Reporter) -> dict[str, Any]:
    """The native parser takes plain UTF-8 XML. ElementTree rewrites any other file as such, or refuses it."""
    contents = files.read(reporter)
    given = [text if text.isascii() or _is_utf8(text) else b"" for text in contents]
    parsed = _C.label_files.parse_voc(given, with_extras)
    unusual = [row for row in np.flatnonzero(parsed["understood"] == 0).tolist() if files.labels[row]]
    if not unusual:
        return parsed
    for row in unusual:
        given[row] = _plain_xml(contents[row], files.labels[row], reporter)
    parsed = _C.label_files.parse_voc(given, with_extras)
    for row in unusual:
        if given[row] and not parsed["understood"][row]:
            reporter.error(
                "bad-xml", files.labels[row], "nests its elements more than 64 deep. Export it again."
            )
    return parsed


def _is_utf8(text: bytes) -> bool:
    return not _OTHER_ENCODING.match(text) and text.decode("utf-8", "ignore").encode() == text


def _plain_xml(text: bytes, name: str, reporter: Reporter) -> bytes:
    """The same elements without attributes, namespaces, comments and entities. Empty after an error."""
    declared = _OTHER_ENCODING.match(text)
    encoding = declared[1].decode() if declared else json.detect_encoding(text)
    try:
        # ElementTree never fetches external entities, and expat refuses internal ones that balloon.
        root = ElementTree.fromstring(text.decode(encoding).lstrip())
        for element in root.iter():
            element.tag = element.tag.rpartition("}")[2]
            element.attrib.clear()
        if root.tag == "annotation":
            return ElementTree.tostring(root, "unicode").encode()
        predicate = (
            f"is not a Pascal VOC file: its root is <{root.tag}>, not <annotation>. Export VOC or COCO."
        )
    except (UnicodeError, LookupError):
        predicate = (
            f"cannot be read as {encoding}. Save it as UTF-8, or name its true encoding in its first line, "
            'as in <?xml version="1.0" encoding="GBK"?>.'
        )
    except (ElementTree.ParseError, ValueError, RecursionError) as error:
        predicate = f"is not valid XML ({error}). Export it again, or repair it and save it as UTF-8."
    reporter.error("bad-xml", name, predicate)
    return b""
