"""Join shapes into objects, and build the table of a split's drawings.

A point is a keypoint of the object in its group, or else of the one box around it. A point in no box is left
out and counted, and a point in several is an error. In a dataset of nothing but points, those of an image or
group are one object if their names never repeat. Otherwise each point is an object.

Keypoints have the order that the project declares, or else that of their names. A tool's attributes become
the extra field "attributes".
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from toolkit.annotations import rle
from toolkit.annotations.columns import Extras
from toolkit.annotations.formats.coco.reader import read_coco
from toolkit.annotations.formats.common.building import EVERY_CLASS, layout_with_regions
from toolkit.annotations.formats.common.label_files import LabelFiles
from toolkit.annotations.formats.drawn.shapes import Drawing, Shape, box_around
from toolkit.annotations.formats.interface import Layout
from toolkit.annotations.formats.source import Source
from toolkit.annotations.problems import Problem, Reporter
from toolkit.annotations.table import AnnotationTable
from toolkit.io.headers import read_sizes

POINTS_OPTION = {"points": "'skip' leaves out points that are not grouped with an object."}
NO_LABEL = "object"


class Drawn(NamedTuple):
    """One split. `files` has the stem and the image of each drawing."""

    drawings: list[Drawing]
    files: LabelFiles
    reporter: Reporter


@dataclass(frozen=True)
class Vocabulary:
    """What a project declares.

    Attributes:
        classes, keypoints: in their order. Others follow, sorted.
        edges: the pairs of keypoints that are joined, by class.
        boxes_are_masks: whether a box among objects with masks stands for a mask that fills it.
    """

    classes: Sequence[str] = ()
    keypoints: Sequence[str] = ()
    edges: Mapping[str, Sequence[tuple[str, str]]] = field(default_factory=dict)
    boxes_are_masks: bool = False


def drawn_layout(
    source: Source, splits: Mapping[str, Callable[[list[Problem] | None], Drawn]], vocabulary: Vocabulary
) -> Layout:
    """The layout of `splits`, which share their classes and their keypoints."""
    place_points = not source.choice("points", "skip")

    @cache
    def keypoints_of(split: str) -> set[str]:
        return _keypoint_names(_objects(splits[split]([]), place_points))

    def read(split: str, fields: Collection[str], problems: list[Problem] | None) -> AnnotationTable:
        drawn = splits[split](problems)
        found = _objects(drawn, place_points and "keypoints" in fields)
        if names := _keypoint_names(found):
            names = names.union(*(keypoints_of(other) for other in splits if other != split))
        keypoints = [*dict.fromkeys([*vocabulary.keypoints, *sorted(names, key=_by_number)])] if names else []
        return _table(source.path, drawn, found, replace(vocabulary, keypoints=keypoints), fields)

    return layout_with_regions({split: partial(read, split) for split in splits}, vocabulary.classes)


def _by_number(name: str) -> list[str]:
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]


def _keypoint_names(images: list[list[list[Shape]]]) -> set[str]:
    return {name for objects in images for parts in objects for shape in parts for name in shape.points}


def _objects(drawn: Drawn, place_points: bool) -> list[list[list[Shape]]]:
    """The parts of each object of each image. The first part has the object's class."""
    if not all(shape.is_loose for drawing in drawn.drawings for shape in drawing.shapes):
        return [_join(drawing.shapes, place_points, drawn.reporter) for drawing in drawn.drawings]
    # With nothing but points, they are either the landmarks of an object, or each marks one.
    grouped = [_grouped(drawing.shapes, lambda shape: shape.group) for drawing in drawn.drawings]
    every = [parts for groups in grouped for parts in groups]
    if any(len(parts) > 1 for parts in every) and all(map(_are_distinct, every)):
        return [[[replace(parts[0], label=NO_LABEL), *parts[1:]] for parts in groups] for groups in grouped]
    return [[[shape] for shape in drawing.shapes] for drawing in drawn.drawings]


def _grouped(shapes: Sequence[Shape], key: Callable[[Shape], Any]) -> list[list[Shape]]:
    groups = defaultdict(list)
    for shape in shapes:
        groups[key(shape)].append(shape)
    return [*groups.values()]


def _are_distinct(parts: Sequence[Shape]) -> bool:
    names = [name for shape in parts for name in shape.points]
    return len({*names}) == len(names)


def _join(shapes: Sequence[Shape], place_points: bool, reporter: Reporter) -> list[list[Shape]]:
    """Shapes of one group and class are one object, unless that would give it two boxes or skeletons."""
    objects: list[list[Shape]] = []
    whole = [shape for shape in shapes if not shape.is_loose]
    for parts in _grouped(whole, lambda s: id(s) if s.group is None else (s.group, s.label)):
        is_one = sum(s.box is not None for s in parts) <= 1 and sum(s.is_skeleton for s in parts) <= 1
        objects += [parts] if is_one else [[shape] for shape in parts]
    for shape in shapes:
        if not shape.is_loose or (shape.group is None and not place_points):
            continue
        owners = [*_owners(shape, objects)]
        if len(owners) == 1 and _are_distinct([*owners[0], shape]):
            owners[0].append(shape)
        elif owners and place_points:
            reason = "could belong to several objects" if owners[1:] else "repeats a keypoint of its object"
            predicate = f"is a point that {reason}. Group it with its own, or pass --option points=skip."
            reporter.error("bad-point", shape.record, predicate)
        else:
            note, predicate = "points of no object were left out", "is a point of no object, and is left out."
            reporter.repaired("loose-point", note, 1, [shape.record], predicate)
    return objects


