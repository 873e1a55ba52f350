"""Test-time augmentation, tiles, the Predictor and the Visualizer around a model on a device."""

import numpy as np
import pytest
import torch

from tests.devices.models import Spotter
from toolkit.engine import Predictor
from toolkit.modeling import BaseModel, BaseTTAModel, DetectionTTA
from toolkit.modeling.base import BaseDataPreprocessor
from toolkit.modeling.tiles import TiledDetector
from toolkit.visualization import Visualizer

BOXES = [[10, 20, 40, 30], [44, 4, 70, 56]]
CONFIG = """
from toolkit import model_zoo
from toolkit.config import LazyCall as L

dataloader = model_zoo.get_config("common/data/coco_detection.py").dataloader
dataloader.test.mapper.update(image_format="RGB", augmentations=[])
model = L("tests.devices.models.Spotter")()
train = {"device": "cpu"}
"""


@pytest.fixture
def image():
    pixels = torch.zeros(3, 60, 80, dtype=torch.uint8)
    for plane, (x1, y1, x2, y2) in zip(pixels, BOXES, strict=False):
        plane[y1:y2, x1:x2] = 255
    return pixels


def assert_found(found, image, masks):
    assert found.pred_classes.tolist() == [0, 1]
    np.testing.assert_allclose(found.pred_boxes.tensor.tolist(), BOXES, atol=1e-3)
    assert masks.cpu().equal(image[:2] > 0)


@torch.no_grad()
@pytest.mark.parametrize("merge", ["nms", "wbf"])
def test_augmented_views_are_merged_on_the_device(device, merge, image):
    model = DetectionTTA(Spotter(), [60, 120], merge=merge, keypoint_hflip_indices=[0]).to(device).eval()
    for output in model([{"image": image}, {"image": image.to(device)}]):
        found = output["instances"]
        assert_found(found, image, found.pred_masks)
        np.testing.assert_allclose(found.pred_keypoints[:, 0, :2].tolist(), [[25, 25], [57, 30]], atol=1e-3)
        assert (output["sem_seg"] > 0).cpu().equal(image > 0)
        assert found.pred_boxes.device.type == output["sem_seg"].device.type == device


def test_a_preprocessor_that_is_given_later_follows_the_model(device):
    class Scale(BaseModel):
        def __init__(self):
            super().__init__()
            self.factor = torch.nn.Parameter(torch.full((2,), 3.0))

        def forward(self, value, mode):
            return [self.factor * value]

    class Sum(BaseTTAModel):
        def merge_preds(self, data_samples_list):
            return [sum(views) for views in data_samples_list]

    [total] = Sum(Scale().to(device), BaseDataPreprocessor()).test_step({"value": [torch.ones(2)] * 2})
    assert total.tolist() == [6, 6]


@torch.no_grad()
def test_tiles_are_joined(device, image):
    model = TiledDetector(Spotter(), 32, whole_image=False).to(device).eval()
    for output in model([{"image": image}, {"image": image.to(device)}]):
        assert_found(output["instances"], image, output["instances"].pred_masks.decode())


@pytest.mark.parametrize("tile", [0, 32])
def test_the_predictor_answers_on_the_cpu(device, tile, image, tmp_path):
    (tmp_path / "config.py").write_text(CONFIG)
    predictor = Predictor(tmp_path / "config.py", [f"train.device={device}"], tile=tile, score_threshold=0.1)
    output = predictor(image.permute(1, 2, 0).numpy())
    found = output["instances"]
    assert_found(found, image, found.pred_masks.decode() if tile else found.pred_masks)
    assert next(predictor.model.parameters()).device.type == device
    assert found.scores.is_cpu and (tile or (output["sem_seg"].is_cpu and output["panoptic_seg"][0].is_cpu))


def test_outputs_are_drawn_from_the_device(device, image):
    def draw(place):
        [output] = Spotter().to(place)([{"image": image, "height": 60, "width": 80}])
        visualizer = Visualizer(image.permute(1, 2, 0).numpy(), {"stuff_classes": [*"abc"]})
        visualizer.draw_sem_seg(output["sem_seg"].argmax(0))
        return visualizer.draw_instance_predictions(output["instances"]).get_image()

    drawn = draw(device)
    assert np.array_equal(drawn, draw("cpu")) and not np.array_equal(drawn, image.permute(1, 2, 0))
