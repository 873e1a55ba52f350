"""Decode a dataset's images and label maps, and compare them with what the annotations say."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from toolkit.annotations.frames import settle_frame
from toolkit.annotations.problems import Problem
from toolkit.annotations.table import AnnotationTable
from toolkit.io import storage
from toolkit.io.images import Size, largest_deep_value, read_header, read_pixels, read_segment_ids
from toolkit.io.pixel_rules import how_to_state
from toolkit.utils.errors import InputError
from toolkit.utils.threads import map_in_threads

_DEPTH_SAMPLE = 16
_DARK_BELOW = 1 << 14


def check_images(
    table: AnnotationTable, images: str, problems: list[Problem], other_splits: Iterable[AnnotationTable] = ()
) -> list[bytes]:
    """Add what is wrong to `problems`. Returns a digest of each image's file, empty if it cannot be read.

    `images` is their folder, unless the table knows better.
    """
    root = table.image_root or images
    table = settle_frame(replace(table, image_root=root), other_splits, thorough=True)
    results = map_in_threads(lambda row: _check_image(table, row, root), range(len(table.images)))
    problems += (problem for _, found in results for problem in found)
    return [digest for digest, _ in results]


def check_depth(table: AnnotationTable, *, thorough: bool) -> Iterator[Problem]:
    """Say if the images need a `pixel_range`. If a few are dark, `thorough` looks at all."""
    if table.image_root is None or table.pixel_rules.pixel_range is not None:
        return
    root, names = table.image_root, table.images.file_names

    def largest(rows: range) -> int:
        def of_image(row: int) -> int:
            with suppress(OSError, InputError):
                return largest_deep_value(storage.join(root, names[row])) or 0
            return 0

        return max(map_in_threads(of_image, rows), default=0)

    rows = range(0, len(names), len(names) // _DEPTH_SAMPLE + 1)
    if 0 < (highest := largest(rows)) < _DARK_BELOW and thorough:
        highest = largest(rows := range(len(names)))
    if 0 < highest < _DARK_BELOW:
        bits = max(highest.bit_length(), 8)
        message = (
            f"The 16-bit images hold {bits}-bit data ({len(rows)} of them reach only {highest}), so "
            f"they are read nearly black. {how_to_state('pixel_range', f'0,{2**bits - 1}')}"
        )
        yield Problem("warning", "dark-images", "", message)


def _check_image(table: AnnotationTable, row: int, root: str) -> tuple[bytes, list[Problem]]:
    images = table.images
    record, path = f"image {images.ids[row]}", storage.join(root, images.file_names[row])
    recorded = (images.heights.item(row), images.widths.item(row))
    if not storage.is_file(path):
        return b"", [
            Problem("error", "missing-image", record, f"{record} is missing: there is no file {path}.")
        ]
    try:
        header = read_header(data := storage.read_bytes(path), name=path)
        size = read_pixels(data, "RGB", recorded, rules=table.pixel_rules, name=path).shape[:2]
    except (OSError, InputError) as error:
        return b"", [Problem("error", "unreadable-image", record, f"{record}: {error}")]

    found = []
    if all(recorded) and size != recorded:
        message = (
            f"{record} is recorded as {recorded[1]} x {recorded[0]}, but {path} is {size[1]} x {size[0]}. "
            "Use the image that was labelled, or scale the annotations."
        )
        found.append(Problem("error", "size-mismatch", record, message))
    elif header.orientation != 1:
        outcome = (
            "is turned upright"
            if header.orientation_for(recorded, table.pixel_rules.exif_frame) != 1
            else "is used as stored, the frame in which the dataset was labelled"
        )
        message = (
            f"{record} ({path}) has EXIF orientation {header.orientation}, and {outcome}. "
            "See that its objects fit, or else set exif_frame."
        )
        found.append(Problem("warning", "exif-rotated", record, message))
    if (
        images.label_maps is not None
        and images.label_maps[row]
        and (fault := _label_map_fault(table, row, images.label_maps[row], size))
    ):
        found.append(Problem("error", "bad-label-map", record, f"{record}: {fault}"))
    return hashlib.sha256(data).digest(), found


def _label_map_fault(table: AnnotationTable, row: int, path: str, size: Size) -> str | None:
    try:
        segments = read_segment_ids(path, size, rules=table.pixel_rules)
    except (OSError, InputError) as error:
        return str(error)
    if segments.shape != size:
        return f"its label map {path} is {segments.shape[1]} x {segments.shape[0]}, unlike the image."
    # Semantic label maps have become masks already; panoptic ones must hold the listed segments.
    if table.annotations.rles is None and table.annotations.ids is not None:
        listed = {0, *table.annotations.ids[table.by_image[row]].tolist()}
        if differing := listed ^ {0, *np.unique(segments).tolist()}:
            return (
                f'segment {min(differing)} is in only one of {path} and "segments_info". Export both again.'
            )
    return None
