import pytest
import torch
from torch import nn

from tests.modeling.scenario import boxes, filled, numbers
from toolkit import modeling
from toolkit.config import get_cfg
from toolkit.modeling.backbone.resnet import BottleneckBlock, DeformBottleneckBlock
from toolkit.modeling.box_regression import Box2BoxTransform
from toolkit.modeling.matcher import Matcher
from toolkit.modeling.poolers import ROIPooler
from toolkit.modeling.roi_heads.fast_rcnn import fast_rcnn_inference_single_image
from toolkit.structures import Boxes
from toolkit.utils.errors import InputError, ToolkitError


def test_a_project_builds_its_registered_parts(monkeypatch):
    class Patches(modeling.Backbone):
        def __init__(self, cfg, input_shape):
            super().__init__()
            self.embed = nn.Conv2d(input_shape.channels, 5, 4, 4)
            self._out_features = ["map"]
            self._out_feature_channels, self._out_feature_strides = {"map": 5}, {"map": 4}

        def forward(self, x):
            return {"map": self.embed(x)}

    def model(cfg):
        backbone = modeling.build_backbone(cfg)
        return nn.ModuleList([backbone, modeling.build_sem_seg_head(cfg, backbone.output_shape())])

    def head(cfg, shapes):
        return nn.Linear(shapes["map"].channels, 2)

    monkeypatch.setitem(modeling.BACKBONE_REGISTRY.module_dict, "mine", Patches)
    monkeypatch.setitem(modeling.SEM_SEG_HEADS_REGISTRY.module_dict, "mine", head)
    monkeypatch.setitem(modeling.META_ARCH_REGISTRY.module_dict, "mine", model)
    cfg = get_cfg()
    with pytest.raises(KeyError, match="no complete detector"):
        modeling.build_model(cfg)
    cfg.MODEL.META_ARCHITECTURE = cfg.MODEL.BACKBONE.NAME = cfg.MODEL.SEM_SEG_HEAD.NAME = "mine"
    cfg.MODEL.DEVICE = "meta"
    weights = [value for name, value in modeling.build_model(cfg).named_parameters() if "weight" in name]
    assert [(value.shape, value.is_meta) for value in weights] == [((5, 3, 4, 4), True), ((2, 5), True)]


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("RESNETS.DEPTH", 51, "depth is one of"),
        ("RESNETS.DEPTH", 18, "RES2_OUT_CHANNELS 64"),
        ("RESNETS.RES5_DILATION", 3, "dilations"),
        ("RESNETS.OUT_FEATURES", ["res6"], "named 'res6'"),
        ("BACKBONE.NAME", "build_resnet_fpn_backbone", "FPN.IN_FEATURES"),
        ("BACKBONE.NAME", "build_resnet", "build_resnet_backbone"),
    ],
)
def test_a_wrong_backbone_setting_is_named(key, value, message):
    cfg = get_cfg()
    cfg.merge_from_list([f"MODEL.{key}", value])
    with torch.device("meta"), pytest.raises(ToolkitError, match=message):
        modeling.build_backbone(cfg)


@pytest.mark.parametrize("modulated", [False, True])
def test_a_deformable_block_starts_as_a_plain_one(modulated):
    options = {"bottleneck_channels": 4, "stride": 2, "dilation": 2, "num_groups": 2}
    plain = filled(BottleneckBlock(4, 4, **options))
    deformable = DeformBottleneckBlock(4, 4, deform_modulated=modulated, deform_num_groups=2, **options)
    deformable.eval().load_state_dict(plain.state_dict(), strict=False)
    # Each sample starts with a weight of one half.
    deformable.conv2.weight.data *= 1 + modulated
    images = numbers("images", 2, 4, 9, 8)
    torch.testing.assert_close(deformable(images), plain(images))


def test_deltas_lead_to_their_targets():
    transform, sources, targets = Box2BoxTransform((10, 10, 5, 5), 9), boxes("a", 50), boxes("b", 50)
    moved = transform.apply_deltas(transform.get_deltas(sources, targets), sources)
    torch.testing.assert_close(moved, targets, atol=1e-4, rtol=0)
    assert transform.apply_deltas(torch.zeros(0, 8).half(), sources[:0]).shape == (0, 8)
    with pytest.raises(InputError, match="empty"):
        transform.get_deltas(sources * 0, targets)


def test_every_level_gets_a_gradient_even_without_boxes():
    maps = [torch.ones(1, 2, side, side, requires_grad=True) for side in (8, 4)]
    pooled = ROIPooler(2, (1 / 4, 1 / 8), 0, "ROIAlignV2")(maps, [Boxes(torch.zeros(0, 4))])
    assert pooled.shape == (0, 2, 2, 2)
    assert not any(gradient.any() for gradient in torch.autograd.grad(pooled.sum(), maps))


def test_detections_name_their_own_row_after_one_that_is_not_finite():
    candidates = torch.tensor([[0, 0, 5, torch.nan], [0, 0, 50, 5]])
    found, rows = fast_rcnn_inference_single_image(candidates, torch.ones(2, 2), (10, 20), 0.1, 0.5, -1)
    assert (found.pred_boxes.tensor.tolist(), rows.tolist()) == ([[0, 0, 20, 5]], [1])


def test_wrong_arguments_are_explained():
    with pytest.raises(InputError, match="powers of 1/2"):
        ROIPooler(7, (1 / 4, 1 / 16), 0, "ROIAlignV2")
    with pytest.raises(InputError, match="labels must be 2"):
        Matcher([0.5], [0, -1, 1])
    with pytest.raises(InputError, match="NaN"):
        Matcher([0.5], [0, 1])(torch.full((1, 1), torch.nan))
