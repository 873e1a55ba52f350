"""Other libraries' detectors on a device, fed from the CPU as a loader feeds them."""

import copy

import pytest
import torch

from tests.modeling.adapters.networks import KINDS, save_small_detr, small
from toolkit.data import DatasetCatalog, DatasetMapper
from toolkit.data import transforms as T
from toolkit.modeling.adapters import HuggingFaceDetector, TorchvisionDetector
from toolkit.modeling.adapters.base import Adapter
from toolkit.structures import Instances


@pytest.fixture
def batch(shapes):
    fields = {"use_instance_mask": True, "use_keypoint": True}
    mapper = DatasetMapper(True, augmentations=[T.ResizeShortestEdge(64)], image_format="BGR", **fields)
    return [*map(mapper, DatasetCatalog.get(shapes)[:2])]


def test_inputs_and_labels_follow_the_network(device, batch):
    adapter, sample = Adapter(torch.nn.Identity(), [7, 3], "BGR").to(device), batch[0]
    image, truth = adapter.rgb(sample), adapter.ground_truth(sample)
    assert image.device.type == truth.gt_boxes.device.type == device
    assert image.cpu().equal(sample["image"].flip(0).float())
    labels = torch.tensor([3, 5, 7], device=device)
    assert adapter.with_classes(Instances((1, 1), scores=labels), labels).pred_classes.tolist() == [1, 0]


def check_predictions_and_training(model, device, batch):
    moved = copy.deepcopy(model).to(device)
    with torch.no_grad():
        for wanted, found in zip(model.eval()(batch), moved.eval()(batch), strict=True):
            wanted, found = wanted["instances"], found["instances"]
            assert found.image_size == wanted.image_size and found.pred_boxes.device.type == device
            # Untrained scores lie so close that rounding can change which boxes are kept.
            assert found.scores.max().item() == pytest.approx(wanted.scores.max().item(), abs=1e-3)
    # A CPU is slow in 16 bits.
    with torch.autocast(device, torch.bfloat16, enabled=device != "cpu"):
        loss = sum(moved.train()(batch).values())
    loss.backward()
    assert loss.isfinite() and any(p.grad is not None and p.grad.any() for p in moved.parameters())


@pytest.mark.parametrize("kind", KINDS)
def test_torchvision(device, kind, batch):
    check_predictions_and_training(TorchvisionDetector(small(kind)), device, batch)


def test_hugging_face(device, shapes, batch, tmp_path):
    pytest.importorskip("scipy")
    model = HuggingFaceDetector(save_small_detr(tmp_path / "detr"), shapes, new_classes=True)
    check_predictions_and_training(model, device, batch)
