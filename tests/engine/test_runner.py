import copy
import json
import math

import pytest
import torch
from torch import nn

from tests.engine.support import ErrorEvaluator, NoisyData, Regressor, make_runner, weights
from toolkit.config import LazyCall as L
from toolkit.data import pseudo_collate
from toolkit.engine import Hook, ModelEMA, NonFiniteLossError, Runner, build_train_loader
from toolkit.modeling import BaseModel, add_loss
from toolkit.solver import get_default_optimizer_params
from toolkit.utils.errors import InputError, UnknownNameError
from toolkit.utils.events import get_event_storage

STRAY = torch.optim.SGD(nn.Linear(1, 1).parameters())


def fixed_batches(count=6):
    data = NoisyData(4 * count, noise=0)
    return [[data[4 * i + j] for j in range(4)] for i in range(count)]


class Recorder(Hook):
    def __init__(self, log, name="", priority=50):
        self.log, self.name, self.priority = log, name, priority

    def before_train(self, runner):
        self.log.append(f"{self.name}start")

    def before_train_epoch(self, runner):
        self.log.append(f"({runner.epoch}")

    def after_train_iter(self, runner, batch_idx, data_batch=None, outputs=None):
        self.log.append(f"{runner.iter}:{batch_idx}")

    def after_train_epoch(self, runner):
        self.log.append(f"{runner.epoch})")

    def after_val(self, runner, metrics):
        self.log.append("val")

    def after_train(self, runner):
        self.log.append("end")


@pytest.mark.parametrize(("accumulate", "clip"), [(1, None), (4, None), (1, 0.3), (4, 0.3)])
def test_training_equals_a_plain_loop(accumulate, clip):
    batches, model = fixed_batches(), Regressor(dropout=0)
    plain = copy.deepcopy(model)
    optimizer = torch.optim.SGD(plain.parameters(), 0.02, 0.9)
    for start in range(0, 6, accumulate):
        window = batches[start : start + accumulate]
        for batch in window:
            losses = plain(batch)
            ((losses["loss_square"] + losses["loss_abs"].mean()) / len(window)).backward()
        if clip:
            nn.utils.clip_grad_norm_(plain.parameters(), clip)
        optimizer.step()
        optimizer.zero_grad()
    options = {"param_scheduler": None, "max_epochs": 1, "accumulate": accumulate, "clip_grad": clip}
    make_runner(model=model, train_dataloader=batches, **options).train()
    assert weights(model) == weights(plain)


def test_hooks_run_by_priority_and_periods_count_epochs():
    log, starts = [], []
    hooks = [Recorder(log), Recorder(starts, "late ", 80), Recorder(starts, "early ", 1)]
    make_runner(train_dataloader=fixed_batches(2), max_epochs=3, eval_period=2, hooks=hooks).train()
    assert " ".join(log) == "start (0 0:0 1:1 0) (1 2:0 3:1 1) val (2 4:0 5:1 2) val end"
    assert starts[:2] == ["early start", "late start"]


def test_a_hook_method_that_would_never_run_is_refused():
    class Misspelt(Hook):
        def after_step(self):
            pass

    with pytest.raises(InputError, match="after_step would never be called"):
        make_runner(hooks=[Misspelt()])


def test_an_endless_loader_trains_by_epochs_of_a_given_length():
    loader = {"dataset": NoisyData(), "sampler": {"type": "TrainingSampler"}, "batch_size": 4}
    with pytest.raises(InputError, match="iters_per_epoch"):
        make_runner(train_dataloader=loader, max_epochs=2).train()
    runner = make_runner(train_dataloader=loader, max_epochs=2, iters_per_epoch=3)
    runner.train()
    assert (runner.iter, runner.epoch) == (6, 2)


def test_each_epoch_is_a_new_shuffle_of_everything():
    seen = []

    class Indices(Hook):
        def before_train_iter(self, runner, batch_idx, data_batch=None):
            seen.extend(sample["index"] for sample in data_batch)

    make_runner(max_epochs=2, hooks=[Indices()]).train()
    assert sorted(seen[:20]) == sorted(seen[20:]) == list(range(20))
    assert seen[:20] != seen[20:]


