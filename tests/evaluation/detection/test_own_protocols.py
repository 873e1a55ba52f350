"""Protocols that users write: each rule alone, the registry, and the native similarities again in NumPy."""

import json
from dataclasses import replace

import numpy as np
import pytest
import shapely
from pycocotools import mask as mask_utils

from tests.evaluation.scenes import federate, make_scenes, model_outputs, only
from tests.evaluation.segmentation.label_data import run
from toolkit.cli import main
from toolkit.evaluation import (
    COCOEvaluator,
    LVISEvaluator,
    PascalVOCDetectionEvaluator,
    Protocol,
    evaluate_detections,
    get_protocol,
    register_protocol,
)
from toolkit.evaluation.detection.benchmarks import PROTOCOLS
from toolkit.evaluation.detection.protocol import COCO_SIGMAS
from toolkit.utils.errors import InputError, ToolkitError


def overlap(shared, own, other, crowd):
    whole = np.where(crowd, own[:, None], own[:, None] + other - shared)
    return np.divide(shared, whole, out=np.zeros(shared.shape), where=shared > 0)


def box_iou(predictions, objects, size):
    a, b = predictions.boxes[:, None], objects.boxes
    sides = np.minimum(a[..., :2] + a[..., 2:], b[:, :2] + b[:, 2:]) - np.maximum(a[..., :2], b[:, :2])
    return overlap(sides.clip(0).prod(2), a[:, 0, 2:].prod(1), b[:, 2:].prod(1), objects.iscrowd)


def pixels(part, size):
    masks = [part.segmentation(row) for row in range(len(part))]
    rles = [m if isinstance(m, dict) else mask_utils.merge(mask_utils.frPyObjects(m, *size)) for m in masks]
    return np.moveaxis(mask_utils.decode(rles), 2, 0).astype(bool)


def pixel_iou(a, b, crowd):
    return overlap(np.array([(mask & b).sum((1, 2)) for mask in a]), a.sum((1, 2)), b.sum((1, 2)), crowd)


def mask_iou(predictions, objects, size):
    return pixel_iou(pixels(predictions, size), pixels(objects, size), objects.iscrowd)


def boundary_iou(predictions, objects, size):
    def boundary(masks):
        core = masks
        for _ in range(round(0.02 * np.hypot(*size))):
            core = np.pad(core, [(0, 0), (1, 1), (1, 1)])
            core = core[:, :-2] & core[:, 1:-1] & core[:, 2:]
            core = core[..., :-2] & core[..., 1:-1] & core[..., 2:]
        return masks & ~core

    a, b = pixels(predictions, size), pixels(objects, size)
    iou = pixel_iou(a, b, objects.iscrowd)
    return np.where(objects.iscrowd, iou, np.minimum(iou, pixel_iou(boundary(a), boundary(b), False)))


def rotated_iou(predictions, objects, size):
    def outlines(part):
        centres = part.rotated[:, 0] + 1j * part.rotated[:, 1]
        corners = part.rotated[:, 2:3] * [-1, 1, 1, -1] + 1j * part.rotated[:, 3:4] * [-1, -1, 1, 1]
        points = centres[:, None] + corners / 2 * np.exp(-1j * np.radians(part.rotated[:, 4:]))
        return shapely.polygons(np.stack([points.real, points.imag], 2))

    a, b = outlines(predictions), outlines(objects)
    shared = shapely.area(shapely.intersection(a[:, None], b))
    return overlap(shared, shapely.area(a), shapely.area(b), objects.iscrowd)


def oks(predictions, objects, size):
    points = predictions.keypoints.values.reshape(len(predictions), -1, 3)[..., :2]
    columns = []
    for row, (box, area) in enumerate(zip(objects.boxes, objects.areas, strict=True)):
        pose = objects.keypoints[row].reshape(-1, 3)
        offsets, used = points - pose[:, :2], pose[:, 2] > 0
        if not used.any():
            offsets, used = points - points.clip(box[:2] - box[2:], box[:2] + 2 * box[2:]), ~used
        spread = (offsets**2).sum(2) / (2 * np.array(COCO_SIGMAS)) ** 2 / (area + np.spacing(1)) / 2
        columns.append(np.exp(-spread[:, used]).mean(1))
    return np.transpose(columns)


IN_NUMPY = {
    "bbox": box_iou,
    "segm": mask_iou,
    "boundary": boundary_iou,
    "rotated": rotated_iou,
    "keypoints": oks,
}
BOXES = replace(get_protocol("coco"), name="boxes", similarity=box_iou)


def everything(result):
    arrays = result.stats, result.precision, result.recall, result.scores
    return *arrays, result.matches(), result.errors(), result.confusion_matrix(0.2, 0.75)


@pytest.mark.parametrize("iou_type", IN_NUMPY)
@pytest.mark.parametrize(("seed", "name"), [(0, "coco"), (1, "coco"), (2, "lvis"), (3, "voc2007")])
def test_a_similarity_in_python_equals_the_native_one(iou_type, seed, name):
    dataset, results = make_scenes(seed, images=4)
    dataset = federate(dataset, seed) if name == "lvis" else dataset
    if iou_type == "rotated":
        rng = np.random.default_rng(seed)
        for row in (*dataset["annotations"], *results):
            row["bbox"] = [*row["bbox"], rng.normal(20, 5)]
    native = get_protocol(name).configured(iou_type)
    own = evaluate_detections(dataset, results, protocol=replace(native, similarity=IN_NUMPY[iou_type]))
    assert own.summary["AP"] > 0 and own.compare(own, 3).high == 0
    expected = evaluate_detections(dataset, results, iou_type, protocol=name)
    np.testing.assert_equal(everything(own), everything(expected))


