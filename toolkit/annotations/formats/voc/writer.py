"""Write annotation tables in the layout of Pascal VOC."""

import json
import re
from collections.abc import Mapping
from functools import lru_cache
from html import escape
from itertools import pairwise
from typing import Any

import numpy as np

from toolkit.annotations.columns import Extras
from toolkit.annotations.formats.common.label_files import stem_of
from toolkit.annotations.formats.common.writing import Output, format_rows, one_line
from toolkit.annotations.table import AnnotationTable

_TAG = re.compile(r"[A-Za-z_][\w.-]*", re.ASCII)
_OWN_TAGS = {"name", "bndbox", "difficult", "filename", "size", "object"}
_MAX_DEPTH = 32
_SIZE = "\t<size>\n\t\t<width>{}</width>\n\t\t<height>{}</height>\n\t\t<depth>3</depth>\n\t</size>\n"


def write_voc(tables: Mapping[str, AnnotationTable], output: Output) -> None:
    """Write Annotations, JPEGImages, ImageSets/Main and classes.txt. The tables share their categories."""
    classes = [one_line(name) for name in next(iter(tables.values())).categories.names]
    output.write("classes.txt", "".join(f"{name}\n" for name in classes))
    output.lose(
        "classes share a name with another, and VOC cannot tell them apart", len(classes) - len(set(classes))
    )
    taken: set[str] = set()
    # Splits may share an image, as "trainval" does with "train".
    stem_for: dict[tuple[str | None, str, str], str] = {}
    for split, table in tables.items():
        bodies = _bodies(table, [escape(name, quote=False) for name in classes], output)
        keys = [(table.image_root, *pair) for pair in zip(table.images.file_names, bodies, strict=True)]
        stems = [stem_for.get(key, "") for key in keys]
        rows = np.flatnonzero([not stem for stem in stems])
        fresh = table if len(rows) == len(stems) else table.take_images(rows)
        names = output.file_names(fresh, taken)
        output.copy_images(fresh, names, "JPEGImages")
        for row, name in zip(rows.tolist(), names, strict=True):
            stems[row] = stem_for[keys[row]] = stem_of(name)
            base = escape(name.rpartition("/")[2], quote=False)
            text = f"<annotation>\n\t<filename>{base}</filename>\n{bodies[row]}</annotation>\n"
            output.write(f"Annotations/{stems[row]}.xml", text)
        output.write(f"ImageSets/Main/{split}.txt", "".join(f"{stem}\n" for stem in stems))
        _count_losses(fresh, output)


def _bodies(table: AnnotationTable, classes: list[str], output: Output) -> list[str]:
    """What each image's file holds after its name."""
    objects, images = _objects(table, classes, output), table.images
    rows = table.by_image.values.tolist()
    return [
        others + _SIZE.format(width, height) + "".join([objects[row] for row in rows[start:end]])
        for others, width, height, (start, end) in zip(
            _extra_elements(images.extras, len(images), "\t", output),
            images.widths.tolist(),
            images.heights.tolist(),
            pairwise(table.by_image.offsets.tolist()),
            strict=True,
        )
    ]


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
