"""Programs that are written for pycocotools give the same results with ours installed."""

import copy
import json
import sys

import numpy as np
import pytest
import torch
from PIL import Image

from benchmarks.scripts.coco_clients import join_batches, match_batch, metric_inputs
from tests.evaluation.scenes import make_scenes, only
from tests.processes import on_ranks, printed_json
from tests.pycocotools.sides import OURS, REAL, assert_equal, figures, load
from toolkit import pycocotools
from toolkit.annotations import rle
from toolkit.utils import comm


@pytest.fixture
def install(monkeypatch):
    def of_that_name():
        return {name: module for name, module in sys.modules.items() if name.split(".")[0] == "pycocotools"}

    real = of_that_name()
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    yield pycocotools.install
    for name in of_that_name():
        del sys.modules[name]
    sys.modules.update(real)


def in_batches(kind, dataset, results):
    evaluator, done = OURS.COCOeval(copy.deepcopy(load(OURS, dataset, [])[0]), iouType=kind), []
    ids = [image["id"] for image in dataset["images"]]
    # As under a padding sampler, every rank sees the first image.
    ids = ids[:1] + ids[1:][comm.get_rank() :: comm.get_world_size()]
    for batch in (ids[:1], sorted(ids[1:3]), sorted(ids[3:])):
        own = copy.deepcopy([result for result in results if result["image_id"] in batch])
        done.append((batch, match_batch(evaluator, batch, own)))
    join_batches(evaluator, [each for part in comm.all_gather(done) for each in part])
    return figures(evaluator)


@pytest.mark.parametrize(
    ("kind", "shape", "ranks"),
    [("bbox", "bbox", 1), ("segm", "segmentation", 1), ("keypoints", "keypoints", 1), ("bbox", "bbox", 2)],
)
def test_the_calls_of_detrs_evaluator(kind, shape, ranks):
    dataset, results = make_scenes(9)
    results = [each for each in only(results, shape) if each["image_id"] != dataset["images"][0]["id"]]
    real = REAL.COCOeval(*load(REAL, dataset, results), kind)
    real.evaluate()
    job = kind, dataset, results
    for ours in on_ranks(ranks, in_batches, *job) if ranks > 1 else [in_batches(*job)]:
        assert_equal(ours, figures(real))


def test_torchmetrics(install):
    from torchmetrics.detection import MeanAveragePrecision

    dataset, results = make_scenes(2, images=4)
    preds, target = metric_inputs(dataset, results)
    for each in preds + target:
        outlines = [[pycocotools.mask.box_outline(box)] for box in each["boxes"].tolist()]
        each["masks"] = torch.from_numpy(rle.polygons_to_bitmasks(outlines, 100, 120))

    def computed():
        metric = MeanAveragePrecision("xywh", ("bbox", "segm"), class_metrics=True, extended_summary=True)
        metric.update(preds, target)
        return metric.compute()

    expected = computed()
    install()
    assert MeanAveragePrecision()._coco_backend.cocoeval is OURS.COCOeval
    assert expected["segm_map"] > 0
    torch.testing.assert_close(computed(), expected, rtol=0, atol=0)


def test_torchvisions_dataset(install, tmp_path):
    from torchvision.datasets import CocoDetection

    dataset, _ = make_scenes(2, images=3)
    (tmp_path / "truth.json").write_text(json.dumps(dataset))
    for image in dataset["images"]:
        Image.fromarray(np.full((4, 4, 3), image["id"], np.uint8)).save(tmp_path / image["file_name"])
    expected = list(CocoDetection(tmp_path, tmp_path / "truth.json"))
    install()
    ours = CocoDetection(tmp_path, tmp_path / "truth.json")
    assert isinstance(ours.coco, OURS.COCO) and list(ours) == expected


def test_install_needs_neither_pycocotools_nor_torch():
    program = """
import sys
sys.modules["pycocotools"] = sys.modules["torch"] = None
import toolkit.pycocotools
toolkit.pycocotools.install()
import pycocotools.mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval, Params
truth, box = COCO(), {"image_id": 1, "category_id": 1, "bbox": [0, 0, 9, 9]}
truth.dataset = {"images": [{"id": 1}], "categories": [{"id": 1}], "annotations": [box | {"id": 1}]}
truth.createIndex()
run = COCOeval(truth, truth.loadRes([box | {"score": 1}]), "bbox")
run.evaluate(), run.evalImgs, run.accumulate(), run.summarize()
print([run.stats[8].item(), int(pycocotools.mask.area(pycocotools.mask.encode([[1, 1]])))])
"""
    assert printed_json(sys.executable, "-c", program) == [1, 2]
