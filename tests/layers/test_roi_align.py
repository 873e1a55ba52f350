from functools import partial

import pytest
import torch

from tests.layers.helpers import (
    FLOATS,
    assert_near,
    rotated_boxes,
    spoiled,
    strided,
    torchvision_ops,
    upright_boxes,
    with_gradients,
)
from toolkit.layers import ROIAlign, ROIAlignRotated, roi_align, roi_align_rotated
from toolkit.layers.ops.roi_reference import roi_align_backward_reference, roi_align_reference
from toolkit.layers.ops.roi_sampling import _gpu_prefers_channels_last


def make_rois(count, images, rotated=False, scene=60, largest=50):
    boxes = (rotated_boxes if rotated else upright_boxes)(count, scene, largest)
    return torch.cat((torch.randint(images, (count, 1)), boxes), 1)


def layer(rois, *args):
    module = (ROIAlignRotated if rois.shape[1] == 6 else ROIAlign)(*args)
    return lambda x: module(x, rois.to(x.device))


# Between them these take each way of reading the map: in place, a window per box, and one for all boxes.
CASES = [
    ((2, 3, 20, 25), 9, (7, 7), 0.5, 2),
    ((1, 1, 60, 50), 3, (3, 5), 1.0, 0),
    ((3, 37, 9, 40), 20, (2, 3), 0.25, 0),
    ((2, 17, 90, 90), 2, (8, 7), 1.0, 1),
    ((1, 131, 6, 5), 3, (4, 4), 0.1, 3),
    ((1, 131, 20, 20), 1, (8, 7), 0.3, 1),
    ((2, 8, 1, 1), 5, (1, 1), 0.02, 2),
    ((2, 2, 30, 30), 150, (1, 2), 0.5, 0),
]


@pytest.mark.parametrize(("shape", "count", "bins", "scale", "ratio"), CASES)
@pytest.mark.parametrize("aligned", [True, False])
def test_upright_matches_reference_and_torchvision(device, shape, count, bins, scale, ratio, aligned):
    x, rois = torch.randn(shape), make_rois(count, shape[0])
    options = (bins, scale, ratio, aligned)
    wanted = with_gradients(lambda x: roi_align_reference(x, rois.double(), *options), x.double())
    for view in x, x.double(), x.contiguous(memory_format=torch.channels_last):
        assert_near(with_gradients(layer(rois, *options), view.to(device)), wanted)
    theirs = torchvision_ops().roi_align
    assert_near(wanted, with_gradients(lambda x: theirs(x, rois.double(), *options), x.double()))


@pytest.mark.parametrize(("shape", "count", "bins", "scale", "ratio"), CASES)
def test_rotated_matches_reference(device, shape, count, bins, scale, ratio):
    x, rois = torch.randn(shape), make_rois(count, shape[0], rotated=True)
    wanted = with_gradients(
        lambda x: roi_align_reference(x, rois.double(), bins, scale, ratio, True), x.double()
    )
    for view in strided(x.to(device)), x.to(device).double().contiguous(memory_format=torch.channels_last):
        assert_near(with_gradients(layer(rois, bins, scale, ratio), view), wanted)


@pytest.mark.parametrize(("shape", "count", "bins", "scale", "ratio"), CASES)
def test_the_reference_of_the_gradient_matches_the_kernel(shape, count, bins, scale, ratio):
    grad = torch.randn(count, shape[1], *bins, dtype=torch.float64)
    for either in False, True:
        args = (grad, make_rois(count, shape[0], rotated=either).double(), shape, either, scale, ratio, True)
        found, wanted = roi_align_backward_reference(*args), torch.ops.toolkit.roi_align_backward(*args)
        assert_near([found], [wanted])
        assert found.is_contiguous() == wanted.is_contiguous()


@pytest.mark.parametrize(("count", "copied"), [(686, False), (2400, False), (24_000, True)])
def test_a_gpu_copies_a_large_map_only_for_very_many_boxes(count, copied):
    assert _gpu_prefers_channels_last((8, 256, 200, 336), torch.empty(count, 5), (7, 7)) == copied


def test_a_quarter_turn_turns_the_bins(device):
    x = torch.randn(1, 2, 20, 20, device=device)
    upright = roi_align(x, [torch.tensor([[4.0, 6, 16, 12]], device=device)], (3, 4), aligned=True)
    turned = roi_align_rotated(x, torch.tensor([[0.0, 10, 9, 6, 12, 90]], device=device), (4, 3), 1, 0)
    torch.testing.assert_close(turned.rot90(1, (2, 3)), upright)


