"""The evaluators on tensors: they give what scoring the same predictions from files gives."""

import json
import math
import pickle
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from pycocotools.coco import COCO

from tests.evaluation.oracles import assert_same, coco_objects, pycocotools_eval
from tests.evaluation.scenes import HEIGHT, WIDTH, federate, make_scenes, model_outputs, only
from tests.evaluation.segmentation.label_data import run
from toolkit.config import get_cfg
from toolkit.data import DatasetCatalog, MetadataCatalog
from toolkit.data.datasets import (
    convert_to_coco_json,
    load_coco_json,
    load_voc_instances,
    register_coco_instances,
    register_pascal_voc,
)
from toolkit.evaluation import (
    COCOEvaluator,
    LVISEvaluator,
    PascalVOCDetectionEvaluator,
    RotatedCOCOEvaluator,
    evaluate_coco,
    evaluate_detections,
    evaluate_proposals,
    instances_to_coco_json,
)
from toolkit.structures import BitMasks, Boxes, Instances, RotatedBoxes
from toolkit.utils.errors import InputError, ToolkitError, UnknownNameError

pytestmark = pytest.mark.usefixtures("clean_catalogs")


@pytest.fixture
def scenes():
    dataset, results = make_scenes(1)
    return dataset, results, model_outputs(dataset, results)


def saved(path, contents):
    path.write_text(json.dumps(contents))
    return path


def same(figures):
    return pytest.approx(figures, abs=0, rel=0, nan_ok=True)


def test_three_tasks_equal_pycocotools_and_can_be_evaluated_twice(scenes, tmp_path):
    dataset, results, pairs = scenes
    register_coco_instances("scenes", {}, saved(tmp_path / "truth.json", dataset), "")
    evaluator = COCOEvaluator("scenes")
    keypoints = pairs[0][1]["instances"].pred_keypoints.clone()
    figures = run(evaluator, pairs[::-1] + pairs[:2])
    assert [*figures] == ["bbox", "segm", "keypoints"]
    assert [*figures["keypoints"]][:6] == ["AP", "AP50", "AP75", "APm", "APl", "AP-class2"]
    for task, shapes in (
        ("bbox", ["bbox"]),
        ("segm", ["segmentation"]),
        ("keypoints", ["bbox", "keypoints"]),
    ):
        assert_same(evaluator.results[task], pycocotools_eval(dataset, only(results, *shapes), task))
        assert evaluator.evaluate()[task] == same(figures[task])
    assert torch.equal(pairs[0][1]["instances"].pred_keypoints, keypoints)
    assert pickle.loads(pickle.dumps(evaluator)).evaluate()["segm"] == same(figures["segm"])


def test_every_way_to_give_ground_truth(scenes, tmp_path):
    dataset, results, pairs = scenes
    path = saved(tmp_path / "truth.json", dataset)
    records = load_coco_json(path, "", "records", extra_annotation_keys=["area"])
    DatasetCatalog.register("records", lambda: records)
    DatasetCatalog.register("own loader", lambda: load_coco_json(path, "", "own loader"))
    MetadataCatalog.get("own loader").json_file = path
    for source in (path, str(path), dataset, coco_objects(dataset, results)[0], "records", "own loader"):
        figures = run(COCOEvaluator(source), pairs)
        for task in ("bbox", "segm", "keypoints"):
            expected = evaluate_coco(dataset, results, task).metrics()
            assert figures[task] == same(expected)
    assert run(COCOEvaluator(records), pairs)["segm"]["AP"] == figures["segm"]["AP"]
    with pytest.raises(UnknownNameError, match="nearest names are: records"):
        COCOEvaluator("recrods")
    with pytest.raises((FileNotFoundError, InputError), match=r"absent\.json"):
        COCOEvaluator("absent.json")


