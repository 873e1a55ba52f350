"""Read COCO, LVIS and COCO panoptic JSON, and result files, into an annotation table."""

import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from toolkit.annotations.problems import Problem
from toolkit.annotations.table import AnnotationTable

FIELDS = ("masks", "keypoints", "extras")


def read_coco(
    source: str | os.PathLike[str] | Mapping[str, Any],
    *,
    image_root: str | os.PathLike[str] | None = None,
    fields: Collection[str] = FIELDS,
    name: str | None = None,
    problems: list[Problem] | None = None,
) -> AnnotationTable:
    """Read ground truth from a file, or from parsed JSON that may hold NumPy values and bytes."""
    raise NotImplementedError


def read_coco_results(
    source: str | os.PathLike[str] | Sequence[Mapping[str, Any]] | Mapping[str, Any],
    ground_truth: AnnotationTable,
    *,
    fields: Collection[str] = FIELDS,
    name: str | None = None,
    problems: list[Problem] | None = None,
) -> AnnotationTable:
    """Read predictions for the images and categories of `ground_truth`."""
    raise NotImplementedError
