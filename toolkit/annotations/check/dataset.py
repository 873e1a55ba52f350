"""Summarise a dataset and find everything that is wrong with it."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from toolkit.annotations.check.images import check_depth, check_images
from toolkit.annotations.classes import describe_difference
from toolkit.annotations.dataset import choose_split, find_layout, read_splits
from toolkit.annotations.formats.coco.lists import first_rows
from toolkit.annotations.formats.common.folders import split_kind
from toolkit.annotations.problems import Problem
from toolkit.annotations.repairs import describe_only_crowds, object_namer, stray_polygons
from toolkit.annotations.table import AnnotationTable
from toolkit.io import storage
from toolkit.io.pipes import reading_once
from toolkit.io.storage import StrPath
from toolkit.utils.errors import InputError


@dataclass(frozen=True)
class Report:
    """What `check_dataset` found.

    Attributes:
        format: None if nothing at the path could be read.
        splits: for each split that could be read, its counts, classes and sizes.
        problems: for each split. Those of the whole dataset are under "".
    """

    path: str
    format: str | None
    splits: dict[str, dict[str, Any]]
    problems: dict[str, list[Problem]]
    images_checked: bool

    def count(self, severity: str) -> int:
        return sum(problem.severity == severity for found in self.problems.values() for problem in found)

    def as_dict(self) -> dict[str, Any]:
        """The report as plain JSON values, with totals over the splits."""
        summaries = self.splits.values()
        return {
            "path": self.path,
            "format": self.format,
            "images": sum(summary["images"] for summary in summaries),
            "annotations": sum(summary["annotations"] for summary in summaries),
            "categories": max((len(summary["classes"]) for summary in summaries), default=0),
            "errors": self.count("error"),
            "warnings": self.count("warning"),
            "images_checked": self.images_checked,
            "splits": self.splits,
            "problems": [{"split": split} | vars(p) for split, found in self.problems.items() for p in found],
        }


@reading_once()
def check_dataset(
    path: StrPath,
    images: StrPath | None = None,
    *,
    split: str | None = None,
    format: str | None = None,
    options: Mapping[str, str] | None = None,
    decode: bool = False,
) -> Report:
    """Check what `read_dataset` reads: every split, unless one is named.

    With `decode`, or with the folder of the `images`, decode each image too.
    """
    decode = decode or images is not None
    whole: list[Problem] = []
    problems: dict[str, list[Problem]] = {"": whole}
    try:
        layout = find_layout(path, images, format=format, options=options)
        splits = [*layout.splits] if split is None else [choose_split(layout, split, path)]
    except InputError as error:
        return Report(os.fspath(path), None, {}, {"": [_unreadable(error)]}, False)
    problems |= {name: [] for name in splits}
    tables: dict[str, AnnotationTable] = {}
    for group in [splits] if layout.finds_classes else [[name] for name in splits]:
        try:
            tables |= read_splits(layout, group, ("masks", "keypoints"), problems)
        except InputError as error:
            problems[group[0] if len(group) == 1 else ""].append(_unreadable(error))
    digests = {}
    for name, table in tables.items():
        problems[name] += _box_problems(table, by_id=layout.format.real_ids)
        problems[name] += _repeated_files(table)
        if crowds := describe_only_crowds(table):
            problems[name].append(Problem("warning", "only-crowds", "", crowds))
        if not len(table.images):
            problems[name].append(_warning("empty-split", f"split {name}", "has no images."))
        problems[name] += check_depth(table, thorough=decode)
        if decode:
            if not (root := images or table.image_root):
                raise InputError(
                    f"{os.fspath(path)}: its images were not found. Name their folder with --images."
                )
            digests[name] = check_images(table, os.fspath(root), problems[name], tables.values())
    if split is None:
        whole += (
            _warning("missing-split", f"split {name}", f"should be in {place}, which is not there.")
            for name, place in layout.absent
        )
        whole += (
            _warning("in-no-split", name, "is in the list of no split, so it is never read.")
            for name in layout.unlisted
        )
    whole += _split_problems(tables, digests)
    summaries = {name: summarize(table) for name, table in tables.items()}
    return Report(os.fspath(path), layout.format.title if tables else None, summaries, problems, decode)


def summarize(table: AnnotationTable) -> dict[str, Any]:
    """Counts of images, objects and classes, the range of image sizes, and objects by COCO's three sizes."""
    images, annotations = table.images, table.annotations
    sized = (images.heights > 0) & (images.widths > 0)
    per_class = np.bincount(annotations.category, minlength=len(table.categories)).tolist()
    classes = zip(table.categories.ids.tolist(), table.categories.names, per_class, strict=True)
    by_size = np.bincount(
        np.searchsorted([32**2, 96**2], annotations.areas[sized[annotations.image]], "right"), minlength=3
    )
    keypoints = annotations.keypoints

    def spread(sides: np.ndarray) -> dict[str, int] | None:
        if not len(sides):
            return None
        least, median, most = np.quantile(sides, [0, 0.5, 1], method="lower").tolist()
        return {"min": least, "median": median, "max": most}

    return {
        "images": len(images),
        "images_without_objects": int(
            np.count_nonzero(np.bincount(annotations.image, minlength=len(images)) == 0)
        ),
        "images_without_size": int(np.count_nonzero(~sized)),
        "image_root": table.image_root,
        "widths": spread(images.widths[sized]),
        "heights": spread(images.heights[sized]),
        "annotations": len(annotations),
        "masks": int(annotations.has_mask.sum()),
        "poses": 0 if keypoints is None else int(np.count_nonzero(keypoints.lengths)),
        "rotated_boxes": 0 if annotations.rotated is None else len(annotations),
        "crowds": int(annotations.iscrowd.sum()),
        "object_sizes": dict(zip(("small", "medium", "large"), by_size.tolist(), strict=True)),
        "classes": [{"id": key, "name": name, "annotations": count} for key, name, count in classes],
        "repairs": dict(table.notes),
    }


