import json

import numpy as np
import pytest
from pycocotools import mask as mask_api

from tests.evaluation.oracles import assert_same, pycocotools_eval
from tests.evaluation.scenes import federate, make_scenes, only
from toolkit.evaluation import evaluate_coco, evaluate_detections
from toolkit.evaluation.diagnostics import bootstrap
from toolkit.evaluation.diagnostics.bootstrap import resampled_ap
from toolkit.utils.errors import InputError, UnknownNameError


@pytest.fixture(scope="module")
def scenes():
    dataset, results = make_scenes(1, images=14)
    results = only(results, "bbox")
    return dataset, results, evaluate_coco(dataset, results), pycocotools_eval(dataset, results)


def reference_cells(reference):
    """pycocotools' matches of each image and class over all areas."""
    return [cell for cell in reference.evalImgs if cell and cell["aRng"] == [0, 1e10]]


def test_per_class(scenes):
    dataset, results, result, reference = scenes
    table = result.per_class()
    assert table["name"].tolist() == ["class2", "class7", "class31", "class90"]
    precision, recall = (100 * reference.eval[name][..., 0, -1] for name in ("precision", "recall"))
    expected = {"AP": precision.mean((0, 1)), "AP50": precision[0].mean(0), "AP75": precision[5].mean(0)}
    for name, column in (expected | {"AR": recall.mean(0)}).items():
        np.testing.assert_allclose(table[name], np.where(column < 0, np.nan, column))
    for k, key in enumerate([2, 7, 31, 90]):
        assert table["objects"][k] == sum(
            a["category_id"] == key and not a["iscrowd"] for a in dataset["annotations"]
        )
        assert table["predictions"][k] == sum(r["category_id"] == key for r in results)


@pytest.mark.parametrize(("name", "iou", "t"), [(None, 0.5, 0), ("class7", 0.75, 5), (0, 0.5, 0)])
def test_curves_and_best_f1(scenes, name, iou, t):
    _, _, result, reference = scenes
    cells = [c for c in reference_cells(reference) if name is None or c["category_id"] == (7 if name else 2)]
    judged = [
        (s, m > 0)
        for c in cells
        for s, m, i in zip(c["dtScores"], c["dtMatches"][t], c["dtIgnore"][t], strict=True)
        if not i
    ]
    objects = sum(int((c["gtIgnore"] == 0).sum()) for c in cells)
    points = []
    for threshold in sorted({s for s, _ in judged}, reverse=True):
        kept = [hit for s, hit in judged if s >= threshold]
        points.append((threshold, 2 * sum(kept) / (len(kept) + objects), np.mean(kept), sum(kept) / objects))
    np.testing.assert_allclose(np.column_stack(result.pr_curve(name, iou)), np.array(points)[:, [0, 2, 3]])
    assert result.best_f1(name, iou) == pytest.approx(max(points, key=lambda point: point[1]))


def test_matches_and_per_image(scenes):
    dataset, _, result, reference = scenes
    pairs, counts = set(), {image["id"]: np.zeros(3, int) for image in dataset["images"]}
    for cell in reference_cells(reference):
        judged = ~cell["dtIgnore"][0].astype(bool) & (np.array(cell["dtScores"]) >= 0.4)
        hit = judged & (cell["dtMatches"][0] > 0)
        pairs |= set(zip(np.array(cell["dtIds"])[hit] - 1, cell["dtMatches"][0][hit], strict=True))
        counts[cell["image_id"]] += (
            hit.sum(),
            (judged & ~hit).sum(),
            (cell["gtIgnore"] == 0).sum() - hit.sum(),
        )
    matches, table = result.matches(0.4), result.per_image(0.4)
    ids = np.array([a["id"] for a in dataset["annotations"]])
    assert set(zip(np.flatnonzero(matches.hit), ids[matches.partner[matches.hit]], strict=True)) == pairs
    assert matches.ignored.tolist() == [bool(a["iscrowd"]) for a in dataset["annotations"]]
    assert (matches.missed.sum(), matches.false_alarm.sum()) == (
        table["misses"].sum(),
        table["false_alarms"].sum(),
    )
    assert table["image_id"].tolist() == [*counts]
    np.testing.assert_array_equal(np.column_stack([*table.values()][1:]), [*counts.values()])


def test_subset(scenes):
    dataset, results, result, _ = scenes
    ids = [image["id"] for image in dataset["images"][::2]]
    subset = result.subset(map(str, ids))
    assert_same(subset, pycocotools_eval(dataset, results, imgIds=ids))
    assert subset.per_image()["image_id"].tolist() == ids


def test_confusion_matrix_by_hand():
    def row(category_id, x, **fields):
        return {"image_id": 1, "category_id": category_id, "bbox": [x, 0, 10, 10], **fields}

    objects = [row(1, 0), row(1, 20), row(2, 21), row(2, 40), row(1, 60), row(2, 80, iscrowd=1)]
    dataset = {
        "images": [{"id": 1}],
        "categories": [{"id": 1, "name": "a"}, {"id": 2, "name": "b"}],
        "annotations": objects,
    }
    results = [
        row(1, 0, score=0.9),
        row(1, 0, score=0.8),  # A duplicate.
        row(2, 20, score=0.9),  # Nearer to an object of the other class, but a hit.
        row(1, 21, score=0.8),
        row(1, 40, score=0.9),  # The wrong class.
        row(1, 60, score=0.1),  # Below the threshold.
        row(2, 80, score=0.9),  # On a crowd.
    ]
    assert evaluate_coco(dataset, results).confusion_matrix().tolist() == [[2, 0, 1], [1, 1, 0], [1, 0, 0]]


