"""Every evaluator writes the same files behind a store or a handler as in a local folder."""

import pytest

from benchmarks import label_scenes
from tests.evaluation.scenes import federate, make_scenes, model_outputs
from tests.evaluation.segmentation.label_data import (
    cityscapes_samples,
    panoptic_samples,
    run,
    semantic_samples,
)
from toolkit import evaluation
from toolkit.data import DatasetCatalog, MetadataCatalog


@pytest.fixture
def jobs(tmp_path):
    label_scenes.write_panoptic(tmp_path / "panoptic", 2, 0, (40, 60), 6)
    label_scenes.write_semantic(tmp_path / "semantic", 2, 0, (40, 60), 5)
    label_scenes.write_cityscapes(tmp_path / "city", 2, 0, (60, 90))
    dataset, results = make_scenes(0)
    pairs, city = model_outputs(dataset, results), cityscapes_samples(tmp_path / "city")
    yield [
        (evaluation.COCOEvaluator, dataset, pairs),
        (evaluation.LVISEvaluator, federate(dataset, 0), pairs),
        (evaluation.PascalVOCDetectionEvaluator, dataset, pairs),
        (evaluation.COCOPanopticEvaluator, "panoptic", panoptic_samples(tmp_path / "panoptic")),
        (evaluation.SemSegEvaluator, "semantic", semantic_samples(tmp_path / "semantic", 5)),
        (evaluation.CityscapesInstanceEvaluator, "city", city),
        (evaluation.CityscapesSemSegEvaluator, "city", city),
    ]
    for name in ("panoptic", "semantic", "city"):
        DatasetCatalog.pop(name, None)
        MetadataCatalog.pop(name, None)


def test_output_dir(jobs, tmp_path, elsewhere):
    def files(folder):
        return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    for number, (evaluator, dataset, samples) in enumerate(jobs):
        for folder in (f"{tmp_path}/here{number}", f"{elsewhere}/there{number}"):
            run(evaluator(dataset, output_dir=folder), samples)
        assert files(tmp_path / f"here{number}") == files(tmp_path / f"there{number}") != {}, evaluator