def _box_problems(table: AnnotationTable, *, by_id: bool) -> Iterator[Problem]:
    annotations, images = table.annotations, table.images
    name = object_namer(table, by_id=by_id)
    x, y, width, height = annotations.boxes.T
    sides = annotations.boxes[:, 2:] if annotations.rotated is None else annotations.rotated[:, 2:4]
    empty = (sides[:, 0] <= 0) | (sides[:, 1] <= 0)
    for row in np.flatnonzero(empty).tolist():
        predicate = (
            f"has a box of {sides[row, 0]:g} x {sides[row, 1]:g}, which nothing can match. "
            "Correct or remove it."
        )
        yield _warning("zero-area", name(row), predicate)
    right, bottom = (
        np.where(side > 0, side, np.inf)[annotations.image] for side in (images.widths, images.heights)
    )
    for row in np.flatnonzero(
        ~empty & ((x >= right) | (y >= bottom) | (x + width <= 0) | (y + height <= 0))
    ).tolist():
        yield _warning("outside-image", name(row), "lies wholly outside its image. Correct or remove it.")

    for row in stray_polygons(annotations).tolist():
        yield _warning("box-misses-mask", name(row), "has a polygon that lies outside its box. Correct one.")

    boxes = annotations.boxes if annotations.rotated is None else annotations.rotated
    columns = [annotations.image, annotations.category, annotations.iscrowd, *(boxes + 0.0).view(np.int64).T]
    key = np.zeros(len(annotations), np.int64)
    for column in columns:
        key = (key ^ (key >> 29) ^ column) * 0x2545F4914F6CDD1D
    first = first_rows(key >> 1)
    for row in np.flatnonzero(first != np.arange(len(key))).tolist():
        if all(column[row] == column[first[row]] for column in columns):
            yield _warning(
                "duplicate-box", name(row), f"has the box and class of {name(first[row])}. Remove one."
            )

    if 0 < len(bare := np.flatnonzero(~annotations.has_mask)) < len(annotations):
        for row in bare.tolist():
            yield _warning("no-mask", name(row), "has no mask, unlike others. Training masks leaves it out.")


def _repeated_files(table: AnnotationTable) -> Iterator[Problem]:
    first: dict[str, Any] = {}
    for image_id, name in zip(table.images.ids.tolist(), table.images.file_names, strict=True):
        if name and first.setdefault(name, image_id) != image_id:
            yield _warning(
                "duplicate-file", f"image {image_id}", f"is {name!r}, as is image {first[name]}. Merge them."
            )


def _split_problems(
    tables: Mapping[str, AnnotationTable], digests: Mapping[str, list[bytes]]
) -> Iterator[Problem]:
    names = {split: [*table.images.file_names] for split, table in tables.items()}
    for (one, first), (other, second) in combinations(tables.items(), 2):
        classes = [*first.categories.names], [*second.categories.names]
        if classes[0] != classes[1]:
            predicate = (
                f"lists other classes than {one}. {describe_difference(*classes, one, other)} "
                "Register the whole folder, which numbers the classes of all splits by name."
            )
            yield _warning("classes-differ", f"split {other}", predicate)
        # "trainval" is meant to repeat "train" and "val".
        if any(
            a.startswith("trainval") and split_kind(b) in ("train", "val")
            for a, b in ((one, other), (other, one))
        ):
            continue
        keys = (digests[one], digests[other]) if digests else (names[one], names[other])
        row_of: dict[Any, int] = {key: row for row, key in enumerate(keys[0]) if key}
        for row, key in enumerate(keys[1]):
            if (twin := row_of.get(key)) is not None and (
                digests or _is_same_image(first, twin, second, row)
            ):
                predicate = f"of {other} is also in {one}, as {names[one][twin]}. Keep it in one split."
                yield _warning("in-two-splits", f"image {names[other][row]}", predicate)


def _is_same_image(first: AnnotationTable, one: int, second: AnnotationTable, other: int) -> bool:
    """Whether two images of one name are the same. In two folders, they may only be numbered alike."""
    a, b = first.images, second.images
    if (a.heights[one], a.widths[one]) != (b.heights[other], b.widths[other]):
        return False
    if first.image_root == second.image_root:
        return True
    try:
        paths = [storage.join(table.image_root or "", a.file_names[one]) for table in (first, second)]
        return storage.read_bytes(paths[0]) == storage.read_bytes(paths[1])
    except (OSError, ValueError):
        return False


def _warning(kind: str, record: str, predicate: str) -> Problem:
    return Problem("warning", kind, record, f"{record} {predicate}")


def _unreadable(error: InputError) -> Problem:
    return Problem("error", "unreadable", "", str(error))