def test_records_that_lack_the_last_classes(tmp_path, caplog):
    box = [0.0, 0, 5, 5]
    objects = [{"bbox": box, "bbox_mode": 0, "category_id": 0}]
    records = [{"image_id": 1, "height": 9, "width": 9, "annotations": objects}]
    fields = {"pred_boxes": torch.tensor([box] * 2), "scores": torch.tensor([0.9, 0.5])}
    pairs = [(records[0], {"instances": fields | {"pred_classes": torch.tensor([4, 0])}})]
    assert run(COCOEvaluator(records), pairs)["bbox"]["AP"] == pytest.approx(100)
    assert "Class 4 is predicted" in caplog.text
    for options in ({"class_agnostic": True}, {"output_dir": tmp_path}):
        with pytest.raises(InputError, match="thing_classes lists every class"):
            run(COCOEvaluator(records, **options), pairs)


def test_a_changed_file_is_read_again(scenes, tmp_path):
    dataset, _, pairs = scenes
    register_coco_instances("scenes", {}, saved(tmp_path / "truth.json", dataset), "")
    before = run(COCOEvaluator("scenes", output_dir=tmp_path), pairs)
    saved(tmp_path / "truth.json", dataset | {"annotations": dataset["annotations"][::2]})
    assert run(COCOEvaluator("scenes", output_dir=tmp_path), pairs)["bbox"]["AP"] != before["bbox"]["AP"]


def test_unseen_images_are_misses_unless_left_out(scenes, caplog):
    dataset, results, pairs = scenes
    ids = [record["image_id"] for record, _ in pairs[:5]]
    evaluator = COCOEvaluator(dataset, ["bbox"])
    subset = run(evaluator, pairs[:5], img_ids=ids)["bbox"]
    assert subset == same(evaluate_coco(dataset, results, image_ids=ids).metrics()) and not caplog.text
    whole = evaluator.evaluate()["bbox"]
    assert whole == same(evaluate_coco(dataset, [r for r in results if r["image_id"] in ids]).metrics())
    assert "3 of the 8 images" in caplog.text
    assert run(COCOEvaluator(dataset), [])["bbox"]["AP"] == 0


def test_predictions_in_a_resized_frame_get_one_warning(scenes, caplog):
    dataset, _, pairs = scenes
    resized = [
        (record, {"instances": Instances((300, 340), **output["instances"].get_fields())})
        for record, output in pairs
    ]
    run(COCOEvaluator(dataset, ["bbox"]), resized)
    assert caplog.text.count(f"(300, 340), but the ground truth's is ({HEIGHT}, {WIDTH})") == 1


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_fields_of_any_class_and_float_type(scenes, dtype):
    dataset, _, pairs = scenes
    exact, foreign = [], []
    for record, output in pairs:
        found = output["instances"]
        boxes, scores = found.pred_boxes.tensor.to(dtype), found.scores.to(dtype).requires_grad_()
        fields = {
            "pred_boxes": SimpleNamespace(tensor=boxes),
            "scores": scores,
            "pred_masks": found.pred_masks.to(dtype),
        }
        foreign.append(
            (record, {"instances": SimpleNamespace(pred_classes=found.pred_classes.int(), **fields)})
        )
        fields = {
            "pred_boxes": Boxes(boxes.float()),
            "scores": scores.float(),
            "pred_masks": BitMasks(found.pred_masks),
        }
        exact.append((record, {"instances": Instances((1, 1), pred_classes=found.pred_classes, **fields)}))
    ours, expected = (run(COCOEvaluator(dataset), outputs) for outputs in (foreign, exact))
    assert ours["bbox"] == same(expected["bbox"]) and ours["segm"] == same(expected["segm"])


