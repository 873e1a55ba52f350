from collections.abc import Callable, Sequence
from enum import Enum

import numpy as np

from toolkit.annotations.columns import Ragged
from toolkit.annotations.table import Annotations, AnnotationTable
from toolkit.evaluation.detection.matching import Records

# For `Measure.given`: from an image's row, and its P prediction and N object rows, to a (P, N) matrix.
_Given = Callable[[int, np.ndarray, np.ndarray], np.ndarray]

class Measure(Enum):
    box = 0
    rotated = 1
    quadrilateral = 2
    mask = 3
    keypoints = 4
    given = 5

class Rules:
    def __init__(
        self,
        *,
        cap_per_image: bool,
        federated: bool,
        drop_empty: bool,
        nearest_only: bool,
        first_of_equals: bool,
    ) -> None: ...

class Protocol:
    def __init__(
        self,
        measure: Measure,
        rules: Rules,
        levels: Sequence[float],
        area_ranges: Sequence[tuple[float, float]],
        cap: int,
        class_of: Sequence[int],
        sigmas: Sequence[float],
        band: float,
        /,
    ) -> None: ...

class Matcher:
    def __init__(
        self,
        ground_truth: AnnotationTable,
        absent: np.ndarray,
        ignored: np.ndarray,
        crowd: np.ndarray,
        protocol: Protocol,
        /,
    ) -> None: ...
    def match(
        self, predictions: Annotations, similarity: _Given, threads: int, /
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The last four columns of `Records`."""

    def nearest(
        self, predictions: Annotations, similarity: _Given, own_class: Sequence[int], threads: int, /
    ) -> tuple[np.ndarray, np.ndarray]:
        """Flat (2, P) similarity and row of the nearest object of the own class and of another, or -1."""

    def cover(
        self, predictions: Annotations, similarity: _Given, caps: Sequence[int], threads: int, /
    ) -> np.ndarray:
        """Flat (caps, 64 * words) objects covered in each lane, when the most similar pairs come first."""

def rank(
    records: Records,
    lanes: int,
    class_of: Sequence[int],
    classes: int,
    image_place: np.ndarray,
    threads: int,
    /,
) -> tuple[np.ndarray, np.ndarray]:
    """The values and offsets of a Ragged: each class's rows of `records`, best first."""

def accumulate(
    records: Records,
    ranking: Ragged,
    objects: np.ndarray,
    areas: int,
    thresholds: int,
    caps: Sequence[int],
    recalls: Sequence[float],
    first_cap: int,
    with_scores: bool,
    threads: int,
    /,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Flat recall and area under the curve (K, A, M, T), and precision and scores (K, A, M, T, R).

    The last two have only the caps from `first_cap` on. Without scores, precision is unset in place of -1.
    """

def resample(
    records: Records,
    ranking: Ragged,
    object_images: Ragged,
    areas: int,
    thresholds: int,
    recalls: Sequence[float],
    copies: np.ndarray,
    threads: int,
    /,
) -> np.ndarray:
    """Flat (draws, K) AP, given how many (draws, images) uint8 `copies` of each image a draw has."""
