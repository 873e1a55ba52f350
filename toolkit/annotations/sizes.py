"""Take the sizes that annotations leave out from the image files."""

import os
from contextlib import suppress
from dataclasses import replace

import numpy as np

from toolkit.annotations.table import AnnotationTable
from toolkit.utils.errors import InputError


def fill_image_sizes(table: AnnotationTable) -> AnnotationTable:
    """`table` with each unknown size read from its image's header. It stays 0 if that cannot be read."""
    unknown = np.flatnonzero((table.images.heights <= 0) | (table.images.widths <= 0))
    if table.image_root is None or not len(unknown):
        return table
    from toolkit.annotations.images import read_size

    heights, widths = table.images.heights.copy(), table.images.widths.copy()
    for row, name in zip(unknown.tolist(), table.images.file_names.take(unknown), strict=True):
        with suppress(OSError, InputError):
            heights[row], widths[row] = read_size(os.path.join(table.image_root, name))
    return replace(table, images=replace(table.images, heights=heights, widths=widths))