def test_empty_instances_need_no_fields(scenes, tmp_path):
    dataset, results, pairs = scenes
    boxes_only = Instances(
        (1, 1), pred_boxes=Boxes(torch.zeros(0, 4)), scores=torch.zeros(0), pred_classes=torch.zeros(0)
    )
    pairs[0][1]["instances"], pairs[1][1]["instances"] = Instances((1, 1)), boxes_only
    results = [r for r in results if r["image_id"] not in (pairs[0][0]["image_id"], pairs[1][0]["image_id"])]
    figures = run(COCOEvaluator(dataset, ["segm", "keypoints"], output_dir=tmp_path), pairs)
    for task in ("segm", "keypoints"):
        expected = evaluate_coco(dataset, results, task).metrics()
        assert figures[task] == same(expected)
        assert evaluate_coco(dataset, tmp_path / "coco_instances_results.json", task).metrics() == same(
            expected
        )


def test_thing_numbers_need_not_be_contiguous_or_first(scenes, tmp_path):
    dataset, results, pairs = scenes
    metadata = {"thing_dataset_id_to_contiguous_id": {2: 40, 7: 3, 31: 11, 90: 12}}
    register_coco_instances("scenes", metadata, saved(tmp_path / "truth.json", dataset), "")
    for _, output in pairs:
        output["instances"].pred_classes = torch.tensor([40, 3, 11, 12])[output["instances"].pred_classes]
    assert run(COCOEvaluator("scenes"), pairs)["bbox"] == same(evaluate_coco(dataset, results).metrics())


def test_public_hooks(scenes):
    class Project(COCOEvaluator):
        def category_id(self, label):
            return {0: 7, 1: 2}.get(label)

        def derive_results(self, result):
            return super().derive_results(result) | {"F1": result.best_f1().f1}

    dataset, results, pairs = scenes
    swapped = [r | {"category_id": 9 - r["category_id"]} for r in results if r["category_id"] in (2, 7)]
    expected = evaluate_coco(dataset, swapped, "segm")
    assert run(Project(dataset), pairs)["segm"] == same(expected.metrics() | {"F1": expected.best_f1().f1})


def test_result_files_are_fit_to_submit(scenes, tmp_path):
    dataset, results, pairs = scenes
    # As for test-dev, which has no annotations.
    figures = run(COCOEvaluator(dataset | {"annotations": []}, output_dir=tmp_path / "out"), pairs)
    assert math.isnan(figures["bbox"]["AP"])
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["coco_instances_results.json"]
    written = json.loads((tmp_path / "out/coco_instances_results.json").read_text())
    assert sorted(written, key=lambda r: r["image_id"]) == sorted(results, key=lambda r: r["image_id"])
    record, output = pairs[0]
    own = [r for r in results if r["image_id"] == record["image_id"]]
    numbered = [r | {"category_id": [2, 7, 31, 90].index(r["category_id"])} for r in own]
    assert instances_to_coco_json(output["instances"], record["image_id"]) == numbered


def test_options_and_diagnostics(scenes):
    dataset, results, pairs = scenes
    options = {
        "iou_thresholds": [0.3, 0.5],
        "class_agnostic": True,
        "area_ranges": {"all": (0, 1e9), "tiny": (0, 300)},
    }
    evaluator = COCOEvaluator(dataset, ("bbox", "boundary"), max_dets_per_image=3, **options)
    figures = run(evaluator, pairs)
    for task in ("bbox", "boundary"):
        assert figures[task] == same(evaluate_coco(dataset, results, task, max_dets=3, **options).metrics())
    assert [*figures["bbox"]] == ["AP", "AP50", "AP75", "AP_tiny", "AP_uncapped"]
    with pytest.raises(InputError, match="keep_predictions=True"):
        evaluator.results["bbox"].errors()
    run(evaluator := COCOEvaluator(dataset, keep_predictions=True), pairs)
    for task in ("segm", "keypoints"):
        ours, expected = evaluator.results[task], evaluate_coco(dataset, results, task)
        assert ours.errors()[:3] == expected.errors()[:3]
        np.testing.assert_array_equal(ours.confusion_matrix(), expected.confusion_matrix())