@pytest.mark.parametrize("protocol", ["coco", "lvis", "voc2012"])
@pytest.mark.parametrize("iou", [0.5, 0.75])
def test_confusion_matrix_agrees_with_ap(protocol, iou):
    dataset, results = make_scenes(3, images=20)
    result = evaluate_detections(
        federate(dataset, 0) if protocol == "lvis" else dataset, results, protocol=protocol
    )
    matrix, table = result.confusion_matrix(0.3, iou), result.per_image(0.3, iou)
    assert np.trace(matrix) == table["hits"].sum()
    assert matrix[:, :-1].sum() == table["hits"].sum() + table["false_alarms"].sum()
    np.testing.assert_array_equal(matrix[:-1].sum(axis=1), result.per_class()["objects"])


def assert_same_as_tidecv(dataset, results):
    from tidecv import TIDE, Data

    truth, found = Data("truth"), Data("found")
    for image in dataset["images"]:
        truth.add_image(image["id"], "")
    for a in dataset["annotations"]:
        add = truth.add_ignore_region if a["iscrowd"] else truth.add_ground_truth
        add(a["image_id"], a["category_id"], a["bbox"])
    for r in results:
        found.add_detection(r["image_id"], r["category_id"], r["score"], r["bbox"])
    tide = TIDE()
    run = tide.evaluate(truth, found, mode=TIDE.BOX)
    ours = evaluate_coco(dataset, results).errors()
    assert {
        kind.short_name: len(errors) for kind, errors in run.error_dict.items()
    }.items() <= ours.counts.items()
    assert ours.base == pytest.approx(run.ap)
    assert ours.gains == pytest.approx(
        tide.get_main_errors()["found"] | tide.get_special_errors()["found"], abs=1e-9
    )


@pytest.mark.parametrize("seed", range(0, 12, 2))
def test_tide(seed):
    dataset, results = make_scenes(
        seed, images=10, predictions=130 if seed == 4 else 30, crowds=0.1 * (seed % 4)
    )
    rng = np.random.default_rng(seed)
    # tidecv settles equal overlaps otherwise than COCO does.
    for row in (*dataset["annotations"], *results):
        row["bbox"] = (row["bbox"] + rng.uniform(0, 1, 4)).tolist()
    assert_same_as_tidecv(dataset, only(results, "bbox"))


def test_tide_on_real_detections(real_datasets, real_sample):
    truth = real_datasets / "coco/annotations/instances_val2017_100.json"
    results = real_sample("predictions/detr_r50_val2017_100_bbox.json")
    assert_same_as_tidecv(json.loads(truth.read_text()), json.loads(results.read_text()))


@pytest.mark.parametrize("protocol", ["coco", "lvis", "voc2007", "voc2012"])
def test_a_resample_scores_as_a_dataset_of_copies_does(protocol):
    dataset, results = make_scenes(0, images=10)
    dataset, results = federate(dataset, 0) if protocol == "lvis" else dataset, only(results, "bbox")
    options = {"max_dets": 4} if protocol in ("coco", "lvis") else {}
    copies = np.random.default_rng(0).integers(0, 4, (70, 10), np.int32)
    ours = resampled_ap(evaluate_detections(dataset, results, protocol=protocol, **options), copies)
    for draw, ap in zip(copies[::23], ours[::23], strict=True):
        count = {image["id"]: n for image, n in zip(dataset["images"], draw, strict=True)}

        def repeat(rows, key, count=count):
            return [row | {key: 10 * row[key] + n} for row in rows for n in range(count[row[key]])]

        drawn = dataset | {
            "images": repeat(dataset["images"], "id"),
            "annotations": repeat(dataset["annotations"], "image_id"),
        }
        expected = evaluate_detections(drawn, repeat(results, "image_id"), protocol=protocol, **options)
        assert ap == pytest.approx(expected.summary["AP"], abs=1e-9)


def test_compare(scenes):
    dataset, results, worse, _ = scenes
    result = evaluate_coco(dataset, results + [a | {"score": 2} for a in dataset["annotations"][::2]])
    comparison = result.compare(worse, resamples=200)
    assert comparison.difference == result.summary["AP"] - worse.summary["AP"]
    assert 0 < comparison.low < comparison.difference < comparison.high and len(comparison.differences) == 200
    np.testing.assert_array_equal(worse.compare(result, resamples=200).differences, -comparison.differences)
    assert result.compare(result, resamples=20)[:3] == (0, 0, 0)
    with pytest.raises(InputError, match="same ground truth"):
        result.compare(evaluate_coco(dataset, results, max_dets=5))


