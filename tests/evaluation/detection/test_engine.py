"""The native engine on extreme and inconsistent input: it gives an answer or an error, and never crashes."""

from dataclasses import replace

import numpy as np
import pytest

from tests.evaluation.scenes import federate, make_scenes
from toolkit.annotations import read_dataset, read_predictions
from toolkit.annotations.columns import Ragged, Rles
from toolkit.evaluation import evaluate_detections
from toolkit.evaluation.detection import IOU_TYPES
from toolkit.evaluation.detection.matching import Records, Scorer
from toolkit.evaluation.detection.protocol import Protocol
from toolkit.evaluation.detection.result import EvaluationResult
from toolkit.utils.errors import InputError

EXTREMES = [0, -1, 5e-324, 1e-200, 1e9, -1e9, 1e154, 1.7e308, -1.7e308]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("iou_type", IOU_TYPES)
@pytest.mark.parametrize("seed", range(6))
def test_extreme_numbers(iou_type, seed):
    rng = np.random.default_rng(seed)
    dataset, results = make_scenes(seed, images=3, objects=40, crowds=0.1 * (seed % 2))
    for row in (*dataset["annotations"], *results):
        for key in ("bbox", "keypoints"):
            row[key] = [float(rng.choice(EXTREMES)) if rng.random() < 0.1 else v for v in row[key]]
        row["score"] = float(rng.choice(EXTREMES))
    protocol = "coco" if iou_type == "keypoints" else ["coco", "lvis", "voc2012"][seed % 3]
    result = evaluate_detections(federate(dataset, 0), results, iou_type, protocol=protocol)
    assert ((result.stats == -1) | (result.stats >= 0) & (result.stats <= 1)).all()
    assert result.confusion_matrix()[:-1].sum() == result.objects[:, 0].sum()
    assert 0 <= result.errors().base <= 100 and result.compare(result, 3).high == 0


@pytest.fixture(scope="module")
def tables():
    dataset, results = make_scenes(1)
    truth = read_dataset(dataset)
    return truth, read_predictions(results, truth).annotations


def test_records_merge_in_any_order(tables):
    truth, found = tables
    scorer = Scorer(truth, Protocol(iou_type="segm"))
    whole = EvaluationResult(scorer, scorer.match(found))
    parts = [scorer.match(found.take(found.image % 3 == n)) for n in (2, 0, 1)]
    merged = EvaluationResult(scorer, Records.merge(parts))
    np.testing.assert_array_equal(merged.precision, whole.precision)
    np.testing.assert_array_equal(merged.scores, whole.scores)


@pytest.mark.parametrize(
    ("iou_type", "column", "change"),
    [
        ("bbox", "image", lambda image: image + 1),
        ("bbox", "image", lambda image: image - 1),
        ("bbox", "category", lambda category: category + 2),
        ("bbox", "boxes", lambda boxes: boxes[1:]),
        ("bbox", "scores", lambda _: None),
        ("keypoints", "keypoints", lambda points: Ragged(points.values[3:], points.offsets)),
        ("keypoints", "keypoints", lambda points: Ragged(points.values, points.offsets // 17)),
        ("segm", "rles", lambda rles: Rles(rles.counts, rles.sizes + 1)),
        (
            "segm",
            "rles",
            lambda rles: Rles.from_rows([{"size": rles.sizes[0], "counts": "PPPPPPP1"}] * len(rles)),
        ),
    ],
)
def test_inconsistent_columns_are_refused(tables, iou_type, column, change):
    truth, found = tables
    with pytest.raises(InputError):
        Scorer(truth, Protocol(iou_type=iou_type)).match(
            replace(found, **{column: change(getattr(found, column))})
        )
