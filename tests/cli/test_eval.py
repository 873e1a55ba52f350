import json
import math
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from benchmarks import label_scenes
from tests.evaluation.scenes import federate, make_scenes
from toolkit import evaluation
from toolkit.cli import main


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # The command sets this for its process.
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    dataset, results = make_scenes(0)
    for name, contents in {"truth": dataset, "lvis": federate(dataset, 0), "results": results}.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(contents))
    return dataset, results


def assert_prints(capsys, arguments, expected):
    assert main(["eval", *arguments.split(), "--json"]) == 0
    defined = {task: {k: None if math.isnan(v) else v for k, v in m.items()} for task, m in expected.items()}
    assert json.loads(capsys.readouterr().out) == defined


@pytest.mark.parametrize(
    ("truth", "flags", "options"),
    [
        ("truth", "", {}),
        ("truth", "--iou-type segm --max-dets 5", {"iou_type": "segm", "max_dets": 5}),
        (
            "truth",
            "--iou-type keypoints --sigmas" + " 0.1" * 17,
            {"iou_type": "keypoints", "sigmas": [0.1] * 17},
        ),
        (
            "truth",
            "--iou-type boundary --dilation-ratio 0.01",
            {"iou_type": "boundary", "dilation_ratio": 0.01},
        ),
        ("truth", "--iou-type rotated --max-dets 2 7", {"iou_type": "rotated", "max_dets": (2, 7)}),
        ("truth", "--class-agnostic --category-ids 2 7", {"class_agnostic": True, "category_ids": [2, 7]}),
        (
            "truth",
            "--iou-thresholds 0.3 --area-ranges all=0:inf tiny=0:300",
            {"iou_thresholds": [0.3], "area_ranges": {"all": (0, math.inf), "tiny": (0, 300)}},
        ),
        ("truth", "--protocol voc2007", {"protocol": "voc2007"}),
        ("lvis", "--max-dets 9", {"protocol": "lvis", "max_dets": 9}),
        ("lvis", "--protocol lvis-fixed", {"protocol": "lvis-fixed"}),
    ],
)
def test_json_is_the_library_result(files, capsys, truth, flags, options):
    result = evaluation.evaluate_detections(f"{truth}.json", "results.json", **options)
    assert_prints(capsys, f"{truth}.json results.json {flags}", {result.protocol.task: result.metrics()})


def test_proposals_on_one_image(files, capsys):
    first = files[0]["images"][0]["id"]
    expected = {"box_proposals": evaluation.evaluate_proposals(*files, image_ids=[first])}
    assert_prints(capsys, f"truth.json results.json --iou-type proposals --image-ids {first}", expected)


def test_per_class_says_where_there_are_no_classes(files, capsys):
    assert main(["eval", "truth.json", "results.json", "--iou-type", "proposals", "--per-class"]) == 0
    assert capsys.readouterr().out.endswith("has no results by class.\n")


def test_label_maps(files, tmp_path, capsys):
    label_scenes.write_panoptic(tmp_path / "p", 1, 0)
    expected = evaluation.evaluate_panoptic("p/truth.json", "p/found.json")
    assert_prints(capsys, "p/truth.json p/found.json --iou-type panoptic --gt-folder p/truth", expected)
    for side, labels in (("true", [0, 0, 1, 9]), ("found", [0, 1, 1, 0])):
        (tmp_path / side).mkdir()
        Image.fromarray(np.array([labels], np.uint8)).save(tmp_path / side / "a.png")
    (tmp_path / "classes.txt").write_bytes(b"\xef\xbb\xbfroad\r\nsky\r\n")
    expected = evaluation.evaluate_sem_seg("true", "found", ["road", "sky"], 9)
    assert_prints(capsys, "true found --iou-type semantic --classes classes.txt --ignore-label 9", expected)


def test_cityscapes(files, tmp_path, capsys):
    label_scenes.write_cityscapes(tmp_path, 3, 0, (90, 140))
    for kind, folder, score in (
        ("instances", "instances", evaluation.evaluate_cityscapes_instances),
        ("semantic", "pixels", evaluation.evaluate_cityscapes_sem_seg),
    ):
        arguments, expected = f"gtFine {folder} --iou-type cityscapes-{kind}", score("gtFine", folder)
        assert_prints(capsys, arguments, expected)
        assert main(["eval", *arguments.split(), "--per-class"]) == 0
        [[headline, *_]] = (metrics.values() for metrics in expected.values())
        assert f"{headline:.3f}" in capsys.readouterr().out


def test_tables_without_torch(files, tmp_path):
    dataset, results = files
    dataset["categories"][0]["name"] = "red\x1b[31m"
    (tmp_path / "truth.json").write_text(json.dumps(dataset))
    script = (
        "import sys; from toolkit.cli import main;"
        "main(['eval', 'truth.json', 'results.json', '--per-class']);"
        "sys.exit('torch' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    summary = evaluation.evaluate_coco(dataset, results).summary
    assert all(f"{summary[name]:.3f}" in done.stdout for name in ("AP", "AR@100"))
    assert "red\\x1b[31m" in done.stdout and "\x1b" not in done.stdout


@pytest.mark.parametrize(
    ("arguments", "contents", "message"),
    [
        ("absent.json results.json", "", "absent.json"),
        ("truth.json bad.json", '[{"image_id": 1,\n }', "line 2"),
        (
            "truth.json bad.json",
            '[{"image_id": 4000, "category_id": 2, "bbox": [0,0,5,5], "score": 1}]',
            "4000",
        ),
        ("results.json truth.json", "", "ground truth first"),
        ("lvis.json results.json --class-agnostic", "", "class_agnostic must be False under federated"),
        ("truth.json results.json --iou-type semantic --max-dets 3", "", "--max-dets does not apply"),
        (
            "truth.json results.json --classes names.txt",
            "",
            "--classes applies only with --iou-type semantic",
        ),
        ("truth.json results.json --gt-folder a", "", "--gt-folder applies only with --iou-type panoptic"),
    ],
)
def test_bad_input_is_one_line(files, tmp_path, capsys, arguments, contents, message):
    (tmp_path / "bad.json").write_text(contents)
    assert main(["eval", *arguments.split()]) == 1
    captured = capsys.readouterr()
    assert message in captured.err and captured.err.count("\n") == 1 and not captured.out
