"""The first two stages of evaluation: match predictions image by image, and merge the records."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple, cast

import numpy as np

from toolkit import _C
from toolkit.annotations.columns import Ragged
from toolkit.annotations.ids import id_order
from toolkit.annotations.repairs import describe_only_crowds
from toolkit.annotations.table import Annotations, AnnotationTable, Categories, Images
from toolkit.evaluation.detection.protocol import COCO_SIGMAS, EVERY_AREA, UNCAPPED, Protocol, Similarity
from toolkit.utils.errors import InputError
from toolkit.utils.lazy import LazyLogger
from toolkit.utils.threads import get_num_threads

logger = LazyLogger(__name__)

_MEASURES = {
    "bbox": "box",
    "segm": "mask",
    "boundary": "mask",
    "keypoints": "keypoints",
    "rotated": "rotated",
}
_SIMILARITY = ("iou_type", "similarity", "sigmas", "dilation_ratio", "quadrilaterals", "side_padding")


class Records(NamedTuple):
    """All that evaluation keeps of N predictions. Records of different images merge in any order.

    Attributes:
        image, category: (N,) int32 rows of the ground truth's images and categories.
        scores: (N,) float64.
        rank: (N,) int32 place among the predictions that share a detection cap, or -1 if it is not scored.
        partner: (N,) int32 row of the annotation matched at the first threshold and area range, or -1.
        hits, false_alarms: (N * words,) uint64, with a bit for each of the protocol's lanes. A prediction
            that is neither is ignored.
    """

    image: np.ndarray
    category: np.ndarray
    scores: np.ndarray
    rank: np.ndarray
    partner: np.ndarray
    hits: np.ndarray
    false_alarms: np.ndarray

    @classmethod
    def merge(cls, parts: Sequence["Records"]) -> "Records":
        empty = [np.empty(0, dtype) for dtype in ("i4", "i4", "f8", "i4", "i4", "u8", "u8")]
        return cls(*(np.concatenate(column) for column in zip(empty, *parts, strict=True)))

    def outcome(self, lane: int) -> tuple[np.ndarray, np.ndarray]:
        """(N,) bool hits and false alarms in one lane, before any cap."""
        words = max(len(self.hits) // max(len(self.image), 1), 1)
        word, bit = lane // 64, np.uint64(1 << lane % 64)
        return (self.hits[word::words] & bit) != 0, (self.false_alarms[word::words] & bit) != 0


class Scorer:
    """Ground truth made ready for a protocol.

    Attributes:
        class_of: (C,) int32 class that each category is scored in, or -1.
        class_rows: (K,) the category row of each class. None where all are one class.
        ignored: (N,) bool, the annotations that nobody has to find, such as crowds.
        crowded: whether some image has more objects than the detection cap. Matching then has no cap.
    """

    def __init__(self, ground_truth: AnnotationTable, protocol: Protocol) -> None:
        objects = ground_truth.annotations
        if protocol.iou_type == "keypoints" and protocol.similarity is None:
            protocol = replace(protocol, sigmas=_checked_sigmas(ground_truth, protocol.sigmas))
        if protocol.federated:
            ground_truth = _federated(ground_truth)
        self.ground_truth, self.protocol = ground_truth, protocol

        chosen = np.flatnonzero(chosen_rows(ground_truth, ground_truth.categories, protocol.category_ids))
        self.class_rows = None if protocol.class_agnostic else chosen
        self.class_of = np.full(len(ground_truth.categories), -1, np.int32)
        self.class_of[chosen] = 0 if protocol.class_agnostic else np.arange(len(chosen))

        none = np.zeros(len(objects), bool)
        flagged = objects.ignore if protocol.ignore_flagged and objects.ignore is not None else none
        self._crowd = objects.iscrowd if protocol.crowd_regions else objects.is_ignored_region
        self._absent = objects.areas <= 0 if protocol.drop_empty else none
        self.ignored = flagged | objects.iscrowd | self._absent | (self.class_of[objects.category] < 0)
        if protocol.iou_type == "keypoints" and objects.num_keypoints is not None:
            self.ignored |= objects.num_keypoints == 0
        self.crowded = bool(np.bincount(objects.image[~self.ignored]).max(initial=0) > protocol.max_dets[-1])
        cap = UNCAPPED if self.crowded else protocol.max_dets[-1]
        self._native = self._matcher(protocol, self.class_of, self._absent, cap)

    def __reduce__(self) -> tuple[Any, ...]:
        return Scorer, (self.ground_truth, self.protocol)

    @property
    def num_classes(self) -> int:
        return 1 if self.class_rows is None else len(self.class_rows)

    @cached_property
    def image_place(self) -> np.ndarray:
        """(I,) int32 place of each image in order of id, which settles equal scores."""
        images = self.ground_truth.images
        # As in pycocotools, ids that are written as strings sort as text: "10" comes before "2".
        ids = images.ids if images.quoted is None else images.ids.astype(str)
        return np.argsort(id_order(ids)).astype(np.int32)

    def counted(self, area_index: int = 0) -> np.ndarray:
        """(N,) bool: the annotations that are there to be found in one area range."""
        least, greatest = [*self.protocol.area_ranges.values()][area_index]
        areas = self.ground_truth.annotations.areas
        return ~self.ignored & (areas >= least) & (areas <= greatest)

    def match(self, predictions: Annotations) -> Records:
        """Match predictions, which must include all those of any image that they touch."""
        return self._records(self._native, predictions)

    def rank(self, records: Records, lanes: int | None = None) -> Ragged:
        """Each class's rows of `records`, best first. Image id and then rank settle equal scores."""
        classes = self.class_of.tolist(), self.num_classes
        lanes = lanes or self.protocol.lanes
        return Ragged(*_C.scoring.rank(records, lanes, *classes, self.image_place, get_num_threads()))

    def match_at(self, predictions: Annotations, rows: np.ndarray, iou: float) -> Records:
        """Match the predictions that `rows` selects at just one threshold, with no cap."""
        matcher = self._matcher(replace(self.protocol, iou_thresholds=(iou,)), self.class_of, self._absent)
        return self._records(matcher, predictions, rows)

    def match_across_classes(
        self, predictions: Annotations, rows: np.ndarray, iou: float, objects: np.ndarray
    ) -> np.ndarray:
        """The `partner` of the same, if a prediction may take the (N,) bool `objects` of any class."""
        return self._records(self._across_classes(iou, objects), predictions, rows).partner

    def nearest(self, predictions: Annotations, least: float, objects: np.ndarray) -> list[np.ndarray]:
        """Each prediction's most similar of the (N,) bool `objects`, in its own class and in any other.

        Returns:
            (2, P) float64 similarities and (2, P) int32 annotation rows. Both are -1 below `least`.
        """
        matcher, classes = self._across_classes(least, objects), [*self.class_of.tolist(), -1]
        flat = self._run(matcher.nearest, predictions, classes)
        return [column.reshape(2, len(predictions)) for column in flat]

    def cover(self, predictions: Annotations) -> np.ndarray:
        """(caps, lanes) objects that are covered when pairs are made by overlap alone, the largest first."""
        caps = self.protocol.max_dets
        counts = self._run(self._native.cover, predictions, caps)
        return counts.reshape(len(caps), -1)[:, : self.protocol.lanes]

    def warn_of_unmatchable(self) -> None:
        """Name the objects that cannot be found, or not in the way that the protocol asks."""
        table, protocol = self.ground_truth, self.protocol
        objects, counted = table.annotations, self.counted()
        if crowds := describe_only_crowds(table):
            logger.warning("%s: %s", table.source, crowds)
        if protocol.compares_masks:
            require_masks(table, counted)
        elif protocol.task == "bbox" and protocol.similarity is None:
            widths, heights = self._padded(objects).boxes[:, 2:].T
            flat = np.flatnonzero(counted & ((widths <= 0) | (heights <= 0)))
            if len(flat):
                logger.warning(
                    "%s: nothing can match the empty box of %s.", table.source, _named(table, flat)
                )

    def _run(
        self, method: Callable[..., Any], predictions: Annotations, *args: Any, rows: np.ndarray | None = None
    ) -> Any:
        """Call a method of a native matcher on the predictions, or on those that `rows` selects."""
        similarity = partial(self._similarities, predictions)
        if rows is not None:
            # A category past the last leaves the other rows out without copying masks.
            category = np.full(len(predictions), len(self.class_of), np.int32)
            category[rows] = predictions.category[rows]
            predictions = replace(predictions, category=category)
        if self.protocol.similarity is not None:
            # A user's function need not be safe in threads, and its errors are its own.
            return method(predictions, similarity, *args, 1)
        try:
            return method(self._padded(predictions), similarity, *args, get_num_threads())
        except ValueError as error:
            raise InputError(f"Scoring against {self.ground_truth.source}: {error}") from None

    def _padded(self, shapes: Annotations) -> Annotations:
        padding = self.protocol.side_padding
        if not padding or self.protocol.iou_type != "bbox":
            return shapes
        return replace(shapes, boxes=np.add(shapes.boxes, (0, 0, padding, padding)))

    def _similarities(
        self, predictions: Annotations, image: int, rows: np.ndarray, object_rows: np.ndarray
    ) -> np.ndarray:
        """The protocol's own similarity of some predictions and objects of one image."""
        images, similarity = self.ground_truth.images, cast(Similarity, self.protocol.similarity)
        objects = replace(self.ground_truth.annotations.take(object_rows), iscrowd=self._crowd[object_rows])
        size = images.heights.item(image), images.widths.item(image)
        matrix = np.asarray(similarity(predictions.take(rows), objects, size), np.float64)
        where = f"Image {images.ids[image]}: the similarity of {self.protocol.name}"
        if matrix.shape != (shape := (len(rows), len(objects))):
            raise InputError(
                f"{where} has the shape {matrix.shape}, and not (predictions, objects), {shape}."
            )
        if not np.isfinite(matrix).all():
            raise InputError(f"{where} is not finite. Give 0 for a pair that cannot be compared.")
        return matrix

    def _records(
        self, matcher: _C.scoring.Matcher, predictions: Annotations, rows: np.ndarray | None = None
    ) -> Records:
        outcomes = self._run(matcher.match, predictions, rows=rows)
        return Records(predictions.image, predictions.category, np.asarray(predictions.scores), *outcomes)

    def _across_classes(self, iou: float, objects: np.ndarray) -> _C.scoring.Matcher:
        """A matcher with this protocol's similarity, but with the default rules and a single class."""
        own = {name: getattr(self.protocol, name) for name in _SIMILARITY}
        protocol = Protocol(**own, iou_thresholds=(iou,), area_ranges=EVERY_AREA)
        return self._matcher(protocol, np.minimum(self.class_of, 0), ~objects)

    def _matcher(
        self, protocol: Protocol, class_of: np.ndarray, absent: np.ndarray, cap: int = UNCAPPED
    ) -> _C.scoring.Matcher:
        rules = _C.scoring.Rules(
            cap_per_image=protocol.cap_scope == "image",
            federated=protocol.federated,
            drop_empty=protocol.drop_empty,
            nearest_only=protocol.matching == "nearest",
            first_of_equals=protocol.ties == "first",
        )
        measure = _MEASURES[protocol.iou_type] if protocol.similarity is None else "given"
        if measure == "rotated" and protocol.quadrilaterals:
            measure = "quadrilateral"
        native = _C.scoring.Protocol(
            getattr(_C.scoring.Measure, measure),
            rules,
            # A threshold of 1 can be met in spite of rounding.
            [math.nextafter(t, 2) if protocol.strict else min(t, 1 - 1e-10) for t in protocol.iou_thresholds],
            [*protocol.area_ranges.values()],
            cap,
            [*class_of.tolist(), -1],
            protocol.sigmas,
            protocol.dilation_ratio if protocol.iou_type == "boundary" else 0,
        )
        truth = replace(self.ground_truth, annotations=self._padded(self.ground_truth.annotations))
        return _C.scoring.Matcher(truth, absent, self.ignored, self._crowd, native)


