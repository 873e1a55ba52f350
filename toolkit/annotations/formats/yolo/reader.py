"""Read the rows of YOLO label files: boxes, polygons, oriented boxes and poses, with or without scores.

A declared `task` or `kpt_shape` holds for every row. Otherwise boxes and polygons may be mixed. Oriented
boxes keep their corners as polygons. The config's `flip_idx` and `kpt_names` become keypoint metadata.
"""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

import numpy as np

from toolkit.annotations import geometry
from toolkit.annotations.classes import numbered_categories
from toolkit.annotations.columns import Extras, Polygons, Ragged, offsets_of
from toolkit.annotations.formats.common.label_files import LabelFiles
from toolkit.annotations.formats.common.text_rows import Rows
from toolkit.annotations.formats.yolo.rows import YoloSpec, settled, without_track_ids
from toolkit.annotations.pairing.options import flag
from toolkit.annotations.pairing.placement import as_xywh
from toolkit.annotations.problems import Problem, Reporter, Sieve
from toolkit.annotations.table import Annotations, AnnotationTable
from toolkit.io.headers import read_sizes

MAX_CLASSES = 100_000
"""The limit on class numbers where no file lists the classes."""


def read_yolo(
    source: str,
    files: LabelFiles,
    spec: YoloSpec,
    others: Callable[[], list[Ragged]],
    fields: Collection[str],
    problems: list[Problem] | None,
) -> AnnotationTable:
    """Read one split. The sizes of its images turn the fractions in the files into pixels.

    `others` gives the cells of the dataset's other splits, for when the meaning of the rows is in doubt.
    """
    reporter = files.reporter(source, problems)
    names = files.image_names()
    recorded = files.recorded_sizes
    sizes = read_sizes(["" if name in recorded else name for name in files.images], files.image_root or "")
    for row, name in enumerate(files.images if recorded else ()):
        sizes[row] = recorded.get(name, sizes[row])
    _report_unknown_sizes(files, sizes, reporter)
    images = files.table_images(names, sizes)

    if not any(files.labels):
        note = "images are in a split without any label file, so they have no objects"
        reporter.repaired(
            "no-labels", note, len(names), [files.label_root], "holds no label file for any image."
        )
    rows = Rows.parse(files.read(reporter), files.labels)
    cells = without_track_ids(spec, rows)
    note = "rows end in a whole number, which was left out as the id of a track"
    reporter.repaired("track-id", note, len(rows.cells.values) - len(cells.values))
    rows = replace(rows, cells=cells)
    spec = settled(spec, rows.cells, others, reporter)
    sound = sound_rows(rows, spec, reporter, scored=False)
    cells, image = (rows.cells, rows.file) if sound.all() else (rows.cells.take(sound), rows.file[sound])
    # Images of unknown size keep their fractions.
    scale = np.maximum(np.column_stack([images.widths, images.heights]), 1).astype(np.float64)[image]
    annotations = annotations_of(cells, image, scale, spec, fields, scored=False)
    class_names = spec.names or [str(n) for n in range(annotations.category.max(initial=-1) + 1)]
    categories = numbered_categories(class_names)
    if spec.keypoint_names:
        extras = [
            {"keypoints": n} if (n := spec.keypoint_names.get(c)) else {} for c in range(len(class_names))
        ]
        categories = replace(categories, extras=Extras.from_rows(extras))
    annotations = replace(annotations, ids=np.arange(1, len(annotations) + 1))
    top: dict[str, Any] = {"flip_idx": spec.flip_idx} if spec.flip_idx else {}
    table = AnnotationTable(images, categories, annotations, source, files.image_root, top, reporter.notes)
    return replace(table, keypoint_shape=spec.keypoint_shape)


def _report_unknown_sizes(files: LabelFiles, sizes: np.ndarray, reporter: Reporter) -> None:
    remedy = "YOLO coordinates are fractions of the image's size, so the images are needed."
    if files.stems and not any(files.images):
        reporter.hint = ""
        reporter.error(
            "missing-image",
            "",
            "the images of these labels were not found. "
            f"{remedy} Name their folder with --images (images= in Python).",
        )
        return
    for row in np.flatnonzero(sizes[:, 0] == 0).tolist():
        if image := files.images[row]:
            reporter.error(
                "unreadable-image", image, f"in {files.image_root} cannot be read. Replace or remove it."
            )
        else:
            predicate = f"has no image in {files.image_root}. {remedy} Add the image, or remove this entry."
            reporter.error("missing-image", files.labels[row] or files.stems[row], predicate)


