"""Write an annotation table as COCO JSON."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import pairwise
from typing import IO

import numpy as np

from toolkit.annotations.columns import Extras
from toolkit.annotations.formats.coco.lists import first_rows
from toolkit.annotations.formats.common.writing import Output, format_rows
from toolkit.annotations.table import Annotations, AnnotationTable

_ROWS_AT_A_TIME = 20_000


def write_coco(table: AnnotationTable, file: IO[bytes]) -> None:
    """Write every column and extra field of `table`, with one record on each line.

    Masks are polygons or compressed RLEs, and a rotated box is a "bbox" of five numbers.
    """

    def write(text: str) -> None:
        file.write(text.encode("utf-8", "backslashreplace"))

    write(json.dumps({"info": {}, "licenses": []} | table.extras)[:-1])
    categories = table.categories
    image_ids, category_ids = _literals(table.images.ids), _literals(categories.ids)
    names = map(json.dumps, categories.names)
    category_rows = _objects(categories.extras, _members("id", category_ids), _members("name", names))
    write(
        f',\n"categories":[\n{category_rows}],\n"images":[\n{_images(table, image_ids)}],\n"annotations":[\n'
    )
    for start in range(0, count := len(table.annotations), _ROWS_AT_A_TIME):
        some = table.annotations.take(np.arange(start, min(start + _ROWS_AT_A_TIME, count)))
        write(",\n" * (start > 0) + _annotations(some, image_ids, category_ids))
    write("]}\n")


def with_distinct_ids(table: AnnotationTable, output: Output) -> AnnotationTable:
    """Of annotations that share an id, pycocotools sees only the last."""
    ids = table.annotations.ids
    if ids is None or (first_rows(ids) == np.arange(len(ids))).all():
        return table
    output.lose("annotations were numbered from 1, as some shared an id", len(ids))
    return replace(table, annotations=replace(table.annotations, ids=np.arange(1, len(ids) + 1)))


def _images(table: AnnotationTable, ids: list[str]) -> str:
    images = table.images
    sizes = zip(images.heights.tolist(), images.widths.tolist(), strict=True)
    columns = [
        _members("id", ids),
        _members("file_name", map(json.dumps, images.file_names)),
        [f'"height":{height},"width":{width}' if height and width else "" for height, width in sizes],
    ]
    for key, lists in {
        "neg_category_ids": images.negative,
        "not_exhaustive_category_ids": images.not_exhaustive,
    }.items():
        if lists is not None:
            listed = table.categories.ids[lists.values].tolist()
            columns.append(
                _members(key, (json.dumps(listed[a:b]) for a, b in pairwise(lists.offsets.tolist())))
            )
    return _objects(images.extras, *columns)


def _annotations(annotations: Annotations, image_ids: list[str], category_ids: list[str]) -> str:
    boxes = format_rows(annotations.boxes if annotations.rotated is None else annotations.rotated, ",")
    columns = [
        [
            f'"image_id":{image_ids[image]},"category_id":{category_ids[category]},"bbox":[{box}],'
            f'"area":{area},"iscrowd":{crowd}'
            for image, category, box, area, crowd in zip(
                annotations.image.tolist(),
                annotations.category.tolist(),
                boxes,
                format_rows(annotations.areas[:, None], ","),
                annotations.iscrowd.view(np.uint8).tolist(),
                strict=True,
            )
        ]
    ]
    if annotations.ids is not None:
        columns.insert(0, _members("id", _literals(annotations.ids)))
    if annotations.scores is not None:
        columns.append(_members("score", annotations.scores.tolist()))
    if annotations.ignore is not None:
        columns.append(_members("ignore", annotations.ignore.view(np.uint8).tolist()))
    if annotations.polygons is not None or annotations.rles is not None:
        columns.append(_members("segmentation", _masks(annotations)))
    if annotations.keypoints is not None and annotations.num_keypoints is not None:
        poses = zip(format_rows(annotations.keypoints, ","), annotations.num_keypoints.tolist(), strict=True)
        columns.append(
            [points and f'"keypoints":[{points}],"num_keypoints":{count}' for points, count in poses]
        )
    return _objects(annotations.extras, *columns)


def _masks(annotations: Annotations) -> list[str]:
    masks = ["[]"] * len(annotations)
    if (polygons := annotations.polygons) is not None:
        parts = format_rows(polygons.parts, ",")
        masks = [
            f"[[{'],['.join(parts[a:b])}]]" if b > a else "[]" for a, b in pairwise(polygons.offsets.tolist())
        ]
    if (rles := annotations.rles) is not None:
        for row in np.flatnonzero(rles.counts.data.lengths).tolist():
            masks[row] = json.dumps(rles[row])
    return masks


def _literals(ids: np.ndarray) -> list[str]:
    return [*map(json.dumps if ids.dtype == object else str, ids.tolist())]


def _members(key: str, values: Iterable[object]) -> list[str]:
    return [f'"{key}":{value}' for value in values]


def _objects(extras: Extras | None, *columns: list[str]) -> str:
    """A JSON object for each row, from the members that `columns` hold, some of which are empty."""
    # Extras come first, because the last of two members with one key is the one that counts.
    rows: Iterator[tuple[str, ...]] = zip(*([] if extras is None else [extras.text]), *columns, strict=True)
    return ",\n".join(["{" + ",".join(filter(None, row)) + "}" for row in rows])
