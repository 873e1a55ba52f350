"""Subclasses of the evaluators that are written against Detectron2's private methods and attributes."""

import json
import math

import numpy as np
import pytest
import torch

from tests.evaluation.oracles import coco_objects, pycocotools_eval
from tests.evaluation.scenes import federate, make_scenes, model_outputs, only
from tests.evaluation.segmentation.label_data import run
from tests.processes import on_ranks
from toolkit.data import DatasetCatalog, MetadataCatalog
from toolkit.data.datasets import register_coco_instances
from toolkit.evaluation import COCOEvaluator, LVISEvaluator, RotatedCOCOEvaluator, evaluate_coco
from toolkit.evaluation.coco_evaluation import (
    COCOevalMaxDets,
    _evaluate_predictions_on_coco,
    instances_to_coco_json,
)
from toolkit.evaluation.common.listing import _once_each
from toolkit.evaluation.lvis_evaluation import _evaluate_predictions_on_lvis
from toolkit.pycocotools.coco import COCO
from toolkit.structures import Instances, RotatedBoxes
from toolkit.utils import comm
from toolkit.utils.errors import InputError

DATASET, RESULTS = make_scenes(2)
PAIRS = model_outputs(DATASET, RESULTS)


def same(figures):
    return {task: pytest.approx(own, nan_ok=True) for task, own in figures.items()}


@pytest.fixture(params=["registered", "parsed"])
def truth(request, tmp_path):
    if request.param == "parsed":
        yield DATASET
        return
    (tmp_path / "truth.json").write_text(json.dumps(DATASET))
    register_coco_instances("hooked", {}, str(tmp_path / "truth.json"), "")
    yield "hooked"
    DatasetCatalog.remove("hooked")
    MetadataCatalog.remove("hooked")


class Scores(COCOEvaluator):
    def _eval_predictions(self, predictions, img_ids=None):
        ids = {number: key for key, number in self._metadata.thing_dataset_id_to_contiguous_id.items()}
        results = [result for entry in predictions for result in entry["instances"]]
        for result in results:
            result["category_id"] = ids[result["category_id"]]
        for task in self._tasks or self._tasks_from_predictions(results):
            scored = _evaluate_predictions_on_coco(
                self._coco_api,
                results,
                task,
                kpt_oks_sigmas=self._kpt_oks_sigmas,
                use_fast_impl=self._use_fast_impl,
                img_ids=img_ids,
                max_dets_per_image=self._max_dets_per_image,
            )
            self._results[task] = self._derive_coco_results(scored, task, self._metadata.thing_classes)


class Collects(COCOEvaluator):
    def process(self, inputs, outputs):
        for record, output in zip(inputs, outputs, strict=True):
            found = instances_to_coco_json(output["instances"].to(self._cpu_device), record["image_id"])
            self._predictions.append({"image_id": record["image_id"], "instances": found})


class Reads(COCOEvaluator):
    def evaluate(self, img_ids=None):
        assert len(self._predictions) == len(PAIRS)
        return super().evaluate(img_ids)


@pytest.mark.parametrize("subclass", [Scores, Collects, Reads])
@pytest.mark.parametrize("options", [{}, {"max_dets_per_image": 12, "kpt_oks_sigmas": [0.2] * 17}])
def test_figures_and_files_are_the_plain_evaluators(subclass, options, truth, tmp_path):
    plain = COCOEvaluator(truth, output_dir=tmp_path / "plain", **options)
    evaluator = subclass(truth, output_dir=tmp_path / "own", **options)
    assert run(evaluator, PAIRS) == same(run(plain, PAIRS))
    some = [image["id"] for image in DATASET["images"][:5]]
    assert evaluator.evaluate(some) == same(plain.evaluate(some))
    assert len(torch.load(tmp_path / "own/instances_predictions.pth")) == len(PAIRS)
    if subclass is not Scores:
        files = [json.loads((tmp_path / name / plain.results_file).read_text()) for name in ("own", "plain")]
        assert sorted(files[0], key=lambda result: result["image_id"]) == sorted(
            files[1], key=lambda result: result["image_id"]
        )


def test_a_model_that_gives_masks_and_blank_boxes():
    pairs = model_outputs(DATASET, [result | {"bbox": [0, 0, 0, 0]} for result in RESULTS])
    figures = run(Scores(DATASET), pairs)
    assert figures["bbox"]["AP"] == 0 < figures["segm"]["AP"]
    assert figures == same(run(COCOEvaluator(DATASET), pairs))


