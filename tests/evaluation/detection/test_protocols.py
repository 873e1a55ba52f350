"""LVIS, Pascal VOC, rotated and boundary AP, and proposal recall, each against its reference."""

import copy
import json
import math

import numpy as np
import pytest
import shapely.affinity
from pycocotools import mask as mask_utils

from benchmarks.workloads import write_voc
from tests.evaluation.oracles import assert_same, pycocotools_eval
from tests.evaluation.scenes import HEIGHT, WIDTH, federate, make_scenes, model_outputs, only, to_rle
from tests.evaluation.segmentation.label_data import run
from tests.processes import printed_json
from toolkit.annotations import rle
from toolkit.data.datasets import register_pascal_voc
from toolkit.evaluation import (
    COCOEvaluator,
    PascalVOCDetectionEvaluator,
    evaluate_coco,
    evaluate_detections,
    evaluate_proposals,
    get_protocol,
)
from toolkit.evaluation.detection.protocol import UNCAPPED
from toolkit.structures import Instances
from toolkit.utils.errors import InputError


@pytest.fixture
def lvis_eval(tmp_path, monkeypatch):
    monkeypatch.setattr(np, "float", float, raising=False)
    from lvis import LVIS, LVISEval, LVISResults

    def evaluate(dataset, results, iou_type, max_dets):
        (path := tmp_path / "lvis.json").write_text(json.dumps(dataset))
        truth = LVIS(str(path))
        reference = LVISEval(truth, LVISResults(truth, copy.deepcopy(results), max_dets), iou_type)
        reference.run()
        return reference

    return evaluate


def assert_same_as_lvis(result, reference):
    np.testing.assert_array_equal(result.precision[..., 0], reference.eval["precision"])
    np.testing.assert_array_equal(result.recall[..., 0], reference.eval["recall"])
    np.testing.assert_array_equal(result.stats, [*reference.results.values()])


@pytest.mark.parametrize("seed", range(10))
def test_lvis(lvis_eval, seed):
    iou_type, shape = ("segm", "segmentation") if seed > 6 else ("bbox", "bbox")
    dataset, results = make_scenes(seed, crowds=0)
    dataset, results, cap = federate(dataset, seed), only(results, shape), [300, 5, 12][seed % 3]
    dataset["annotations"][0]["area"], dataset["annotations"][1]["ignore"] = 0, 1
    result = evaluate_detections(dataset, results, iou_type, max_dets=cap)
    assert_same_as_lvis(result, lvis_eval(dataset, results, iou_type, cap))


@pytest.mark.parametrize("seed", [0, 2])
def test_lvis_fixed_ap_keeps_the_best_of_each_class(lvis_eval, seed):
    dataset, results = make_scenes(seed, crowds=0)
    dataset, results = federate(dataset, seed), only(results, "bbox")
    ranked = sorted(results, key=lambda r: -r["score"])
    best = [r for c in dataset["categories"] for r in [r for r in ranked if r["category_id"] == c["id"]][:9]]
    fixed = get_protocol("lvis-fixed")
    assert (fixed.max_dets, fixed.max_per_class) == ((UNCAPPED,), 10_000)
    result = evaluate_detections(dataset, results, protocol=fixed, max_per_class=9)
    assert_same_as_lvis(result, lvis_eval(dataset, best, "bbox", -1))


def test_lvis_with_several_caps(lvis_eval):
    dataset, results = make_scenes(0, crowds=0)
    dataset, results = federate(dataset, 0), only(results, "bbox")
    recall = evaluate_detections(dataset, results, max_dets=(5, 12)).recall
    for m, cap in enumerate((5, 12)):
        np.testing.assert_array_equal(recall[..., m], lvis_eval(dataset, results, "bbox", cap).eval["recall"])


