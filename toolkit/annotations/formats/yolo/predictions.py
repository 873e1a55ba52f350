"""Read YOLO predictions: a text file for each image, whose rows are a class, a shape and a score."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from toolkit.annotations import geometry
from toolkit.annotations.columns import Ragged, offsets_of
from toolkit.annotations.formats.common.label_files import LabelFiles, stem_of
from toolkit.annotations.formats.common.text_rows import Rows
from toolkit.annotations.formats.yolo.reader import annotations_of, sound_rows
from toolkit.annotations.formats.yolo.rows import YoloSpec, are_boxes_around_points
from toolkit.annotations.pairing.class_lists import model_classes
from toolkit.annotations.pairing.classes import Numbered
from toolkit.annotations.pairing.images import image_rows, rivals, why_not
from toolkit.annotations.pairing.options import IN_PYTHON, Pairing, flag
from toolkit.annotations.pairing.placement import Trial, as_xywh, scales
from toolkit.annotations.problems import Reporter, Sieve
from toolkit.annotations.sizes import fill_image_sizes
from toolkit.annotations.table import AnnotationTable
from toolkit.utils.errors import InputError

_SCORES = "Ultralytics writes scores with save_conf=True."


def read_yolo_predictions(
    folder: str, labels: list[str], truth: AnnotationTable, fields: Collection[str], pairing: Pairing
) -> AnnotationTable:
    """Read the files `labels`, which are named after the images."""
    reporter, truth = Reporter(folder, None), fill_image_sizes(truth)
    images, stems = truth.images, [stem_of(name) for name in labels]
    image = image_rows(stems, truth)
    sieve = Sieve(len(labels), labels.__getitem__, reporter)
    sieve.reject(
        image < 0, "missing-image", lambda n: f"is named after an image that {why_not(image[n], truth)}"
    )
    if pair := rivals(labels, image):
        raise InputError(f"{folder}: {pair[0]} and {pair[1]} are for one image. Name the folder of one run.")
    scale = np.ones((len(labels), 4)) if pairing.coordinates == "pixels" else scales(truth, image)
    predicate = "is for an image of unknown size. Give the ground truth its sizes or its images."
    sieve.reject(scale.min(axis=1) == 0, "no-size", predicate)

    rows = Rows.parse(LabelFiles(folder, None, stems, labels, labels).read(reporter), labels)
    sieve = Sieve(len(rows.file), rows.name, reporter)
    sieve.reject(rows.count_per_row(np.isnan(rows.cells.values)) > 0, "bad-number", rows.not_a_number)
    rows = replace(rows, cells=_score_last(rows.cells, pairing.columns))
    image, scale = image[rows.file], scale[rows.file]
    columns = _Columns(rows.cells, image, scale, truth, pairing, folder)
    spec = YoloSpec(None, "segment", columns.keypoint_shape())
    if truth.annotations.rotated is not None and not spec.keypoint_shape and (rows.cells.lengths == 10).all():
        spec = replace(spec, task="obb")
    sound = sound_rows(rows, spec, reporter, scored=True, in_pixels=pairing.coordinates == "pixels")
    if not spec.keypoint_shape:
        columns.check_boxes()
    predicate = (
        f"has no score from 0 to 1 at its end. Say where the score is with {flag('columns=score-second')} "
        f"or columns=score-track, or allow any number with {flag('columns=score-last')}. {IN_PYTHON}"
    )
    sieve.reject((np.abs(columns.scores - 0.5) > 0.5) & (not pairing.columns), "bad-score", predicate)

    kept = np.flatnonzero(sound)
    cells, form = rows.cells.take(kept), pairing.box or "cxcywh"
    found = annotations_of(cells, image[kept], scale[kept, :2], spec, fields, scored=True, form=form)
    numbers, place = np.unique(found.category, return_inverse=True)
    numbered = Numbered(
        replace(found, category=place),
        numbers.astype(np.int64),
        truth,
        folder,
        lambda row: rows.name(kept[row]),
        pairing,
        model_classes(pairing, folder),
    )
    category = numbered.rows(["from-0", "without-first"] + ["ids-minus-1"] * truth.real_ids, "from-0")
    found = replace(found, category=category)
    found = found.take(category >= 0) if pairing.unknown else found
    return AnnotationTable(images, truth.categories, found, folder, truth.image_root, {}, reporter.notes)


def _score_last(cells: Ragged, columns: str) -> Ragged:
    """`cells` of the layout `columns` in the usual one."""
    starts, ends = cells.offsets[:-1], cells.offsets[1:]
    if columns in ("", "score-last") or (cells.lengths < 2).any():
        return cells
    if columns == "score-track":
        return Ragged(np.delete(cells.values, ends - 1), offsets_of(cells.lengths - 1))
    moved = np.insert(cells.values, ends, cells.values[starts + 1])
    return Ragged(np.delete(moved, starts + 1 + np.arange(len(starts))), cells.offsets)


@dataclass(frozen=True)
class _Columns:
    """Tells what the numbers of the rows mean. `image` and `scale` are those of each row."""

    cells: Ragged
    image: np.ndarray
    scale: np.ndarray
    truth: AnnotationTable
    pairing: Pairing
    source: str

    @property
    def scores(self) -> np.ndarray:
        return self.cells.values[self.cells.offsets[1:] - 1]

    def keypoint_shape(self) -> tuple[int, int] | None:
        """The keypoints that follow each row's box. None if the rows are boxes or polygons."""
        lengths, declared = self.cells.lengths, self.pairing.keypoints
        if declared == "none" or not len(lengths):
            return None
        rest = int(lengths[0]) - 5
        if declared:
            return max((rest - 1) // len(declared), 1), len(declared)
        if rest < 2 or (lengths != lengths[0]).any():
            return None
        numbers = self.cells.values.reshape(len(lengths), -1)[:, 1:]
        shapes = [(size // each, each) for size in (rest - 1, rest) for each in (3, 2) if size % each == 0]
        known = [shape for shape in shapes if shape[0] == self.truth.keypoints_per_object]
        known = [shape for shape in known if shape == self.truth.keypoint_shape] or known
        if not self._are_poses(numbers, bool(known)):
            return None
        inside = {shape: _share_in_box(numbers, *shape) for shape in known or shapes}
        best = [shape for shape, share in inside.items() if share == max(inside.values())]
        scored = [shape for shape in best if shape[0] * shape[1] < rest]
        if not scored:
            raise InputError(
                f"{self.source}: the rows are a class, a box and {best[0][0]} keypoints, without a score. "
                f"{_SCORES} If a track's id ends them, give {flag('columns=score-track')}. {IN_PYTHON}"
            )
        if len(scored) < len(best):
            raise InputError(
                f"{self.source}: the rows are poses, and may lack a score. {_SCORES} If they end in one, "
                f"give {flag('keypoints=' + 'xyv'[: scored[0][1]])}. {IN_PYTHON}"
            )
        return scored[0]

    def _are_poses(self, numbers: np.ndarray, expected: bool) -> bool:
        """Whether rows of one length begin with a box. `expected`: the ground truth's poses are that long."""
        trial = Trial.of(self.image, self.scores, self.truth)
        tried, scale = numbers[trial.rows], self.scale[trial.rows]
        as_poses = trial.hits(as_xywh(tried[:, :4], self.pairing.box or "cxcywh") * scale)
        points = tried[:, : numbers.shape[1] // 2 * 2]
        rings = Ragged(points.ravel(), np.arange(len(points) + 1) * points.shape[1])
        as_polygons = trial.hits(geometry.bounds(rings) * scale)
        if trial.prefers(as_polygons, as_poses):
            return False
        if expected or trial.prefers(as_poses, as_polygons):
            return True
        if numbers.shape[1] % 2 and are_boxes_around_points(numbers[:, :-1]):
            choices = f"{flag('keypoints=none')}, or with keypoints=xy or keypoints=xyv"
            self.pairing.doubt(self.source, f"the rows may be polygons or poses. Say which with {choices}.")
        return False

    def check_boxes(self) -> None:
        """Refuse rows that find objects under another layout of their columns, and few as they stand."""
        pairing, lengths = self.pairing, self.cells.lengths
        if (pairing.columns and pairing.box) or not len(lengths) or lengths.min() < 6:
            return
        trial = Trial.of(self.image, self.scores, self.truth)
        cells, scale = self.cells.take(trial.rows), self.scale[trial.rows]
        layouts = {"score-last": cells} if not pairing.columns else {pairing.columns: cells}
        if not pairing.columns:
            layouts["score-second"] = _score_last(cells, "score-second")
        forms = [pairing.box] if pairing.box else ["cxcywh", "xyxy", "xywh"]
        hits = {
            (f"columns={columns}", f"box={form}"): trial.hits(_boxes(each, form) * scale, 0.7)
            for columns, each in layouts.items()
            for form in forms
        }
        usual, best = next(iter(hits)), max(hits, key=hits.__getitem__)
        if trial.prefers(hits[best], hits[usual]):
            pairing.doubt(
                self.source,
                f"the rows find their objects with {flag(*best)}, and few as they stand. "
                f"Give that, or {flag(*usual)} to score them as they are. {IN_PYTHON}",
            )


def _boxes(cells: Ragged, form: str) -> np.ndarray:
    """The x, y, width and height of rows that end in a score, and hold a box of this `form` or a polygon."""
    boxes = as_xywh(cells.values[cells.offsets[:-1, None] + np.arange(1, 5)], form)
    inner = np.delete(cells.values, np.concatenate([cells.offsets[:-1], cells.offsets[1:] - 1]))
    around = geometry.bounds(Ragged(inner, offsets_of(cells.lengths - 2)))
    return np.where(cells.lengths[:, None] > 6, around, boxes)


def _share_in_box(numbers: np.ndarray, count: int, each: int) -> float:
    """How many of the `count` points of `each` numbers after a row's box lie in it, or nearly."""
    points = numbers[:, 4 : 4 + count * each].reshape(len(numbers), count, each)[..., :2]
    inside = (np.abs(points - numbers[:, None, :2]) <= 0.6 * numbers[:, None, 2:4]).all(axis=2)
    return float(inside.mean())
