"""Take the sizes that annotations leave out from the image files."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from toolkit import _C
from toolkit.annotations.table import AnnotationTable
from toolkit.utils.threads import get_num_threads


def encode_paths(root: str, names: Sequence[str]) -> list[bytes]:
    """The paths of `names` below `root`, for native code. An empty name gives an empty path."""
    prefix = os.path.join(root, "")
    paths = "\0".join([name if name[:1] in "/" else prefix + name for name in names])
    if paths.count("\0") != max(len(names) - 1, 0):
        return encode_paths(root, ["" if "\0" in name else name for name in names])
    return os.fsencode(paths).split(b"\0") if names else []


def read_headers(names: Sequence[str], root: str = "") -> np.ndarray:
    """(N, 3) int32: each image's stored height, width and EXIF orientation, or zeros if it cannot be read."""
    headers = _C.label_files.read_image_headers(encode_paths(root, names), get_num_threads()).reshape(-1, 3)
    for row in np.flatnonzero(headers[:, 0] == 0).tolist():
        if names[row]:
            from toolkit.annotations.images import read_header

            with suppress(OSError, ValueError):
                headers[row] = read_header(os.path.join(root, names[row]))
    return headers


def read_sizes(names: Sequence[str], root: str = "") -> np.ndarray:
    """(N, 2) int32: each image's upright height and width, or zeros if it cannot be read."""
    headers = read_headers(names, root)
    return np.where(headers[:, 2:] >= 5, headers[:, 1::-1], headers[:, :2])


def fill_image_sizes(table: AnnotationTable) -> AnnotationTable:
    """`table` with each unknown size read from its image's header. It stays 0 if that cannot be read."""
    unknown = np.flatnonzero((table.images.heights <= 0) | (table.images.widths <= 0))
    if table.image_root is None or not len(unknown):
        return table
    heights, widths = table.images.heights.copy(), table.images.widths.copy()
    heights[unknown], widths[unknown] = read_sizes(
        [*table.images.file_names.take(unknown)], table.image_root
    ).T
    return replace(table, images=replace(table.images, heights=heights, widths=widths))