def test_hooks_of_a_mixin_are_called():
    class Recall:
        def _tasks_from_predictions(self, predictions):
            return ["segm"]

        def _derive_coco_results(self, coco_eval, iou_type, class_names=None):
            return super()._derive_coco_results(coco_eval, iou_type) | {"AR": coco_eval.stats[8]}

    class Project(Recall, COCOEvaluator):
        def category_id(self, label):
            return None if label == 0 else super().category_id(label)

    expected = evaluate_coco(DATASET, [r for r in RESULTS if r["category_id"] != 2], "segm")
    [(task, figures)] = run(Project(DATASET), PAIRS).items()
    assert (task, figures["AR"], figures["AP"]) == ("segm", expected.stats[8], expected.summary["AP"])


def test_a_constructor_of_its_own(truth):
    plain = COCOEvaluator(truth, ["bbox"])

    class Project(Scores):
        def __init__(self):
            self._distributed, self._output_dir, self._tasks = False, None, ("bbox",)
            self._metadata, self._coco_api = plain._metadata, plain._coco_api
            self._kpt_oks_sigmas, self._max_dets_per_image = (), [1, 10, 100]

    assert run(Project(), PAIRS) == same(run(plain, PAIRS))


def test_the_plain_class_lists_predictions_only_on_request():
    evaluator = COCOEvaluator(DATASET)
    boxes = [(record, output["instances"]) for record, output in PAIRS]
    pairs = [
        (
            r,
            {
                "instances": i,
                "proposals": Instances((1, 1), proposal_boxes=i.pred_boxes, objectness_logits=i.scores),
            },
        )
        for r, i in boxes
    ]
    expected = run(evaluator, pairs)
    assert evaluator._results == same(expected)
    assert evaluator.results and "box_proposals" in expected
    with pytest.raises(AttributeError, match=r"_predictions = \[\]"):
        _ = evaluator._predictions
    evaluator._predictions = []
    assert run(evaluator, pairs) == same(expected)
    assert len(evaluator._predictions) == len(pairs)


def test_nothing_found_and_bad_input():
    nothing = [(record, {"instances": output["instances"][:0]}) for record, output in PAIRS]
    assert math.isnan(run(Collects(DATASET), nothing)["bbox"]["AP"])
    assert run(Scores(DATASET), []) == {}
    assert run(Collects(DATASET), [])["bbox"]["AP"] == 0
    with pytest.raises(InputError, match="COCO's own rules"):
        Scores(DATASET, iou_thresholds=[0.3])
    with pytest.raises(InputError, match="derive_results would never"):
        type("Both", (Scores,), {"derive_results": lambda self, result: {}})(DATASET)
    evaluator = Collects(DATASET)
    evaluator._predictions = [{"image_id": 1, "instances": [{"category_id": 44}]}]
    with pytest.raises(InputError, match="Class 44"):
        evaluator.evaluate()


def test_an_image_on_two_ranks_counts_once():
    ranks = [[{"image_id": 1}, {"image_id": 2}], [{"image_id": 3}, {"image_id": 1}]]
    assert [entry["image_id"] for entry in _once_each(ranks)] == [1, 2, 3]


def score_with_an_idle_rank():
    figures = run(Collects(DATASET, ["bbox"]), PAIRS * comm.get_rank())
    expected = run(COCOEvaluator(DATASET, ["bbox"], distributed=False), PAIRS)
    assert figures == (same(expected) if comm.is_main_process() else {})


def test_a_rank_without_images_lists_like_the_others():
    on_ranks(2, score_with_an_idle_rank)


def test_masks_count_by_their_own_areas(tmp_path):
    (tmp_path / "truth.json").write_text(json.dumps(DATASET))
    results = only(RESULTS, "bbox", "segmentation")
    scored = _evaluate_predictions_on_coco(COCO(tmp_path / "truth.json"), results, "segm")
    reference = pycocotools_eval(DATASET, only(RESULTS, "segmentation"), "segm")
    np.testing.assert_array_equal(scored.eval["precision"], reference.eval["precision"])
    assert results == only(RESULTS, "bbox", "segmentation")


def test_the_list_is_made_when_it_is_first_used():
    class Late(COCOEvaluator):
        def listed(self):
            return self._predictions

    evaluator, eager = Late(DATASET), Collects(DATASET)
    expected = run(COCOEvaluator(DATASET), PAIRS)
    assert run(evaluator, PAIRS) == same(expected) and evaluator.results
    run(eager, PAIRS)
    assert evaluator.listed() == eager._predictions


