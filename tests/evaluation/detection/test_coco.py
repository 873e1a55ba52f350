"""`evaluate_coco` equals pycocotools to the bit, except where that is wrong."""

import json
import math

import numpy as np
import pytest

from tests.evaluation.oracles import assert_same, assert_same_arrays, coco_objects, pycocotools_eval
from tests.evaluation.scenes import make_scenes, only
from toolkit.annotations import read_dataset, read_predictions
from toolkit.evaluation import evaluate_coco
from toolkit.evaluation.fast_eval_api import COCOeval_opt
from toolkit.utils.errors import InputError, ToolkitError

SHAPE = {"bbox": "bbox", "segm": "segmentation", "keypoints": "keypoints"}


def tiny(*boxes, **fields):
    """One image with an object at each box, and a perfect prediction of each."""
    annotations = [
        {"id": n + 1, "image_id": 1, "category_id": 1, "bbox": box, "area": box[2] * box[3], "iscrowd": 0}
        | fields
        for n, box in enumerate(boxes)
    ]
    dataset = {
        "images": [{"id": 1, "height": 200, "width": 4000}],
        "categories": [{"id": 1, "name": "thing"}],
        "annotations": annotations,
    }
    return dataset, [{"image_id": 1, "category_id": 1, "bbox": box, "score": 0.9} for box in boxes]


@pytest.mark.parametrize("iou_type", SHAPE)
@pytest.mark.parametrize("seed", range(12))
def test_equals_pycocotools(iou_type, seed):
    dataset, results = make_scenes(seed)
    results = only(results, SHAPE[iou_type])
    assert_same(evaluate_coco(dataset, results, iou_type), pycocotools_eval(dataset, results, iou_type))


@pytest.mark.parametrize(
    ("iou_type", "shapes"),
    [("keypoints", ["bbox", "keypoints"]), ("bbox", ["segmentation"]), ("bbox", ["bbox", "segmentation"])],
)
def test_results_with_other_shapes(iou_type, shapes):
    dataset, results = make_scenes(3)
    results = only(results, *shapes)
    assert_same(evaluate_coco(dataset, results, iou_type), pycocotools_eval(dataset, results, iou_type))


@pytest.mark.parametrize(("seed", "iou_type"), [(0, "bbox"), (1, "bbox"), (2, "segm")])
def test_dense_scenes_beyond_the_cap(seed, iou_type):
    dataset, results = make_scenes(seed, images=2, objects=160, predictions=450, crowds=0.02)
    results = only(results, SHAPE[iou_type])
    assert_same(evaluate_coco(dataset, results, iou_type), pycocotools_eval(dataset, results, iou_type))


def test_many_predictions_of_one_class_with_close_scores():
    dataset, results = make_scenes(0, images=60, objects=2, predictions=50)
    results = [
        r | {"category_id": 7, "score": [1e-300, -3.0, 0.5 + n * 1e-15][n % 3]} for n, r in enumerate(results)
    ]
    assert len(results) > 1024
    assert_same(evaluate_coco(dataset, results), pycocotools_eval(dataset, results))


@pytest.mark.parametrize("seed", range(18))
def test_any_options(seed):
    rng = np.random.default_rng(seed)
    iou_type, count = [*SHAPE][seed % 3], int(rng.choice([3, 17, 133]))
    dataset, results = make_scenes(seed, images=5, keypoints=count)
    results = only(results, SHAPE[iou_type])
    thresholds = rng.permutation([0, 1, *np.arange(1, 40) / 40])[: rng.choice([1, 3, 16, 30])]
    recalls = np.sort(rng.integers(0, 21, 7)) / 20
    areas = {
        f"range{a}": sorted(rng.choice([0, 256, 1024, 2048, 9216, 1e10], 2)) for a in range(seed % 5 + 1)
    }
    caps = sorted(rng.integers(1, 12, rng.integers(1, 5)).tolist())
    image_ids = rng.choice([image["id"] for image in dataset["images"]], 4).tolist()
    category_ids = sorted(rng.choice([7, 2, 90, 31], 3, replace=False).tolist())
    sigmas, agnostic = rng.uniform(0.03, 0.1, count), seed % 4 == 1 and iou_type != "keypoints"
    result = evaluate_coco(
        dataset,
        results,
        iou_type,
        iou_thresholds=thresholds,
        recall_thresholds=recalls,
        area_ranges=areas,
        max_dets=caps,
        image_ids=image_ids,
        category_ids=category_ids,
        class_agnostic=agnostic,
        sigmas=sigmas,
    )
    params = {"iouThrs": thresholds, "recThrs": recalls, "areaRng": [*areas.values()], "maxDets": caps}
    params |= {
        "imgIds": image_ids,
        "catIds": category_ids,
        "useCats": int(not agnostic),
        "kpt_oks_sigmas": sigmas,
    }
    assert_same_arrays(result, pycocotools_eval(dataset, results, iou_type, **params))


@pytest.mark.parametrize("seed", range(4))
def test_class_agnostic(seed):
    dataset, results = make_scenes(seed)
    assert_same(
        evaluate_coco(dataset, results, class_agnostic=True), pycocotools_eval(dataset, results, useCats=0)
    )


