"""What to measure and by which rules. COCO, LVIS and Pascal VOC are three settings of one engine."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from toolkit.annotations.ids import Id
from toolkit.utils.errors import InputError, unknown_name

IOU_TYPES = ("bbox", "segm", "keypoints", "boundary", "rotated")
UNCAPPED = 2**31 - 1

COCO_THRESHOLDS = tuple(np.linspace(0.5, 0.95, 10).tolist())
COCO_RECALLS = tuple(np.linspace(0, 1, 101).tolist())
COCO_AREAS = {"all": (0, 1e10), "small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, 1e10)}
# The spread of human labels of each of a person's keypoints, from the nose to the ankles.
COCO_SIGMAS = tuple(
    sigma / 10 for sigma in (0.26, *np.repeat([0.25, 0.35, 0.79, 0.72, 0.62, 1.07, 0.87, 0.89], 2).tolist())
)
EVERY_AREA = {"all": (-math.inf, math.inf)}


@dataclass(frozen=True)
class Protocol:
    """A validated set of options. `coco_protocol`, `lvis_protocol` and `voc_protocol` describe them.

    Attributes:
        rules: "coco", "lvis" or "voc".
        recall_thresholds: where precision is sampled. With none, AP is the exact area under the curve.
        max_per_class: how many of a class's best predictions over the whole dataset count.
    """

    rules: str
    iou_type: str
    iou_thresholds: tuple[float, ...]
    recall_thresholds: tuple[float, ...]
    area_ranges: Mapping[str, tuple[float, float]]
    max_dets: tuple[int, ...]
    category_ids: tuple[Id, ...] | None = None
    class_agnostic: bool = False
    sigmas: tuple[float, ...] = ()
    dilation_ratio: float = 0.02
    max_per_class: int = UNCAPPED

    def __post_init__(self) -> None:
        if self.iou_type not in IOU_TYPES:
            raise unknown_name("iou_type", self.iou_type, IOU_TYPES)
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
        }
        for name, (holds, wanted) in checks.items():
            if not holds:
                raise InputError(f"{name} must be {wanted}, not {getattr(self, name)}.")

    @property
    def task(self) -> str:
        """The key of this protocol's figures in an evaluator's result."""
        return "bbox" if self.iou_type == "rotated" else self.iou_type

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


def fields_for(iou_type: str) -> tuple[str, ...]:
    """The `fields` that a reader must keep for `iou_type`."""
    return {"segm": ("masks",), "boundary": ("masks",), "keypoints": ("keypoints",)}.get(iou_type, ())


def coco_protocol(
    iou_type: str = "bbox",
    *,
    max_dets: int | Sequence[int] | None = None,
    iou_thresholds: ArrayLike = COCO_THRESHOLDS,
    recall_thresholds: ArrayLike = COCO_RECALLS,
    area_ranges: Mapping[str, Sequence[float]] | None = None,
    category_ids: Iterable[Any] | None = None,
    class_agnostic: bool = False,
    sigmas: ArrayLike | None = None,
    dilation_ratio: float = 0.02,
) -> Protocol:
    """COCO's rules.

    Args:
        iou_type: "bbox", "segm", "keypoints", "boundary" or "rotated".
        max_dets: caps on the predictions of a class in an image: (1, 10, 100), or (20,) for keypoints. AP is
            at the largest. One number replaces the largest of the standard caps.
        area_ranges: names with inclusive bounds. Headline figures are for the first.
        category_ids: score only these categories.
        class_agnostic: treat those categories as one class.
        sigmas: one for each keypoint. COCO's are the default for 17 keypoints.
        dilation_ratio: the width of a mask's boundary, as a share of the image's diagonal.
    """
    poses = iou_type == "keypoints"
    standard_caps = (20,) if poses else (1, 10, 100)
    if max_dets is None:
        max_dets = standard_caps
    elif isinstance(max_dets, int | np.integer):
        max_dets = (*(cap for cap in standard_caps[:-1] if cap < max_dets), int(max_dets))
    if area_ranges is None:
        area_ranges = {name: ends for name, ends in COCO_AREAS.items() if not (poses and name == "small")}
    return Protocol(
        "coco",
        iou_type,
        _floats(iou_thresholds),
        _floats(recall_thresholds),
        {name: _floats(ends) for name, ends in area_ranges.items()},
        tuple(sorted(map(int, max_dets))),
        None if category_ids is None else tuple(category_ids),
        class_agnostic,
        _floats(() if sigmas is None else sigmas),
        dilation_ratio,
    )


def lvis_protocol(iou_type: str = "bbox", *, max_dets: int | None = None, fixed: bool = False) -> Protocol:
    """LVIS's federated rules.

    Args:
        max_dets: the cap on all predictions in an image, 300 by default.
        fixed: fixed AP. Images have no cap by default, and each class's best 10,000 predictions count.
    """
    if iou_type == "keypoints":
        raise InputError('LVIS has no keypoints. Score "bbox", "segm" or "boundary", or use COCO\'s rules.')
    if max_dets is None:
        max_dets = UNCAPPED if fixed else 300
    if not isinstance(max_dets, int | np.integer):
        raise InputError(
            f"LVIS has one cap on an image's predictions, so max_dets is a number, not {max_dets}."
        )
    limit = 10_000 if fixed else UNCAPPED
    return Protocol(
        "lvis", iou_type, COCO_THRESHOLDS, COCO_RECALLS, COCO_AREAS, (max_dets,), max_per_class=limit
    )


def voc_protocol(iou_type: str = "bbox", *, year: int = 2012) -> Protocol:
    """Pascal VOC's rules at IoU 0.5 to 0.95: 11-point AP for 2007, and the area under the curve for 2012."""
    if year not in (2007, 2012):
        raise InputError(f"Pascal VOC's rules are those of 2007 or of 2012, not {year!r}.")
    thresholds = tuple(percent / 100 for percent in range(50, 100, 5))
    recalls = tuple(step * 0.1 for step in range(11)) if year == 2007 else ()
    return Protocol("voc", iou_type, thresholds, recalls, EVERY_AREA, (UNCAPPED,))


def _floats(values: ArrayLike) -> Any:
    return tuple(np.asarray(values, np.float64).ravel().tolist())
