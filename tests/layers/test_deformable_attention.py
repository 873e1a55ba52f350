import pytest
import torch

from benchmarks.scripts.layers import attention_by_grid_sample
from tests.layers.helpers import FLOATS, WILD, assert_near, strided, with_gradients
from toolkit.layers import multi_scale_deformable_attention
from toolkit.layers.deformable_attention import ms_deform_attn_backward, ms_deform_attn_forward
from toolkit.layers.ops import native
from toolkit.layers.ops.attention_sampling import attention_reference
from toolkit.utils.errors import InputError

SIZES = [[4, 5], [3, 1], [1, 2]]
SHAPES, STARTS = torch.tensor(SIZES), torch.tensor([0, 20, 23])


def inputs(channels=4, queries=3, images=2, heads=2, points=2, dtype=torch.float32):
    """Value, locations and weights. Some locations are beyond the edges."""
    samples = (images, queries, heads, len(SIZES), points)
    tensors = (
        torch.randn(images, 25, heads, channels),
        torch.rand(*samples, 2) * 1.6 - 0.3,
        torch.randn(samples),
    )
    return [tensor.to(dtype) for tensor in tensors]


def ours(value, locations, weights):
    return multi_scale_deformable_attention(value, SHAPES, STARTS, locations, weights)


def reference(value, locations, weights):
    return attention_reference(value, torch.column_stack((SHAPES, STARTS)), locations, weights)


def run_on(device, tensors):
    return with_gradients(ours, *(tensor.to(device) for tensor in tensors))


def test_the_reference_is_the_grid_sample_formulation():
    tensors = inputs(queries=40, dtype=torch.float64)
    wanted = with_gradients(lambda *args: attention_by_grid_sample(SIZES, *args), *tensors)
    assert_near(with_gradients(reference, *tensors), wanted)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("channels", "queries"), [(1, 3), (7, 20), (32, 3), (32, 20), (123, 3)])
def test_output_and_gradients_match_the_reference(device, dtype, channels, queries):
    tensors = inputs(channels, queries, heads=3, dtype=dtype)
    found = run_on(device, tensors)
    assert {tensor.dtype for tensor in found} == {dtype}
    assert_near(found, with_gradients(reference, *(tensor.double() for tensor in tensors)))


def test_gradcheck(real_device):
    tensors = [t.to(real_device).requires_grad_() for t in inputs(2, queries=2, dtype=torch.float64)]
    assert torch.autograd.gradcheck(ours, tensors, nondet_tol=1e-12)


def test_half_values_keep_float32_locations(device):
    value, locations, weights = inputs()
    found = run_on(device, [value.bfloat16(), locations, weights])
    assert [tensor.dtype for tensor in found] == [torch.bfloat16] * 2 + [torch.float32] * 2
    assert_near(found, with_gradients(reference, value.bfloat16().float(), locations, weights))


def test_any_strides(device):
    tensors = [tensor.to(device) for tensor in inputs(8)]
    assert_near(with_gradients(ours, *map(strided, tensors)), with_gradients(ours, *tensors))


@pytest.mark.parametrize("empty", ["channels", "queries", "images", "heads", "points"])
def test_empty_input(device, empty):
    tensors = inputs(**{empty: 0})
    assert_near(run_on(device, tensors), with_gradients(reference, *tensors))


@pytest.mark.parametrize("axis", [0, 1])
def test_wild_locations_sample_zero(device, axis):
    value, locations, weights = inputs(queries=len(WILD))
    locations[..., axis] = torch.tensor(WILD).view(-1, 1, 1, 1)
    tensors = value.fill_(float("inf")), locations, weights
    assert not any(tensor.any() for tensor in (*run_on(device, tensors), reference(*tensors)))


@pytest.mark.parametrize("starts", [[0, 20, 24], [-1, 20, 23], [0, 2**62, 23]])
def test_a_level_beyond_the_pixels_is_never_read(device, starts):
    value, locations, weights = (tensor.to(device) for tensor in inputs())
    arguments = value, SHAPES, torch.tensor(starts), locations, weights
    if native.on_gpu(value):
        out = ms_deform_attn_forward(*arguments)
        assert out.isnan().all()
        assert all(
            grad.isfinite().all() for grad in ms_deform_attn_backward(*arguments, torch.ones_like(out))
        )
    else:
        with pytest.raises(InputError, match="but `value` has 25"):
            ms_deform_attn_forward(*arguments)


def test_deterministic_gradients(device, deterministic):
    value, locations, weights = inputs(queries=20, points=4)
    tensors = value, locations * 0.1, weights
    first, second = run_on(device, tensors), run_on(device, tensors)
    assert all(map(torch.equal, first, second))
    assert_near(first, with_gradients(reference, *tensors))


class AsProjectsCallIt(torch.autograd.Function):
    @staticmethod
    def forward(ctx, value, locations, weights):
        ctx.save_for_backward(value, SHAPES.int(), STARTS, locations, weights)
        return ms_deform_attn_forward(value, SHAPES.int(), STARTS, locations, weights, 128)

    @staticmethod
    def backward(ctx, grad):
        return tuple(ms_deform_attn_backward(*ctx.saved_tensors, grad, 128))


@pytest.mark.filterwarnings("ignore:.*has no cpu kernels")
@pytest.mark.parametrize("kernels", [True, False])
def test_the_functions_of_the_extension(monkeypatch, kernels):
    tensors = inputs(images=3, queries=70)
    monkeypatch.setattr(native, "has_kernels", lambda tensor: kernels)
    assert_near(with_gradients(AsProjectsCallIt.apply, *tensors), with_gradients(reference, *tensors))


@pytest.mark.parametrize(
    ("name", "spoil"),
    [
        ("value", torch.Tensor.long),
        ("value", lambda value: value.flatten(2)),
        ("spatial_shapes", torch.Tensor.float),
        ("level_start_index", lambda starts: starts[1:]),
        ("sampling_locations", lambda locations: locations[:, :, :1]),
        ("attention_weights", lambda weights: weights[:, 1:]),
        ("attention_weights", lambda weights: weights.to("meta")),
        ("grad_output", lambda grad: grad[:1]),
    ],
)
def test_a_wrong_argument_is_named(name, spoil):
    arguments = dict(zip(["value", "sampling_locations", "attention_weights"], inputs(), strict=True))
    arguments |= {"spatial_shapes": SHAPES, "level_start_index": STARTS, "grad_output": torch.ones(2, 3, 8)}
    with pytest.raises((TypeError, ValueError), match=f"^`{name}`"):
        ms_deform_attn_backward(**arguments | {name: spoil(arguments[name])})