def test_keypoint_sigmas_come_from_metadata_and_are_checked_at_once(tmp_path, caplog):
    dataset, results = make_scenes(0, keypoints=5)
    path, sigmas = saved(tmp_path / "truth.json", dataset), [0.1, 0.2, 0.1, 0.05, 0.1]
    register_coco_instances("with", {"keypoint_sigmas": sigmas}, path, "")
    register_coco_instances("without", {"keypoint_names": [*"abcde"]}, path, "")
    cfg = get_cfg()
    cfg.TEST.KEYPOINT_OKS_SIGMAS = sigmas
    expected = evaluate_coco(dataset, results, "keypoints", sigmas=sigmas).metrics()
    for evaluator in (COCOEvaluator("with"), COCOEvaluator("without", cfg)):
        assert run(evaluator, model_outputs(dataset, results))["keypoints"] == same(expected)
    cfg.TEST.KEYPOINT_OKS_SIGMAS, cfg.MODEL.KEYPOINT_ON = [], True
    for tasks in (cfg, ["keypoints"]):
        with pytest.raises(InputError, match="keypoint_sigmas"):
            COCOEvaluator("without", tasks)
    # Until it has run, the model may be one for boxes alone.
    for source in ("without", dataset):
        caplog.clear()
        evaluator, pairs = COCOEvaluator(source, kpt_oks_sigmas=None), model_outputs(dataset, results)
        assert "keypoint_sigmas" in caplog.text
        with pytest.raises(InputError, match="keypoint_sigmas"):
            evaluator.process([pairs[0][0]], [{"instances": pairs[0][1]["instances"][:0]}])
        for _, output in pairs:
            output["instances"].remove("pred_keypoints")
        assert [*run(evaluator, pairs)] == ["bbox", "segm"]
    with pytest.raises(InputError, match="5 keypoints, but there are 2 sigmas"):
        COCOEvaluator("with", kpt_oks_sigmas=[0.1, 0.1])
    assert [*run(COCOEvaluator("without", ["bbox"]), [])] == ["bbox"]


@pytest.mark.parametrize(
    ("field", "change", "message"),
    [
        (
            "scores",
            lambda v: v.index_fill(0, torch.tensor(2), math.nan),
            '"scores" of prediction 2 is not finite',
        ),
        (
            "pred_boxes",
            lambda v: v.tensor.index_fill(0, torch.tensor(1), math.inf),
            "prediction 1 is not finite",
        ),
        ("pred_boxes", lambda v: torch.zeros(len(v), 5), '"pred_boxes" has the shape'),
        ("pred_classes", lambda v: v.index_fill(0, torch.tensor(3), 4), "prediction 3: class 4 is not among"),
        (
            "pred_classes",
            lambda v: v.index_fill(0, torch.tensor(3), -1),
            "prediction 3: class -1 is not among",
        ),
        ("pred_masks", lambda v: v[:, :28, :28], f'"pred_masks" has the shape.*{HEIGHT}, {WIDTH}'),
        ("pred_keypoints", lambda v: v[:, :5], "poses have 5 keypoints"),
    ],
)
def test_bad_predictions_are_named_and_lose_nothing(scenes, field, change, message):
    dataset, _, pairs = scenes
    evaluator = COCOEvaluator(dataset)
    before = run(evaluator, pairs)
    record, output = max(pairs, key=lambda pair: len(pair[1]["instances"]))
    output["instances"].set(field, change(output["instances"].get(field)))
    with pytest.raises(InputError, match=f"Image {record['image_id']}.*{message}"):
        evaluator.process([record], [output])
    assert evaluator.evaluate()["bbox"] == same(before["bbox"])


def test_bad_calls(scenes):
    dataset, _, [(record, output), *_] = scenes
    output["instances"].remove("pred_masks")
    calls = {
        "Image 4000 is not in": ([{"image_id": 4000}], [output]),
        '"image_id"': ([{}], [output]),
        '"instances"': ([record], [{"boxes": None}]),
        "2 outputs for 1 images": ([record], [output, output]),
        'needs the field "pred_masks"': ([record], [output]),
    }
    for message, arguments in calls.items():
        with pytest.raises(InputError, match=message):
            COCOEvaluator(dataset, ["segm"]).process(*arguments)
    with pytest.raises(ToolkitError, match="no task named 'mask'"):
        COCOEvaluator(dataset, ["mask"])
    with pytest.raises(InputError, match="not LVIS ground truth"):
        LVISEvaluator(dataset)


