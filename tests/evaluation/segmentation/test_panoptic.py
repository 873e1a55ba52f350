import json
import math

import numpy as np
import pytest
import torch

from benchmarks.label_scenes import save, write_panoptic
from tests.evaluation.segmentation.label_data import panoptic_samples, run
from toolkit.data import DatasetCatalog, MetadataCatalog
from toolkit.data.datasets import register_dataset
from toolkit.evaluation import COCOPanopticEvaluator, evaluate_panoptic
from toolkit.io.images import encode_png, read_segment_ids
from toolkit.utils.errors import InputError

pytestmark = pytest.mark.usefixtures("clean_catalogs")


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("panoptic")
    write_panoptic(root, 30, 0, (60, 80), 7)
    return root


@pytest.fixture(scope="module")
def expected(root):
    return evaluate_panoptic(root / "truth.json", root / "found.json")


def by_hotcoco(truth, found):
    from hotcoco.panoptic import pq_compute

    groups, ends = pq_compute(str(truth), str(found)), {"All": "", "Things": "_th", "Stuff": "_st"}
    return {
        key.upper() + end: 100 * groups[name][key] for name, end in ends.items() for key in ("pq", "sq", "rq")
    }


def test_equals_hotcoco(root, expected):
    assert 10 < expected["panoptic_seg"]["PQ"] < 90
    assert expected["panoptic_seg"] == pytest.approx(
        by_hotcoco(root / "truth.json", root / "found.json"), rel=1e-12
    )


def test_equals_vernier(root, expected):
    from vernier import panoptic

    def load(side):
        data = json.loads((root / f"{side}.json").read_text())
        records = {one["image_id"]: one for one in data["annotations"]}
        maps = {
            i: read_segment_ids(root / side / one["file_name"]).view(np.uint32) for i, one in records.items()
        }
        segments = {i: one["segments_info"] for i, one in records.items()}
        return maps, json.dumps(segments).encode(), json.dumps(data["categories"]).encode()

    truth, found = (
        panoptic.Dataset.from_arrays(*load("truth")),
        panoptic.Predictions.from_arrays(*load("found")[:2]),
    )
    theirs = panoptic.Evaluator().evaluate(truth, found)
    for key, value in expected["panoptic_seg"].items():
        name = key.lower().replace("_th", "_things").replace("_st", "_stuff")
        assert value == pytest.approx(100 * getattr(theirs, name), rel=1e-12)


def test_real_ground_truth_matches_itself(real_sample):
    path = real_sample("exports/coco-panoptic/panopticapi/panoptic_examples.json")
    assert set(evaluate_panoptic(path, path)["panoptic_seg"].values()) == {100}


def test_the_evaluator_equals_the_files_and_writes_them(root, expected, tmp_path):
    samples = panoptic_samples(root)
    samples[0][1]["panoptic_seg"][1].append({"id": 7, "category_id": 0, "isthing": True})  # it has no pixels
    evaluator = COCOPanopticEvaluator("panoptic", tmp_path)
    assert run(evaluator, samples[::-1] + samples[:3]) == evaluator.evaluate() == expected
    assert evaluate_panoptic(root / "truth.json", tmp_path / "predictions.json") == expected
    assert by_hotcoco(root / "truth.json", tmp_path / "predictions.json") == pytest.approx(
        expected["panoptic_seg"]
    )


def test_a_dataset_that_is_registered_by_its_path(root):
    register_dataset("by path", root / "truth.json", images=root)
    evaluator = COCOPanopticEvaluator("by path")
    for record in DatasetCatalog.get("by path"):
        objects = [segment for segment in record["segments_info"] if not segment["iscrowd"]]
        ids = read_segment_ids(record["pan_seg_file_name"])
        ids[~np.isin(ids, [segment["id"] for segment in objects])] = 0
        evaluator.process([record], [{"panoptic_seg": (ids, objects)}])
    assert set(evaluator.evaluate()["panoptic_seg"].values()) == {100}


def test_images_that_were_never_seen_are_missed(root, caplog):
    samples = panoptic_samples(root)
    evaluator = COCOPanopticEvaluator("panoptic")
    empty = [
        (sample, {"panoptic_seg": (torch.zeros(60, 80, dtype=torch.int64), [])}) for sample, _ in samples[9:]
    ]
    assert run(evaluator, samples[:9] + empty) == run(evaluator, samples[:9])
    assert "21 of 30 images have no prediction" in caplog.text
    assert evaluator.evaluate(img_ids=range(1, 10)) == run(evaluator, samples, img_ids=range(1, 10))