def test_validation_and_its_loss_leave_training_alone():
    plain = make_runner()
    plain.train()
    validated = make_runner(eval_period=2, val_loss_dataloader=fixed_batches(3))
    results = validated.train()
    assert weights(validated.model) == weights(plain.model)
    model = validated.model.eval()
    errors = torch.stack([y - s["y"] for b in fixed_batches(3) for s, y in zip(b, model(b), strict=True)])
    expected = {"loss_square": errors.square().mean().item(), "loss_abs": errors.abs().mean().item()}
    assert results["val"] == pytest.approx({**expected, "total_loss": sum(expected.values())})
    assert results["fit"]["count"] == 7


def test_validation_losses_drop_no_paths():
    from torchvision.ops import StochasticDepth

    class Skip(nn.Module):
        drop_prob = 0.5

        def forward(self, x):
            return nn.functional.dropout(x, self.drop_prob, self.training)

    class Depth(StochasticDepth):
        pass

    runner = make_runner(val_loss_dataloader=fixed_batches(3))
    expected = runner.val()["val"]
    runner.model.net.extend([Skip(), Depth(0.5, "row")])
    assert runner.val()["val"] == expected


def test_the_test_evaluator_is_not_used_on_other_validation_data():
    assert make_runner(val_dataloader=fixed_batches(1)).val() == {}
    assert (
        make_runner(val_dataloader=fixed_batches(1), val_evaluator=ErrorEvaluator()).val()["fit"]["count"]
        == 4
    )


def test_files_of_a_run(tmp_path):
    class Scores(ErrorEvaluator):
        values = iter([1.0, math.nan, 5.0, 2.0])

        def evaluate(self):
            return {"fit": {"score": next(self.values)}}

    options = {"checkpointer": {"period": 5, "max_to_keep": 2}, "eval_period": 5, "log_period": 4}
    make_runner(tmp_path, test_evaluator=Scores(), best_metric="fit/score", **options).train()
    names = {"last_checkpoint", "metrics.json", "model_0000009.pth", "model_0000014.pth", "model_best.pth"}
    assert {path.name for path in tmp_path.iterdir()} == {*names, "model_final.pth"}
    assert weights(tmp_path / "model_best.pth") == weights(tmp_path / "model_0000014.pth")
    assert (tmp_path / "last_checkpoint").read_text() == "model_final.pth"
    lines = [json.loads(line) for line in (tmp_path / "metrics.json").read_text().splitlines()]
    assert [line["iteration"] for line in lines if "total_loss" in line] == [3, 4, 7, 9, 11, 14, 15, 16]
    assert [line["iteration"] for line in lines if "fit/score" in line] == [4, 9, 14, 16]
    assert lines[-2]["lr"] == pytest.approx(0.02 * (0.1 + 0.45 * (1 + math.cos(math.pi * 16 / 17))))


def test_a_new_run_keeps_the_files_of_an_earlier_one(tmp_path):
    make_runner(tmp_path, checkpointer={"period": 10}).train()
    first = weights(tmp_path / "model_final.pth")
    (tmp_path / "notes.txt").write_text("mine")
    make_runner(tmp_path, seed=4, max_iter=2).train()
    assert (
        weights(tmp_path / "earlier_run_1/model_final.pth") == first != weights(tmp_path / "model_final.pth")
    )
    assert not (tmp_path / "model_0000009.pth").exists()
    assert (tmp_path / "notes.txt").exists()


def test_tensorboard_gets_what_the_model_logs(tmp_path):
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")

    class Talkative(Regressor):
        def forward(self, batch):
            storage = get_event_storage()
            storage.put_image("input", torch.zeros(3, 4, 4))
            storage.put_histogram("weights", self.net[0].weight, bins=5)
            return super().forward(batch)

    make_runner(tmp_path, model=Talkative(), max_iter=4, log_period=2, tensorboard=True).train()
    events = reader.EventAccumulator(str(tmp_path)).Reload()
    assert [event.step for event in events.Scalars("total_loss")] == [1, 3]
    assert (events.Tags()["images"], events.Tags()["histograms"]) == (["input"], ["weights"])


