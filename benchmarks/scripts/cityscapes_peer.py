"""Score what `label_scenes.write_cityscapes` wrote with cityscapesscripts, under our result keys."""

import contextlib
import copy
import io
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np


def _score(module, truths: list[Path], predictions: list[Path], folder: Path) -> dict:
    with (
        tempfile.TemporaryDirectory() as scratch,
        contextlib.redirect_stdout(io.StringIO()),
        # It predates NumPy 2, and would leave a file in the working folder.
        mock.patch.object(module, "writeDict2JSON"),
        mock.patch.object(np, "in1d", lambda values, wanted: np.isin(values, wanted).ravel(), create=True),
    ):
        args = copy.copy(module.args)
        args.predictionPath, args.quiet, args.JSONOutput, args.colorized = str(folder), True, False, False
        args.gtInstancesFile, args.exportFile = f"{scratch}/truth.json", f"{scratch}/results.json"
        return module.evaluateImgLists([*map(str, predictions)], [*map(str, truths)], args)


def score_instances(truth: Path, found: Path) -> dict[str, float]:
    from cityscapesscripts.evaluation import evalInstanceLevelSemanticLabeling as module

    results = _score(module, sorted(truth.glob("*/*_instanceIds.png")), sorted(found.glob("*.txt")), found)
    return {"AP": 100 * results["averages"]["allAp"], "AP50": 100 * results["averages"]["allAp50%"]}


def score_pixels(truth: Path, found: Path) -> dict[str, float]:
    from cityscapesscripts.evaluation import evalPixelLevelSemanticLabeling as module

    results = _score(module, sorted(truth.glob("*/*_labelIds.png")), sorted(found.glob("*.png")), found)
    keys = {"IoU": "Classes", "iIoU": "InstClasses", "IoU_sup": "Categories", "iIoU_sup": "InstCategories"}
    return {ours: 100 * results[f"averageScore{theirs}"] for ours, theirs in keys.items()}
