"""Read LabelMe's JSON, which AnyLabeling writes too: a file of shapes for each image.

Images must be files, also where the JSON holds a copy. Among masks, a rectangle is a mask too.
"""

import base64
import io
import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from toolkit.annotations import geometry
from toolkit.annotations.formats.common.folders import find_class_list, nearby, read_lines
from toolkit.annotations.formats.common.label_files import LabelFiles, paired_splits
from toolkit.annotations.formats.common.samples import folders_like
from toolkit.annotations.formats.drawn.objects import POINTS_OPTION, Drawn, Vocabulary, drawn_layout
from toolkit.annotations.formats.drawn.reading import add_shape, documents, reading
from toolkit.annotations.formats.drawn.shapes import (
    Drawing,
    Shape,
    box_around,
    ellipse,
    pasted,
    points_of,
    size_of,
)
from toolkit.annotations.formats.interface import Claim, Format, Layout
from toolkit.annotations.formats.source import Source
from toolkit.annotations.problems import Problem
from toolkit.io import storage

_START = rb'\{.*"(shapes"\s*:\s*\[\s*(\].*"imagePath"|\{.*"(points|label)")|imageData"\s*:)'


class LabelMe(Format):
    title = "LabelMe"
    file_kind = "JSON"
    options = POINTS_OPTION

    def recognise(self, source: Source) -> Claim | None:
        return Claim(files) if (files := folders_like(source, ".json", _START)) else None

    def layout(self, source: Source, files: Sequence[str]) -> Layout:
        splits = {split: partial(_read, source, some) for split, some in paired_splits(source, files).items()}
        return drawn_layout(source, splits, Vocabulary(_listed_classes(source), boxes_are_masks=True))


def _listed_classes(source: Source) -> list[str]:
    paths = [os.path.join(folder, "labels.txt") for folder in nearby(source.root)]
    own = next((read_lines(path) for path in paths if storage.is_file(path)), None)
    listed = own or find_class_list(source.tree, nearby(source.root), by_name=True) or []
    return [name for name in listed if name != "_background_"]


def _read(source: Source, files: LabelFiles, problems: list[Problem] | None) -> Drawn:
    reporter = files.reporter(source.path, problems)
    drawings, stems, root = [], [], files.image_root or source.images or files.label_root
    for row, document in documents(files, "shapes", reporter):
        label = files.labels[row]
        with reading(reporter, label, "bad-label"):
            name = files.images[row] or _named_image(document, label, files.label_root, root)
            drawing = Drawing(name, size_of(document.get("imageHeight"), document.get("imageWidth")))
            if document.get("flags"):
                drawing.extras["flags"] = document["flags"]
            for number, fields in enumerate(document["shapes"], 1):
                with reading(reporter, record := f"{label} shape {number}"):
                    kind = fields.get("shape_type") or "polygon"
                    add_shape(drawing, _shape(record, kind, fields, drawing.size), kind, reporter)
            drawings.append(drawing)
            stems.append(files.stems[row])
    names = [drawing.name for drawing in drawings]
    has_images = files.image_root or any(storage.is_file(storage.join(root, name)) for name in names[:8])
    found = replace(files, stems=stems, images=names, image_root=root if has_images else source.images)
    return Drawn(drawings, found, reporter)


def _named_image(document: dict[str, Any], label: str, label_root: str, image_root: str) -> str:
    """The image of a file that has none of its own name. "imagePath" leads there from the file's folder."""
    stated = (document.get("imagePath") or os.path.basename(label)[:-4] + "jpg").replace("\\", "/")
    folder = os.path.dirname(label)
    name = os.path.normpath(os.path.join(folder, stated))
    if image_root == label_root and storage.is_file(storage.join(image_root, name)):
        return name
    return os.path.join(folder, os.path.basename(stated))


def _shape(record: str, kind: str, fields: dict[str, Any], size: tuple[int, int]) -> Shape:
    if not isinstance(fields["label"], str | int) or fields["label"] == "":
        raise ValueError("it has no label")
    group = fields.get("group_id")
    shape = Shape(record, str(fields["label"]).strip(), None if group is None else str(group))
    others = ("flags", "description", "difficult", "attributes")
    shape.extras = {key: fields[key] for key in others if fields.get(key)}
    if group is not None:
        shape.extras["group_id"] = group
    points = fields["points"]
    if kind == "polygon":
        shape.polygon = points_of(points)
    elif kind == "rectangle":
        shape.box = box_around(points_of(points, 2, 4))
    elif kind in ("oriented_rectangle", "rotation"):
        shape.box = geometry.enclosing_rotated_boxes(points_of(points, 4)[None])[0]
    elif kind == "circle":
        centre, rim = points_of(points, 2)
        shape.polygon = ellipse(centre, np.hypot(*(rim - centre)))
    elif kind == "point":
        x, y = points_of(points, 1)[0]
        shape.points = {shape.label: (x, y, 2)}
    elif kind == "mask":
        left, top = points_of(points, 2)[0]
        shape.mask = pasted(_patch(fields["mask"]), int(left), int(top), size)
    return shape


def _patch(encoded: str) -> np.ndarray:
    from PIL import Image  # It is slow to import, and few shapes are masks.

    try:
        with Image.open(io.BytesIO(base64.b64decode(encoded))) as image:
            return np.asarray(image.convert("L")) > 0
    except (OSError, Image.DecompressionBombError):
        raise ValueError("its mask is not a PNG in base64") from None