def test_proposals(scenes, tmp_path):
    dataset, results, pairs = scenes
    for _, output in pairs:
        found = output.pop("instances")
        output["proposals"] = Instances(
            (1, 1), proposal_boxes=found.pred_boxes, objectness_logits=found.scores
        )
    figures = run(COCOEvaluator(dataset, output_dir=tmp_path), pairs)
    assert figures == {"box_proposals": same(evaluate_proposals(dataset, results))}
    assert [*run(COCOEvaluator(dataset, ["bbox"]), pairs)] == ["box_proposals"]
    written = pickle.loads((tmp_path / "box_proposals.pkl").read_bytes())
    assert written["ids"] == [record["image_id"] for record, _ in pairs]
    np.testing.assert_array_equal(written["boxes"][0], pairs[0][1]["proposals"].proposal_boxes.tensor)
    options = {"iou_thresholds": [0.3], "area_ranges": {"all": (0, 2000)}, "category_ids": [2]}
    expected = evaluate_proposals(dataset, results, **options)
    assert run(COCOEvaluator(dataset, **options), pairs) == {"box_proposals": same(expected)}


@pytest.mark.parametrize(("options", "protocol"), [({}, "lvis"), ({"fixed_ap": True}, "lvis-fixed")])
def test_lvis(scenes, tmp_path, options, protocol):
    dataset, results, pairs = scenes
    dataset = federate(dataset, 0)
    figures = run(LVISEvaluator(dataset, output_dir=tmp_path, **options), pairs)
    assert [*figures] == ["bbox", "segm"]
    assert [*figures["segm"]] == ["AP", "AP50", "AP75", "APs", "APm", "APl", "APr", "APc", "APf"]
    for source in (results, tmp_path / "lvis_instances_results.json"):
        assert figures["segm"] == same(
            evaluate_detections(dataset, source, "segm", protocol=protocol).metrics()
        )


def test_voc_and_its_files(scenes, tmp_path):
    dataset, results = make_scenes(0)
    figures = run(
        PascalVOCDetectionEvaluator(dataset, year=2007, output_dir=tmp_path), model_outputs(dataset, results)
    )
    assert (tmp_path / "comp4_det_test_class7.txt").exists()
    for source in (results, tmp_path):
        assert figures == {"bbox": evaluate_detections(dataset, source, protocol="voc2007").metrics()}


def test_rotated(scenes, tmp_path):
    dataset, results, pairs = scenes
    for row in (*dataset["annotations"], *results):
        x, y, w, h = row["bbox"]
        row["bbox"] = [x + w / 2, y + h / 2, w, h, row["image_id"] * 37 + w]
    for record, output in pairs:
        own = [r["bbox"] for r in results if r["image_id"] == record["image_id"]]
        output["instances"].pred_boxes = RotatedBoxes(torch.tensor(own).reshape(-1, 5))
    figures = run(RotatedCOCOEvaluator(dataset, ["bbox"], output_dir=tmp_path), pairs)
    for source in (results, tmp_path / "coco_instances_results.json"):
        assert figures == {"bbox": same(evaluate_coco(dataset, source).metrics())}