def chosen_rows(table: AnnotationTable, part: Images | Categories, ids: Iterable[Any] | None) -> np.ndarray:
    """A bool for each of the images or categories of `table`: whether it is among `ids`. None chooses all."""
    chosen = np.full(len(part), ids is None)
    if ids is not None:
        ids = list(ids)
        rows = part.index.rows(ids)
        if (rows < 0).any():
            kind = "image" if isinstance(part, Images) else "category"
            raise InputError(f"{table.source} has no {kind} with the id {ids[int(rows.argmin())]}.")
        chosen[rows] = True
    return chosen


def require_masks(table: AnnotationTable, rows: np.ndarray | None = None) -> None:
    """Warn of the (N,) bool `rows` that have no mask. Ground truth without any is an error."""
    has_mask = table.annotations.has_mask
    lacking = np.flatnonzero(~has_mask if rows is None else rows & ~has_mask)
    if len(lacking) and not has_mask.any() and table.annotations.scores is None:
        raise InputError(f'{table.source} has no masks, so only its boxes ("bbox") can be scored.')
    if len(lacking):
        logger.warning(
            "%s: the box stands in for the missing mask of %s.", table.source, _named(table, lacking)
        )


def require_keypoints(table: AnnotationTable, count: int, *, or_none: bool = False) -> None:
    """Check that every row has `count` keypoints."""
    keypoints = table.annotations.keypoints
    lengths = np.zeros(len(table.annotations), int) if keypoints is None else keypoints.lengths
    if len(wrong := np.flatnonzero((lengths != 3 * count) & ((lengths > 0) | (not or_none)))):
        raise InputError(
            f"{table.source}: {_named(table, wrong[:1])} has {lengths[wrong[0]] // 3} keypoints, but there "
            f"are {count} sigmas. Every pose needs one keypoint for each sigma."
        )