def test_without_predictions(scenes):
    result = evaluate_coco(scenes[0], [])
    objects = result.per_class()["objects"].sum()
    assert result.best_f1().f1 == 0 and len(result.pr_curve("class2").scores) == 0
    assert result.confusion_matrix()[:, -1].sum() == result.errors().counts["Miss"] == objects
    assert result.matches().missed.sum() == objects and result.compare(result, 5).high == 0


def test_unknown_class_and_threshold(scenes):
    with pytest.raises(UnknownNameError, match="class7"):
        scenes[2].pr_curve("class77")
    with pytest.raises(InputError, match="iou_thresholds"):
        scenes[2].per_image(iou=0.3)


def test_more_images_do_not_make_more_batches_of_draws(monkeypatch):
    calls = []
    monkeypatch.setattr(bootstrap, "resampled_ap", lambda _, copies: calls.append(1) or np.zeros(len(copies)))
    dataset, results = make_scenes(0)
    dataset["images"] += [{"id": 1000 + n} for n in range(8000)]
    result = evaluate_coco(dataset, results)
    assert len(result.compare(result, resamples=1001).differences) == 1001 and len(calls) == 4


@pytest.mark.parametrize("spread", [1, 1e-3, 1e-9, -50])
def test_printed_thresholds_give_the_printed_figures(scenes, spread):
    dataset, results, _, _ = scenes
    results = [{**item, "score": 1 - spread * item["score"] / 3} for item in results]
    result = evaluate_coco(dataset, results)
    curve, columns = result.pr_curve(), result.best_f1_per_class()
    for place, score in enumerate(curve.scores):
        assert (curve.scores >= float(curve.printed(score))).sum() == place + 1
    for k in np.flatnonzero(np.array(columns["F1"]) > 0).tolist():
        kept = [item for item in results if item["score"] >= float(columns["threshold"][k])]
        _, precision, recall = evaluate_coco(dataset, kept).pr_curve(k)
        assert (100 * precision[-1], 100 * recall[-1]) == (columns["precision"][k], columns["recall"][k])


def box_ious(result, rows, objects):
    boxes = result.predictions.boxes[rows], result.ground_truth.annotations.boxes[objects]
    return np.diag(mask_api.iou(*boxes, [0] * len(objects)))


@pytest.mark.parametrize("threshold", [0, 0.3, 0.8])
def test_mistakes_account_for_every_false_alarm_and_miss(scenes, threshold):
    result = scenes[2]
    mistakes, matches = result.mistakes(threshold), result.matches(threshold)
    kind, rows, objects = (mistakes[name] for name in ("kind", "prediction", "object"))
    alarms = np.flatnonzero(matches.false_alarm)
    assert rows[: len(alarms)].tolist() == alarms.tolist()
    assert (
        set(np.flatnonzero(matches.missed)) <= set(objects) and matches.missed[objects[len(alarms) :]].all()
    )
    assert ((rows < 0) == (kind == "Miss")).all() and ((objects < 0) == (kind == "Bkg")).all()
    assert (result.records.scores[rows[kind == "Low"]] < threshold).all()

    both = (rows >= 0) & (objects >= 0)
    np.testing.assert_allclose(mistakes["similarity"][both], box_ious(result, rows[both], objects[both]))
    true, said = result.classes_of(rows, objects)
    assert (true == said)[np.isin(kind, ["Loc", "Dupe", "Low"])].all() and (true != said)[kind == "Cls"].all()
    matrix = result.confusion_matrix(threshold)[:-1, :-1]
    np.subtract.at(matrix, (true[mistakes["confused"]], said[mistakes["confused"]]), 1)
    assert (matrix == np.diag(np.diag(matrix))).all()


def test_a_confused_prediction_is_measured_against_its_own_partner():
    boxes = [[0, 0, 100, 100], [10, 0, 100, 100]]
    truth = {
        "images": [{"id": 1}],
        "categories": [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}],
        "annotations": [{"image_id": 1, "category_id": 1, "bbox": box} for box in boxes],
    }
    found = [{"image_id": 1, "category_id": 2, "bbox": boxes[0], "score": score} for score in (0.9, 0.8)]
    mistakes = evaluate_coco(truth, found).mistakes()
    assert mistakes["object"].tolist() == [0, 1] and mistakes["similarity"] == pytest.approx([1, 90 / 110])


def test_changes(scenes):
    dataset, results, result, _ = scenes
    other = evaluate_coco(dataset, results[::2])
    changes = result.changes(other, 0.5, 0.1)
    ours, theirs = result.matches(0.5), other.matches(0.1)
    for kind, finder, loser, prefix in [("Gained", ours, theirs, ""), ("Lost", theirs, ours, "other_")]:
        chosen = changes["kind"] == kind
        objects = np.flatnonzero(loser.missed & ~finder.missed).tolist()
        assert objects and changes["object"][chosen].tolist() == objects
        assert finder.partner[changes[f"{prefix}prediction"][chosen]].tolist() == objects
        assert (changes[f"{prefix}similarity"][chosen] >= 0.5).all()
    with pytest.raises(InputError, match="same ground truth"):
        result.changes(other.subset([dataset["images"][0]["id"]]))