@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_a_non_finite_loss_stops_before_it_reaches_the_weights(bad):
    class Failing(Regressor):
        def forward(self, batch):
            losses = super().forward(batch)
            return {
                **losses,
                "loss_box": losses["loss_square"] * (bad if get_event_storage().iter == 5 else 1),
            }

    runner = make_runner(model=Failing())
    with pytest.raises(NonFiniteLossError, match=f"At iteration 5, loss_box is {bad}\\."):
        runner.train()
    assert all(parameter.isfinite().all() for parameter in runner.model.parameters())


@pytest.mark.parametrize(("amp", "dtype"), [({"enabled": True}, torch.bfloat16), ("float16", torch.float16)])
def test_mixed_precision(amp, dtype):
    runner, seen = make_runner(amp=amp, max_iter=40, clip_grad=5), set()
    before = runner.test()["fit"]["error"]
    runner.model.net[0].register_forward_hook(lambda layer, _, out: seen.add((layer.training, out.dtype)))
    assert runner.train()["fit"]["error"] < before / 2
    assert seen == {(True, dtype), (False, torch.float32)}
    assert (runner.optim_wrapper.scaler is not None) == (dtype is torch.float16)


def test_the_moving_average_is_what_is_scored_and_saved(tmp_path):
    class Average(Hook):
        def before_train(self, runner):
            self.value = runner.model.net[0].weight.detach().clone()

        def after_train_iter(self, runner, batch_idx, data_batch=None, outputs=None):
            decay = 0.9 * (1 - math.exp(-(runner.iter + 1) / 3))
            self.value = decay * self.value + (1 - decay) * runner.model.net[0].weight.detach()

    plain, average = make_runner(), Average()
    plain.train()
    runner = make_runner(tmp_path, ema={"decay": 0.9, "warmup": 3}, hooks=[average], eval_period=4)
    results = runner.train()
    assert weights(runner.model) == weights(plain.model)
    loaded = make_runner(init_checkpoint=tmp_path / "model_final.pth")
    assert loaded.test() == results != plain.results
    torch.testing.assert_close(loaded.model.net[0].weight, average.value)


def test_loaded_weights_replace_the_average(tmp_path):
    runner = make_runner(tmp_path, ema=0.9, checkpointer={"period": 9})
    final = runner.train()
    runner.load_checkpoint(path := tmp_path / "model_0000008.pth")
    assert runner.test() == make_runner(init_checkpoint=path).test() != final


def test_weights_that_a_gradient_has_ruined_are_not_saved(tmp_path):
    runner = make_runner(tmp_path, checkpointer={"period": 2, "max_to_keep": 1})
    runner.model.net[0].bias.register_hook(lambda grad: grad * (math.nan if runner.iter == 3 else 1))
    with pytest.raises(NonFiniteLossError, match=r"At iteration 3, the gradient left net\.0\.bias"):
        runner.train()
    assert [path.name for path in tmp_path.glob("*.pth")] == ["model_0000001.pth"]


def test_the_average_of_half_precision_weights_still_moves():
    model = nn.Linear(1, 1, bias=False).bfloat16()
    nn.init.ones_(model.weight)
    ema = ModelEMA(model, 0.999, warmup=0)
    nn.init.constant_(model.weight, 2)
    for _ in range(100):
        ema.update()
    with ema.applied():
        assert model.weight.item() == pytest.approx(2 - 0.999**100, abs=0.01)
    assert model.weight.item() == 2


