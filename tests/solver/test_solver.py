import pytest
import torch
from fvcore.common.param_scheduler import LinearParamScheduler
from torch import nn

from toolkit import solver
from toolkit.config import get_cfg


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [0.2, 0.85, 1.5, 1]),
        ({"warmup_method": "constant"}, [0.2, 0.2, 1.5, 1]),
        ({"rescale_interval": True}, [0.2, 1.1, 2, 4 / 3]),
    ],
)
def test_warm_up(options, expected):
    schedule = solver.WarmupParamScheduler(LinearParamScheduler(2, 0), 0.1, 0.25, **options)
    assert [schedule(where) for where in (0, 0.125, 0.25, 0.5)] == pytest.approx(expected)


def test_a_multiplier_resumes_and_survives_the_last_step():
    def make():
        optimizer = torch.optim.SGD([nn.Parameter(torch.ones(1))], lr=2)
        schedule = solver.LRMultiplier(optimizer, LinearParamScheduler(1, 0), max_iter=4)
        optimizer.step()
        return schedule

    first, second = make(), make()
    first.step()
    second.load_state_dict(first.state_dict())
    assert [second.step() or second.get_last_lr()[0] for _ in range(3)] == [1, 0.5, 0.5]


def test_parameter_groups():
    model = nn.Sequential(
        nn.Linear(1, 1), nn.LayerNorm(1), nn.Linear(1, 1), nn.Linear(1, 1).requires_grad_(False)
    )
    model[2].weight, model.token = model[0].weight, nn.Parameter(torch.ones(1))
    name_of = {parameter: name for name, parameter in model.named_parameters()}
    groups = solver.get_default_optimizer_params(
        model, 1.0, 0.1, 0.0, 2.0, None, lambda name: 0.5 if name[0] == "0" else 1, {"token": {"lr": 9}}
    )
    assert {(g["lr"], g["weight_decay"]): [name_of[p] for p in g["params"]] for g in groups} == {
        (9, 0.1): ["token"],
        (0.5, 0.1): ["0.weight"],
        (1, 0.1): ["0.bias"],
        (1, 0): ["1.weight"],
        (2, 0): ["1.bias"],
        (2, 0.1): ["2.bias"],
    }
    assert [group.keys() for group in solver.get_default_optimizer_params(model)] == [{"params"}]
    with pytest.raises(ValueError, match="base_lr"):
        solver.get_default_optimizer_params(model, bias_lr_factor=2)


@pytest.mark.parametrize("as_class", [False, True])
@pytest.mark.parametrize(
    ("kind", "expected"),
    [("value", [1, 1, 1]), ("norm", [0.6, 0.8, 1]), ("full_model", [3 / 13, 4 / 13, 12 / 13])],
)
def test_clipping_from_a_yacs_config(kind, expected, as_class):
    cfg = get_cfg()
    cfg.SOLVER.CLIP_GRADIENTS.update(ENABLED=True, CLIP_TYPE=kind)
    parameters = [nn.Parameter(torch.zeros(count)) for count in (2, 1, 1)]
    parameters[0].grad, parameters[1].grad = torch.tensor([-3.0, -4]), torch.tensor([-12.0])
    if as_class:
        optimizer = solver.maybe_add_gradient_clipping(cfg, torch.optim.SGD)(parameters, lr=1)
    else:
        optimizer = solver.maybe_add_gradient_clipping(cfg, torch.optim.SGD(parameters, lr=1))
    optimizer.step()
    assert torch.cat(parameters).tolist() == pytest.approx([*expected, 0], abs=1e-5)


def test_a_short_last_window_steps_only_if_the_total_is_known():
    for max_iter, expected in ((5, [0, 0, -2, -2, -6.5]), (None, [0, 0, -2, -2, -2])):
        weight, seen = nn.Parameter(torch.zeros(())), []
        wrapper = solver.OptimWrapper(torch.optim.SGD([weight], lr=1), accumulative_counts=3)
        wrapper.max_iter = max_iter
        for slope in range(1, 6):
            wrapper.update_params(weight * slope)
            seen.append(weight.item())
        assert seen == pytest.approx(expected)


@pytest.mark.parametrize("order", [1, 2.0, float("inf")])
def test_each_gradient_is_clipped_as_torch_clips_it(order):
    cfg = get_cfg()
    cfg.SOLVER.CLIP_GRADIENTS.update(ENABLED=True, CLIP_TYPE="norm", CLIP_VALUE=0.7, NORM_TYPE=order)
    torch.manual_seed(0)
    kinds = [
        ((3, 5), torch.float32, 9),
        ((7,), torch.float64, 1),
        ((), torch.float32, 0),
        ((4,), torch.bfloat16, 0.01),
    ]
    gradients = [torch.randn(shape, dtype=dtype) * size for shape, dtype, size in kinds]
    ours, theirs = ([nn.Parameter(torch.zeros_like(gradient)) for gradient in gradients] for _ in range(2))
    for first, second, gradient in zip(ours, theirs, gradients, strict=True):
        first.grad, second.grad = gradient.clone(), gradient.clone()
        nn.utils.clip_grad_norm_(second, 0.7, order)
    solver.maybe_add_gradient_clipping(cfg, torch.optim.SGD(ours, lr=1)).step()
    torch.testing.assert_close([p.grad for p in ours], [p.grad for p in theirs])


def test_groups_with_equal_settings_are_joined():
    a, b, c = (nn.Parameter(torch.ones(1)) for _ in range(3))
    groups = [{"params": [a, b], "lr": 1}, {"params": [c], "lr": 1}, {"params": [b], "lr": 2}]
    joined = solver.build.reduce_param_groups(groups)
    assert {group["lr"]: [*map(id, group["params"])] for group in joined} == {1: [id(a), id(c)], 2: [id(b)]}
