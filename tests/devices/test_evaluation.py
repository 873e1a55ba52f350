"""Outputs on a device, in each float type and with gradients, score as their plain copies on the CPU do."""

import math

import pytest
import torch

from benchmarks.label_scenes import write_cityscapes, write_panoptic, write_semantic
from tests.evaluation.segmentation.label_data import (
    cityscapes_samples,
    panoptic_samples,
    run,
    semantic_samples,
)
from toolkit import evaluation
from toolkit.data import DatasetCatalog, DatasetMapper
from toolkit.evaluation.results_table import scalar_results
from toolkit.structures import Instances
from toolkit.utils.devices import move_to

pytestmark = pytest.mark.usefixtures("clean_catalogs")
TYPES = pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)


@pytest.fixture
def scenes(shapes):
    """Each image's sample, its objects, and predictions near them that 16 bits hold exactly."""
    fields = {"use_instance_mask": True, "instance_mask_format": "bitmask", "use_keypoint": True}
    mapper, scenes = DatasetMapper(True, augmentations=[], image_format="RGB", **fields), []
    for sample in map(mapper, DatasetCatalog.get(shapes)):
        truth = sample["instances"]
        found = {
            "pred_boxes": truth.gt_boxes.tensor.round() + torch.randint(4, (len(truth), 4)),
            "scores": torch.randint(1, 64, (len(truth),)) / 64,
            "pred_classes": truth.gt_classes,
            "pred_masks": truth.gt_masks.tensor.roll(2, 1).float(),
            "pred_keypoints": truth.gt_keypoints.tensor.round() + 1,
        }
        scenes.append((sample, truth, found))
    return scenes


def as_from_a_model(fields, device, dtype):
    moved = move_to(fields, torch.device(device))
    return {
        k: v.detach().to(dtype).requires_grad_() if v.is_floating_point() else v for k, v in moved.items()
    }


def assert_same_figures(found, wanted):
    found, wanted = scalar_results(found), scalar_results(wanted)
    assert found == pytest.approx(wanted, rel=0, abs=0, nan_ok=True)
    assert any(math.isfinite(value) and value % 1 for value in wanted.values())


@TYPES
def test_boxes_masks_and_keypoints(device, dtype, shapes, scenes):
    def score(convert):
        pairs = [(one, {"instances": Instances(t.image_size, **convert(found))}) for one, t, found in scenes]
        return run(evaluation.COCOEvaluator(shapes), pairs)

    assert_same_figures(score(lambda found: as_from_a_model(found, device, dtype)), score(dict))


@TYPES
def test_mean_average_precision(device, dtype, scenes):
    def score(place, convert):
        metric = evaluation.MeanAveragePrecision(iou_type=("bbox", "segm", "keypoints")).to(place)
        for _, truth, found in scenes:
            preds = {key.removeprefix("pred_").replace("classes", "labels"): v for key, v in found.items()}
            target = {key: truth.get(f"gt_{key}").tensor for key in ("boxes", "masks", "keypoints")}
            metric.update(
                [convert(preds)], [move_to(target | {"labels": truth.gt_classes}, torch.device(place))]
            )
        return metric.compute()

    assert_same_figures(
        score(device, lambda preds: as_from_a_model(preds, device, dtype)), score("cpu", dict)
    )


@TYPES
def test_semantic_scores(device, dtype, tmp_path):
    write_semantic(tmp_path, 2, 0, (40, 50), 5)
    pairs, evaluator = semantic_samples(tmp_path, 5), evaluation.SemSegEvaluator("semantic")
    moved = [(sample, as_from_a_model(output, device, dtype)) for sample, output in pairs]
    labels = [(sample, {"sem_seg": output["sem_seg"].argmax(0).numpy()}) for sample, output in pairs]
    assert_same_figures(run(evaluator, moved), run(evaluator, labels))


def test_panoptic_and_cityscapes_label_maps(device, tmp_path):
    write_panoptic(tmp_path, 2, 0, (40, 50), 6)
    write_cityscapes(tmp_path, 1, 0, (128, 256))
    panoptic, city = panoptic_samples(tmp_path), cityscapes_samples(tmp_path)
    for _, output in city:
        output["instances"] = Instances((128, 256), **vars(output["instances"]))
    for evaluator, pairs in (
        (evaluation.COCOPanopticEvaluator("panoptic"), panoptic),
        (evaluation.CityscapesInstanceEvaluator("city"), city),
        (evaluation.CityscapesSemSegEvaluator("city"), city),
    ):
        assert_same_figures(run(evaluator, move_to(pairs, torch.device(device))), run(evaluator, pairs))