def test_real_lvis_annotations(lvis_eval, real_datasets):
    dataset, rng = (
        json.loads((real_datasets / "lvis/lvis_val_100.json").read_text()),
        np.random.default_rng(0),
    )
    dataset["images"] = dataset["images"][:30]
    kept = {image["id"] for image in dataset["images"]}
    dataset["annotations"] = [a for a in dataset["annotations"] if a["image_id"] in kept]
    used = {a["category_id"] for a in dataset["annotations"]}
    dataset["categories"] = [c for c in dataset["categories"] if c["id"] in used]
    results = [
        a
        | {"bbox": (a["bbox"] + rng.normal(0, 0.1, 4) * a["bbox"][2]).tolist(), "score": rng.random()}
        | {"category_id": a["category_id"] if rng.random() < 0.8 else int(rng.choice(sorted(used)))}
        for a in dataset["annotations"]
    ]
    results = only(results, "bbox")
    assert_same_as_lvis(evaluate_detections(dataset, results), lvis_eval(dataset, results, "bbox", 300))


def test_lvis_rules_need_lvis_labels():
    with pytest.raises(InputError, match="neg_category_ids"):
        evaluate_detections(*make_scenes(0), protocol="lvis")


def voc_scenes(seed):
    """Crowds become difficult objects."""
    dataset, results = make_scenes(seed, images=12)
    for annotation in dataset["annotations"]:
        annotation["difficult"] = annotation.pop("iscrowd")
    return dataset, only(results, "bbox")


def plain_voc_ap(dataset, results, category_id, threshold, year):
    objects = [a for a in dataset["annotations"] if a["category_id"] == category_id]
    found, outcomes = set(), []
    for result in sorted((r for r in results if r["category_id"] == category_id), key=lambda r: -r["score"]):
        own = [a for a in objects if a["image_id"] == result["image_id"]]
        ious = [mask_utils.iou([result["bbox"]], [a["bbox"]], [0])[0, 0] for a in own]
        best = own[np.argmax(ious)] if own and max(ious) > threshold else None
        if not (best and best["difficult"]):
            outcomes.append(bool(best) and best["id"] not in found)
            found.add(best and best["id"])
    hits, total = np.cumsum(outcomes), sum(not a["difficult"] for a in objects)
    precision = hits / np.arange(1, len(hits) + 1)
    levels = np.arange(11) * 0.1 if year == 2007 else np.arange(1, total + 1) / total
    return np.mean([precision[hits / total >= level].max(initial=0) for level in levels])


@pytest.mark.parametrize("year", [2007, 2012])
@pytest.mark.parametrize("seed", [0, 2, 4])
def test_voc(seed, year):
    dataset, results = voc_scenes(seed)
    result = evaluate_detections(dataset, results, protocol=f"voc{year}")
    expected = {
        t: 100 * np.mean([plain_voc_ap(dataset, results, c, t / 100, year) for c in (2, 7, 90)])
        for t in range(50, 100, 5)
    }
    assert result.metrics() == pytest.approx(
        {"AP": np.mean([*expected.values()]), "AP50": expected[50], "AP75": expected[75]}, abs=1e-9
    )


def rectangle(box):
    x, y, w, h, degrees = box
    upright = shapely.box(x - w / 2, y - h / 2, x + w / 2, y + h / 2)
    return shapely.affinity.rotate(upright, -degrees, origin=(x, y))


def rotated_scenes(seed):
    dataset, results = make_scenes(seed)
    rng, results = np.random.default_rng(seed), only(results, "bbox")
    for row in (*dataset["annotations"], *results):
        x, y, w, h = row["bbox"] + rng.uniform(0, 0.5, 4)
        row["bbox"] = [x + w / 2, y + h / 2, w, h, row["image_id"] * 37 + rng.normal(0, 8)]
    return dataset, results


@pytest.mark.parametrize("seed", range(4))
def test_rotated(seed):
    def iou(result, annotation):
        a, b = rectangle(result["bbox"]), rectangle(annotation["bbox"])
        return a.intersection(b).area / (a.area if annotation["iscrowd"] else a.union(b).area)

    dataset, results = rotated_scenes(seed)
    assert_same(evaluate_coco(dataset, results), pycocotools_eval(dataset, results, iou=iou))


