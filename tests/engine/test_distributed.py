import copy
import math

import pytest
import torch
from torch import nn

from tests.engine.support import NoisyData, Regressor, make_runner, weights
from tests.processes import on_ranks
from toolkit.engine import DistributedModel, build_optim_wrapper
from toolkit.modeling import BaseModel
from toolkit.utils import comm
from toolkit.utils.errors import ToolkitError


class Linear(Regressor):
    def __init__(self):
        super().__init__()
        self.net = nn.Linear(3, 1)


class Echo(BaseModel):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(1, 1)

    def forward(self, value, mode):
        return value, mode


def in_order(batch_size):
    sampler = {"type": "DefaultSampler", "shuffle": False}
    loader = {"dataset": NoisyData(24, noise=0), "sampler": sampler, "batch_size": batch_size}
    return make_runner(model={"type": Linear}, train_dataloader=loader, accumulate=2, clip_grad=1)


def failure(runner):
    try:
        runner.train()
    except ToolkitError as error:
        return str(error)


def observe(folder):
    rank, seen = comm.get_rank(), {}
    runner = in_order(6 // comm.get_world_size())
    seen["in order"] = runner.train(), weights(runner.model)

    options = {
        "checkpointer": {"period": 4},
        "ddp": {"broadcast_buffers": False},
        "eval_period": 5,
        "ema": 0.9,
    }
    make_runner(folder / "broken", **options).train(10)
    unbroken = make_runner(folder / "unbroken", **options)
    seen["unbroken"] = unbroken.train(), weights(unbroken.model)
    resumed = make_runner(folder / "broken", resume=True, **options)
    seen["resumed"] = resumed.train(), weights(resumed.model)

    batch = [{"x": torch.full((3,), math.nan if rank == 1 else 1.0), "y": torch.zeros(())}]
    seen["nan"] = failure(make_runner(model=Linear(), train_dataloader=[batch]))
    seen["uneven"] = failure(make_runner(train_dataloader=[batch] * (rank + 1)))
    seen["passed through"] = DistributedModel(Echo()).test_step({"value": 1})
    optimizer = {"type": "SGD", "lr": 1, "weight_decay": 1, "batch_size_per_gpu": 48}
    cfg = {"optimizer": optimizer, "constructor": "YOLOv5OptimizerConstructor"}
    seen["decay"] = build_optim_wrapper(DistributedModel(Echo()), cfg).param_groups[0]["weight_decay"]
    return seen


@pytest.fixture(scope="module", params=[2, 3])
def ranks(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    return on_ranks(request.param, observe, folder), folder


def test_ranks_train_and_score_as_one_process_with_their_joint_batch(ranks):
    alone = in_order(6)
    results = alone.train()
    for seen in ranks[0]:
        assert seen["in order"] == ranks[0][0]["in order"]
        assert seen["in order"][0]["fit"] == pytest.approx(results["fit"], rel=1e-4)
        for name, values in seen["in order"][1].items():
            torch.testing.assert_close(torch.tensor(values), alone.model.state_dict()[name])


def test_resuming_is_exact_on_every_rank(ranks):
    for seen in ranks[0]:
        assert seen["resumed"] == seen["unbroken"]


def test_the_saved_model_is_the_one_that_was_scored(ranks):
    everyone, folder = ranks
    alone = make_runner(init_checkpoint=folder / "broken/model_final.pth").test()
    assert alone["fit"] == pytest.approx(everyone[0]["resumed"][0]["fit"], rel=1e-5)


def test_one_ranks_trouble_stops_all(ranks):
    for seen in ranks[0]:
        assert "At iteration 0, loss_square is nan and loss_abs is nan." in seen["nan"]
        assert "would wait for each other" in seen["uneven"]


def test_wrapped_models(ranks):
    for seen in ranks[0]:
        assert seen["passed through"] == (1, "predict")
        assert seen["decay"] == 48 * len(ranks[0]) / 64


def owners_at_the_end():
    """The wrapper's attributes that hold the process group, in the order in which they are freed."""
    model = DistributedModel(Echo())
    assert not hasattr(copy.deepcopy(model), "_last_owner")
    return [name for name, value in vars(model).items() if value is model.process_group or name == "reducer"]


def test_the_process_group_outlives_the_reducer():
    """The reducer would free it while holding the GIL, which now and then hangs a finished run."""
    for owners in on_ranks(2, owners_at_the_end):
        assert "reducer" in owners[:-1]


def test_data_parallel_accumulates():
    class Wrapped(nn.DataParallel):
        def __init__(self):
            super().__init__(Linear())

        def forward(self, batch):
            return self.module(batch)

    runners = [make_runner(model={"type": kind}, accumulate=2) for kind in (Wrapped, Linear)]
    assert runners[0].train() == runners[1].train()