def annotations_of(
    cells: Ragged,
    image: np.ndarray,
    scale: np.ndarray,
    spec: YoloSpec,
    fields: Collection[str],
    *,
    scored: bool,
    form: str = "cxcywh",
) -> Annotations:
    """Sound rows as annotations. Their (N, 2) `scale` turns them into pixels, and boxes have this `form`."""
    shape = spec.keypoint_shape
    values, starts, counts = cells.values, cells.offsets[:-1], cells.lengths - 1 - scored
    boxes = as_xywh(values[starts[:, None] + np.arange(1, 5)] * np.tile(scale, 2), form)
    found = Annotations(
        image,
        values[starts].astype(np.int32),
        boxes,
        areas=boxes[:, 2] * boxes[:, 3],
        iscrowd=np.zeros(len(cells), bool),
        scores=values[cells.offsets[1:] - 1] if scored else None,
    )
    if shape:
        if "keypoints" not in fields:
            return found
        points = values[starts[:, None] + np.arange(5, 5 + shape[0] * shape[1])].reshape(len(cells), *shape)
        return _with_keypoints(found, points, scale)
    outlined = counts > 4
    if not outlined.any():
        return found

    is_coordinate = np.repeat(outlined, cells.lengths)
    is_coordinate[starts] = False
    if scored:
        is_coordinate[cells.offsets[1:] - 1] = False
    points = values[is_coordinate].reshape(-1, 2)
    is_oriented = spec.task == "obb"
    points *= np.repeat(scale[outlined], counts[outlined] // 2, axis=0)
    rings = Ragged(points.ravel(), offsets_of(counts[outlined]))
    found.boxes[outlined], found.areas[outlined] = geometry.bounds(rings), geometry.ring_areas(rings)
    return replace(
        found,
        polygons=Polygons(rings, offsets_of(outlined)) if "masks" in fields else None,
        rotated=geometry.enclosing_rotated_boxes(points.reshape(-1, 4, 2)) if is_oriented else None,
    )


def sound_rows(
    rows: Rows, spec: YoloSpec, reporter: Reporter, *, scored: bool, in_pixels: bool = False
) -> np.ndarray:
    """Report what is wrong with each row. Returns (N,) bool: the rows that can be used."""
    values, lengths, shape = rows.cells.values, rows.cells.lengths, spec.keypoint_shape
    counts, classes = lengths - 1 - scored, values[rows.cells.offsets[:-1]]
    sieve = Sieve(len(lengths), rows.name, reporter)
    worded = rows.count_per_row(np.isnan(values)) > 0
    sieve.reject(worded, "bad-number", rows.not_a_number)

    if shape:
        expected = f"a box and {shape[0]} keypoints of {shape[1]} numbers"
        fits = counts == 4 + shape[0] * shape[1]
    elif spec.task == "pose":
        expected, fits = "a box and keypoints. Give their number as `kpt_shape`", np.zeros(len(counts), bool)
    elif spec.task == "obb":
        expected, fits = "four corners, since the task is obb", counts == 8
    else:
        expected, fits = "a box (4 numbers) or the x, y pairs of a polygon", (counts >= 4) & (counts % 2 == 0)
        short = sieve.sound & ((counts == 0) | (counts == 2)) & (counts > 4).any()
        note = "polygons with under three points were dropped"
        predicate = "has under three points, and is dropped."
        reporter.repaired(
            "short-polygon", note, int(short.sum()), map(rows.name, np.flatnonzero(short).tolist()), predicate
        )
        sieve.sound &= ~short
    if scored:
        expected += (
            ", and a score. Ultralytics writes scores with save_conf=True. "
            f"If a track's id follows the score, give {flag('columns=score-track')}"
        )
    elif not shape:
        expected += ". If the last is a score, these are predictions and not ground truth"
    sieve.reject(
        ~fits, "bad-row", lambda row: f"has {lengths[row]} numbers, but a row is a class, then {expected}."
    )

    limit = len(spec.names) if spec.names else MAX_CLASSES
    unknown = ~((classes >= 0) & (classes < limit) & (classes == np.floor(classes)))
    sieve.reject(
        unknown,
        "missing-category",
        lambda row: (
            f"has class {classes[row]:g}, but classes are whole numbers from 0 to {limit - 1}. "
            "Correct it, or the list of names."
        ),
    )

    large = np.abs(values) > 2
    large[rows.cells.offsets[:-1]] = False
    too_large = rows.count_per_row(large) * 2 >= (np.minimum(counts, 4) if shape else counts)
    predicate = (
        "has coordinates in pixels, but YOLO's are fractions. Divide them by the image's width and height."
    )
    if scored:
        predicate += (
            f" Or give {flag('coordinates=pixels')}, with box=xyxy or box=xywh if they are no centres."
        )
    sieve.reject(too_large & (not in_pixels), "not-normalised", predicate)
    return sieve.sound


def _with_keypoints(found: Annotations, points: np.ndarray, scale: np.ndarray) -> Annotations:
    if points.shape[2] == 2:
        labelled = ((points.min(axis=2) >= 0) & (points.max(axis=2) > 0)) | (found.scores is not None)
        points = np.dstack([points, np.full(labelled.shape, 2)]) * labelled[..., None]
    points[..., :2] *= scale[:, None]
    keypoints = Ragged(points.ravel(), np.arange(len(points) + 1) * points.shape[1] * 3)
    return replace(found, keypoints=keypoints, num_keypoints=(points[..., 2] > 0).sum(axis=1, dtype=np.int32))
