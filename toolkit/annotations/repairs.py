"""Repairs of geometry that hold for ground truth in every format."""

import json
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from toolkit.annotations import geometry
from toolkit.annotations.columns import Extras, Strings
from toolkit.annotations.problems import Problem, Reporter
from toolkit.annotations.table import Annotations, AnnotationTable

MADE_UPRIGHT = "rotated boxes became the upright boxes around them (--task obb keeps them)"

TURNED = "boxes were turned by their rotation attribute"
"""The note of a table whose rotated boxes were written as upright ones with an attribute."""


def repair_geometry(table: AnnotationTable, problems: list[Problem] | None) -> AnnotationTable:
    """`table` with positive sides: a box that was drawn from right to left covers what it did on screen."""
    annotations = table.annotations
    boxes, rotated = annotations.boxes, annotations.rotated
    sides = boxes[:, 2:] if rotated is None else rotated[:, 2:4]
    if not len(rows := np.flatnonzero((sides[:, 0] < 0) | (sides[:, 1] < 0))):
        return table
    boxes, areas = boxes.copy(), np.abs(annotations.areas)
    if rotated is None:
        boxes[rows] = np.hstack([boxes[rows, :2] + sides[rows].clip(max=0), abs(sides[rows])])
    else:
        rotated = np.column_stack([rotated[:, :2], abs(sides), rotated[:, 4]])
        boxes[rows] = geometry.upright_bounds(rotated[rows])
    reporter = Reporter(table.source, problems)
    note, predicate = "boxes with a negative side were put right", "has a negative side, which is put right."
    reporter.repaired("negative-side", note, len(rows), map(object_namer(table), rows.tolist()), predicate)
    annotations = replace(annotations, boxes=boxes, areas=areas, rotated=rotated)
    return replace(table, annotations=annotations, notes=Counter(table.notes) + reporter.notes)


def object_namer(table: AnnotationTable, *, by_id: bool = False) -> Callable[[int], str]:
    """What messages call the annotation in a row: its id, or its place in its image."""
    annotations, images = table.annotations, table.images

    def name(row: int) -> str:
        image = annotations.image[row]
        if by_id and annotations.ids is not None:
            return f"annotation {annotations.ids[row]} (image {images.ids[image]})"
        place = np.searchsorted(table.by_image[image], row) + 1
        return f"object {place} of {images.file_names[image] or f'image {images.ids[image]}'}"

    return name


def turn_boxes(annotations: Annotations, clockwise: np.ndarray, reporter: Reporter) -> Annotations:
    """Turn boxes about their centres by (N,) degrees, as CVAT's attribute `rotation` says. NaN is none.

    `rotated` is set unless all boxes stay upright. The attribute is taken out of the extras of each row that
    has a number, so that a file written from them is not turned again.
    """
    if np.isnan(clockwise).all():
        return annotations
    if annotations.extras is not None:
        strip, stated = cache(_without_rotation), (~np.isnan(clockwise)).tolist()
        texts = (
            strip(text) if has else text for text, has in zip(annotations.extras.text, stated, strict=True)
        )
        annotations = replace(annotations, extras=Extras(Strings.from_rows(texts)))
    degrees = (180 - np.nan_to_num(clockwise)) % 360 - 180
    if not len(rows := np.flatnonzero(degrees)):
        return annotations
    reporter.repaired("rotation", TURNED, len(rows))
    boxes, rotated = annotations.boxes.copy(), annotations.rotated
    stay_upright = rotated is None and not (degrees % 90).any()
    rotated = geometry.as_rotated_boxes(boxes) if rotated is None else rotated.copy()
    rotated[rows, 4] = degrees[rows]
    boxes[rows] = geometry.upright_bounds(rotated[rows])
    return replace(annotations, boxes=boxes, rotated=None if stay_upright else rotated)


def upright(table: AnnotationTable) -> AnnotationTable:
    """`table` with only the upright boxes around its rotated ones."""
    return replace(table, annotations=replace(table.annotations, rotated=None))


def stray_polygons(annotations: Annotations) -> np.ndarray:
    """The rows whose polygons reach well outside their box. Three vertices of each are looked at."""
    if (polygons := annotations.polygons) is None:
        return np.empty(0, np.int64)
    rows = np.flatnonzero(np.diff(polygons.offsets))
    starts, ends = (polygons.parts.offsets[polygons.offsets[rows + step]] // 2 for step in (0, 1))
    vertices, is_stray = starts + (ends - starts) * np.arange(3)[:, None] // 3, np.zeros(len(rows), bool)
    for axis in (0, 1):
        corner, side = annotations.boxes[rows, axis], annotations.boxes[rows, axis + 2]
        distances = abs(polygons.parts.values[2 * vertices + axis] - corner - side / 2)
        is_stray |= (distances > 0.75 * side + 5).any(axis=0)
    return rows[is_stray]


def describe_only_crowds(table: AnnotationTable) -> str | None:
    """A warning if all objects are crowds, or all of a class, as where a tool marks every RLE so."""
    annotations = table.annotations
    is_crowd = annotations.iscrowd & ~annotations.is_ignored_region
    if not is_crowd.any():
        return None
    subject = "every object"
    if not annotations.iscrowd.all():
        crowds, others = (
            np.bincount(annotations.category[rows], minlength=len(table.categories))
            for rows in (is_crowd, ~annotations.iscrowd)
        )
        if not len(classes := np.flatnonzero((crowds > 2) & (others == 0))):
            return None
        names = ", ".join(repr(table.categories.names[row]) for row in classes[:5])
        subject += f" of {names}{' and other classes' if len(classes) > 5 else ''}"
    return (
        f"{subject} is a crowd (iscrowd 1), which is neither trained on nor scored. If they are ordinary "
        "objects, as CVAT's brush masks are, read them with --option crowds=objects, which is "
        'options={"crowds": "objects"} for read_dataset and register_dataset.'
    )


def _without_rotation(members: str) -> str:
    fields = json.loads(f"{{{members}}}")
    attributes = fields.get("attributes")
    if not isinstance(attributes, dict):
        return members
    attributes.pop("rotation", None)
    # In XML each is an <attribute> with a <name> and a <value>.
    listed = attributes.pop("attribute", [])
    listed = listed if isinstance(listed, list) else [listed]
    if others := [each for each in listed if not isinstance(each, dict) or each.get("name") != "rotation"]:
        attributes["attribute"] = others
    if not attributes:
        del fields["attributes"]
    return json.dumps(fields)[1:-1]
