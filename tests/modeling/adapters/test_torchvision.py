import copy
import json

import pytest
import torch

from tests.modeling.adapters.networks import KINDS, small
from toolkit.data import DatasetCatalog, MetadataCatalog
from toolkit.evaluation.coco_evaluation import instances_to_coco_json
from toolkit.modeling.adapters import TorchvisionDetector
from toolkit.structures import Keypoints

detection = pytest.importorskip("torchvision.models.detection")


@pytest.mark.parametrize("kind", KINDS)
@torch.no_grad()
def test_predictions_are_the_models_own_at_the_original_size(kind, samples):
    network = small(kind).eval()
    batch = samples(is_train=False)[:1]
    [own] = copy.deepcopy(network)([batch[0]["image"].flip(0) / 255])
    [output] = TorchvisionDetector(network).eval()(batch)
    found, kept = output["instances"], own["labels"] > 0
    assert kept.any()
    assert found.image_size == (128, 160)
    assert found.pred_classes.tolist() == (own["labels"][kept] - 1).tolist()
    torch.testing.assert_close(found.pred_boxes.tensor, own["boxes"][kept] * 2)
    torch.testing.assert_close(found.scores, own["scores"][kept])
    if kind == "MaskRCNN":
        assert (found.pred_masks.shape, found.pred_masks.dtype) == ((3, 128, 160), torch.bool)
    if kind == "KeypointRCNN":
        # torchvision's reference writes its keypoints to the file as they are.
        written = torch.tensor([record["keypoints"] for record in instances_to_coco_json(found, 0)])
        torch.testing.assert_close(written.view(3, -1, 3)[..., :2].float(), own["keypoints"][..., :2] * 2)


@pytest.mark.parametrize("kind", KINDS)
def test_training_with_and_without_objects(kind, samples):
    model = TorchvisionDetector(small(kind))
    batch = samples(use_instance_mask=True, use_keypoint=True)
    batch[1]["instances"] = batch[1]["instances"][:0]
    batch[1]["instances"].remove("gt_masks")
    batch[1]["instances"].remove("gt_keypoints")
    losses = model(batch)
    assert ("loss_mask" in losses, "loss_keypoint" in losses) == (kind == "MaskRCNN", kind == "KeypointRCNN")
    sum(losses.values()).backward()
    assert 0 < model.network.backbone.weight.grad.abs().sum() < float("inf")


def test_missing_masks_and_unknown_names_are_explained(shapes, samples):
    with pytest.raises(ValueError, match="use_instance_mask=True"):
        TorchvisionDetector(small("MaskRCNN"))(samples())
    with pytest.raises(KeyError, match="fcos_resnet50_fpn"):
        TorchvisionDetector("fcos_resnet50", shapes)
    with pytest.raises(ValueError, match=r"'ellipse'.*weights=None"):
        TorchvisionDetector("fcos_resnet50_fpn", shapes, weights="DEFAULT")


def test_keypoint_targets_are_the_files_own_times_the_scale(shapes, samples):
    model, [sample, _] = TorchvisionDetector(small("KeypointRCNN")), samples(use_keypoint=True)
    seen = []
    model.network.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[1][0]["keypoints"]))
    model([sample])
    with open(MetadataCatalog.get(shapes).json_file) as file:
        own = [a["keypoints"] for a in json.load(file)["annotations"] if a["image_id"] == sample["image_id"]]
    own, labelled = torch.tensor(own).view(-1, 17, 3), seen[0][..., 2] > 0
    assert labelled.any()
    torch.testing.assert_close(seen[0][labelled][:, :2], own[labelled][:, :2] / 2)


def test_the_number_of_keypoints_is_the_datasets(samples, clean_catalogs):
    DatasetCatalog.register("five", lambda: [{"annotations": [{"keypoints": [1] * 15}]}])
    MetadataCatalog.get("five").thing_classes = ["person"]
    model = TorchvisionDetector("keypointrcnn_resnet50_fpn", "five", weights_backbone=None)
    assert model.network.roi_heads.keypoint_predictor.out_channels == 5
    with pytest.raises(ValueError, match=r"17 keypoints.*has 5.*weights=None"):
        TorchvisionDetector("keypointrcnn_resnet50_fpn", "five", weights="DEFAULT")
    [sample, _] = samples(use_keypoint=True)
    sample["instances"].gt_keypoints = Keypoints(sample["instances"].gt_keypoints.tensor[:, :5])
    with pytest.raises(ValueError, match="num_keypoints=5"):
        TorchvisionDetector(small("KeypointRCNN"))([sample])


def test_settings_that_would_do_nothing_are_refused(shapes, clean_catalogs):
    with pytest.raises(ValueError, match="leave out min_size"):
        TorchvisionDetector("fcos_resnet50_fpn", shapes, min_size=320)
    MetadataCatalog.get("one").thing_classes = ["cat"]
    with pytest.raises(ValueError, match="num_classes=2"):
        TorchvisionDetector(small("FCOS"), "one")
