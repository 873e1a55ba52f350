"""Make a table ready to be served as a dataset. A large one is made once on a machine, and then mapped."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from toolkit.annotations.frames import pixels_wanted, settle_frame
from toolkit.annotations.ids import id_order
from toolkit.annotations.repairs import describe_only_crowds, stray_polygons
from toolkit.annotations.sizes import fill_image_sizes
from toolkit.annotations.stored.keeping import stored
from toolkit.annotations.table import AnnotationTable

logger = logging.getLogger(__name__)


def load_table(arguments: Sequence[Any], read: Callable[[], AnnotationTable]) -> AnnotationTable:
    """The table of `read`, with its images in order of id and each with its size. Logs what was repaired.

    `arguments` and `read` are as for `stored`.
    """
    return load_table_with(arguments, lambda: (read(), None))[0]


def load_table_with(
    arguments: Sequence[Any], read: Callable[[], tuple[AnnotationTable, Any]]
) -> tuple[AnnotationTable, Any]:
    """`load_table`, for a function that finds other facts beside the table."""

    def make() -> tuple[AnnotationTable, list[str], Any]:
        table, facts = read()
        table = fill_image_sizes(settle_frame(_in_order(table)))
        return table, _warnings(table), facts

    table, warnings, facts = stored([arguments, pixels_wanted()], make)
    counts = len(table.images), len(table.annotations)
    logger.info("Loaded %d images and %d annotations from %s", *counts, table.source)
    for warning in warnings:
        logger.warning("%s: %s", table.source, warning)
    return table, facts


def _in_order(table: AnnotationTable) -> AnnotationTable:
    order = id_order(table.images.ids)
    if (order[1:] > order[:-1]).all():
        return table
    moved = replace(table.annotations, image=np.argsort(order).astype(np.int32)[table.annotations.image])
    return replace(table, images=table.images.take(order), annotations=moved)


def _warnings(table: AnnotationTable) -> list[str]:
    annotations = table.annotations
    warnings = [f"{note} ({count})" for note, count in table.notes.items()]
    if crowds := describe_only_crowds(table):
        warnings.append(crowds)
    if strays := len(stray_polygons(annotations)):
        warnings.append(f"polygons lie outside their boxes; see `toolkit check` ({strays})")
    if 0 < (bare := np.count_nonzero(~annotations.has_mask)) < len(annotations):
        warnings.append(f"objects without a mask are left out when masks are trained ({bare})")
    return warnings
