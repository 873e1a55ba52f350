"""Our COCOeval beside the real one, which gets the same calls."""

import copy
import pickle

import numpy as np
import pytest

from tests.evaluation.scenes import make_scenes, only
from tests.pycocotools.sides import OURS, REAL, assert_equal, figures, load
from toolkit.pycocotools.cocoeval import COCOeval
from toolkit.utils.errors import InputError

SHAPES = {
    "bbox": [["bbox"], ["segmentation"], ["bbox", "segmentation"]],
    "segm": [["segmentation"], ["bbox"], ["bbox", "segmentation"]],
    "keypoints": [["keypoints"], ["bbox", "keypoints"]],
}


def random_session(library, seed, folder, capsys):
    """Everything that a random program sees."""
    rng, seen = np.random.default_rng(seed), []

    def pick(*options):
        return options[rng.integers(len(options))]

    def some(ids):
        return rng.choice(ids, rng.integers(1, len(ids) + 2)).tolist()

    kind = pick(*SHAPES)
    dataset, results = make_scenes(seed, images=4, objects=6, predictions=14)
    truth, found = load(library, dataset, only(results, *pick(*SHAPES[kind])), pick(None, folder, folder))
    evaluator = library.COCOeval(truth, found, kind)
    images, categories = [*evaluator.params.imgIds, 999], [*evaluator.params.catIds, 5]
    for _ in range(3):
        p, truth, found = evaluator.params, evaluator.cocoGt, evaluator.cocoDt
        p.catIds = pick(categories, some(categories))
        for action in rng.choice(14, 3):
            match action:
                case 0:
                    p.imgIds = pick(list, np.array)(some(images))
                case 1:
                    p.useCats = int(kind == "keypoints" or not p.useCats)
                case 2:
                    p.maxDets = (
                        [20, 2] if kind == "keypoints" else pick([100, 1, 3], [2, 100, 300], [1, 2, 3, 100])
                    )
                case 3:
                    p.iouThrs = pick(np.array([0.75, 0.0, 1.0]), np.linspace(0.1, 0.9, 17))
                case 4:
                    p.recThrs = np.linspace(0, 1, 11)
                case 5:
                    p.areaRng, p.areaRngLbl = [[0, 1024], [0, 1e10]], ["medium", "all"]
                case 6:
                    truth.anns[pick(*truth.anns)].update(area=pick(0, 1024), iscrowd=pick(0, 1))
                case 7:
                    pick(*found.dataset["annotations"])["score"] = 0.5
                case 8:
                    truth.dataset["annotations"].pop()
                    pick(truth.createIndex, lambda: None)()
                case 9:
                    key = pick(*found.anns)
                    found.anns[key] = found.anns[key] | {"score": 2.0}
                case 10:
                    del truth.imgToAnns[pick(*images)][:1]
                case 11:
                    evaluator = pickle.loads(pickle.dumps(evaluator))
                    p, truth, found = evaluator.params, evaluator.cocoGt, evaluator.cocoDt
                case 12:
                    evaluator.cocoGt = truth = pick(copy.copy, copy.deepcopy)(truth)
        evaluator.evaluate()
        seen.append([list(p.imgIds), list(p.catIds), p.maxDets])
        match rng.integers(8):
            case 0:
                seen.append(copy.deepcopy(evaluator.evalImgs))
            case 1:
                seen.append(evaluator.ious)
            case 2:
                evaluator.evalImgs = [None if rng.random() < 0.3 else cell for cell in evaluator.evalImgs]
            case 3:
                p.imgIds, p.catIds, p.recThrs = p.imgIds[:2], p.catIds[:2], np.array([0, 0.5])
            case 4:
                evaluator = pick(copy.copy, copy.deepcopy)(evaluator)
        capsys.readouterr()
        seen.append(figures(evaluator))
        seen.append([line for line in capsys.readouterr().out.splitlines() if "Average" in line])
    return seen


@pytest.mark.parametrize("seed", range(50))
def test_random_sessions(seed, tmp_path, capsys):
    assert_equal(*(random_session(library, seed, tmp_path, capsys) for library in (OURS, REAL)))


@pytest.mark.parametrize(("kind", "shapes"), [(kind, each) for kind in SHAPES for each in SHAPES[kind]])
def test_files_are_scored_without_dicts_and_the_steps_agree(kind, shapes, tmp_path):
    dataset, results = make_scenes(3)
    ours, real = (
        each.COCOeval(*load(each, dataset, only(results, *shapes), tmp_path), kind) for each in (OURS, REAL)
    )
    ours.evaluate(), real.evaluate()
    assert_equal(figures(ours), figures(real))
    assert "dataset" not in vars(ours.cocoGt) | vars(ours.cocoDt)
    assert_equal([ours.ious, ours.evalImgs, figures(ours)], [real.ious, real.evalImgs, figures(real)])
    assert_equal(ours.cocoGt.dataset, real.cocoGt.dataset)
    assert_equal(ours.cocoDt.dataset, real.cocoDt.dataset)