@pytest.mark.parametrize("evaluator", [COCOEvaluator, LVISEvaluator, PascalVOCDetectionEvaluator])
def test_evaluators_take_a_protocol(evaluator):
    dataset, results = make_scenes(0)
    made = evaluator(dataset, protocol=BOXES, keep_predictions=True)
    assert [*run(made, model_outputs(dataset, results))] == ["bbox"]
    expected = evaluate_detections(dataset, only(results, "bbox"))
    np.testing.assert_array_equal(made.results["bbox"].precision, expected.precision)
    assert made.results["bbox"].errors().counts == expected.errors().counts


def test_a_similarity_as_an_option_scores_only_its_own_task():
    dataset, results = make_scenes(0, images=3)
    assert [*run(COCOEvaluator(dataset, similarity=box_iou), model_outputs(dataset, results))] == ["bbox"]


def test_a_variant_applies_once_and_outlasts_other_changes():
    poses = get_protocol("coco").configured(strict=True).configured("keypoints")
    assert poses.strict and poses.max_dets == (20,)
    assert poses.configured(max_dets=5).configured("keypoints").max_dets == (5,)


def test_a_similarity_for_poses_needs_no_sigmas():
    dataset, results = make_scenes(0, keypoints=5)
    protocol = Protocol(iou_type="keypoints", similarity=box_iou)
    figures = run(COCOEvaluator(dataset, protocol=protocol), model_outputs(dataset, results))
    assert (
        figures["keypoints"]["AP"]
        == evaluate_detections(dataset, results, protocol=protocol).summary["AP"]
        > 0
    )


@pytest.fixture
def registered():
    yield register_protocol(Protocol("masks", "segm", mask_iou))
    del PROTOCOLS["masks"]


def test_commands_take_a_name_or_an_import_path(registered, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    dataset, results = make_scenes(0, images=3)
    for name, contents in {"truth.json": dataset, "results.json": results}.items():
        (tmp_path / name).write_text(json.dumps(contents))
    for name, task in (("masks", "segm"), (f"{__name__}:BOXES", "bbox")):
        main(["eval", "truth.json", "results.json", "--protocol", name, "--json"])
        figures = json.loads(capsys.readouterr().out)
        assert figures[task]["AP"] == evaluate_detections(dataset, results, task).summary["AP"]
    main(["report", "truth.json", "results.json", "--protocol", "masks"])
    assert "by MASKS rules" in (tmp_path / "report.html").read_text()
    with pytest.raises(InputError, match="force=True"):
        register_protocol(registered)


@pytest.mark.parametrize(
    ("rule", "objects", "boxes", "default", "changed"),
    [
        ({"strict": True}, [(0, 10)], [(0, 5)], [0], [-1]),
        ({"ties": "first"}, [(0, 10), (0, 10)], [(0, 10)], [1], [0]),
        ({"matching": "nearest"}, [(0, 10), (1, 10)], [(0, 10), (0, 10)], [0, 1], [0, -1]),
        ({"crowd_regions": False}, [(0, 50, "iscrowd")], [(0, 10), (20, 10)], [0, 0], [-1, -1]),
        ({"ignore_flagged": True}, [(0, 10, "ignore"), (1, 10)], [(0, 10)], [0], [1]),
    ],
)
def test_each_rule_holds_alone(rule, objects, boxes, default, changed):
    def rows(spans):
        shared = {"image_id": 1, "category_id": 1}
        return [shared | {"bbox": [x, 0, width, 10]} | dict.fromkeys(flags, 1) for x, width, *flags in spans]

    dataset = {"images": [{"id": 1}], "categories": [{"id": 1, "name": "a"}], "annotations": rows(objects)}
    results = [row | {"score": 0.5} for row in rows(boxes)]
    for protocol, partners in ((Protocol(), default), (Protocol(**rule), changed)):
        assert evaluate_detections(dataset, results, protocol=protocol).records.partner.tolist() == partners


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"similarity": lambda p, o, size: np.ones(len(p))}, r"Image \d+: .* has the shape"),
        ({"similarity": lambda p, o, size: np.full((len(p), len(o)), np.nan)}, "is not finite"),
        ({"similarity": "iou"}, "similarity must be a function"),
        ({"protocol": BOXES, "iou_type": "segm"}, 'is for "bbox"'),
        ({"protocol": "voc"}, "nearest names are: voc"),
        ({"protocol": "math:pi"}, "is not a Protocol"),
        ({"protocol": "math:BOXES"}, "Cannot import"),
        ({"matching": "neatest"}, "nearest names are: nearest"),
        ({"figures": ["AP", "F1"]}, "figures must be"),
        ({"thresholds": [0.5]}, "thresholds does not apply"),
    ],
)
def test_bad_protocols_are_named(options, message):
    with pytest.raises(ToolkitError, match=message):
        evaluate_detections(*make_scenes(0, images=3), **options)


def test_a_similarity_raises_its_own_errors():
    with pytest.raises(ValueError, match="could not convert") as caught:
        evaluate_detections(*make_scenes(0, images=3), similarity=lambda *_: float("one"))
    assert caught.traceback[-1].name == "<lambda>"