def test_upright_boxes_are_rotated_ones_at_angle_zero():
    dataset, results = make_scenes(0)
    for row in results:
        row["bbox"] = (row["bbox"] + np.array([0.013, 0.029, 0.041, 0.007])).tolist()
    np.testing.assert_array_equal(
        evaluate_coco(dataset, results, "rotated").stats, evaluate_coco(dataset, results).stats
    )


@pytest.mark.parametrize(("seed", "ratio"), [(0, 0.02), (1, 0.001), (2, 0.06)])
def test_boundary_against_eroded_pixels(seed, ratio):
    import cv2

    width = max(round(ratio * math.hypot(HEIGHT, WIDTH)), 1)

    def layers(row):
        shape = row["segmentation"]
        mask = rle.decode(to_rle(shape) if isinstance(shape, list) else shape)
        core = cv2.erode(mask, np.ones((2 * width + 1,) * 2), borderType=cv2.BORDER_CONSTANT, borderValue=0)
        return mask > 0, mask > core

    def iou(result, annotation):
        (a, a_edge), (b, b_edge) = layers(result), layers(annotation)
        if annotation["iscrowd"]:
            return (a & b).sum() / max(a.sum(), 1)
        return min(
            (a & b).sum() / max((a | b).sum(), 1), (a_edge & b_edge).sum() / max((a_edge | b_edge).sum(), 1)
        )

    dataset, results = make_scenes(seed)
    # A mask that fills its columns, so that its runs span several.
    tall = [[20, -5, 90, -5, 90, 200, 20, 200]]
    dataset["annotations"][0] |= {"segmentation": tall, "iscrowd": 0}
    results.append(dataset["annotations"][0] | {"score": 1, "segmentation": to_rle([[22, -5, *tall[0][2:]]])})
    results, thresholds = only(results, "segmentation"), np.arange(1, 20) / 20
    assert_same(
        evaluate_coco(dataset, results, "boundary", dilation_ratio=ratio, iou_thresholds=thresholds),
        pycocotools_eval(dataset, results, "segm", iou=iou, iouThrs=thresholds),
    )


@pytest.mark.parametrize("seed", [0, 2])
def test_boundary_against_vernier(seed):
    from vernier.instance import Boundary, Evaluator

    dataset, results = make_scenes(seed)
    results = [
        r | {"bbox": mask_utils.toBbox(r["segmentation"]).tolist()} for r in only(results, "segmentation")
    ]
    peer = Evaluator(iou=Boundary(), parity_mode="strict")
    expected = np.array(peer.evaluate(json.dumps(dataset).encode(), json.dumps(results).encode()).stats)
    # It buckets predictions by the area of their boxes, which changes only AP by size.
    by_size = [3, 4, 5]
    ours = evaluate_coco(dataset, results, "boundary").stats
    np.testing.assert_allclose(np.delete(ours, by_size), np.delete(expected, by_size), atol=1e-12)


def plain_proposal_recall(dataset, results, cap, least, greatest):
    covered = []
    for image in dataset["images"]:
        objects = [a for a in dataset["annotations"] if a["image_id"] == image["id"] and not a["iscrowd"]]
        objects = [a["bbox"] for a in objects if least <= a["area"] <= greatest]
        own = sorted((r for r in results if r["image_id"] == image["id"]), key=lambda r: -r["score"])[:cap]
        ious = np.reshape(
            mask_utils.iou([r["bbox"] for r in own], objects, [0] * len(objects)), (len(own), len(objects))
        )
        for _ in objects:
            covered.append(ious.max(initial=0))
            if covered[-1] > 0:
                row, column = np.unravel_index(ious.argmax(), ious.shape)
                ious[row], ious[:, column] = 0, 0
    return 100 * np.mean(np.array(covered)[:, None] >= np.linspace(0.5, 0.95, 10))


def proposal_scenes(seed):
    """Without equal overlaps, which may be paired either way."""
    dataset, results = make_scenes(seed)
    rng = np.random.default_rng(seed)
    for row in (*dataset["annotations"], *results):
        row["bbox"] = (row["bbox"] + rng.integers(0, 512, 4) / 1024).tolist()
    return dataset, only(results, "bbox")


