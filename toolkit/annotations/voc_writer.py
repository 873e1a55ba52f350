"""Write annotation tables in the layout of Pascal VOC."""

import json
import re
from collections.abc import Mapping
from functools import lru_cache
from html import escape
from typing import Any

import numpy as np

from toolkit.annotations.columns import Extras
from toolkit.annotations.label_files import stem_of
from toolkit.annotations.table import AnnotationTable
from toolkit.annotations.writing import Output, format_rows, one_line

_TAG = re.compile(r"[A-Za-z_][\w.-]*", re.ASCII)
_OWN_TAGS = {"name", "bndbox", "difficult", "filename", "size", "object"}
_MAX_DEPTH = 32
_FILE = (
    "<annotation>\n\t<filename>{}</filename>\n{}"
    "\t<size>\n\t\t<width>{}</width>\n\t\t<height>{}</height>\n\t\t<depth>3</depth>\n\t</size>\n"
    "{}</annotation>\n"
)


def write_voc(tables: Mapping[str, AnnotationTable], output: Output) -> None:
    """Write Annotations, JPEGImages, ImageSets/Main and classes.txt. The tables share their categories."""
    classes = [one_line(name) for name in next(iter(tables.values())).categories.names]
    output.write("classes.txt", "".join(f"{name}\n" for name in classes))
    output.lose(
        "classes share a name with another, and VOC cannot tell them apart", len(classes) - len(set(classes))
    )
    taken: set[str] = set()
    for split, table in tables.items():
        names = output.file_names(table, taken)
        output.copy_images(table, names, "JPEGImages")
        output.write(f"ImageSets/Main/{split}.txt", "".join(f"{stem_of(name)}\n" for name in names))
        objects = _objects(table, [escape(name, quote=False) for name in classes], output)
        images, by_image = table.images, table.by_image
        rows, bounds = by_image.values.tolist(), by_image.offsets.tolist()
        others = _extra_elements(images.extras, len(images), "\t", output)
        heights, widths = images.heights.tolist(), images.widths.tolist()
        for image, name in enumerate(names):
            own = "".join([objects[row] for row in rows[bounds[image] : bounds[image + 1]]])
            base = escape(name.rpartition("/")[2], quote=False)
            text = _FILE.format(base, others[image], widths[image], heights[image], own)
            output.write(f"Annotations/{stem_of(name)}.xml", text)
        _count_losses(table, output)


def _objects(table: AnnotationTable, classes: list[str], output: Output) -> list[str]:
    annotations = table.annotations
    low = annotations.boxes[:, :2]
    corners = np.hstack([low + 1, low + annotations.boxes[:, 2:]]).round(8)
    difficult = (
        annotations.iscrowd if annotations.ignore is None else annotations.iscrowd | annotations.ignore
    )
    return [
        f"\t<object>\n\t\t<name>{classes[category]}</name>\n{others}\t\t<difficult>{hard}</difficult>\n"
        f"\t\t<bndbox>\n\t\t\t<xmin>{xmin}</xmin>\n\t\t\t<ymin>{ymin}</ymin>\n"
        f"\t\t\t<xmax>{xmax}</xmax>\n\t\t\t<ymax>{ymax}</ymax>\n\t\t</bndbox>\n\t</object>\n"
        for category, others, hard, (xmin, ymin, xmax, ymax) in zip(
            annotations.category.tolist(),
            _extra_elements(annotations.extras, len(annotations), "\t\t", output),
            difficult.view(np.uint8).tolist(),
            map(str.split, format_rows(corners, " ")),
            strict=True,
        )
    ]


def _extra_elements(extras: Extras | None, count: int, indent: str, output: Output) -> list[str]:
    """The extra fields of each row, as XML."""
    if extras is None:
        return [""] * count

    @lru_cache(4096)
    def convert(members: str) -> tuple[str, int]:
        fields = json.loads(f"{{{members}}}")
        elements = ["" if key in _OWN_TAGS else _element(key, value, indent) for key, value in fields.items()]
        return "".join(elements), elements.count("")

    converted = [*map(convert, extras.text)]
    output.lose("extra fields that XML cannot hold were left out", sum(lost for _, lost in converted))
    return [text for text, _ in converted]


def _element(tag: str, value: Any, indent: str) -> str:
    if not _TAG.fullmatch(tag) or value is None or len(indent) > _MAX_DEPTH:
        return ""
    if isinstance(value, list):
        return "".join(_element(tag, item, indent) for item in value if not isinstance(item, list))
    if isinstance(value, dict):
        inner = "".join(_element(key, item, f"{indent}\t") for key, item in value.items())
        return f"{indent}<{tag}>\n{inner}{indent}</{tag}>\n"
    text = value and escape(one_line(value), quote=False) if isinstance(value, str) else value + 0
    return f"{indent}<{tag}>{text}</{tag}>\n"


def _count_losses(table: AnnotationTable, output: Output) -> None:
    annotations = table.annotations
    output.lose("masks were left out", annotations.has_mask.sum())
    output.lose("crowds were marked difficult instead", annotations.iscrowd.sum())
    if annotations.keypoints is not None:
        output.lose("objects lost their keypoints", np.count_nonzero(annotations.keypoints.lengths))
    if annotations.rotated is not None:
        output.lose("rotated boxes became the upright boxes around them", len(annotations))