def test_a_subclass_that_never_uses_the_list_keeps_its_own_rules():
    class Logs(COCOEvaluator):
        def evaluate(self, img_ids=None):
            return super().evaluate(img_ids) | {"tasks": [*self.results]}

    figures = run(Logs(DATASET, iou_thresholds=[0.3]), PAIRS)
    assert figures.pop("tasks") == ["bbox", "segm", "keypoints"]
    assert figures == same(run(COCOEvaluator(DATASET, iou_thresholds=[0.3]), PAIRS))


def test_evaluate_may_remap_classes_that_the_data_lacks():
    class Remaps(COCOEvaluator):
        def evaluate(self):
            for entry in self._predictions:
                for result in entry["instances"]:
                    result["category_id"] -= 50
            return super().evaluate()

    pairs = model_outputs(DATASET, RESULTS)
    for _, output in pairs:
        output["instances"].pred_classes += 50
    assert run(Remaps(DATASET), pairs) == same(run(COCOEvaluator(DATASET), PAIRS))


def test_the_headline_of_other_caps():
    caps = [1, 100, 300]
    alarm = {"image_id": RESULTS[0]["image_id"], "bbox": [0, 0, 1, 1], "score": 2}
    results = only(RESULTS, "bbox") + [alarm | {"category_id": 2} for _ in range(100)]
    scored = COCOevalMaxDets(*coco_objects(DATASET, results), "bbox")
    scored.params.maxDets = caps
    scored.evaluate()
    scored.accumulate()
    scored.summarize()
    precision = pycocotools_eval(DATASET, results, maxDets=caps).eval["precision"][..., 0, :]
    at_100, at_300 = (each[each > -1].mean() for each in (precision[..., 1], precision[..., 2]))
    assert at_100 != at_300 == pytest.approx(scored.stats[0])


class ScoresLVIS(LVISEvaluator):
    def _eval_predictions(self, predictions):
        ids = self._lvis_api.get_cat_ids()
        results = [result for entry in predictions for result in entry["instances"]]
        for result in results:
            result["category_id"] = sorted(ids)[result["category_id"]]
        for task in self._tasks_from_predictions(results):
            self._results[task] = _evaluate_predictions_on_lvis(
                self._lvis_api, results, task, max_dets_per_image=self._max_dets_per_image
            )


class ReadsLVIS(LVISEvaluator):
    def evaluate(self):
        assert len(self._predictions) == len(PAIRS)
        return super().evaluate()


@pytest.mark.parametrize("subclass", [ScoresLVIS, ReadsLVIS])
@pytest.mark.parametrize("cap", [None, 7])
def test_subclasses_of_the_lvis_evaluator(subclass, cap, tmp_path, clean_catalogs):
    (tmp_path / "truth.json").write_text(json.dumps(federate(DATASET, 0)))
    register_coco_instances("federated", {}, str(tmp_path / "truth.json"), "")
    expected = run(LVISEvaluator("federated", max_dets_per_image=cap), PAIRS)
    assert expected["segm"]["AP"] > 0
    assert run(subclass("federated", max_dets_per_image=cap), PAIRS) == same(expected)


@pytest.mark.parametrize(
    "hook",
    ["instances_to_json", "_eval_predictions", "_evaluate_predictions_on_coco", "_derive_coco_results"],
)
def test_subclasses_of_the_rotated_evaluator(hook):
    calls = []

    def noted(self, *args, **kwargs):
        calls.append(hook)
        return getattr(RotatedCOCOEvaluator, hook)(self, *args, **kwargs)

    pairs = model_outputs(DATASET, only(RESULTS, "bbox"))
    for _, output in pairs:
        boxes = output["instances"].pred_boxes
        sides, angles = boxes.tensor[:, 2:] - boxes.tensor[:, :2], torch.linspace(-9, 9, len(boxes))
        output["instances"].pred_boxes = RotatedBoxes(
            torch.column_stack([boxes.get_centers(), sides, angles])
        )
    expected = run(RotatedCOCOEvaluator(DATASET), pairs)
    assert expected["bbox"]["AP"] > 0
    assert run(type("Project", (RotatedCOCOEvaluator,), {hook: noted})(DATASET), pairs) == same(expected)
    assert calls