def test_files_tables_and_thread_counts_agree(tmp_path, monkeypatch):
    dataset, results = make_scenes(1, images=40)
    paths = tmp_path / "truth.json", tmp_path / "results.json"
    for path, contents in zip(paths, (dataset, results), strict=True):
        path.write_text(json.dumps(contents))
    expected = evaluate_coco(dataset, results, "segm")
    table = read_dataset(paths[0])
    for threads, sources in [(1, paths), (5, (table, read_predictions(paths[1], table)))]:
        for module in ("matching", "summary"):
            monkeypatch.setattr(f"toolkit.evaluation.detection.{module}.get_num_threads", lambda n=threads: n)
        np.testing.assert_array_equal(evaluate_coco(*sources, "segm").precision, expected.precision)
    with pytest.raises(InputError, match="not a table of predictions"):
        evaluate_coco(table, table)


def test_real_detections(real_datasets, real_sample):
    truth = real_datasets / "coco/annotations/instances_val2017_100.json"
    results = real_sample("predictions/detr_r50_val2017_100_bbox.json")
    result = evaluate_coco(truth, results)
    assert result.stats[0] == 0.4401458845400885
    assert_same(result, pycocotools_eval(json.loads(truth.read_text()), json.loads(results.read_text())))


def test_annotation_id_zero_can_be_found():
    dataset, results = tiny([10, 10, 50, 50], id=0)
    assert pycocotools_eval(dataset, results).eval["precision"].max() == 0
    assert evaluate_coco(dataset, results).summary["AP"] == pytest.approx(100)


@pytest.mark.parametrize("iou_type", [*SHAPE, "boundary", "rotated"])
def test_no_predictions_score_zero(iou_type):
    assert evaluate_coco(make_scenes(0)[0], [], iou_type).stats[0] == 0


@pytest.mark.parametrize("iou_type", SHAPE)
def test_no_objects_leave_every_figure_undefined(iou_type):
    dataset, results = make_scenes(0)
    result = evaluate_coco(dataset | {"annotations": []}, results, iou_type)
    assert (result.stats == -1).all() and all(map(math.isnan, result.metrics().values()))


def test_headline_ap_is_at_the_largest_cap():
    dataset, results = make_scenes(0)
    reference = pycocotools_eval(dataset, results, maxDets=[1, 10, 300])
    reference.summarize()
    result = evaluate_coco(dataset, results, max_dets=300)
    precision = reference.eval["precision"][..., 0, -1]
    assert reference.stats[0] == -1 and result.stats[0] == precision[precision > -1].mean()
    np.testing.assert_array_equal(result.stats[1:], reference.stats[1:])


def test_masks_are_bucketed_by_their_own_area():
    dataset, results = make_scenes(2)
    reference = pycocotools_eval(dataset, only(results, "segmentation"), "segm")
    assert (pycocotools_eval(dataset, results, "segm").eval["precision"] != reference.eval["precision"]).any()
    assert_same(evaluate_coco(dataset, results, "segm"), reference)


def test_uncapped_ap_appears_when_the_objects_exceed_the_cap():
    dataset, results = tiny(*([20 * n, 0, 15, 15] for n in range(200)))
    metrics = evaluate_coco(dataset, results).metrics()
    assert metrics["AP"] == pytest.approx(100 * 51 / 101) and metrics["AP_uncapped"] == pytest.approx(100)
    assert "AP_uncapped" not in evaluate_coco(dataset, results, max_dets=200).metrics()


def test_boxes_stand_in_for_missing_masks(caplog):
    dataset, results = make_scenes(0)
    results = only(results, "bbox")
    ours, reference = evaluate_coco(dataset, results, "segm"), pycocotools_eval(dataset, results, "segm")
    np.testing.assert_array_equal(ours.precision[..., 0, :], reference.eval["precision"][..., 0, :])
    assert f"missing mask of {len(results)} predictions" in caplog.text


def test_polygons_on_images_of_unknown_size():
    dataset, _ = make_scenes(0, crowds=0)
    dataset["images"] = [{"id": image["id"]} for image in dataset["images"]]
    dataset["annotations"] = [a for a in dataset["annotations"] if min(a["bbox"]) >= 0]
    results = only([a | {"score": 1} for a in dataset["annotations"]], "segmentation")
    assert evaluate_coco(dataset, results, "segm").stats[0] == pytest.approx(1)


def test_predictions_for_few_images_get_a_warning(caplog):
    dataset, results = make_scenes(0)
    first = results[0]["image_id"]
    evaluate_coco(dataset, [r for r in results if r["image_id"] == first], image_ids=[first])
    assert not caplog.text
    evaluate_coco(dataset, [r for r in results if r["image_id"] == first])
    assert "images with objects have no prediction" in caplog.text


def test_objects_that_cannot_match_are_named(caplog):
    assert evaluate_coco(*tiny([0, 0, 9, 9], [5, 5, 0, 9])).summary["AP"] < 100
    assert "empty box of annotation 2" in caplog.text