def _checked_sigmas(table: AnnotationTable, sigmas: tuple[float, ...]) -> tuple[float, ...]:
    keypoints = table.annotations.keypoints
    count = 0 if keypoints is None else int(keypoints.lengths.max(initial=0)) // 3
    if len(table.annotations) and not count:
        raise InputError(f"{table.source} has no keypoints, so keypoints cannot be scored.")
    if not sigmas and count not in (0, len(COCO_SIGMAS)):
        raise InputError(
            f"{table.source} has {count} keypoints an object, and COCO's sigmas are for 17. Give one for "
            "each: `sigmas=` or `--sigmas` for files, and for an evaluator `kpt_oks_sigmas=` or the "
            'metadata `keypoint_sigmas`. An evaluator with `tasks=["bbox"]` leaves keypoints out.'
        )
    require_keypoints(table, len(sigmas or COCO_SIGMAS), or_none=True)
    return sigmas or COCO_SIGMAS


def _federated(table: AnnotationTable) -> AnnotationTable:
    images = table.images
    no_classes = Ragged(np.empty(0, "i4"), np.zeros(len(images) + 1, "i8"))
    if images.negative is None and not len(table.annotations):
        # The test splits list only images and categories.
        images = replace(images, negative=no_classes)
    if images.negative is None:
        raise InputError(
            f'{table.source} is not LVIS ground truth: its images have no "neg_category_ids". '
            "Score it by COCO's rules."
        )
    if images.not_exhaustive is None:
        images = replace(images, not_exhaustive=no_classes)
    return replace(table, images=images)


def _named(table: AnnotationTable, rows: np.ndarray) -> str:
    """Such as "annotation 7", or "12 annotations (7, 9, ...)". Predictions go by their place in the list."""
    ids = table.annotations.ids
    kind, label = ("prediction", "at index ") if ids is None else ("annotation", "")
    shown = ", ".join(map(str, (rows if ids is None else ids[rows])[:10].tolist()))
    if len(rows) == 1:
        return f"{kind} {label}{shown}"
    return f"{len(rows)} {kind}s ({label}{shown}{', ...' if len(rows) > 10 else ''})"