@pytest.fixture
def strip(tmp_path):
    """An evaluator for one row of pixels: 4 of a cat, 3 of a crowd of cats and 3 of void."""
    save(tmp_path / "1.png", np.array([[5, 5, 5, 5, 6, 6, 6, 0, 0, 0]], np.uint8))
    segments = [{"id": 5, "category_id": 8}, {"id": 6, "category_id": 8, "iscrowd": 1}]
    truth = {
        "images": [{"id": "a"}],
        "annotations": [{"image_id": "a", "file_name": "1.png", "segments_info": segments}],
        "categories": [{"id": 8, "name": "cat", "isthing": 1}, {"id": 9, "name": "sky", "isthing": 0}],
    }
    MetadataCatalog.get("strip").set(
        panoptic_json=truth,
        panoptic_root=tmp_path,
        thing_dataset_id_to_contiguous_id={8: 0},
        stuff_dataset_id_to_contiguous_id={9: 1},
        label_divisor=10**8,
    )

    def score(ids, segments, image_id="a"):
        sample = {"image_id": image_id}, {"panoptic_seg": (torch.tensor([ids]), segments)}
        return run(COCOPanopticEvaluator("strip", tmp_path / "out"), [sample])["panoptic_seg"]

    score.from_files = lambda: evaluate_panoptic(truth, tmp_path / "out/predictions.json", tmp_path)[
        "panoptic_seg"
    ]
    return score


def test_void_crowds_and_an_empty_group(strip):
    cats = [{"id": 1, "category_id": 8}, {"id": 2, "category_id": 8}]
    found = strip([1, 1, 1, 2, 2, 0, 0, 2, 1, 1], cats)
    assert (found["PQ"], found["RQ_th"]) == (75, 100) and math.isnan(found["PQ_st"])
    assert strip([1, 1, 0, 0, 0, 0, 0, 0, 0, 0], cats)["RQ"] == 0  # an IoU of exactly one half
    assert strip([1, 1, 1, 2, 2, 0, 0, 0, 0, 0], cats)["PQ"] == 50  # exactly half is on the crowd


def test_ids_that_encode_the_class(strip):
    found = strip([0, 0, 0, 0, *[10**8] * 3, -1, -1, -1], None)
    assert (found["PQ_th"], found["PQ_st"]) == (100, 0) and strip.from_files() == found


@pytest.mark.parametrize(
    ("ids", "segments", "message"),
    [
        ([3] * 10, [], "Image a: the prediction has segment 3"),
        ([1] * 9, [{"id": 1, "category_id": 8}], r"size is \(1, 9\)"),
        ([1.0] * 10, [{"id": 1, "category_id": 8}], "must be integers"),
        ([1] * 10, [{"id": 1, "category_id": 1, "isthing": True}], "segment 1 has thing class 1"),
        ([1] * 10, [{"id": 1, "category_id": 8}] * 2, "an id of its own"),
    ],
)
def test_bad_predictions(strip, ids, segments, message):
    with pytest.raises(InputError, match=message):
        strip(ids, segments)


def test_bad_files(root, strip, tmp_path):
    with pytest.raises(InputError, match="Image 4 is not in"):
        strip([0] * 10, [], image_id=4)
    with pytest.raises(InputError, match=r"1\.png: No such file"):
        evaluate_panoptic(root / "truth.json", root / "found.json", predictions_folder=tmp_path / "none")
    with pytest.raises(InputError, match="not panoptic ground truth"):
        evaluate_panoptic({"images": []}, root / "found.json")
    found = json.loads((root / "found.json").read_text())
    found["annotations"][0]["segments_info"].append({"id": 7, "category_id": 10})
    with pytest.raises(InputError, match=r"1\.png has no pixel of segment 7"):
        evaluate_panoptic(root / "truth.json", found, predictions_folder=root / "found")


def test_a_subclass_may_use_detectron2s_list(root, expected):
    class Fills(COCOPanopticEvaluator):
        def process(self, inputs, outputs):
            for sample, output in zip(inputs, outputs, strict=True):
                ids, segments = output["panoptic_seg"]
                colours = np.asarray(ids)[..., None] >> np.array([0, 8, 16])
                self._predictions.append(
                    {
                        "image_id": sample["image_id"],
                        "png_string": encode_png(colours.astype(np.uint8)),
                        "segments_info": [self._convert_category_id(dict(one)) for one in segments],
                    }
                )

    class Reads(COCOPanopticEvaluator):
        def evaluate(self):
            assert len(self._predictions) == len(samples)
            return super().evaluate()

    samples = panoptic_samples(root)
    assert run(Fills("panoptic"), samples) == run(Reads("panoptic"), samples) == expected
