"""A protocol says, as data, what to measure and by which rules. `benchmarks.py` has the registered ones."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from toolkit.annotations.ids import Id
from toolkit.annotations.table import Annotations
from toolkit.evaluation.detection import IOU_TYPES, SHAPE_FIELDS
from toolkit.utils.errors import InputError, unknown_name

Similarity = Callable[[Annotations, Annotations, tuple[int, int]], ArrayLike]

FIGURES = (
    *("AP", "AP_by_iou", "AP_by_area", "AP_by_frequency", "AP_by_class"),
    *("AR", "AR_by_iou", "AR_by_area", "AR_by_cap"),
)
UNCAPPED = 2**31 - 1

COCO_THRESHOLDS = tuple(np.linspace(0.5, 0.95, 10).tolist())
COCO_RECALLS = tuple(np.linspace(0, 1, 101).tolist())
COCO_AREAS = {"all": (0, 1e10), "small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, 1e10)}
# The spread of human labels of each of a person's keypoints, from the nose to the ankles.
COCO_SIGMAS = tuple(
    sigma / 10 for sigma in (0.26, *np.repeat([0.25, 0.35, 0.79, 0.72, 0.62, 1.07, 0.87, 0.89], 2).tolist())
)
EVERY_AREA = {"all": (-math.inf, math.inf)}


_CHOICES = {
    "iou_type": IOU_TYPES,
    "cap_scope": ("class", "image"),
    "matching": ("free", "nearest"),
    "ties": ("last", "first"),
}


@dataclass(frozen=True)
class Protocol:
    """How predictions are scored. The defaults are COCO's, and any sequence will do for a tuple.

    Attributes:
        name: what it is registered under, and what the report calls it.
        iou_type: the shapes that are compared: "bbox", "segm", "keypoints", "boundary" or "rotated".
        similarity: replaces the native measure of those shapes. It takes one image's P predictions, its N
            objects of all classes and its (height, width), and gives (P, N) numbers, 1 for a perfect pair.
            P and N are above 0. The objects' `iscrowd` marks crowd regions.
        sigmas: one for each keypoint. COCO's are the default for 17 keypoints.
        dilation_ratio: the width of a mask's boundary, as a share of the image's diagonal.
        quadrilaterals: under "rotated", a polygon of four corners is compared in place of the box around it.
        side_padding: under "bbox", the pixels added to each width and height. 1 counts both ends of a side.
        category_ids: score only these categories.
        class_agnostic: treat those categories as one class.
        area_ranges: names with inclusive bounds. Headline figures are for the first.
        max_dets: caps on an image's predictions. AP is at the largest.
        cap_scope: whether each "class" in an image has those caps, or the whole "image".
        max_per_class: how many of a class's best predictions over the whole dataset count.
        crowd_regions: any number of predictions may match a crowd, each by the share of it that lies inside.
            Otherwise that holds only for crowds that are also marked `ignore`, and the rest are matched like
            any other object. Either way, nobody has to find it.
        ignore_flagged: nobody has to find an object that is marked `ignore` or `difficult`.
        drop_empty: objects and predictions without area take no part.
        federated: a class is judged only in images that have it or list it in `neg_category_ids`, and has no
            false alarms in those that list it in `not_exhaustive_category_ids`.
        iou_thresholds: the similarities at which a pair matches.
        strict: a pair must exceed a threshold, and not just meet it.
        matching: in order of score, a prediction takes the most similar object that is still "free", and an
            ignored one only if no other will do. Or it takes the "nearest" of all, and fails if that is gone.
        ties: whether the "last" or the "first" of equally similar objects is taken.
        recall_thresholds: where precision is sampled. With none, AP is the exact area under the curve.
        figures: the groups of figures in the summary, in order, from `FIGURES`. "AP_by_class" adds to
            `metrics()` alone.
        variants: for an `iou_type`, the attributes that differ when `configured` is asked for it.
    """

    name: str = "custom"

    iou_type: str = "bbox"
    similarity: Similarity | None = None
    sigmas: tuple[float, ...] = ()
    dilation_ratio: float = 0.02
    quadrilaterals: bool = False
    side_padding: float = 0

    category_ids: tuple[Id, ...] | None = None
    class_agnostic: bool = False
    area_ranges: Mapping[str, tuple[float, float]] = field(default_factory=COCO_AREAS.copy)

    max_dets: tuple[int, ...] = (1, 10, 100)
    cap_scope: str = "class"
    max_per_class: int = UNCAPPED

    crowd_regions: bool = True
    ignore_flagged: bool = False
    drop_empty: bool = False
    federated: bool = False

    iou_thresholds: tuple[float, ...] = COCO_THRESHOLDS
    strict: bool = False
    matching: str = "free"
    ties: str = "last"

    recall_thresholds: tuple[float, ...] = COCO_RECALLS
    figures: tuple[str, ...] = ("AP", "AP_by_iou", "AP_by_area", "AP_by_class", "AR_by_cap", "AR_by_area")

    variants: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        vars(self).update(
            sigmas=_floats(self.sigmas),
            category_ids=None if self.category_ids is None else tuple(self.category_ids),
            area_ranges={name: _floats(ends) for name, ends in self.area_ranges.items()},
            max_dets=tuple(sorted(map(int, np.ravel(self.max_dets)))),
            iou_thresholds=_floats(self.iou_thresholds),
            recall_thresholds=_floats(self.recall_thresholds),
            figures=tuple(self.figures),
        )
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in choices:
                raise unknown_name(name, getattr(self, name), choices)
        recalls, ranges = self.recall_thresholds, self.area_ranges.values()
        checks = {
            "iou_thresholds": (
                self.iou_thresholds and all(0 <= t <= 1 for t in self.iou_thresholds),
                "one or more numbers from 0 to 1",
            ),
            "recall_thresholds": (
                all(a <= b for a, b in pairwise((0, *recalls, 1))),
                "ascending numbers from 0 to 1",
            ),
            "area_ranges": (
                ranges and all(len(ends) == 2 and ends[0] <= ends[1] for ends in ranges),
                "one or more names, each with a least and a greatest area",
            ),
            "max_dets": (
                self.max_dets and all(0 < cap <= UNCAPPED for cap in self.max_dets),
                "one or more positive integers",
            ),
            "sigmas": (all(0 < sigma < math.inf for sigma in self.sigmas), "positive numbers"),
            "dilation_ratio": (0 < self.dilation_ratio <= 1, "above 0 and at most 1"),
            "side_padding": (0 <= self.side_padding < math.inf, "0 or more"),
            "similarity": (self.similarity is None or callable(self.similarity), "a function"),
            "max_per_class": (self.max_per_class > 0, "positive"),
            "figures": ("AP" in self.figures and {*self.figures} <= {*FIGURES}, f"AP and any of {FIGURES}"),
            "class_agnostic": (
                not (self.class_agnostic and (self.federated or "AP_by_frequency" in self.figures)),
                "False under federated rules and for AP by frequency",
            ),
        }
        for name, (holds, wanted) in checks.items():
            if not holds:
                raise InputError(f"{name} must be {wanted}, not {getattr(self, name)}.")

    def configured(self, iou_type: str | None = None, **options: Any) -> "Protocol":
        """This protocol for `iou_type`, with the attributes in `options` that are not None.

        "bbox" leaves a protocol for rotated boxes as it is. One number for `max_dets` replaces the largest.
        """
        if iou_type is None or iou_type == self.task:
            iou_type = self.iou_type
        options = {name: value for name, value in options.items() if value is not None}
        if stray := sorted(options.keys() - vars(self).keys()):
            raise InputError(f"The option {stray[0]} does not apply to the protocol {self.name}.")
        variants = dict(self.variants)
        changes = {**variants.pop(iou_type, {}), "iou_type": iou_type, "variants": variants}
        if isinstance(largest := options.get("max_dets"), int | np.integer):
            smaller = changes.get("max_dets", self.max_dets)[:-1]
            options["max_dets"] = (*(cap for cap in smaller if cap < largest), largest)
        protocol = replace(self, **changes | options)
        if self.similarity is not None and protocol.task != self.task:
            raise InputError(f'The similarity of {self.name} is for "{self.iou_type}", not for "{iou_type}".')
        return protocol

    @property
    def task(self) -> str:
        """The key of this protocol's figures in an evaluator's result."""
        return "bbox" if self.iou_type == "rotated" else self.iou_type

    @property
    def fields(self) -> tuple[str, ...]:
        """The `fields` that a reader must keep."""
        shapes = dict(SHAPE_FIELDS)
        if self.quadrilaterals:
            # The predictions decide whether boxes are rotated, after the ground truth is read.
            shapes["bbox"] = shapes["rotated"] = ("masks",)
        return shapes.get(self.iou_type, ()) + (() if self.similarity is None else ("extras",))

    @property
    def compares_masks(self) -> bool:
        return self.iou_type in ("segm", "boundary")

    @property
    def lanes(self) -> int:
        """Matching runs once for each area range and threshold. Lane t is threshold t in the first range."""
        return len(self.area_ranges) * len(self.iou_thresholds)

    @property
    def area_suffixes(self) -> list[str]:
        """What each area range adds to a figure's name, as in "AP", "APs" and "AP_tiny"."""
        short = {"small": "s", "medium": "m", "large": "l"}
        return ["", *(short.get(name, f"_{name}") for name in [*self.area_ranges][1:])]

    def threshold_index(self, iou: float) -> int | None:
        """Where `iou` is among the thresholds, if it is."""
        return next((i for i, t in enumerate(self.iou_thresholds) if math.isclose(t, iou)), None)


def _floats(values: ArrayLike) -> Any:
    return tuple(np.asarray(values, np.float64).ravel().tolist())