def subclasses(base):
    class Lenient(base):
        def computeIoU(self, imgId, catId):
            return np.sqrt(super().computeIoU(imgId, catId))

    class WithoutNarrow(base):
        def _prepare(self):
            super()._prepare()
            for objects in self._gts.values():
                for ann in objects:
                    ann["ignore"] = ann["ignore"] or ann["bbox"][2] < 40

    class Forgiving(base):
        def evaluateImg(self, imgId, catId, aRng, maxDet):
            if cell := super().evaluateImg(imgId, catId, aRng, maxDet):
                cell["dtIgnore"] |= np.array(cell["dtScores"]) < 0.3
            return cell

    def patched(*args):
        evaluator = base(*args)
        evaluator.computeIoU = lambda *key: np.square(base.computeIoU(evaluator, *key))
        return evaluator

    return Lenient, WithoutNarrow, Forgiving, patched, base


def test_overrides_are_honoured():
    dataset, results = make_scenes(4)
    seen = []
    for library in (OURS, REAL):
        for make in subclasses(library.COCOeval):
            evaluator = make(*load(library, dataset, only(results, "bbox")), "bbox")
            evaluator.evaluate()
            seen.append(figures(evaluator))
    assert_equal(seen[:5], seen[5:])
    assert len({each[0][0] for each in seen}) == 5


def scored(dataset, results, steps, folder=None, **params):
    evaluator = COCOeval(*load(OURS, dataset, results, folder), "bbox")
    vars(evaluator.params).update(params)
    evaluator.evaluate()
    if steps:
        assert evaluator.evalImgs
    figures(evaluator)
    return evaluator


@pytest.mark.parametrize("steps", [False, True])
@pytest.mark.parametrize("from_files", [False, True])
def test_where_pycocotools_is_wrong_or_fails(steps, from_files, tmp_path):
    dataset, results = make_scenes(6)
    results, how = only(results, "bbox"), (steps, tmp_path if from_files else None)
    expected = scored(dataset, results, False)
    shared_zero = dataset | {"annotations": [ann | {"id": 0} for ann in dataset["annotations"]]}
    assert_equal(scored(shared_zero, results, *how).stats, expected.stats)
    assert scored(dataset, [], *how).stats[0] == 0
    assert scored(dataset, results, *how, maxDets=[1, 10, 500]).stats[0] == expected.stats[0] > 0

    later = scored(dataset, results, *how)
    later.params.catIds = later.params.catIds[1:2]
    later.accumulate()
    assert_equal(later.eval["precision"], expected.eval["precision"][:, :, 1:2])


@pytest.mark.parametrize("spell", [str, "id{}".format])
@pytest.mark.parametrize("key", ["image", "category"])
def test_ids_that_are_strings(spell, key, tmp_path):
    dataset, results = make_scenes(7)
    for record in dataset["images" if key == "image" else "categories"]:
        record["id"] = spell(record["id"])
    for record in dataset["annotations"] + results:
        record[f"{key}_id"] = spell(record[f"{key}_id"])
    real = REAL.COCOeval(*load(REAL, dataset, only(results, "bbox")), "bbox")
    real.evaluate()
    for steps in (False, True):
        assert_equal(figures(scored(dataset, only(results, "bbox"), steps, tmp_path)), figures(real))


def test_errors(tmp_path):
    dataset, results = make_scenes(1)
    results = only(results, "bbox")
    evaluator = COCOeval(*load(OURS, dataset, results), "bbox")
    with pytest.raises(InputError, match="evaluate"):
        evaluator.accumulate()
    with pytest.raises(InputError, match="accumulate"):
        evaluator.summarize()
    for folder in (None, tmp_path):
        with pytest.raises(InputError, match="score"):
            scored(dataset, [results[0] | {"score": float("nan")}], False, folder)
        with pytest.raises(KeyError, match="score"):
            scored(
                dataset,
                [{key: results[0][key] for key in ("image_id", "category_id", "bbox")}],
                False,
                folder,
            )
    evaluator.computeIoU = lambda *key: np.ones((100, 100))
    with pytest.raises(InputError, match="a column for each object"):
        evaluator.evaluate()
