import json

import numpy as np
import pytest

from toolkit.annotations import read_dataset, read_predictions
from toolkit.cli import main
from toolkit.evaluation import evaluate_detections
from toolkit.io import json_records
from toolkit.utils.errors import InputError

OBJECT = {"image_id": 1, "category_id": 1, "bbox": [1, 1, 8, 8], "segmentation": [[1, 1, 9, 1, 9, 9]]}
TRUTH = {
    "images": [{"id": 1, "width": 20, "height": 20}],
    "categories": [{"id": 1, "name": "a"}],
    "annotations": [{"id": 1, **OBJECT}],
}


@pytest.fixture
def parsed(monkeypatch):
    """Whether masks were wanted in each parse of a file, with every file large enough to be parsed ahead."""
    calls, parse = [], json_records._parse_file
    monkeypatch.setattr(json_records, "LEAST_BYTES_AHEAD", 1)
    monkeypatch.setattr(json_records, "get_num_threads", lambda: 2)
    monkeypatch.setattr(
        json_records, "_parse_file", lambda *args: calls.append(args[1].masks) or parse(*args)
    )
    return calls


@pytest.fixture
def results(tmp_path):
    (path := tmp_path / "results.json").write_text(json.dumps([{**OBJECT, "score": 0.5}]))
    return path


def test_results_are_parsed_once(parsed, results):
    with json_records.parsing_ahead(results, ["masks"]):
        stats = evaluate_detections(TRUTH, results, "segm").stats
    assert parsed == [True]
    assert np.array_equal(stats, evaluate_detections(TRUTH, json.loads(results.read_text()), "segm").stats)


def test_other_fields_and_other_files_are_parsed_afresh(parsed, results, tmp_path):
    (other := tmp_path / "other.json").write_text(json.dumps([{**OBJECT, "score": 0.25}]))
    truth = read_dataset(TRUTH)
    with json_records.parsing_ahead(results, ()):
        assert read_predictions(other, truth, fields=()).annotations.scores.tolist() == [0.25]
        assert read_predictions(results, truth, fields=["masks"]).annotations.polygons is not None


def test_the_ground_truth_is_refused_first(parsed, results, tmp_path):
    results.write_text('[{"image_id": 1, "category_id": ')
    with pytest.raises(InputError, match=r"absent\.json: there is no such file"):
        evaluate_detections(tmp_path / "absent.json", results)
    assert parsed == [False]
    with pytest.raises(InputError, match=r"results\.json: the file ends at line 1"):
        evaluate_detections(TRUTH, results)


def test_the_command_parses_each_file_once(parsed, results, tmp_path, capsys):
    (truth := tmp_path / "truth.json").write_text(json.dumps(TRUTH))
    assert main(["eval", str(truth), "--json", str(results), "--iou-type", "segm"]) == 0
    assert json.loads(capsys.readouterr().out)["segm"]["AP"] == pytest.approx(100)
    assert parsed == [True, True]
