import pytest
import torch
import torch.nn.functional as F

from tests.layers.helpers import FLOATS, WILD, assert_near, strided, torchvision_ops, with_gradients
from toolkit.layers import DeformConv, ModulatedDeformConv
from toolkit.layers.deform_conv import deform_conv, modulated_deform_conv
from toolkit.layers.ops import deform_sampling


def problem(
    shape=(2, 4, 5, 4),
    outputs=2,
    kernel=(3, 3),
    stride=(1, 1),
    padding=(1, 1),
    dilation=(1, 1),
    groups=1,
    parts=1,
):
    """Input, offset, mask, weight and bias, and then the options that go with them."""
    x, weight = torch.randn(shape), torch.randn(outputs, shape[1] // groups, *kernel)
    size = F.conv2d(x, weight, None, stride, padding, dilation, groups).shape[2:]
    mask = torch.rand(shape[0], parts * kernel[0] * kernel[1], *size)
    offset = torch.randn(shape[0], 2 * mask.shape[1], *size) * 2
    return [x, offset, mask, weight, torch.randn(outputs)], (stride, padding, dilation, groups, parts)


def ours(options):
    return lambda *tensors: modulated_deform_conv(*tensors, *options)


def theirs(options):
    return lambda x, offset, mask, weight, bias: torchvision_ops().deform_conv2d(
        x, offset, weight, bias, *options[:3], mask
    )


def reference(options):
    return lambda *tensors: deform_sampling.deform_conv_reference(*tensors, sum(options[:3], ()))


CASES = [
    {},
    {
        "shape": (3, 6, 7, 6),
        "outputs": 4,
        "kernel": (3, 2),
        "stride": (2, 1),
        "padding": (1, 0),
        "dilation": (1, 2),
        "groups": 2,
        "parts": 3,
    },
    {"shape": (1, 150, 3, 3), "outputs": 3, "kernel": (1, 2)},
    {"shape": (1, 70, 4, 3), "parts": 2},
    {"shape": (2, 5, 4, 4), "outputs": 5, "groups": 5, "parts": 5},
    {"shape": (67, 1, 1, 1), "outputs": 1, "kernel": (1, 1), "padding": (0, 0)},
]


@pytest.mark.parametrize("case", CASES)
def test_matches_reference_and_torchvision(device, case):
    tensors, options = problem(**case)
    wide = [t.double() for t in tensors]
    wanted = with_gradients(reference(options), *wide)
    assert_near(with_gradients(ours(options), *(strided(t.to(device)) for t in wide)), wanted)
    last = [t.contiguous(memory_format=torch.channels_last) if t.ndim == 4 else t for t in tensors]
    assert_near(with_gradients(ours(options), *(t.to(device) for t in last)), wanted)
    assert_near(wanted, with_gradients(theirs(options), *wide))


def test_threaded_sizes_match_reference():
    tensors, options = problem((1, 72, 24, 20), outputs=8, parts=3)
    assert_near(with_gradients(ours(options), *tensors), with_gradients(reference(options), *tensors))


def test_batches_of_unequal_size(device, monkeypatch):
    tensors, options = problem((5, 4, 3, 3), groups=2)
    for name in "CPU_COLUMNS", "GPU_COLUMNS":
        monkeypatch.setattr(deform_sampling, name, 2 * 9 * 4 * 9)
    assert_near(
        with_gradients(ours(options), *(t.to(device) for t in tensors)),
        with_gradients(theirs(options), *tensors),
    )


def test_zero_offsets_are_a_plain_convolution_and_still_learn(device):
    (x, offset, _, weight, _), _ = problem()
    found = with_gradients(
        lambda *t: deform_conv(*t, padding=1), *(t.to(device) for t in (x, offset * 0, weight))
    )
    assert_near(found[:1], [F.conv2d(x, weight, padding=1)])
    ops = torchvision_ops()
    assert_near(found, with_gradients(lambda *t: ops.deform_conv2d(*t, padding=1), x, offset * 0, weight))


@pytest.mark.parametrize("dtype", FLOATS[2:])
def test_16_bit_types(device, dtype):
    tensors, options = problem()
    found = with_gradients(ours(options), *(t.to(device, dtype) for t in tensors))
    assert {t.dtype for t in found} == {dtype}
    assert_near(found, with_gradients(theirs(options), *(t.to(dtype).double() for t in tensors)))


@pytest.mark.parametrize("dtype", FLOATS)
def test_channels_in_whole_packets_at_any_address(device, dtype):
    tensors, options = problem((2, 48, 3, 3), parts=2)
    x, *rest = (t.to(device, dtype) for t in tensors)
    wanted = theirs(options)(*(t.cpu().double() for t in (x, *rest)))
    shifted = x.new_empty(x.numel() + 1)[1:].view(2, 3, 3, 48).permute(0, 3, 1, 2).copy_(x)
    assert_near([ours(options)(view, *rest) for view in (x, shifted)], [wanted] * 2)


def test_autocast_narrows_the_product_but_not_the_offsets(device):
    tensors, options = problem()
    with torch.autocast(device, torch.bfloat16):
        found = with_gradients(ours(options), *(t.to(device) for t in tensors))
    assert [t.dtype for t in found] == [torch.bfloat16] + [torch.float32] * 5
    assert_near(found, with_gradients(theirs(options), *tensors), torch.bfloat16)


def test_gradcheck_and_gradients_of_only_some_inputs(device):
    tensors, options = problem((2, 2, 3, 2), kernel=(2, 2), padding=(0, 0))
    for wanted in range(5), [1], [3]:
        inputs = [t.to(device).double().requires_grad_(i in wanted) for i, t in enumerate(tensors)]
        assert torch.autograd.gradcheck(ours(options), inputs, nondet_tol=1e-12)


def test_wild_offsets_sample_zero(device):
    tensors, options = problem()
    tensors[1] = torch.tensor(WILD)[torch.randint(len(WILD), tensors[1].shape)]
    out, *grads, _ = with_gradients(ours(options), *(t.to(device) for t in tensors))
    assert torch.equal(out, tensors[4].view(-1, 1, 1).expand_as(out)) and not any(g.any() for g in grads)


def test_no_images(device):
    tensors, options = problem((0, 4, 5, 4))
    out, *grads = with_gradients(ours(options), *(t.to(device) for t in tensors))
    assert out.shape == (0, 2, 5, 4) and [g.shape for g in grads] == [t.shape for t in tensors]
    assert not grads[3].any()


def test_deterministic_gradients(device, deterministic):
    tensors, options = problem()
    first, second = (with_gradients(ours(options), *(t.to(device) for t in tensors)) for _ in range(2))
    assert all(map(torch.equal, first, second))
    assert_near(first, with_gradients(reference(options), *tensors))


def test_modules():
    (x, offset, mask, _, _), _ = problem(parts=2)
    norm = torch.nn.BatchNorm2d(6)
    first = DeformConv(4, 6, 3, padding=1, groups=2, deformable_groups=2, norm=norm, activation=F.relu)
    second = ModulatedDeformConv(4, 6, 3, padding=1, deformable_groups=2)
    assert first.bias is None and list(second.state_dict()) == ["weight", "bias"]
    ops = torchvision_ops()
    assert_near([first(x, offset)], [norm(ops.deform_conv2d(x, offset, first.weight, padding=1)).relu()])
    assert_near(
        [second(x, offset, mask)], [ops.deform_conv2d(x, offset, second.weight, padding=1, mask=mask)]
    )


def test_a_second_derivative_is_refused():
    tensors, options = problem()
    x = tensors[0].requires_grad_()
    [grad] = torch.autograd.grad(ours(options)(*tensors).square().sum(), x, create_graph=True)
    with pytest.raises(NotImplementedError, match="second derivative"):
        grad.sum().backward()
