from typing import Any

from numpy import ndarray
from numpy.typing import ArrayLike

def best_first(predictions: list[Any], cap: int, /) -> list[Any]:
    """The `cap` best by "score". Equal ones keep their order."""

def judge(
    objects: list[Any],
    predictions: list[Any],
    similarities: Any,
    thresholds: ArrayLike,
    least_area: float,
    greatest_area: float,
    cap: int,
    /,
) -> tuple[list[Any], list[Any], ndarray, ndarray, list[Any], ndarray, ndarray]:
    """dtIds, gtIds, dtMatches, gtMatches, dtScores, gtIgnore and dtIgnore. Objects gain "_ignore"."""

def box_iou(first: ArrayLike, second: ArrayLike, iscrowd: ArrayLike, /) -> ndarray: ...
