"""The streaming metric against torchmetrics, pycocotools and the scoring of files."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
import torchmetrics
from PIL import Image
from torchvision.ops import box_convert

from tests.evaluation.oracles import assert_same, pycocotools_eval
from tests.evaluation.scenes import make_scenes, only
from tests.evaluation.streaming.inputs import as_dicts, fed
from toolkit.evaluation import MeanAveragePrecision, evaluate_coco
from toolkit.evaluation.detection.protocol import COCO_RECALLS, COCO_THRESHOLDS
from toolkit.utils.errors import InputError
from toolkit.visualization import write_report

SHAPE_OF = {"bbox": "bbox", "segm": "segmentation", "keypoints": "keypoints"}


@pytest.mark.parametrize("kind", SHAPE_OF)
@pytest.mark.parametrize("seed", range(4))
def test_equals_pycocotools_to_the_bit(kind, seed):
    dataset, results = make_scenes(seed, predictions=60)
    preds, target = as_dicts(dataset, results)
    if kind == "keypoints":
        preds = [{key: value for key, value in one.items() if key != "boxes"} for one in preds]
    metric = fed(MeanAveragePrecision("xywh", kind), preds, target, seed + 1)
    labels = metric.compute()["classes"].tolist()
    reference = pycocotools_eval(dataset, only(results, SHAPE_OF[kind]), kind, catIds=labels)
    assert_same(metric.result(), reference)
    assert metric.compute()["map"] == np.float32(reference.stats[0])


@pytest.mark.filterwarnings("ignore:Encountered more than")
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"box_format": "xywh", "class_metrics": True},
        {"box_format": "cxcywh", "average": "micro"},
        {"average": "micro", "class_metrics": True, "extended_summary": True},
        {"iou_type": "segm", "extended_summary": True},
        {"iou_type": ("bbox", "segm"), "class_metrics": True, "extended_summary": True},
        {"iou_thresholds": [0.3, 0.75], "rec_thresholds": [0.0, 0.25, 0.5], "compute_on_cpu": True},
        {"max_detection_thresholds": [100, 2, 3], "backend": "pycocotools", "sync_on_compute": False},
    ],
    ids=str,
)
@pytest.mark.parametrize("optional", [(), ("area", "iscrowd")])
def test_equals_torchmetrics(options, optional):
    preds, target = as_dicts(*make_scenes(3), without=optional)
    for n, one in enumerate(target):
        one["image_id"] = f"image{n}"
    pairs = [
        pair
        for pair in zip(preds, target, strict=True)
        if options.get("iou_type") != "segm" or len(pair[1]["labels"])
    ]
    preds, target = map(list, zip(*pairs, strict=True))
    for one in preds + target:
        one["boxes"] = box_convert(one["boxes"] * 1.01, "xywh", options.get("box_format", "xyxy"))
    exact = {"iou_thresholds": [*COCO_THRESHOLDS], "rec_thresholds": [*COCO_RECALLS]}
    ours = fed(MeanAveragePrecision(**options), preds, target).compute()
    theirs = fed(torchmetrics.detection.MeanAveragePrecision(**exact | options), preds, target).compute()
    assert [*ours] == [*theirs]
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-7)


BOX = {"boxes": torch.tensor([[0.0, 0, 9, 9]]), "labels": torch.tensor([3]), "scores": torch.tensor([0.5])}
NOTHING = {key: torch.tensor([]) for key in BOX}


@pytest.mark.filterwarnings("ignore:The ``compute`` method")
@pytest.mark.parametrize(
    "batch", [([], []), ([NOTHING], [NOTHING]), ([BOX], [NOTHING]), ([NOTHING], [BOX]), ([BOX], [BOX])]
)
def test_empty_sides_as_in_torchmetrics(batch):
    ours, theirs = MeanAveragePrecision()(*batch), torchmetrics.detection.MeanAveragePrecision()(*batch)
    torch.testing.assert_close({key: ours[key] for key in theirs}, theirs)
    for kind in ("segm", "keypoints", "rotated"):
        metric = MeanAveragePrecision(iou_type=kind, class_metrics=True, extended_summary=True)
        assert metric.compute()["map"] == -1
        empty = NOTHING | {"masks": torch.tensor([]), "keypoints": torch.tensor([])}
        assert metric([empty], [empty])["map"] == -1


@pytest.mark.parametrize("kind", ["bbox", "segm", "keypoints", "boundary", "rotated"])
@pytest.mark.parametrize("caps", [[1, 3], [1, 8]])
def test_diagnostics_and_report_equal_those_of_files(kind, caps, tmp_path):
    dataset, results = make_scenes(2, predictions=50)
    if kind == "rotated":
        for n, row in enumerate(dataset["annotations"] + results):
            row["bbox"] = [*row["bbox"], 10.0 * (n % 3)]
            row["area"] = row["bbox"][2] * row["bbox"][3]
    shapes = {"boundary": ["segmentation"], "segm": ["segmentation"], "keypoints": ["keypoints", "bbox"]}
    expected = evaluate_coco(dataset, only(results, *shapes.get(kind, ["bbox"])), kind, max_dets=caps)
    names = {category["id"]: category["name"] for category in dataset["categories"]}
    metric = MeanAveragePrecision("xywh", kind, None, None, caps, class_names=names, keep_predictions=True)
    result = fed(metric, *as_dicts(dataset, results), 2).result()
    np.testing.assert_equal(result.metrics(), expected.metrics())
    np.testing.assert_equal(result.per_image(), expected.per_image())
    np.testing.assert_equal(result.confusion_matrix(), expected.confusion_matrix())
    assert sorted(result.errors().kinds.tolist()) == sorted(expected.errors().kinds.tolist())
    page = write_report(result, tmp_path / "report.html")
    assert "class90" in page.read_text()


def test_report_shows_the_images(tmp_path):
    Image.new("RGB", (40, 30), "red").save(tmp_path / "a.png")
    metric = MeanAveragePrecision(keep_predictions=True)
    metric.update([BOX | {"labels": torch.tensor([1])}], [BOX | {"file_name": "a.png"}])
    page = write_report(metric.result(), tmp_path / "report.html", images=tmp_path).read_text()
    assert "a.png" in page and "data:image/jpeg" in page


@pytest.mark.parametrize("kind", SHAPE_OF)
def test_through_coco_files_and_back(kind, tmp_path):
    metric = fed(MeanAveragePrecision("xywh", kind, keep_predictions=True), *as_dicts(*make_scenes(2)))
    metric.tm_to_coco(tmp_path / "a")
    files = tmp_path / "a_preds.json", tmp_path / "a_target.json"
    results, dataset = (json.loads(file.read_text()) for file in files)
    assert_same(
        metric.result(),
        pycocotools_eval(dataset, only(results, "segmentation") if kind == "segm" else results, kind),
    )
    again = fed(MeanAveragePrecision("xywh", kind), *metric.coco_to_tm(*files, kind))
    torch.testing.assert_close(again.compute(), metric.compute(), rtol=0, atol=0)
    for options, remedy in [
        ({}, "keep_predictions"),
        ({"average": "micro", "keep_predictions": True}, "class_m"),
    ]:
        with pytest.raises(InputError, match=remedy):
            MeanAveragePrecision(**options).tm_to_coco(tmp_path / "b")


@pytest.mark.filterwarnings("ignore:__array__")
@pytest.mark.parametrize("kind", ["bbox", "segm"])
def test_files_are_exchanged_with_torchmetrics(kind, tmp_path):
    pairs = zip(*as_dicts(*make_scenes(3), without=["image_id"]), strict=True)
    preds, target = map(
        list, zip(*(pair for pair in pairs if all(len(one["labels"]) for one in pair)), strict=True)
    )
    ours = fed(MeanAveragePrecision("xywh", kind, keep_predictions=True), preds, target)
    theirs = fed(torchmetrics.detection.MeanAveragePrecision("xywh", kind), preds, target)
    files = str(tmp_path / "a_preds.json"), str(tmp_path / "a_target.json")
    for writer in (ours, theirs):
        writer.tm_to_coco(str(tmp_path / "a"))
        torch.testing.assert_close(
            ours.coco_to_tm(*files, kind), theirs.coco_to_tm(*files, kind), check_dtype=False
        )


def test_life_cycle():
    preds, target = as_dicts(*make_scenes(0))
    metric = MeanAveragePrecision("xywh")
    first, whole = (fed(metric.clone(), preds[:n], target[:n]).compute() for n in (4, 8))
    torch.testing.assert_close(metric(preds[:4], target[:4]), first)
    other = fed(metric.clone().half(), preds[4:], target[4:])
    torch.testing.assert_close(pickle.loads(pickle.dumps(other)).compute(), whole)
    other.reset()
    metric.merge_state(fed(other, preds[4:], target[4:]))
    torch.testing.assert_close(metric.compute(), whole)
    assert not metric.state_dict()
    with pytest.raises(InputError, match="keep_predictions"):
        metric.result().errors()
    with pytest.raises(InputError, match="same arguments"):
        metric.merge_state(MeanAveragePrecision(iou_thresholds=[0.5]))

    both = {kind: MeanAveragePrecision("xywh", (kind, "keypoints")) for kind in ("bbox", "segm")}
    figures = fed(torchmetrics.MetricCollection(both), preds, target).compute()
    assert figures["bbox_bbox_map"] == whole["map"] != figures["segm_segm_map"]


def test_inputs_of_any_kind_are_read_and_not_held():
    preds, target = as_dicts(*make_scenes(0))
    make = lambda: MeanAveragePrecision("xywh", ("bbox", "segm"))  # noqa: E731
    expected = fed(make(), preds, target).compute()
    soft = [p | {"masks": p["masks"][:, None] * 0.6 + 0.1, "boxes": p["boxes"].bfloat16()} for p in preds]
    arrays = [{key: np.asarray(value).copy() for key, value in one.items()} for one in target]
    for one in arrays:
        one["image_id"] = 0  # Ids that do not tell the images apart lose none.
    metric = fed(make(), soft, arrays)
    for one in arrays:
        one["boxes"][:] = one["area"][:] = 0
    torch.testing.assert_close(metric.compute(), expected)


@pytest.mark.parametrize(
    ("kind", "change", "message"),
    [
        ("bbox", {"scores": None}, r'preds\[1\] has no "scores"'),
        ("bbox", {"scores": torch.ones(2)}, "2 rows, but there are 1 labels"),
        ("bbox", {"scores": torch.tensor([torch.nan])}, r'preds\[1\]\["scores"\].*not finite'),
        ("bbox", {"boxes": torch.ones(1, 5)}, 'iou_type="rotated"'),
        ("bbox", {"labels": torch.tensor([0.5])}, "whole numbers"),
        ("bbox", {"labels": ["cat"]}, "must hold numbers"),
        ("bbox", {"labels": torch.tensor(1)}, "a row for each"),
        ("segm", {"masks": torch.ones(1, 3, 3)}, "but the target's are"),
        ("segm", {"masks": torch.full((1, 4, 4), torch.nan)}, "not finite"),
        ("keypoints", {"keypoints": torch.ones(1, 5, 3)}, r"not \(1, 17, 3\)"),
    ],
)
def test_bad_batches_are_named_and_change_nothing(kind, change, message):
    good = BOX | {"masks": torch.ones(1, 4, 4), "keypoints": torch.ones(1, 17, 3)}
    metric = fed(MeanAveragePrecision(iou_type=kind), [good], [good])
    with pytest.raises(InputError, match=message):
        metric.update([good, good | change], [good, good])
    with pytest.raises(InputError, match="1 images, but target has 0"):
        metric.update([good], [])
    assert metric.compute()["map"] == 1 and len(metric.result().records.image) == 1


@pytest.mark.parametrize(
    "options", [{"box_format": "x"}, {"iou_type": "x"}, {"average": "x"}, {"iou_thresholds": [2]}, {"x": 1}]
)
def test_bad_arguments(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        MeanAveragePrecision(**options)


def test_without_torchmetrics():
    script = """
import sys
sys.modules["torchmetrics"] = None
from toolkit.evaluation import MeanAveragePrecision
metric, box = MeanAveragePrecision(), {"boxes": [[0, 0, 9, 9]], "labels": [1], "scores": [1]}
assert metric([box], [box])["map"].tolist() == 1
metric.reset()
assert metric.compute()["map"] == -1
"""
    subprocess.run([sys.executable, "-c", script], check=True)