@pytest.mark.parametrize("seed", range(3))
def test_proposal_recall(seed):
    dataset, results = proposal_scenes(seed)
    areas = {"": (0, 1e10), "s": (0, 1024), "m": (1024, 9216), "l": (9216, 1e10)}
    expected = {
        f"AR{suffix}@{cap}": plain_proposal_recall(dataset, results, cap, *ends)
        for cap in (4, 1000)
        for suffix, ends in areas.items()
    }
    assert evaluate_proposals(dataset, results, max_dets=(4, 1000)) == pytest.approx(expected, nan_ok=True)
    assert evaluate_proposals(dataset, [])["AR@100"] == 0


DETECTRON2 = """
import json, sys
import numpy as np, torch
from detectron2.data.datasets import register_coco_instances, load_coco_json
from detectron2.evaluation import COCOEvaluator
from detectron2.evaluation.pascal_voc_evaluation import voc_eval
from detectron2.structures import Boxes, Instances

paths = "out/comp4_det_val_{}.txt", "Annotations/{}.xml", "ImageSets/Main/val.txt"
aps = {
    year: [[voc_eval(*paths, c, t / 100, year == 2007)[2] for c in sys.argv[1:]] for t in range(50, 100, 5)]
    for year in (2007, 2012)
}
register_coco_instances("scenes", {}, "truth.json", "")
evaluator, results = COCOEvaluator("scenes"), json.load(open("results.json"))
evaluator.reset()
for record in load_coco_json("truth.json", "", "scenes"):
    own = [r for r in results if r["image_id"] == record["image_id"]]
    boxes = torch.tensor([r["bbox"] for r in own])
    boxes[:, 2:] += boxes[:, :2]
    scores = torch.tensor([r["score"] for r in own])
    labels = [[2, 7, 31, 90].index(r["category_id"]) for r in own]
    found = Instances((1, 1), pred_boxes=Boxes(boxes), scores=scores, pred_classes=torch.tensor(labels))
    proposals = Instances((1, 1), proposal_boxes=Boxes(boxes), objectness_logits=scores)
    evaluator.process([record], [{"instances": found, "proposals": proposals}])
print(json.dumps([aps, evaluator.evaluate()]))
"""


def test_evaluators_against_detectron2(detectron2_python, tmp_path, clean_catalogs):
    dataset, results = voc_scenes(0)
    write_voc(tmp_path, dataset)
    voc = {}
    for year in (2007, 2012):
        register_pascal_voc(f"voc{year}", tmp_path, "val", year, ["class2", "class7", "class31", "class90"])
        evaluator = PascalVOCDetectionEvaluator(f"voc{year}", output_dir=tmp_path / "out")
        voc[year] = run(evaluator, model_outputs(dataset, results))["bbox"]

    dataset, results = proposal_scenes(2)
    for name, contents in (("truth", dataset), ("results", results)):
        (tmp_path / f"{name}.json").write_text(json.dumps(contents))
    pairs = model_outputs(dataset, results)
    for _, output in pairs:
        found = output["instances"]
        output["proposals"] = Instances(
            (1, 1), proposal_boxes=found.pred_boxes, objectness_logits=found.scores
        )
    coco = run(COCOEvaluator(tmp_path / "truth.json"), pairs)

    command = [detectron2_python, "-c", DETECTRON2, "class2", "class7", "class90"]
    aps, expected = printed_json(*command, cwd=tmp_path)
    for year, ours in voc.items():
        by_iou = 100 * np.mean(aps[str(year)], axis=1)
        assert ours == pytest.approx({"AP": by_iou.mean(), "AP50": by_iou[0], "AP75": by_iou[5]}, abs=1e-9)
    assert {task: [*figures] for task, figures in coco.items()} == {t: [*f] for t, f in expected.items()}
    assert coco["bbox"] == pytest.approx(expected["bbox"], abs=1e-9, nan_ok=True)
    assert coco["box_proposals"] == pytest.approx(expected["box_proposals"], abs=1e-4, nan_ok=True)