def test_voc_with_its_own_loader_still_knows_the_difficult_objects(tmp_path, caplog):
    objects = [("cat", 0, 1), ("cat", 1, 41), ("dog", 0, 81)]
    text = "".join(
        f"<object><name>{name}</name><difficult>{hard}</difficult><bndbox><xmin>{x}</xmin><ymin>1</ymin>"
        f"<xmax>{x + 29}</xmax><ymax>30</ymax></bndbox></object>"
        for name, hard, x in objects
    )
    size = "<size><width>120</width><height>40</height></size>"
    files = {
        "Annotations/000007.xml": f"<annotation>{size}{text}</annotation>",
        "ImageSets/Main/val.txt": "000007",
    }
    for name, contents in files.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(contents)
    register_pascal_voc("built in", tmp_path, "val", 2012, ["dog", "cat"])
    for name, classes in (("own", ["dog", "cat"]), ("novel", ["cow", "cat"])):
        DatasetCatalog.register(name, lambda: load_voc_instances(tmp_path, "val", ["dog", "cat"]))
        MetadataCatalog.get(name).set(thing_classes=classes, dirname=tmp_path, split="val", year=2012)
    cat = {"pred_boxes": torch.tensor([[0, 0, 30, 30]]), "scores": [0.9], "pred_classes": [1]}
    for name, ap in (("built in", 50), ("own", 50), ("novel", 100)):
        figures = run(PascalVOCDetectionEvaluator(name), [({"image_id": "000007"}, {"instances": cat})])
        assert figures["bbox"]["AP"] == pytest.approx(ap)
        assert ("['dog'] are not scored" in caplog.text) == (name == "novel")


def test_lvis_test_splits_can_be_submitted(scenes, tmp_path):
    dataset, results, pairs = scenes
    path = saved(tmp_path / "test.json", {key: dataset[key] for key in ("images", "categories")})
    MetadataCatalog.get("test").set(json_file=path, evaluator_type="lvis")
    for _, output in pairs:
        output["instances"].pred_classes = torch.tensor([1, 6, 30, 89])[output["instances"].pred_classes]
    assert math.isnan(run(LVISEvaluator("test", output_dir=tmp_path), pairs)["segm"]["AP"])
    written = json.loads((tmp_path / "lvis_instances_results.json").read_text())
    assert sorted(written, key=lambda r: r["image_id"]) == sorted(results, key=lambda r: r["image_id"])


def test_a_test_split_takes_poses_of_any_length(tmp_path):
    dataset, results = make_scenes(0, keypoints=5)
    run(COCOEvaluator(dataset | {"annotations": []}, output_dir=tmp_path), model_outputs(dataset, results))
    written = json.loads((tmp_path / "coco_instances_results.json").read_text())
    assert sorted(r["keypoints"] for r in written) == sorted(r["keypoints"] for r in results)


@pytest.mark.parametrize("kind", [COCOEvaluator, RotatedCOCOEvaluator])
def test_fields_made_from_empty_lists(scenes, kind):
    dataset, _, [(record, _), *_] = scenes
    fields = dict.fromkeys(("pred_boxes", "scores", "pred_classes", "pred_masks"), torch.tensor([]))
    assert run(kind(dataset), [(record, {"instances": fields})])["segm"]["AP"] == 0
    assert instances_to_coco_json(fields, 1) == []


def test_result_files_quote_ids_as_the_ground_truth_does(scenes, tmp_path):
    dataset, _, pairs = scenes
    for row in (*dataset["images"], *dataset["categories"]):
        row["id"] = str(row["id"])
    for row in dataset["annotations"]:
        row.update(image_id=str(row["image_id"]), category_id=str(row["category_id"]))
    path = saved(tmp_path / "truth.json", dataset)
    register_coco_instances("file", {}, path, "")
    records = [
        record | {"image_id": str(record["image_id"])} for record in load_coco_json(path, "", "records")
    ]
    DatasetCatalog.register("records", lambda: records)
    convert_to_coco_json("records", converted := tmp_path / "converted.json")
    unmarked = saved(tmp_path / "truth.labels", dataset)
    for source, file in (("file", path), (unmarked, path), (dataset, path), ("records", converted)):
        run(COCOEvaluator(source, output_dir=tmp_path), pairs)
        truth = COCO(file)
        found = truth.loadRes(str(tmp_path / "coco_instances_results.json"))
        assert {row["category_id"] for row in found.anns.values()} == set(truth.cats)
