"""Take the sizes that annotations leave out from the image files."""

from dataclasses import replace

import numpy as np

from toolkit.annotations.table import AnnotationTable
from toolkit.io.headers import read_sizes


def fill_image_sizes(table: AnnotationTable) -> AnnotationTable:
    """`table` with each unknown size read from its image's header. It stays 0 if that cannot be read."""
    unknown = np.flatnonzero((table.images.heights <= 0) | (table.images.widths <= 0))
    if table.image_root is None or not len(unknown):
        return table
    heights, widths = table.images.heights.copy(), table.images.widths.copy()
    with table.pixel_rules.in_force():
        sizes = read_sizes([*table.images.file_names.take(unknown)], table.image_root)
    heights[unknown], widths[unknown] = sizes.T
    return replace(table, images=replace(table.images, heights=heights, widths=widths))
