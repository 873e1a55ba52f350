"""Tell what YOLO rows hold where no config says: polygons, oriented boxes or poses."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from toolkit.annotations.columns import Ragged, offsets_of
from toolkit.annotations.formats.common.text_rows import Rows
from toolkit.annotations.problems import Reporter

_AMBIGUOUS = (
    "its rows may be polygons of {vertices} points, or a box and {points} keypoints without visibilities. "
    "Say which in a data.yaml, with `task: segment` or `kpt_shape: [{points}, 2]`."
)


@dataclass(frozen=True)
class YoloSpec:
    """What a data.yaml says about the rows. Without `task` or `keypoint_shape` the rows themselves tell."""

    names: list[str] | None = None
    task: str | None = None
    keypoint_shape: tuple[int, int] | None = None
    keypoint_names: dict[int, list[str]] = field(default_factory=dict)
    flip_idx: list[int] | None = None


def without_track_ids(spec: YoloSpec, parsed: Rows) -> Ragged:
    """The cells without the whole number that CVAT puts after the shape of an object that it tracks."""
    cells = parsed.cells
    lengths, ends, shape = cells.lengths, cells.offsets[1:], spec.keypoint_shape
    last = cells.values[ends - 1]
    is_id = (last >= 0) & (last == np.floor(last))
    if shape:
        tracked = lengths == 6 + shape[0] * shape[1]
    elif spec.task in (None, "pose") and len(cells) and lengths.min() == lengths.max() > 6:
        rows = cells.values.reshape(len(cells), -1)[:, 1:]
        if _have_visibilities(rows, spec):
            return cells
        is_pose = _have_visibilities(rows[:, :-1], spec) and (rows[:, 6:-1:3] == 2).any()
        tracked = is_pose | (lengths % 2 == 0)
    else:
        tracked = (lengths >= 6) & (lengths % 2 == 0)
    # A polygon that was cut short may end on the border, in 0 or 1.
    proved = tracked.all() or (last[tracked] > 1).any() or (lengths[tracked] == 6).all() or bool(shape)
    if len(parsed.words) or not (tracked.any() and is_id[tracked].all() and proved):
        return cells
    # A track is in an image once, unlike an angle or a score.
    if len(np.unique(parsed.file[tracked] + 1j * last[tracked])) < tracked.sum():
        return cells
    return Ragged(np.delete(cells.values, ends[tracked] - 1), offsets_of(lengths - tracked))


def settled(
    spec: YoloSpec, cells: Ragged, others: Callable[[], list[Ragged]], reporter: Reporter
) -> YoloSpec:
    """`spec` with what one split's `cells` mean. Where they leave it open, the `others` splits count too."""
    if spec.keypoint_shape or spec.task in ("detect", "segment", "obb") or not len(cells):
        return spec
    length = int(cells.offsets[1])
    if length < 7 or (cells.lengths != length).any():
        return spec
    rows = cells.values.reshape(-1, length)[:, 1:]
    if not _have_visibilities(rows, spec):
        if length % 2 == 0:
            return spec
        if spec.task != "pose":
            splits = [cells, *others()]
            if any((split.lengths != length).any() for split in splits):
                return spec
            rows = np.concatenate([split.values for split in splits]).reshape(-1, length)[:, 1:]
    if _have_visibilities(rows, spec):
        return replace(spec, keypoint_shape=((length - 5) // 3, 3))
    points = (length - 5) // 2
    if spec.task == "pose":
        return replace(spec, keypoint_shape=(points, 2))
    if length == 9 and _are_parallelograms(rows):
        return replace(spec, task="obb")
    if are_boxes_around_points(rows):
        reporter.error("ambiguous-rows", "", _AMBIGUOUS.format(vertices=points + 2, points=points))
    return spec


def _have_visibilities(rows: np.ndarray, spec: YoloSpec) -> bool:
    """Whether every third number after the box is 0, 1 or 2, in a way that a polygon's are not."""
    visibility = rows[:, 6::3]
    if rows.shape[1] % 3 != 1 or not np.isin(visibility, (0, 1, 2)).all():
        return False
    # A polygon's corners on the border are 0 or 1 too, but never 2.
    return spec.task == "pose" or rows.shape[1] % 2 == 1 or bool((visibility == 2).any())


def _are_parallelograms(rows: np.ndarray) -> bool:
    """Whether most rows of four corners are rectangles, perhaps stretched with their image."""
    a, b, c, d = rows.reshape(-1, 4, 2).swapaxes(0, 1)
    return bool(np.mean(np.abs(a + c - b - d).max(axis=1) <= 0.01 * np.abs(a - c).max(axis=1)) > 0.5)


def are_boxes_around_points(rows: np.ndarray) -> bool:
    """Whether most rows begin with a box in the image that holds their other points, and are no outline."""
    centres, sides, points = rows[:, :2], rows[:, 2:4], rows[:, 4:].reshape(len(rows), -1, 2)
    # An unlabelled keypoint is 0, 0.
    points = np.where((points > 0).any(axis=2, keepdims=True), points, centres[:, None])
    low, high = points.min(axis=1), points.max(axis=1)
    in_image = np.abs(centres - 0.5) + sides / 2 <= 0.55
    fit = (in_image & (np.maximum(high - centres, centres - low) <= 0.6 * sides)).all(axis=1)
    # As vertices, the first pair would not lie amid the others, and the second would lie near them.
    amid = (np.abs(centres - (low + high) / 2) < 0.25 * (high - low)).all(axis=1)
    low, high = np.minimum(low, centres), np.maximum(high, centres)
    near = (np.abs(sides - (low + high) / 2) <= (high - low).max(axis=1, keepdims=True) * 1.5).all(axis=1)
    return bool(np.mean(fit & (amid | ~near)) > 0.5)
