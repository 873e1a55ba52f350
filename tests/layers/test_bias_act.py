import copy
import math
from functools import partial

import pytest
import torch

from tests.layers.helpers import FLOATS, assert_near, strided, with_gradients
from toolkit.layers import bias_act
from toolkit.layers.bias_act import EasyDict, activation_funcs

ACTS = ["linear", "relu", "lrelu", "tanh", "sigmoid", "elu", "selu", "softplus", "swish"]
plain = partial(bias_act, use_custom_op=False)


@pytest.mark.parametrize("act", ACTS)
def test_values_and_gradients_match_reference(device, act):
    for dtype in FLOATS:
        x, bias = (torch.randn(3, 5, 67) * 3).to(dtype), torch.randn(5).to(dtype)
        for options in {}, {"alpha": -0.3, "gain": 0.7, "clamp": 0.6}:
            found = with_gradients(partial(bias_act, act=act, **options), x.to(device), bias.to(device))
            wanted = with_gradients(partial(plain, act=act, **options), x.double(), bias.double())
            assert [t.dtype for t in found] == [dtype] * 3
            assert_near(found, wanted)


def test_values_follow_the_formulas(device):
    def formulas(z):
        s, below = 1 / (1 + math.exp(-z)), math.expm1(min(z, 0))
        selu = 1.0507009873554805 * (max(z, 0) + 1.6732632423543772 * below)
        relu, lrelu, swish = (2**0.5 * value for value in (max(z, 0), max(z, 0.2 * z), z * s))
        return [z, relu, lrelu, math.tanh(z), s, max(z, 0) + below, selu, math.log1p(math.exp(z)), swish]

    # Relative error counts, so tiny inputs and far tails are held to the same standard.
    sizes = torch.logspace(-30, 1.9, 500)
    z = torch.cat((sizes, -sizes, torch.linspace(-20, 20, 1001)))
    wanted = torch.tensor([formulas(value) for value in z.tolist()], dtype=torch.float64)
    for dtype, precision in (torch.float32, 6e-7), (torch.float64, 2e-15):
        found = torch.stack([bias_act(z.to(device, dtype), act=act) for act in ACTS], 1)
        torch.testing.assert_close(found.cpu().double(), wanted, rtol=precision, atol=0)


@pytest.mark.parametrize("act", ACTS)
@pytest.mark.parametrize("clamp", [None, 0.8])
def test_first_and_second_derivatives(device, act, clamp):
    inputs = [
        torch.randn(shape, dtype=torch.float64, device=device, requires_grad=True) for shape in ((2, 3), 3)
    ]
    function = partial(bias_act, act=act, clamp=clamp)
    assert torch.autograd.gradcheck(function, inputs)
    assert torch.autograd.gradgradcheck(function, inputs)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_any_axis_and_layout_matches_reference(device, dtype):
    x = torch.randn(3, 11, 5, 60, device=device).to(dtype)
    last = x.contiguous(memory_format=torch.channels_last)
    views = [x, last, x.permute(3, 0, 2, 1), strided(x), x[1:, 1:], x[:1].expand(2, -1, -1, -1), x[:, :1]]
    views += [x.flatten()[1:], x.view(-1, 5, 1), x.view(3, 11, 5, 60, 1), x[:0], x[:, :0]]
    for view in views:
        for dim in range(view.ndim):
            bias = strided(torch.randn(view.shape[dim], device=device))
            found = with_gradients(partial(bias_act, dim=dim, act="lrelu"), view, bias)
            assert_near(found, with_gradients(partial(plain, dim=dim, act="lrelu"), view, bias), dtype)
    assert bias_act(last, torch.ones(11, device=device)).stride() == last.stride()
    assert bias_act(torch.tensor(-2.0, device=device), act="lrelu", gain=1).item() == pytest.approx(-0.4)


def test_threaded_sizes_match_reference():
    for shape in (3, 7, 9001), (9001, 7, 3), (70001, 3):
        x, bias = torch.randn(shape), torch.randn(shape[1])
        for dtype in torch.float32, torch.float16:
            assert torch.equal(bias_act(x.to(dtype), bias, act="relu"), plain(x.to(dtype), bias, act="relu"))


@pytest.mark.parametrize("dtype", FLOATS[2:])
def test_every_16_bit_value_rounds_as_in_reference(device, dtype):
    x = torch.arange(-(2**15), 2**15, device=device).short().view(dtype)
    for gain in 1.5, 0.001:
        torch.testing.assert_close(
            bias_act(x, gain=gain), plain(x, gain=gain), rtol=0, atol=0, equal_nan=True
        )


@pytest.mark.parametrize("act", ACTS)
def test_large_inputs_stay_finite_and_nan_stays_nan(device, act):
    for dtype in FLOATS:
        x = torch.tensor([-1, -1e-2, 1e-2, 1], dtype=dtype, device=device) * (torch.finfo(dtype).max / 2)
        found = with_gradients(partial(bias_act, act=act), x)
        assert all(t.isfinite().all() for t in found)
        torch.testing.assert_close(found[0], plain(x, act=act).cpu())
        assert bias_act(x * float("nan"), act=act, clamp=1).isnan().all()
        # A GPU's NaN has all its bits set, so rounding it like a number would give -0.
        nan = torch.tensor([2**31 - 1], dtype=torch.int32, device=device).view(torch.float32)
        for ones in x.new_ones(1, 1, 3), x.new_ones(1, 1, 600):
            assert bias_act(ones, nan, act=act).isnan().all()
            assert bias_act(ones, act=act, gain=nan.item()).isnan().all()


def test_no_gradient_passes_a_clamp(device):
    for dtype in FLOATS:
        x = torch.tensor([-3, 0.1, 3], dtype=dtype, device=device, requires_grad=True)
        assert torch.autograd.grad(bias_act(x, clamp=0.2).sum(), x)[0].tolist() == [0, 1, 0]
        assert not bias_act(x, act="sigmoid", clamp=0).any()


def test_doubles_keep_their_options_exactly(device):
    x = torch.tensor([-1.0, 0.5, 9.0], dtype=torch.float64, device=device)
    assert bias_act(x, act="lrelu", alpha=0.1, gain=0.3, clamp=0.7).tolist() == [-0.1 * 0.3, 0.15, 0.7]


def test_a_third_derivative_names_the_remedy():
    x = torch.randn(3, requires_grad=True)
    y = bias_act(x, act="tanh")
    with pytest.raises(NotImplementedError, match="use_custom_op=False"):
        for _ in range(3):
            [y] = torch.autograd.grad(y.sum(), x, create_graph=True)


def test_activation_table_and_easy_dict():
    assert [(name, entry.cuda_idx) for name, entry in activation_funcs.items()] == list(
        zip(ACTS, range(1, 10), strict=True)
    )
    assert [entry.ref for entry in activation_funcs.values()] == ["", *"yyyyyyy", "x"]
    assert [entry.has_2nd_grad for entry in activation_funcs.values()] == [False] * 3 + [True] * 6
    assert activation_funcs["lrelu"].func(torch.tensor(-1.0), alpha=0.5) == -0.5

    settings = EasyDict(size=1)
    settings.name = "a"
    del settings.size
    assert copy.deepcopy(settings) == {"name": "a"} and settings.name == "a" and not hasattr(settings, "size")
    with pytest.raises(AttributeError):
        del settings.size