@pytest.mark.parametrize("dtype", FLOATS[2:])
def test_16_bit_maps_keep_exact_positions(device, dtype):
    x, rois = torch.randn(1, 9, 8, 300).to(dtype), torch.tensor([[0, 280.3, 1.2, 297.7, 6.1]] * 20)
    found = with_gradients(layer(rois, 3, 1.0, 2), x.to(device))
    assert [t.dtype for t in found] == [dtype] * 2
    assert_near(found, with_gradients(layer(rois, 3, 1.0, 2), x.double()))


@pytest.mark.parametrize("rotated", [False, True])
def test_first_and_second_derivatives(device, rotated):
    x = torch.randn(2, 1, 3, 4, dtype=torch.float64, device=device, requires_grad=True)
    function = layer(make_rois(2, 2, rotated), 2, 0.06, 2)
    assert torch.autograd.gradcheck(function, x, nondet_tol=1e-12)
    assert torch.autograd.gradgradcheck(function, x, nondet_tol=1e-12)


@pytest.mark.parametrize("rotated", [False, True])
@pytest.mark.parametrize("ratio", [0, 2])
def test_wild_boxes_give_finite_results_quickly(device, rotated, ratio):
    x, rois = torch.randn(1, 16, 12, 12, device=device), spoiled(make_rois(1, 1, rotated, 12, 12), first=1)
    huge = (
        [[0, 6, 6, 1e7, 1e7, 30], [0, 6, 6, -9, -9, 0]]
        if rotated
        else [[0, -1e7, -1e7, 1e7, 1e7], [0, 9, 9, 2, 2]]
    )
    rois = torch.cat((rois, torch.tensor(huge), rois[:1] * float("nan")))
    out, grad = with_gradients(layer(rois, 2, 1.0, ratio), x)
    assert out.isfinite().all() and grad.isfinite().all() and not out[~rois.isfinite().all(1)].any()


@pytest.mark.parametrize("rotated", [False, True])
def test_a_box_far_larger_than_the_map_matches_reference(device, rotated):
    x = torch.randn(1, 2, 9, 14, dtype=torch.float64)
    rois = torch.tensor(
        [[0, 30.2, -11, 171.3, 140.9, 25] if rotated else [0, -70.3, -33.1, 90.4, 120.7]]
    ).double()
    wanted = with_gradients(lambda x: roi_align_reference(x, rois, (2, 3), 1.0, 0, True), x)
    assert_near(with_gradients(layer(rois, (2, 3), 1.0, 0), x.to(device)), wanted)


def test_a_box_that_names_no_image(device, request):
    call = partial(
        layer(torch.tensor([[0.0, 0, 0, 2, 2], [2, 0, 0, 2, 2]]), 2, 1.0, 0),
        torch.ones(2, 1, 4, 4, device=device),
    )
    if request.node.callspec.id == "cpu":
        with pytest.raises(ValueError, match="Row 1 of `rois`"):
            call()
    else:
        assert call().flatten(1).isnan().all(1).tolist() == [False, True]


def test_no_boxes_images_or_channels(device):
    for shape, count in ((2, 3, 4, 4), 0), ((0, 3, 4, 4), 0), ((2, 0, 4, 4), 3):
        out, grad = with_gradients(layer(make_rois(count, 2), 2, 1.0, 0), torch.ones(shape, device=device))
        assert out.shape == (count, shape[1], 2, 2) and grad.shape == shape and not grad.any()


@pytest.mark.parametrize("channels", [5, 33])
def test_deterministic_gradients(device, deterministic, channels):
    x, function = torch.randn(1, channels, 6, 6, device=device), layer(make_rois(30, 1), 3, 0.1, 2)
    first = with_gradients(function, x)
    assert torch.equal(first[1], with_gradients(function, x)[1])
    torch.use_deterministic_algorithms(False)
    assert_near(first, with_gradients(function, x))


@pytest.mark.parametrize("rotated", [False, True])
def test_flags_are_sampled_as_floats(device, rotated):
    flags, function = (
        torch.rand(3, 2, 40, 50, device=device) > 0.5,
        layer(make_rois(9, 3, rotated), 5, 1.0, 0),
    )
    for view in flags, flags[:, :1], flags.contiguous(memory_format=torch.channels_last):
        torch.testing.assert_close(function(view), function(view.float()))
