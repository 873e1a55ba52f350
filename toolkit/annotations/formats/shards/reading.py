"""From samples to a table. A sample has an image's size and its `objects`, as Hugging Face lays them out."""

import json
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from toolkit.annotations.formats.coco.reader import read_coco
from toolkit.annotations.formats.drawn.reading import reading
from toolkit.annotations.formats.interface import Layout
from toolkit.annotations.formats.source import Source
from toolkit.annotations.problems import Problem, Reporter
from toolkit.annotations.sizes import fill_image_sizes
from toolkit.annotations.table import AnnotationTable
from toolkit.io.headers import read_sizes
from toolkit.utils.errors import InputError

FORMAT_VERSION = 1
OPTIONS = {"boxes": "xywh for a corner and a size, or xyxy for two corners."}
OBJECT_LISTS = ("objects", "annotations")
CLASS_KEYS = ("category", "category_id", "categories", "label", "labels")
SAMPLE_KEYS = (*OBJECT_LISTS, "image_id", "width", "height", "bbox_format", "toolkit_version")

_AS_IN_COCO = ("id", "area", "iscrowd", "ignore", "segmentation", "keypoints")
# It takes this many boxes, and this share of all, to rule out a form.
_LEAST_COUNT, _LEAST_SHARE = 3, 0.1

Samples = Callable[[str], Iterable[tuple[str, Mapping[str, Any]]]]
"""The name of each image within a shard, and its sample."""


def sample_layout(
    source: Source, splits: Mapping[str, list[str]], samples: Samples, classes: Sequence[str] | None
) -> Layout:
    """Without `classes`, each is called as the samples call it, be that a number."""
    boxes = source.choice("boxes", "xywh", "xyxy")
    readers = {
        name: partial(_read, source, shards, samples, classes, boxes) for name, shards in splits.items()
    }
    return Layout(readers, finds_classes=classes is None)


def _read(
    source: Source,
    shards: list[str],
    samples: Samples,
    classes: Sequence[str] | None,
    boxes: str | None,
    fields: Collection[str],
    problems: list[Problem] | None,
) -> AnnotationTable:
    root = source.images or (shards[0] if len(shards) == 1 else source.root)
    reporter = Reporter(source.path, problems, "")
    numbers = {name: number for number, name in enumerate(classes or ())}
    images: list[dict[str, Any]] = []
    objects: list[dict[str, Any]] = []
    declared = set()
    for shard in shards:
        # A folder of images that is named may hold the shards, or else loose files.
        prefix = f"{shard}/"[len(root.rstrip("/")) + 1 :] if shard.startswith(f"{root.rstrip('/')}/") else ""
        for name, sample in samples(shard):
            with reading(reporter, prefix + name, "bad-label"):
                if sample.get("toolkit_version", FORMAT_VERSION) > FORMAT_VERSION:
                    raise InputError(f"{shard} was written by a later release. Upgrade toolkit.")
                found = [_object(each, len(images), classes, numbers) for each in _objects(sample)]
                size = {side: int(sample.get(side) or 0) for side in ("height", "width")}
                declared.add(sample.get("bbox_format"))
                images.append({"id": sample.get("image_id"), "file_name": prefix + name, **size})
                objects += found
    if boxes is None:
        boxes = str(*declared) if declared in ({"xywh"}, {"xyxy"}) else None
    if boxes is None and declared - {None}:
        raise _unknown_form(source.path, f"the samples state the forms {sorted(map(str, declared))}")
    boxes = boxes or _proved_form(source.path, images, objects, root)
    for records in (images, objects):
        _number_unless_distinct(records)
    for each in objects:
        each["image_id"] = images[each["image_id"]]["id"]
    categories = [{"id": number, "name": name} for number, name in enumerate(classes or numbers)]
    coco = {"images": images, "categories": categories, "annotations": objects}
    table = read_coco(coco, image_root=root, fields=fields, name=source.path, problems=problems, boxes=boxes)
    return fill_image_sizes(table)


def _objects(sample: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """They are a list of objects, or a list for each of their fields."""
    listed = sample[next((key for key in OBJECT_LISTS if key in sample), OBJECT_LISTS[0])] or []
    if not isinstance(listed, Mapping):
        return listed
    columns = {key: values for key, values in listed.items() if isinstance(values, list)}
    if len({*map(len, columns.values())}) > 1:
        raise ValueError("the lists of its objects differ in length")
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _object(
    found: Mapping[str, Any], image: int, classes: Sequence[str] | None, numbers: dict[str, int]
) -> dict[str, Any]:
    label = found[next((key for key in CLASS_KEYS if key in found), CLASS_KEYS[0])]
    if not isinstance(label, str | int):
        raise ValueError(f"{label!r} is no class")
    if classes is None:
        label = numbers.setdefault(str(label), len(numbers))
    elif isinstance(label, str):
        if label not in numbers:
            raise ValueError(f"the class {label!r} is not in the list of classes")
        label = numbers[label]
    record = {key: found[key] for key in _AS_IN_COCO if found.get(key) is not None}
    if found.get("rle"):
        record["segmentation"] = json.loads(found["rle"])
    if len(box := [*map(float, found["bbox"])]) not in (4, 5):
        raise ValueError(f"a box has {len(box)} numbers")
    return record | {"bbox": box, "image_id": image, "category_id": label}


def _number_unless_distinct(records: list[dict[str, Any]]) -> None:
    ids = {key for record in records if isinstance(key := record.get("id"), int | str)}
    if len(ids) < len(records):
        for number, record in enumerate(records, 1):
            record["id"] = number


def _proved_form(path: str, images: list[dict[str, Any]], objects: list[dict[str, Any]], root: str) -> str:
    """The one form in which the boxes lie in their images, or else have their recorded areas."""
    if not objects:
        return "xywh"
    sizes = np.array([(image["height"], image["width"]) for image in images])
    unknown = np.flatnonzero(~sizes.all(axis=1))
    sizes[unknown] = read_sizes([images[row]["file_name"] for row in unknown], root)
    border = np.where(sizes > 0, 1.05 * sizes, np.inf)[[each["image_id"] for each in objects], ::-1]
    start, last = np.hsplit(np.array([each["bbox"][:4] for each in objects]), 2)
    areas = np.array([area if isinstance(area := each.get("area"), int | float) else 0 for each in objects])
    sides = {"xywh": last, "xyxy": last - start}
    impossible = {form: ((side < 0) | (start + side > border)).any(axis=1) for form, side in sides.items()}
    other_area = {form: ~np.isclose(side.prod(axis=1), areas, rtol=0.02) for form, side in sides.items()}
    for misfits in (impossible, other_area):
        for form, rival in (("xywh", "xyxy"), ("xyxy", "xywh")):
            against = max(_LEAST_COUNT, _LEAST_SHARE * len(objects))
            if (misfits[form] | impossible[form]).mean() < 0.02 and misfits[rival].sum() >= against:
                return form
    raise _unknown_form(path, "the boxes do not show whether they are x, y, width, height or x1, y1, x2, y2")


def _unknown_form(path: str, cause: str) -> InputError:
    return InputError(
        f"{path}: {cause}. Say what they are with --option boxes=xywh or boxes=xyxy "
        '(options={"boxes": "xywh"} in Python).'
    )
