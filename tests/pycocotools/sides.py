"""Our package and the real one, as two sides that get the same calls."""

import copy
import json
from types import SimpleNamespace

import numpy as np
from pycocotools import coco as real_coco
from pycocotools import cocoeval as real_cocoeval

from toolkit.pycocotools.coco import COCO
from toolkit.pycocotools.cocoeval import COCOeval

OURS = SimpleNamespace(COCO=COCO, COCOeval=COCOeval)
REAL = SimpleNamespace(COCO=real_coco.COCO, COCOeval=real_cocoeval.COCOeval)


def assert_equal(ours, theirs):
    if isinstance(theirs, dict):
        assert ours.keys() == theirs.keys()
        for key in theirs:
            assert_equal(ours[key], theirs[key])
    elif isinstance(theirs, list | tuple):
        assert len(ours) == len(theirs)
        for pair in zip(ours, theirs, strict=True):
            assert_equal(*pair)
    elif isinstance(theirs, np.ndarray):
        assert ours.shape == theirs.shape and np.array_equal(ours, theirs), (ours, theirs)
    else:
        assert ours == theirs


def load(library, dataset, results, folder=None):
    """From files in `folder`, which are gone afterwards, or from dicts."""
    if folder is None:
        truth = library.COCO()
        truth.dataset = copy.deepcopy(dataset)
        truth.createIndex()
        return truth, truth.loadRes(copy.deepcopy(results))
    path = folder / "file.json"
    path.write_text(json.dumps(dataset))
    truth = library.COCO(path)
    path.write_text(json.dumps(results))
    found = truth.loadRes(str(path))
    path.unlink()
    return truth, found


def figures(evaluator):
    evaluator.accumulate()
    evaluator.summarize()
    return [evaluator.stats, *(evaluator.eval[key] for key in ("precision", "recall", "scores", "counts"))]