def _owners(shape: Shape, objects: list[list[Shape]]) -> Iterator[list[Shape]]:
    """The objects that points may belong to: those of their group, and of several the ones around them."""
    candidates = [parts for parts in objects if parts[0].label != EVERY_CLASS]
    group = [parts for parts in candidates if shape.group is not None and parts[0].group == shape.group]
    if len(group) == 1:
        yield group[0]
        return
    points = shape.outline()
    for parts in group or candidates:
        outline = _outline(parts)
        if (points >= outline.min(axis=0)).all() and (points <= outline.max(axis=0)).all():
            yield parts


def _outline(parts: list[Shape]) -> np.ndarray:
    """Points whose bounds are the object's: those of its box, else its masks, else its keypoints."""
    boxes = [shape for shape in parts if shape.box is not None]
    masks = [shape for shape in parts if not shape.points]
    return np.concatenate([shape.outline() for shape in boxes or masks or parts])


def _record(parts: list[Shape], size: Sequence[int], keypoints: Sequence[str], fill: bool) -> dict[str, Any]:
    """An object's geometry, as COCO states it."""
    outline = _outline(parts)
    box = next((shape.box for shape in parts if shape.box is not None), None)
    if box is not None and box[4]:
        record: dict[str, Any] = {"bbox": box}
    else:
        upright = box_around(outline)
        record = {"bbox": [*(upright[:2] - upright[2:4] / 2).round(10), *upright[2:4].round(10)]}
    polygons = [shape.polygon.ravel() for shape in parts if shape.polygon is not None]
    if masks := [shape.mask for shape in parts if shape.mask is not None]:
        record["segmentation"] = rle.merge(
            [*masks, rle.from_polygons(polygons, *size)] if polygons else masks
        )
    elif polygons or (fill and box is not None):
        record["segmentation"] = polygons or [outline.ravel()]
    if keypoints:
        points = {name: point for shape in parts for name, point in shape.points.items() if point[2]}
        record["keypoints"] = [value for name in keypoints for value in points.get(name, (0, 0, 0))]
    return record | {"iscrowd": int(any(shape.iscrowd for shape in parts))}


def _category(number: int, name: str, vocabulary: Vocabulary) -> dict[str, Any]:
    if not (keypoints := [*vocabulary.keypoints]):
        return {"id": number, "name": name}
    edges = [[keypoints.index(end) + 1 for end in edge] for edge in vocabulary.edges.get(name, ())]
    return {"id": number, "name": name, "keypoints": keypoints, "skeleton": edges}


def _table(
    name: str, drawn: Drawn, found: list[list[list[Shape]]], vocabulary: Vocabulary, fields: Collection[str]
) -> AnnotationTable:
    """COCO's reader checks and measures the objects, and puts them into columns."""
    drawings, files, reporter = drawn
    sizes = np.array([drawing.size for drawing in drawings], np.int32).reshape(-1, 2)
    if files.image_root is not None:
        unknown = np.flatnonzero(~sizes.all(axis=1))
        sizes[unknown] = read_sizes([files.images[row] for row in unknown.tolist()], files.image_root)
    objects = [(row, parts) for row, each in enumerate(found) for parts in each]
    classes = {label: n for n, label in enumerate(sorted({parts[0].label for _, parts in objects}))}
    fill = vocabulary.boxes_are_masks and any(
        shape.polygon is not None or shape.mask is not None for _, parts in objects for shape in parts
    )
    document = {
        "images": [{"id": n, "height": h, "width": w} for n, (h, w) in enumerate(sizes.tolist())],
        "categories": [_category(number, label, vocabulary) for label, number in classes.items()],
        "annotations": [
            {"id": parts[0].record, "image_id": row, "category_id": classes[parts[0].label]}
            | _record(parts, drawings[row].size, vocabulary.keypoints, fill)
            for row, parts in objects
        ],
    }
    # A tool's free-form attributes lie one level down, where they cannot be taken for COCO's own fields.
    for record, (_, parts) in zip(document["annotations"], objects, strict=True):
        if attributes := {key: value for shape in parts[::-1] for key, value in shape.extras.items()}:
            record["attributes"] = attributes
    table = read_coco(
        document, image_root=files.image_root, fields=fields, name=name, problems=reporter.problems
    )
    images = files.table_images(files.images, sizes)
    if "extras" in fields and any(drawing.extras for drawing in drawings):
        images = replace(images, extras=Extras.from_rows(drawing.extras for drawing in drawings))
    annotations = replace(table.annotations, ids=np.arange(1, len(table.annotations) + 1))
    return replace(table, images=images, annotations=annotations, notes=reporter.notes)
