"""From a table to samples, in shards of a limited size."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import IO, Any, NamedTuple

from toolkit.annotations.formats.common.writing import Output
from toolkit.annotations.formats.shards.document import FORMAT_VERSION
from toolkit.annotations.repairs import MADE_UPRIGHT, upright
from toolkit.annotations.table import Annotations, AnnotationTable
from toolkit.io import storage

SHARD_BYTES = 256 << 20


class Sample(NamedTuple):
    name: str
    image: bytes | None
    fields: dict[str, Any]


def write_shards(
    table: AnnotationTable,
    names: Sequence[str],
    output: Output,
    pattern: str,
    write: Callable[[Iterator[Sample], IO[bytes]], None],
) -> None:
    """Write the files that `pattern` names when its "*" is as in "00001-of-00003"."""
    samples = _samples(table, names, output)
    parts: list[str] = []
    for first in samples:
        parts.append(pattern.replace("*", str(len(parts))))
        with output.open(parts[-1]) as file:
            write(_one_shard(chain([first], samples)), file)
    for number, part in enumerate(parts):
        name = pattern.replace("*", f"{number:05d}-of-{len(parts):05d}")
        os.rename(os.path.join(output.root, part), os.path.join(output.root, name))
    output.lose("splits without images were left out", int(not parts))


def _one_shard(samples: Iterator[Sample]) -> Iterator[Sample]:
    size = 0
    for sample in samples:
        yield sample
        if (size := size + len(sample.image or b"")) >= SHARD_BYTES:
            return


def _samples(table: AnnotationTable, names: Sequence[str], output: Output) -> Iterator[Sample]:
    if table.annotations.rotated is not None and output.task not in (None, "obb"):
        output.lose(MADE_UPRIGHT, len(table.annotations))
        table = upright(table)
    images, objects, root = table.images, table.annotations, table.image_root or ""
    for what, extras in (("images", images.extras), ("objects", objects.extras)):
        output.lose(f"{what} lost their other fields", 0 if extras is None else sum(map(bool, extras)))
    output.lose(
        "classes lost the names of their keypoints", sum("keypoints" in e for e in table.categories.extras)
    )
    found = output.headers_to_copy(table)[:, 0]
    ids = range(1, len(images) + 1) if images.ids.dtype == object else images.ids.tolist()
    for row in range(len(images)):
        fields = {
            "image_id": ids[row],
            "width": int(images.widths[row]),
            "height": int(images.heights[row]),
            "objects": _columns(objects.take(table.by_image[row])),
            "bbox_format": "xywh",
            "toolkit_version": FORMAT_VERSION,
        }
        image = storage.read_bytes(storage.join(root, images.file_names[row])) if found[row] else None
        yield Sample(names[row], image, fields)


def _columns(objects: Annotations) -> dict[str, list[Any]]:
    """A list for each field. Every image of a table gets the same fields."""
    rows = range(len(objects))
    columns = {
        "bbox": (objects.boxes if objects.rotated is None else objects.rotated).tolist(),
        "category": objects.category.tolist(),
        "area": objects.areas.tolist(),
        "iscrowd": objects.iscrowd.tolist(),
    }
    if objects.ignore is not None:
        columns["ignore"] = objects.ignore.tolist()
    if objects.polygons is not None:
        columns["segmentation"] = [[part.tolist() for part in objects.polygons[row]] for row in rows]
    if objects.rles is not None:
        columns["rle"] = [json.dumps(mask) if (mask := objects.rles[row]) else "" for row in rows]
    if objects.keypoints is not None:
        columns["keypoints"] = [objects.keypoints[row].tolist() for row in rows]
    return columns
