"""Decode a dataset's images and label maps, and compare them with what the annotations say."""

import hashlib

import numpy as np

from toolkit.annotations.problems import Problem
from toolkit.annotations.table import AnnotationTable
from toolkit.io import storage
from toolkit.io.images import Size, read_header, read_pixels, read_segment_ids
from toolkit.utils.errors import InputError
from toolkit.utils.threads import map_in_threads


def check_images(table: AnnotationTable, images: str, problems: list[Problem]) -> list[bytes]:
    """Add what is wrong to `problems`. Returns a digest of each image's file, empty if it cannot be read.

    `images` is their folder, unless the table knows better.
    """
    root = table.image_root or images
    results = map_in_threads(lambda row: _check_image(table, row, root), range(len(table.images)))
    problems += (problem for _, found in results for problem in found)
    return [digest for digest, _ in results]


def _check_image(table: AnnotationTable, row: int, root: str) -> tuple[bytes, list[Problem]]:
    images = table.images
    record, path = f"image {images.ids[row]}", storage.join(root, images.file_names[row])
    recorded = (images.heights.item(row), images.widths.item(row))
    if not storage.is_file(path):
        return b"", [
            Problem("error", "missing-image", record, f"{record} is missing: there is no file {path}.")
        ]
    try:
        header, size = read_header(path), read_pixels(path, "RGB", recorded).shape[:2]
        digest = hashlib.sha256(storage.read_bytes(path)).digest()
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
            if header.orientation_for(recorded) != 1
            else "is used as stored, since only that has the recorded size"
        )
        message = (
            f"{record} ({path}) has EXIF orientation {header.orientation}, and {outcome}. "
            "See that its objects fit."
        )
        found.append(Problem("warning", "exif-rotated", record, message))
    if (
        images.label_maps is not None
        and images.label_maps[row]
        and (fault := _label_map_fault(table, row, images.label_maps[row], size))
    ):
        found.append(Problem("error", "bad-label-map", record, f"{record}: {fault}"))
    return digest, found


def _label_map_fault(table: AnnotationTable, row: int, path: str, size: Size) -> str | None:
    try:
        segments = read_segment_ids(path, size)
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
