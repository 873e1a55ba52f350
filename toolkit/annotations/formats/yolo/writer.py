"""Write annotation tables in the layout of Ultralytics' YOLO.

Ultralytics takes the output as it is. So GIF, PPM and PGM images become PNG, and a folder "images" is taken
out of their names. Where labels lack their images, image_sizes.json beside them records the sizes.
"""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import yaml

from toolkit.annotations import geometry, rle
from toolkit.annotations.columns import Polygons, Ragged
from toolkit.annotations.formats.common.folders import split_kind, split_name
from toolkit.annotations.formats.common.label_files import stem_of
from toolkit.annotations.formats.common.writing import Output, format_rows
from toolkit.annotations.formats.yolo.clipping import clip_ring, leaves_image, rings_leaving
from toolkit.annotations.formats.yolo.files import SIZES_FILE
from toolkit.annotations.keypoints import KeypointLayout, common_flip_order, keypoint_layouts
from toolkit.annotations.outlines import join_rings, outlines
from toolkit.annotations.table import Annotations, AnnotationTable
from toolkit.utils.errors import InputError

# A ten-thousandth of a pixel on the largest images.
_DECIMALS = 9
# Ultralytics passes over images with these endings, and over those with a shorter side.
_NEW_ENDINGS = {"jfif": "jpg", "jpe": "jpg", "gif": "png", "ppm": "png", "pgm": "png"}
_SHORTEST_SIDE = 10
_CLIPPED = "objects were clipped to their image"