def test_a_base_model_gets_collated_fields_and_reports_auxiliary_losses():
    class Model(BaseModel):
        def __init__(self):
            super().__init__()
            self.scale = nn.Parameter(torch.zeros(()))

        def forward(self, x, y, index, mode):
            add_loss((self.scale - 1).square())
            return {"loss": self.scale * 0} if mode == "loss" else index

    predictions = []

    class Keep(Hook):
        def after_test_iter(self, runner, batch_idx, data_batch=None, outputs=None):
            predictions.extend(outputs)

    runner = make_runner(model=Model(), test_evaluator=None, hooks=[Keep()], max_iter=1, param_scheduler=None)
    runner.train()
    assert runner.model.scale.item() == pytest.approx(0.04)
    assert runner.storage.latest()["auxiliary_loss"] == (1, 0)
    assert runner.test() == {}
    assert predictions == list(range(7))


def test_pytorch_schedulers_step_by_the_unit_of_the_run():
    schedule = {"type": "MultiStepLR", "milestones": [2], "gamma": 0.5}
    for length, rates in [
        ({"max_epochs": 3}, [0.02] * 10 + [0.01] * 5),
        ({"max_iter": 3}, [0.02, 0.02, 0.01]),
    ]:
        runner = make_runner(param_scheduler=schedule, **length)
        runner.train()
        assert [rate for rate, _ in runner.storage.history("lr").values()] == rates


def rates_of(**changes):
    runner = make_runner(**changes)
    runner.train()
    return [rate for rate, _ in runner.storage.history("lr").values()]


def test_one_cycle_runs_its_whole_course_in_a_run_by_epochs():
    cycle = {"type": "OneCycleLR", "max_lr": 0.05}
    by_iteration = rates_of(param_scheduler=cycle | {"total_steps": 20}, max_iter=20)
    assert rates_of(param_scheduler=cycle | {"epochs": 4, "steps_per_epoch": 5}, max_epochs=4) == by_iteration
    assert len(set(rates_of(param_scheduler=cycle | {"total_steps": 4}, max_epochs=4))) == 4


@pytest.mark.filterwarnings("error")
def test_a_scheduler_counts_iterations_while_gradients_accumulate():
    halving = {"type": "ExponentialLR", "gamma": 0.5}
    assert rates_of(param_scheduler=halving, accumulate=2, max_iter=3) == [0.02, 0.01, 0.005]


def test_a_plateau_of_the_best_metric_lowers_the_rate():
    plateau = {"type": "ReduceLROnPlateau", "patience": 0, "factor": 0.5}
    rates = rates_of(param_scheduler=plateau, best_metric="fit/count", eval_period=2, max_iter=8)
    assert rates == [0.02] * 4 + [0.01] * 2 + [0.005] * 2


def test_schedulers_within_a_scheduler_get_the_optimiser():
    schedulers = torch.optim.lr_scheduler
    parts = [L(schedulers.ConstantLR)(factor=0.1), L(schedulers.ExponentialLR)(gamma=0.5)]
    joined = L(schedulers.SequentialLR)(schedulers=parts, milestones=[2])
    assert rates_of(param_scheduler=joined, max_iter=4) == pytest.approx([0.002, 0.002, 0.02, 0.01])


def test_a_lazy_config_with_detectron2s_keys():
    from omegaconf import DictConfig

    from toolkit.data import Loader

    contents = {
        "model": L(Regressor)(),
        "dataloader": {
            "train": L(Loader)(dataset=L(NoisyData)(), batch_size=4),
            "test": L(Loader)(dataset=L(NoisyData)(size="${...train.batch_size}"), training=False),
            "evaluator": L(ErrorEvaluator)(),
        },
        "optimizer": L(torch.optim.AdamW)(
            params=L(get_default_optimizer_params)(base_lr="${..lr}", weight_decay_norm=0.0), lr=0.01
        ),
        "train": {"max_iter": 3, "seed": 1, "device": "cpu"},
    }
    cfg = DictConfig(contents, flags={"allow_objects": True})
    before = copy.deepcopy(cfg)
    runner = Runner.from_cfg(cfg)
    assert runner.train()["fit"]["count"] == 4
    assert [(g["lr"], g["weight_decay"]) for g in runner.optim_wrapper.param_groups] == [
        (0.01, 0.01),
        (0.01, 0),
    ]
    assert cfg == before
    assert build_train_loader(cfg).seed == runner.train_dataloader.seed


