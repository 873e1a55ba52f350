import shutil

import pytest
import torch

from benchmarks.label_scenes import write_cityscapes
from benchmarks.scripts.cityscapes_peer import score_instances, score_pixels
from tests.evaluation.segmentation.label_data import cityscapes_samples, one_hot, run
from toolkit.annotations import rle
from toolkit.evaluation import (
    CityscapesInstanceEvaluator,
    CityscapesSemSegEvaluator,
    evaluate_cityscapes_instances,
    evaluate_cityscapes_sem_seg,
)
from toolkit.modeling.tiles import EncodedMasks
from toolkit.utils.errors import InputError

pytestmark = pytest.mark.usefixtures("clean_catalogs")


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("cityscapes")
    write_cityscapes(root, 16, 0, (90, 140))
    return root


def test_instances_equal_cityscapesscripts(root):
    results = evaluate_cityscapes_instances(root / "gtFine", root / "instances")["segm"]
    assert 5 < results["AP"] < results["AP50"] < 95
    assert results == pytest.approx(score_instances(root / "gtFine", root / "instances"), rel=1e-12)


def test_pixels_equal_cityscapesscripts(root):
    results = evaluate_cityscapes_sem_seg(root / "gtFine", root / "pixels")["sem_seg"]
    assert results == pytest.approx(score_pixels(root / "gtFine", root / "pixels"), rel=1e-12)


def test_the_instance_evaluator_equals_the_files_and_writes_them(root, tmp_path):
    samples, expected = (
        cityscapes_samples(root),
        evaluate_cityscapes_instances(root / "gtFine", root / "instances"),
    )
    evaluator = CityscapesInstanceEvaluator("city", tmp_path)
    assert run(evaluator, samples + samples[:2]) == evaluator.evaluate() == expected
    assert score_instances(root / "gtFine", tmp_path / "cityscapes_instances") == pytest.approx(
        expected["segm"]
    )


def as_run_lengths(masks):
    return EncodedMasks(rle.encode_column(masks.numpy())[0], masks.shape[1:])


@pytest.mark.parametrize("convert", [as_run_lengths, lambda masks: masks * 0.5], ids=["tiled", "float"])
def test_masks_are_read_as_the_other_evaluators_read_them(root, convert):
    samples = cityscapes_samples(root)
    expected = run(CityscapesInstanceEvaluator("city"), samples)
    for _, output in samples:
        output["instances"].pred_masks = convert(output["instances"].pred_masks)
    assert run(CityscapesInstanceEvaluator("city"), samples) == expected


def test_the_semantic_evaluator_writes_files_that_score_the_same(root, tmp_path):
    samples = cityscapes_samples(root)
    for _, output in samples[::2]:
        output["sem_seg"] = one_hot(output["sem_seg"] % 255, 19)
    results = run(CityscapesSemSegEvaluator("city", tmp_path), samples)["sem_seg"]
    assert results["IoU"] > 10
    assert results == pytest.approx(score_pixels(root / "gtFine", tmp_path / "cityscapes_sem_seg"), rel=1e-12)


@pytest.mark.parametrize("kind", [CityscapesInstanceEvaluator, CityscapesSemSegEvaluator])
def test_images_that_were_never_seen_are_missed(root, caplog, kind):
    samples = cityscapes_samples(root)
    blank = [(sample, {"sem_seg": torch.full((90, 140), 255)}) for sample, _ in samples[12:]]
    assert run(kind("city"), samples[:12] + blank) == run(kind("city"), samples[:12])
    assert "4 of 16 images have no prediction" in caplog.text
    assert set(*map(dict.values, run(kind("city"), []).values())) == {0}


def test_lists_as_windows_saves_them(root, tmp_path):
    shutil.copytree(root / "instances", tmp_path, dirs_exist_ok=True)
    for path in tmp_path.glob("*.txt"):
        path.write_text(
            path.read_text().replace("/", "\\").replace(" ", "\t") + "\n", "utf-8-sig", newline="\r\n"
        )
    expected = evaluate_cityscapes_instances(root / "gtFine", root / "instances")
    assert evaluate_cityscapes_instances(root / "gtFine", tmp_path) == expected
    path.write_text("\nmask.png car 0.5")
    with pytest.raises(InputError, match=f"{path.name}, line 2"):
        evaluate_cityscapes_instances(root / "gtFine", tmp_path)


def test_bad_predictions(root):
    sample, output = cityscapes_samples(root)[0]
    with pytest.raises(InputError, match="prediction for elsewhere_1_2, but no ground truth"):
        run(CityscapesSemSegEvaluator("city"), [({"file_name": "elsewhere_1_2_leftImg8bit.png"}, output)])
    with pytest.raises(InputError, match="class 26 is predicted"):
        run(CityscapesSemSegEvaluator("city"), [(sample, {"sem_seg": torch.full((90, 140), 26)})])
    for field, value, message in [
        ("scores", torch.nan, "prediction 1 is nan"),
        ("pred_classes", 8, "has class 8"),
    ]:
        getattr(output["instances"], field)[1] = value
        with pytest.raises(InputError, match=message):
            run(CityscapesInstanceEvaluator("city"), [(sample, output)])
