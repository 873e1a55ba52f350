"""pycocotools, run on copies of its input."""

import copy

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval


def coco_objects(dataset, results):
    truth = COCO()
    truth.dataset = copy.deepcopy(dataset)
    truth.createIndex()
    return truth, truth.loadRes(copy.deepcopy(results))


def pycocotools_eval(dataset, results, iou_type="bbox", iou=None, **params):
    """`iou(prediction, annotation)` takes the place of its own similarity."""
    reference = COCOeval(*coco_objects(dataset, results), iou_type)
    vars(reference.params).update(params)
    if iou is not None:

        def similarities(image_id, category_id):
            key = image_id, category_id
            ranked = sorted(reference._dts[key], key=lambda d: -d["score"])[: reference.params.maxDets[-1]]
            return np.array([[iou(d, g) for g in reference._gts[key]] for d in ranked])

        reference.computeIoU = similarities
    reference.evaluate()
    reference.accumulate()
    return reference


def assert_same_arrays(result, reference):
    for name in ("precision", "recall", "scores"):
        np.testing.assert_array_equal(getattr(result, name), reference.eval[name], name, strict=True)


def assert_same(result, reference):
    """Equal to the bit."""
    assert_same_arrays(result, reference)
    reference.summarize()
    np.testing.assert_array_equal(result.stats, reference.stats, strict=True)
