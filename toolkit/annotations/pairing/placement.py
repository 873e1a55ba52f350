"""Where the best predictions lie among the objects. That shows which reading of a file was meant."""

from dataclasses import dataclass

import numpy as np

from toolkit.annotations.columns import Ragged, gather, offsets_of
from toolkit.annotations.table import AnnotationTable

_MOST_PAIRS = 50_000


@dataclass(eq=False, repr=False)
class Trial:
    """The best predictions of some images, each paired with every object of its image.

    Attributes:
        rows: (N,) the predictions, best first. They are no more than the objects of those images.
        objects: for each of them, the rows of its image's objects.
        boxes: (4, pairs) the boxes of `objects.values`.
    """

    rows: np.ndarray
    objects: Ragged
    boxes: np.ndarray

    @classmethod
    def of(cls, image: np.ndarray, scores: np.ndarray, truth: AnnotationTable, images: int = 200) -> "Trial":
        """Try at most about so many `images`, spread over those that the rows `image` name."""
        known = truth.annotations
        chosen = np.zeros(len(truth.images), bool)
        chosen[image[:: len(image) // images + 1]] = True
        objects = _rows_in(chosen, known.image)
        objects = objects[np.argsort(known.image[objects], kind="stable")]
        counts = np.bincount(known.image[objects], minlength=len(chosen))
        rows = _rows_in(counts > 0, image)
        # In crowded images a few predictions use up the pairs, and only those are worth sorting.
        most = min(len(objects), _MOST_PAIRS // counts.min(initial=_MOST_PAIRS, where=counts > 0) + 1)
        if 0 < most < len(rows):
            own = scores[rows]
            rows = rows[~(own < np.partition(own, -most)[-most])]
        rows = rows[np.argsort(-scores[rows], kind="stable")[:most]]
        rows = rows[: np.searchsorted(np.cumsum(counts[image[rows]]), _MOST_PAIRS) + 1]
        paired = Ragged(objects, offsets_of(counts)).take(image[rows])
        return cls(rows, paired, known.boxes.take(paired.values, axis=0).T.copy())

    def __len__(self) -> int:
        return len(self.rows)

    def matches(self, boxes: np.ndarray, iou: float = 0.5) -> tuple[np.ndarray, np.ndarray]:
        """The predictions that find an object, and those objects, given the (N, 4) `boxes` of `rows`."""
        owner = np.repeat(np.arange(len(self)), self.objects.lengths)
        # Arithmetic on whole rows of (4, pairs) is several times as fast as on short ones.
        ours, theirs = boxes.T.repeat(self.objects.lengths, axis=1), self.boxes
        with np.errstate(all="ignore"):
            ends = np.minimum(ours[:2] + ours[2:], theirs[:2] + theirs[2:])
            shared = np.multiply(*np.maximum(ends - np.maximum(ours[:2], theirs[:2]), 0))
            overlap = shared / (ours[2] * ours[3] + theirs[2] * theirs[3] - shared)
        pairs = np.flatnonzero(overlap > iou)
        pairs = pairs[np.lexsort((-overlap[pairs], owner[pairs]))]
        pairs = pairs[np.unique(owner[pairs], return_index=True)[1]]
        pairs = pairs[np.unique(self.objects.values[pairs], return_index=True)[1]]
        return self.rows[owner[pairs]], self.objects.values[pairs]

    def hits(self, boxes: np.ndarray, iou: float = 0.5) -> int:
        return len(self.matches(boxes, iou)[0])

    def prefers(self, hits: int, over: int) -> bool:
        """Whether a reading with so many `hits` is clearly better than one with `over`."""
        return hits > 2 * over and 4 * hits >= len(self)


def _rows_in(chosen: np.ndarray, image: np.ndarray) -> np.ndarray:
    """Where `chosen[image]` holds. An image's rows usually lie together, so each run is looked up once."""
    if not len(image):
        return np.empty(0, np.int64)
    bounds = np.concatenate([[0], np.flatnonzero(image[1:] != image[:-1]) + 1, [len(image)]])
    return gather(bounds, chosen[image[bounds[:-1]]])[0]


def as_xywh(boxes: np.ndarray, form: str) -> np.ndarray:
    """(N, 4) boxes of the `form` "xywh", "xyxy" or "cxcywh", as a corner and a size."""
    start, rest = boxes[:, :2], boxes[:, 2:]
    if form == "xywh":
        return boxes
    return np.hstack([start, rest - start] if form == "xyxy" else [start - rest / 2, rest])


def scales(truth: AnnotationTable, image: np.ndarray) -> np.ndarray:
    """(N, 4) what turns boxes in the images of these rows from fractions into pixels."""
    return np.tile(np.column_stack([truth.images.widths[image], truth.images.heights[image]]), 2)
