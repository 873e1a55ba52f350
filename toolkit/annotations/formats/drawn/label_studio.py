"""Read Label Studio's JSON and JSON-MIN exports: a list of tasks, with regions in percent of each image."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit

import numpy as np

from toolkit.annotations import rle
from toolkit.annotations.formats.common.building import file_splits, find_images, reporter_for
from toolkit.annotations.formats.common.folders import IMAGE_ENDINGS
from toolkit.annotations.formats.common.samples import files_like
from toolkit.annotations.formats.drawn.objects import NO_LABEL, POINTS_OPTION, Drawn, Vocabulary, drawn_layout
from toolkit.annotations.formats.drawn.reading import add_shape, reading
from toolkit.annotations.formats.drawn.shapes import (
    Drawing,
    Shape,
    blank_mask,
    box_around,
    ellipse,
    numbers,
    points_of,
    size_of,
    turned,
)
from toolkit.annotations.formats.interface import Claim, Format, Layout
from toolkit.annotations.formats.source import Source
from toolkit.annotations.problems import Problem, Reporter
from toolkit.io import storage

_START = (
    rb'\[\s*\{(?=.*"(original_width|lead_time|completed_by|file_upload|from_name)"\s*:'
    rb'|.*"format"\s*:\s*"rle"|.*"image"\s*:\s*".*"points"\s*:\s*\[\s*\['
    rb'|.*"data"\s*:\s*\{.*"(annotations|completions)"\s*:)'
)
_GEOMETRY = ("x", "y", "width", "height", "radiusX", "radiusY", "rotation", "points", "rle")

Fields = dict[str, Any]


class LabelStudio(Format):
    title = "Label Studio"
    file_kind = "JSON"
    refines = ("coco",)
    options = POINTS_OPTION | {
        "annotator": "whose annotation counts where a task has several: a user's id, or 'latest'.",
        "image": "the field of a task that holds its image.",
    }

    def recognise(self, source: Source) -> Claim | None:
        return Claim(files) if (files := files_like(source, ".json", _START)) else None

    def layout(self, source: Source, files: Sequence[str]) -> Layout:
        splits = {split: partial(_read, source, file, split) for split, file in file_splits(files).items()}
        return drawn_layout(source, splits, Vocabulary())


class _Annotation(NamedTuple):
    """One person's work on a task. A region is a result's value, with its image's size and its ids."""

    regions: list[Fields]
    annotator: str
    time: str
    is_ground_truth: bool


def _read(source: Source, file: str, split: str, problems: list[Problem] | None) -> Drawn:
    reporter = reporter_for(source, source.locate(file), problems)
    tasks: list[Any] = []
    with reading(reporter, "", "unreadable"):
        tasks = json.loads(storage.read_bytes(source.locate(file)))
    # JSON-MIN repeats a task for each of its annotations.
    work: dict[str, list[_Annotation]] = defaultdict(list)
    for position, task in enumerate(tasks):
        with reading(reporter, f"task at index {position}", "bad-label"):
            is_full = isinstance(task.get("data"), dict)
            url = _image_url(task["data"] if is_full else task, source.options)
            work[url] += _full(task) if is_full else _minimal(task)
    drawings = []
    for name, annotations in zip(_image_names([*work]), work.values(), strict=True):
        if chosen := _choose(name, annotations, source.options.get("annotator"), reporter):
            drawings.append(_drawing(name, chosen.regions, reporter))
    names = [drawing.name for drawing in drawings]
    files = find_images(source, file, split, names)
    # An upload gets a prefix, which the user's own copy lacks.
    originals = [re.sub(r"^[0-9a-f]{8}-", "", name) for name in names]
    if originals != names and len({*originals}) == len(names):
        own = find_images(source, file, split, originals)
        if own.image_root and storage.is_file(storage.join(own.image_root, own.images[0])):
            files = own
    return Drawn(drawings, files, reporter)


def _image_url(data: Fields, options: Mapping[str, str]) -> str:
    if "image" in options or isinstance(data.get("image"), str):
        return str(data[options.get("image", "image")])
    keys = [k for k, v in data.items() if isinstance(v, str) and _path(v).lower().endswith(IMAGE_ENDINGS)]
    if len(keys) != 1:
        raise ValueError(f"it names {len(keys)} images. Choose the field of one with --option image=FIELD")
    return str(data[keys[0]])


def _path(url: str) -> str:
    """The file in an address such as "/data/local-files/?d=cats/a.jpg" or "s3://bucket/a.jpg"."""
    if "://" not in url and not url.startswith("/data/"):
        return url
    parts = urlsplit(url)
    return parse_qs(parts.query).get("d", [unquote(parts.path)])[0].lstrip("/")


def _image_names(urls: list[str]) -> list[str]:
    """The names of the files, with their folders only if those are needed to tell them apart."""
    paths = [_path(url).replace("\\", "/") for url in urls]
    names = [path.rpartition("/")[2] for path in paths]
    return names if len({*names}) == len(names) else paths


def _full(task: Fields) -> Iterator[_Annotation]:
    for each in task.get("annotations") or task.get("completions") or ():
        if each.get("was_cancelled") or each.get("skipped"):
            continue
        regions = [result | result["value"] for result in each["result"] if "value" in result]
        yield _annotation(each, regions, each.get("completed_by"))