def test_classes_that_share_a_name_keep_their_own_figures():
    dataset, results = make_scenes(0)
    dataset["categories"][0]["name"] = "class2"
    names = [name for name in evaluate_coco(dataset, results).metrics() if "-" in name]
    assert names == ["AP-class2 (2)", "AP-class2 (7)", "AP-class31", "AP-class90"]


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"image_id": 77}, {}, "prediction at index 1.*77"),
        ({"category_id": 5}, {}, "prediction at index 1.*5"),
        ({"score": math.nan}, {}, "prediction at index 1"),
        ({"bbox": [0, 0, math.inf, 1]}, {}, "prediction at index 1"),
        ({}, {"iou_type": "segm"}, "has no masks"),
        ({}, {"iou_type": "keypoints"}, "has no keypoints"),
        ({}, {"iou_type": "box"}, "nearest names are: bbox"),
        ({}, {"iou_thresholds": [50]}, "iou_thresholds must be"),
        ({}, {"recall_thresholds": [1, 0]}, "recall_thresholds must be"),
        ({}, {"max_dets": ()}, "max_dets must be"),
        ({}, {"area_ranges": {"all": (5, 1)}}, "area_ranges must be"),
        ({}, {"image_ids": [3]}, "no image with the id 3"),
        ({}, {"category_ids": [3]}, "no category with the id 3"),
    ],
)
def test_bad_input_is_named(change, options, message):
    dataset, results = tiny([0, 0, 9, 9], [5, 5, 9, 9])
    results[1] |= change
    with pytest.raises(ToolkitError, match=message):
        evaluate_coco(dataset, results, **options)


@pytest.mark.parametrize(
    ("iou_type", "change"),
    [
        ("segm", {"segmentation": {"size": [150, 170], "counts": "0~"}}),
        ("segm", {"segmentation": {"size": [2, 2], "counts": "04"}}),
        ("keypoints", {"keypoints": [1, 1, 1]}),
    ],
)
def test_bad_shapes_are_named(iou_type, change):
    dataset, results = make_scenes(0)
    results[3] |= change
    with pytest.raises(InputError, match="prediction at index 3"):
        evaluate_coco(dataset, results, iou_type)


def test_other_keypoint_counts_need_sigmas():
    with pytest.raises(InputError, match="has 5 keypoints an object"):
        evaluate_coco(*make_scenes(0, keypoints=5), "keypoints")


@pytest.mark.parametrize(("iou_type", "shape"), [*SHAPE.items(), ("bbox", "segmentation")])
def test_cocoeval_opt(iou_type, shape, capsys):
    dataset, results = make_scenes(5)
    results = only(results, shape)
    params = {"imgIds": [image["id"] for image in dataset["images"][1:]], "catIds": [2, 7]}
    reference = pycocotools_eval(dataset, results, iou_type, **params)
    reference.summarize()
    ours = COCOeval_opt(*coco_objects(dataset, results), iou_type)
    with pytest.raises(InputError, match="evaluate"):
        ours.accumulate()
    vars(ours.params).update(params)
    ours.evaluate()
    ours.accumulate()
    ours.summarize()
    for name in ("precision", "recall", "scores", "counts"):
        np.testing.assert_array_equal(ours.eval[name], reference.eval[name])
    np.testing.assert_array_equal(ours.stats, reference.stats)
    assert f"{ours.stats[0]:.3f}" in capsys.readouterr().out


@pytest.mark.parametrize(
    "params",
    [
        {"catIds": [31, 2, 7, 2], "maxDets": [100, 1, 10]},
        {"maxDets": [100, 100, 100]},
        {"catIds": np.array([2, 5, 7, 999]), "imgIds": np.arange(2000)},
        {"useSegm": 1},
        {"areaRng": [[0, 1e10], [0, 900], [900, 4000], [4000, 1e10], [0, 300]]},
        {"areaRng": [[0, 300], [0, 1024], [0, 1e10]], "areaRngLbl": ["tiny", "small", "all"]},
    ],
)
def test_cocoeval_opt_keeps_each_figure_in_its_place(params):
    dataset, results = make_scenes(5)
    results = only(results, "segmentation")
    reference = pycocotools_eval(dataset, results, **params)
    ours = COCOeval_opt(*coco_objects(dataset, results), "bbox")
    vars(ours.params).update(params)
    ours.evaluate()
    ours.accumulate()
    np.testing.assert_array_equal(ours.eval["precision"], reference.eval["precision"])
    assert (ours.params.catIds, ours.params.maxDets) == (reference.params.catIds, reference.params.maxDets)
    ours.summarize()
    reference.summarize()
    np.testing.assert_allclose(ours.stats, reference.stats, rtol=1e-14)


@pytest.mark.parametrize("ids", [("2", "10"), (2, 10), ("2", "10a"), ("b", "a")])
def test_tied_scores_follow_the_order_of_ids_as_written(ids):
    dataset, [found] = tiny([0, 0, 10, 10], image_id=ids[0])
    dataset["images"] = [dataset["images"][0] | {"id": key} for key in ids]
    results = [found | {"image_id": key} for key in ids]
    assert_same(evaluate_coco(dataset, results), pycocotools_eval(dataset, results))
