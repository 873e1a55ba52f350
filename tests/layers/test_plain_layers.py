from functools import partial

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn

from tests.layers.helpers import assert_near, torchvision_ops, upright_boxes, with_gradients
from tests.processes import on_ranks
from toolkit import layers
from toolkit.layers import FrozenBatchNorm2d, NaiveSyncBatchNorm, get_norm
from toolkit.utils.errors import InputError


def test_small_helpers():
    x = torch.tensor([[0, 1], [2, 0]])
    assert layers.cat([x]) is x and layers.cat((x, x), 1).shape == (2, 4)
    with pytest.raises(TypeError, match="list or tuple"):
        layers.cat(x)
    assert [t.tolist() for t in layers.nonzero_tuple(x)] == [[0, 1], [1, 0]]
    assert [t.tolist() for t in layers.nonzero_tuple(torch.tensor(3))] == [[0]]
    assert (
        layers.shapes_to_tensor([2, 3]).tolist() == layers.shapes_to_tensor(list(x[:, 0] // 2 + 2)).tolist()
    )
    assert layers.move_device_like(x, x.to("meta")).is_meta
    assert layers.ShapeSpec(channels=3, stride=4) == layers.ShapeSpec(3, None, None, 4)


def test_cross_entropy_of_nothing_is_zero():
    logits, target = torch.randn(4, 3, requires_grad=True), torch.tensor([0, 2, 1, 1])
    assert layers.cross_entropy(logits, target) == F.cross_entropy(logits, target)
    loss = layers.cross_entropy(logits[:0], target[:0])
    assert loss == 0 and not torch.autograd.grad(loss, logits)[0].any()


def test_conv2d_applies_its_norm_then_its_activation():
    conv, x = layers.Conv2d(3, 32, 3, norm=get_norm("GN", 32), activation=F.relu), torch.randn(2, 3, 5, 5)
    assert torch.equal(conv(x), conv.norm(F.conv2d(x, conv.weight, conv.bias)).relu())
    assert list(conv.state_dict()) == ["weight", "bias", "norm.weight", "norm.bias"]
    assert layers.Conv2d(3, 4, 3)(x[:0]).shape == (0, 4, 3, 3)


def test_get_norm():
    assert get_norm("", 4) is None and get_norm(None, 4) is None
    assert isinstance(get_norm(nn.InstanceNorm2d, 4), nn.InstanceNorm2d)
    for name in "BN", "FrozenBN", "GN", "LN", "SyncBN", "nnSyncBN", "naiveSyncBN", "naiveSyncBN_N":
        assert get_norm(name, 32).eval()(torch.randn(2, 32, 3, 4)).shape == (2, 32, 3, 4)
    x = torch.randn(2, 8, 3, 4)
    assert_near(
        [get_norm("LN", 8)(x)], [(x - x.mean(1, keepdim=True)) / x.std(1, correction=0, keepdim=True)]
    )
    with pytest.raises(KeyError, match="FrozenBN"):
        get_norm("FrozenBn", 4)


def trained_norm(**options):
    norm = nn.BatchNorm2d(3, eps=0.1, **options)
    norm(torch.randn(4, 3, 2, 2) * 3 + 1)
    for parameter in norm.parameters():
        nn.init.normal_(parameter)
    return norm.eval()


def test_freezing_keeps_the_function():
    x = torch.randn(2, 3, 4, 4)
    block = layers.CNNBlockBase(3, 3, 1)
    block.body = nn.Sequential(nn.Conv2d(3, 3, 1), trained_norm(), nn.Sequential(trained_norm(affine=False)))
    wanted = with_gradients(block.body, x)
    assert block.freeze().train() is block and not any(p.requires_grad for p in block.parameters())
    assert isinstance(block.body[2][0], FrozenBatchNorm2d)
    assert_near(with_gradients(block.body, x), wanted)
    assert_near([block.body(x)], wanted[:1])
    thawed = FrozenBatchNorm2d.convert_frozenbatchnorm2d_to_batchnorm2d(block.body).eval()
    assert isinstance(thawed[1], nn.BatchNorm2d)
    assert_near([thawed(x)], wanted[:1])


def test_frozen_norm_types_and_checkpoints(real_device):
    frozen, x = FrozenBatchNorm2d(3).to(real_device), torch.randn(2, 3, 4, 4, device=real_device)
    assert_near([frozen(x)], [x])
    assert frozen(x.bfloat16()).dtype is frozen(x.bfloat16().requires_grad_()).dtype is torch.bfloat16
    norm, frozen = trained_norm().to(real_device), FrozenBatchNorm2d(3, eps=0.1).to(real_device)
    frozen.load_state_dict(norm.state_dict())
    assert_near([frozen(x)], [norm(x)])
    frozen.load_state_dict({"weight": torch.ones(3), "bias": torch.zeros(3)})
    assert frozen.running_var.tolist() == [1, 1, 1] and not frozen.running_mean.any()


def check_one_rank(x):
    rank = dist.get_rank()
    plain = nn.BatchNorm2d(3)
    wanted = plain(x.requires_grad_())
    [wanted_grad] = torch.autograd.grad(wanted.sin().sum(), x)
    for mode, cut in ("", 2), ("N", 1), ("N", 4):
        own, norm = slice(cut, None) if rank else slice(cut), NaiveSyncBatchNorm(3, stats_mode=mode)
        found = norm(x[own])
        [grad] = torch.autograd.grad(found.sin().sum(), x)
        assert_near(
            [found, grad[own], norm.running_mean], [wanted[own], wanted_grad[own], plain.running_mean]
        )


def test_naive_sync_batch_norm_equals_one_large_batch():
    on_ranks(2, check_one_rank, torch.randn(4, 3, 2, 2) + 1)


@pytest.mark.parametrize(
    "names", [("diou_loss", "distance_box_iou_loss"), ("ciou_loss", "complete_box_iou_loss")]
)
def test_losses_match_torchvision(names):
    ours, theirs = getattr(layers, names[0]), getattr(torchvision_ops(), names[1])
    a, b = (upright_boxes(200, scene=60, dtype=torch.float64) for _ in range(2))
    a[:20, :2] = b[:20, :2].minimum(a[:20, 2:] - 1)
    for reduction in "none", "mean", "sum":
        found, wanted = (with_gradients(partial(f, reduction=reduction), a, b) for f in (ours, theirs))
        assert_near(found, wanted)
    assert ours(a[:0], b[:0], "mean") == 0
    assert_near([ours((a * 20).half(), (b * 20).half())], [ours(a, b)], torch.bfloat16)
    points = torch.ones(2, 4)
    assert all(t.isfinite().all() for t in with_gradients(ours, points, points))
    with pytest.raises(InputError, match="x2 < x1"):
        ours(a.flip(1), b)
    with pytest.raises(InputError, match="`reduction`"):
        ours(a, b, "average")