def _minimal(task: Fields) -> Iterator[_Annotation]:
    lists = (value for value in task.values() if isinstance(value, list))
    regions = [
        item for items in lists for item in items if isinstance(item, dict) and "original_width" in item
    ]
    if regions or task.get("annotation_id") is not None:
        yield _annotation(task, regions, task.get("annotator"))


def _annotation(fields: Fields, regions: list[Fields], user: Any) -> _Annotation:
    annotator = str(user.get("id") if isinstance(user, dict) else user)
    time = str(fields.get("updated_at") or fields.get("created_at") or "")
    return _Annotation(regions, annotator, time, bool(fields.get("ground_truth")))


def _choose(
    name: str, found: list[_Annotation], wanted: str | None, reporter: Reporter
) -> _Annotation | None:
    """The one annotation of an image that counts. Without any, nobody has said that the image is empty."""
    if wanted not in (None, "latest"):
        found = [each for each in found if each.annotator == wanted]
    else:
        found = [each for each in found if each.is_ground_truth] or found
    if not found:
        note = "tasks that were skipped or not annotated were left out"
        reporter.repaired("not-annotated", note, 1, [name], "has no annotation, and is left out.")
    elif wanted is None and any(each.regions != found[0].regions for each in found):
        users = ", ".join(sorted({each.annotator for each in found}))
        predicate = (
            f"has {len(found)} annotations, by the users {users}. Mark one as ground truth, "
            "or choose with --option annotator=ID or annotator=latest."
        )
        reporter.error("bad-label", name, predicate)
    return max(reversed(found), key=lambda each: each.time, default=None)


def _drawing(name: str, results: list[Fields], reporter: Reporter) -> Drawing:
    drawing = Drawing(name)
    # A region's outline, its labels and its choices may be separate results, which repeat its geometry.
    regions: dict[str, Fields] = {}
    for number, result in enumerate(results):
        if "original_width" in result or any(key in result for key in _GEOMETRY):
            key = str(result.get("id") or [result.get(key) for key in _GEOMETRY])
            if "id" not in result and _labels(result) and _labels(regions.get(key, {})):
                key = str(number)
            regions[key] = regions.get(key, {}) | result
        elif "choices" in result:
            drawing.extras.setdefault("choices", {})[result.get("from_name", "")] = result["choices"]
    for number, region in enumerate(regions.values(), 1):
        with reading(reporter, record := f"{name} region {number}"):
            size = size_of(region["original_height"], region["original_width"])
            if not all(size) or drawing.size not in ((0, 0), size) or region.get("item_index"):
                raise ValueError("it is on another image than the task's first, or on one of no size")
            drawing.size = size
            add_shape(drawing, _shape(record, region, size), region.get("type", "region"), reporter)
    return drawing


def _labels(region: Fields) -> list[str]:
    return [str(label) for key, labels in region.items() if key.endswith("labels") for label in labels]


def _shape(record: str, region: Fields, size: tuple[int, int]) -> Shape:
    labels, scale = _labels(region), np.array(size[::-1]) / 100
    shape = Shape(record, labels[0] if labels else NO_LABEL, region.get("id"))
    shape.extras = {key: region[key] for key in ("choices", "text", "meta") if region.get(key)}
    if labels[1:]:
        shape.extras["labels"] = labels

    def pixels(across: str, down: str) -> np.ndarray:
        return numbers(region[across], region[down]) * scale

    (clockwise,) = numbers(region.get("rotation") or 0)
    if "rle" in region:
        shape.mask = rle.encode(_brush(bytes(region["rle"]), size))
    elif "points" in region:
        shape.polygon = points_of(region["points"]) * scale
    elif "radiusX" in region:
        shape.polygon = ellipse(pixels("x", "y"), pixels("radiusX", "radiusY"), clockwise)
    elif "height" in region or "rectanglelabels" in region:
        # A rectangle turns about its first corner.
        half = pixels("width", "height") / 2
        centre = pixels("x", "y") + turned(half, clockwise)
        shape.box = box_around(np.array([centre - half, centre + half]), clockwise)
    elif "x" in region:
        x, y = pixels("x", "y")
        shape.points, shape.group = {shape.label: (x, y, 2)}, region.get("parentID")
    return shape


def _brush(packed: bytes, size: tuple[int, int]) -> np.ndarray:
    """The pixels that a brush has touched.

    The bits describe RGBA values, row by row. A header has their count (32 bits), their width (5) and four
    widths for the lengths of runs (4 each). A run has a flag for one repeated value (1), the choice of width
    (2), its length, and its value or values. Widths and lengths are stored less one.
    """
    mask = blank_mask(size)
    bits, position = f"{int.from_bytes(packed, 'big'):0{len(packed) * 8}b}", 0

    def take(count: int) -> int:
        nonlocal position
        if (position := position + count) > len(bits):
            raise ValueError("its brush data ends early")
        return int(bits[position - count : position], 2)

    total, value_bits = take(32), take(5) + 1
    length_bits = [take(4) + 1 for _ in range(4)]
    if total != 4 * mask.size:
        raise ValueError("its brush data is not the size of its image")
    alpha, start = mask.reshape(-1), 0
    while start < total:
        is_repeated = take(1)
        stop = start + take(length_bits[take(2)]) + 1
        if is_repeated:
            alpha[start // 4 : stop // 4] = take(value_bits) > 0
        else:
            values = [take(value_bits) for _ in range(start, stop)]
            alpha[start // 4 : stop // 4] = values[3 - start % 4 :: 4]
        start = stop
    return mask