def write_yolo(tables: Mapping[str, AnnotationTable], output: Output) -> None:
    """Write data.yaml, labels/SPLIT and images/SPLIT. A row holds what the output's task asks for."""
    task = output.task or _richest_task(tables)
    # Ultralytics wants both keys, even if one is empty.
    config: dict[str, Any] = {"train": None, "val": None}
    layouts = [each for table in tables.values() for each in keypoint_layouts(table).items()]
    if task == "pose" and not layouts:
        raise InputError(
            "No annotation has keypoints, so there are no poses to write. Choose another --task."
        )
    posed = [table.annotations.keypoints for table in tables.values() if task == "pose"]
    count = max((int(each.lengths.max(initial=0)) // 3 for each in posed if each is not None), default=0)
    for split, table in zip(_split_names([*tables], output), tables.values(), strict=True):
        config[split] = f"images/{split}"
        _write_split(table, split, task, count, output)
    classes = [*next(iter(tables.values())).categories.names]
    config |= {"task": task, "names": dict(enumerate(classes))}
    if count:
        config |= _describe_poses(layouts, count, output)
    output.write("data.yaml", yaml.safe_dump(config, sort_keys=False, allow_unicode=True))


def _describe_poses(layouts: list[tuple[int, KeypointLayout]], count: int, output: Output) -> dict[str, Any]:
    """Rows are filled up to `count` keypoints. Without a "flip_idx", Ultralytics does not flip."""
    config: dict[str, Any] = {"kpt_shape": [count, 3]}
    if (order := common_flip_order(layout for _, layout in layouts)) and len(order) <= count:
        config["flip_idx"] = [*order, *range(len(order), count)]
    else:
        note = (
            "classes have keypoints whose left and right are unknown or differ by class, so there is no "
            "flip_idx and no flipping; add one to data.yaml if one order fits all"
        )
        output.lose(note, len(dict(layouts)))
    return config | {"kpt_names": {number: [*layout.names] for number, layout in layouts}}


def _richest_task(tables: Mapping[str, AnnotationTable]) -> str:
    every = [table.annotations for table in tables.values()]
    if any(a.keypoints is not None and len(a.keypoints.values) for a in every):
        return "pose"
    if any(a.rotated is not None for a in every):
        return "obb"
    return "segment" if any((a.has_mask & ~a.iscrowd).any() for a in every) else "detect"


def _split_names(splits: list[str], output: Output) -> list[str]:
    """Ultralytics knows "train", "val" and "test"."""
    names: list[str] = []
    for position, split in enumerate(splits):
        spare = (f"test{position + step}" for step in range(len(splits)))
        choices = (split_kind(split), split.lower(), "train" if len(splits) == 1 else "", *spare)
        names.append(next(name for name in choices if split_name(name) and name not in names))
        if len(splits) > 1 and names[-1] not in choices[:2]:
            output.lose(f"split, {split}, is now called {names[-1]}", 1)
    return names


def _write_split(table: AnnotationTable, split: str, task: str, num_keypoints: int, output: Output) -> None:
    images = table.images
    sizes = np.column_stack([images.widths, images.heights])
    if len(unknown := np.flatnonzero(~sizes.all(axis=1))):
        raise InputError(
            f"{table.source}: image {images.ids[unknown[0]]} has no size, which YOLO's coordinates are "
            "fractions of. Name the folder of the images with --images."
        )
    crowds = table.annotations.iscrowd
    if crowds.any():
        output.lose("crowds were left out", crowds.sum())
        table = replace(table, annotations=table.annotations.take(~crowds))
    spans = _spans(table.annotations, sizes[table.annotations.image])
    misses = (spans[:, 1] <= 0) | (spans[:, 0] >= 1)
    beyond = np.logical_or(*(misses & leaves_image(spans).any(axis=1)).T)
    if beyond.any():
        output.lose("objects lay outside their image, and were left out", beyond.sum())
        table = replace(table, annotations=table.annotations.take(~beyond))
    annotations = table.annotations
    cells = _cells(annotations, sizes[annotations.image].astype(np.float64), task, num_keypoints, output)
    lines = [f"{number} {row}\n" for number, row in zip(annotations.category.tolist(), cells, strict=True)]

    # Readers find a label by changing the last "images" of its image's path.
    names = output.file_names(table, {"classes"}, ("images", "Images", "JPEGImages"))
    if output.with_images and table.image_root:
        names = _with_known_endings(names, output)
    rows, bounds = table.by_image.values.tolist(), table.by_image.offsets.tolist()
    for image, name in enumerate(names):
        text = "".join([lines[row] for row in rows[bounds[image] : bounds[image + 1]]])
        output.write(f"labels/{split}/{stem_of(name)}.txt", text)
    headers = output.copy_images(table, names, f"images/{split}")
    upright = np.where(headers[:, 2:] >= 5, headers[:, :2], headers[:, 1::-1])
    if len(differing := np.flatnonzero((upright != sizes).any(axis=1))) or not names:
        recorded = {names[row]: sizes[row].tolist() for row in differing.tolist()}
        output.write(f"labels/{split}/{SIZES_FILE}", json.dumps(recorded))
    note = (
        "images are labelled as stored, but other YOLO readers turn them by their EXIF data; remove that data"
    )
    output.lose(note, np.count_nonzero(headers[differing, 2] >= 5))
    note = f"images have a side under {_SHORTEST_SIDE} pixels, for which Ultralytics passes over them"
    output.lose(note, np.count_nonzero(sizes.min(axis=1) < _SHORTEST_SIDE))
    _count_losses(table, task, output)


def _with_known_endings(names: list[str], output: Output) -> list[str]:
    parts = (name.rpartition(".") for name in names)
    known = [f"{stem}.{_NEW_ENDINGS.get(ending.lower(), ending)}" for stem, _, ending in parts]
    output.lose("images became .jpg or .png files, which Ultralytics reads", len({*known} - {*names}))
    return known


def _spans(annotations: Annotations, sizes: np.ndarray) -> np.ndarray:
    """(N, 2, 2): the top left and the bottom right corner of each box, in fractions of its image."""
    corners = annotations.boxes.reshape(-1, 2, 2).cumsum(axis=1)
    return np.sort(corners, axis=1) / sizes[:, None]


def _cells(
    annotations: Annotations, sizes: np.ndarray, task: str, num_keypoints: int, output: Output
) -> list[str]:
    """Each row after its class. `sizes` is the (N, 2) width and height of each object's image."""
    if task == "obb":
        corners = (_corners(annotations) / sizes[:, None]).reshape(-1, 8)
        output.lose(_CLIPPED, leaves_image(corners).any(axis=1).sum())
        return format_rows(corners.clip(0, 1).round(_DECIMALS), " ")
    spans = _spans(annotations, sizes)
    if task == "segment":
        return _outline_cells(annotations, spans, sizes, output)
    output.lose(_CLIPPED, leaves_image(spans).any(axis=(1, 2)).sum())
    low, high = spans.clip(0, 1).swapaxes(0, 1)
    fractions = np.hstack([(low + high) / 2, high - low])
    if task == "pose":
        points = np.zeros((len(spans), num_keypoints, 3))
        if (keypoints := annotations.keypoints) is not None:
            points[np.arange(num_keypoints) * 3 < keypoints.lengths[:, None]] = keypoints.values.reshape(
                -1, 3
            )
        points[..., :2] /= sizes[:, None]
        lost = leaves_image(points[..., :2]).any(axis=2)
        output.lose(
            "keypoints lay outside their image, and became unlabelled", np.sum(points[lost][:, 2] > 0)
        )
        points[lost] = 0
        fractions = np.hstack([fractions, points.clip(min=0).reshape(len(spans), num_keypoints * 3)])
    return format_rows(fractions.round(_DECIMALS), " ")


def _outline_cells(
    annotations: Annotations, spans: np.ndarray, sizes: np.ndarray, output: Output
) -> list[str]:
    """A polygon for each object, that of its box if need be: Ultralytics refuses a file with both kinds."""
    cells = [""] * len(spans)
    clipped = np.zeros(len(spans), bool)
    for rows, rings in _rings(annotations, output):
        values = rings.values.reshape(-1, 2) / np.repeat(sizes[rows], rings.lengths // 2, axis=0)
        rings = Ragged(values.ravel(), rings.offsets)
        texts = format_rows(Ragged(rings.values.clip(0, 1).round(_DECIMALS), rings.offsets), " ")
        leaving = rings_leaving(rings)
        clipped[rows[leaving]] = True
        for ring in leaving.tolist():
            (texts[ring],) = format_rows(clip_ring(rings[ring]).round(_DECIMALS)[None], " ")
        for row, text in zip(rows.tolist(), texts, strict=True):
            cells[row] = text if text.count(" ") >= 5 else ""
    bare = np.flatnonzero([not text for text in cells])
    output.lose("objects have no mask, so their polygons are their boxes", len(bare))
    rectangles = spans[bare].reshape(-1, 4)[:, [0, 1, 2, 1, 2, 3, 0, 3]]
    clipped[bare] = leaves_image(rectangles).any(axis=1)
    output.lose(_CLIPPED, clipped.sum())
    for row, text in zip(
        bare.tolist(), format_rows(rectangles.clip(0, 1).round(_DECIMALS), " "), strict=True
    ):
        cells[row] = text
    return cells


def _rings(annotations: Annotations, output: Output) -> list[tuple[np.ndarray, Ragged]]:
    """Groups of rows, with one ring for the mask of each. That of an empty mask is empty."""
    groups = []
    if (polygons := annotations.polygons) is not None:
        counts = np.diff(polygons.offsets)
        single, several = np.flatnonzero(counts == 1), np.flatnonzero(counts > 1)
        groups.append((single, polygons.parts.take(polygons.offsets[single])))
        groups.append((several, Ragged.from_rows([join_rings(polygons[row]) for row in several.tolist()])))
        output.lose("masks of several polygons were joined into one", len(several))
        gaps = np.abs(geometry.bounds(groups[0][1]) - annotations.boxes[single])
        output.lose(
            "boxes became those around their polygons, more than a pixel away", (gaps > 1).any(axis=1).sum()
        )
    if (rles := annotations.rles) is not None:
        rows = np.flatnonzero(rles.counts.data.lengths)
        traced = (outlines(rle.decode(rles[row] or {}), holes=True) for row in rows.tolist())
        groups.append((rows, Ragged.from_rows([join_rings(rings) if rings else [] for rings in traced])))
        output.lose("run-length masks were traced into polygons", len(rows))
    return groups


def _corners(annotations: Annotations) -> np.ndarray:
    """(N, 4, 2): an object's polygon if that has four corners, else the corners of its box."""
    boxes, polygons = annotations.boxes, annotations.polygons or Polygons.from_rows([[]] * len(annotations))
    upright = geometry.as_rotated_boxes(boxes)
    corners = geometry.rotated_box_corners(upright if annotations.rotated is None else annotations.rotated)
    rows = np.flatnonzero(_is_quadrilateral(polygons))
    corners[rows] = polygons.take(rows).parts.values.reshape(-1, 4, 2)
    return corners


def _is_quadrilateral(polygons: Polygons) -> np.ndarray:
    return (np.diff(polygons.offsets) == 1) & (np.diff(polygons.parts.offsets[polygons.offsets]) == 8)


def _count_losses(table: AnnotationTable, task: str, output: Output) -> None:
    annotations = table.annotations
    if task != "segment":
        kept = _is_quadrilateral(annotations.polygons).sum() if task == "obb" and annotations.polygons else 0
        output.lose("masks were left out", annotations.has_mask.sum() - kept)
    if task != "pose" and annotations.keypoints is not None:
        output.lose("objects lost their keypoints", np.count_nonzero(annotations.keypoints.lengths))
    if task != "obb" and annotations.rotated is not None:
        output.lose("objects lost their rotated boxes", len(annotations))
    if annotations.ignore is not None:
        output.lose("objects lost their mark as difficult or ignored", annotations.ignore.sum())
    for noun, extras in {"images": table.images.extras, "objects": annotations.extras}.items():
        if extras is not None:
            output.lose(f"{noun} lost their extra fields", np.count_nonzero(extras.text.data.lengths))