def test_only_what_a_loop_needs_is_built():
    cfg = {
        "model": Regressor(),
        "test_dataloader": fixed_batches(1),
        "train_dataloader": {"dataset": {"type": "?"}},
    }
    assert Runner.from_cfg({**cfg, "device": "cpu"}).test() == {}


def test_build_dataloader():
    cfg = {"dataset": {"type": NoisyData, "size": 12}, "batch_size": 3, "num_workers": 0}
    loader = Runner.build_dataloader(cfg)
    assert loader.collate_fn is pseudo_collate
    assert [batch["index"] for batch in loader] == [[0, 1, 2], [3, 4, 5], [6, 7, 8], [9, 10, 11]]
    stacked = {
        "sampler": {"type": "DefaultSampler", "shuffle": True},
        "collate_fn": {"type": "default_collate"},
    }
    order = torch.cat([batch["index"] for batch in Runner.build_dataloader(cfg | stacked, seed=0)]).tolist()
    assert order != sorted(order) == list(range(12))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"max_iter": None}, "needs a length"),
        ({"max_iter": 2.5}, "max_iter must be a whole number"),
        ({"max_iter": 5, "max_epochs": 1}, "Set one of them to None"),
        ({"max_iters": 5}, "nearest names are: max_iter"),
        ({"optim_wrapper": None}, "needs an optimiser"),
        ({"optim_wrapper": {"type": "SDG"}}, "no registered type named 'SDG'"),
        ({"train_dataloader": None}, "dataloader.train"),
        ({"train_dataloader": []}, "has no batches"),
        ({"train_dataloader": iter(fixed_batches(2))}, "has run out"),
        ({"best_metric": "fit/eror"}, "nearest names are: fit/error"),
        ({"best_metric": "a", "test_dataloader": None}, "needs validation"),
        ({"checkpointer": {"periode": 1}}, "period"),
        ({"device": "gpu"}, "not a device"),
        ({"amp": "half"}, "mixed precision"),
        ({"ema": 1.5}, "decay between"),
        ({"clip_grad": -1}, "max_norm"),
        ({"optim_wrapper": STRAY}, "none of the model's parameters"),
        ({"param_scheduler": torch.optim.lr_scheduler.StepLR(STRAY, 1)}, "belongs to another optimiser"),
        ({"param_scheduler": [math.cos, {"type": "StepLR", "step_size": 1}]}, "would undo"),
        ({"param_scheduler": {"type": "ReduceLROnPlateau"}}, "needs eval_period, best_metric"),
        ({"optim_wrapper": {"optimizer": {"type": "SGD"}, "paramwise_cfg": {"mult": 0}}}, "It takes: model"),
        ({"optim_wrapper": {"optimizer": STRAY, "paramwise_cfg": {"weight_decay": 0}}}, "without `params`"),
    ],
)
def test_mistakes_are_named(changes, message):
    with pytest.raises((InputError, UnknownNameError), match=message):
        make_runner(**changes).train()


def test_a_misspelt_ddp_key_is_named():
    make_runner(ddp={"broadcast_buffers": False, "fp16_compression": True, "find_unused_parameters": True})
    with pytest.raises(UnknownNameError, match="nearest names are: find_unused_parameters"):
        make_runner(ddp={"find_unused_params": True})


def test_training_may_log_a_name_that_validation_had_first(tmp_path):
    class Late(Hook):
        def after_train_iter(self, runner, batch_idx, data_batch=None, outputs=None):
            if runner.iter >= 2:
                get_event_storage().put_scalar("fit/count", 0)

    make_runner(tmp_path, hooks=[Late()], max_iter=3, eval_period=2).train()
    lines = [json.loads(line) for line in (tmp_path / "metrics.json").read_text().splitlines()]
    assert [line["fit/count"] for line in lines if "fit/count" in line] == [7, 0]
    assert lines[-1]["val/fit/count"] == 7
