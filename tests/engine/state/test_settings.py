"""A setting is honoured or refused, also when a run is resumed."""

import errno
import io
import shutil
from contextlib import contextmanager

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from tests.engine.support import ErrorEvaluator, NoisyData, make_runner, weights
from tests.processes import on_ranks
from tests.stored.test_format_1 import CHECKPOINT, Steps
from toolkit.checkpoint import DetectionCheckpointer, files
from toolkit.config.nodes import to_node
from toolkit.engine import Hook, MultiTask, MultiTaskInterleavingTrainer, Runner
from toolkit.evaluation import Task, format_results
from toolkit.utils import comm
from toolkit.utils.errors import InputError

STEP = {"type": "StepLR", "step_size": 2}
COSINE = {"type": "CosineAnnealingLR", "T_max": 9}
MULTIPLIER = {"type": "CosineParamScheduler", "start_value": 1, "end_value": 0.1}
SEQUENCE = {"type": "SequentialLR", "schedulers": [{"type": "LinearLR"}, COSINE], "milestones": [2]}
YOLO = {"type": "YOLOv5ParamSchedulerHook", "warmup_epochs": 0, "warmup_mim_iter": 6, "max_epochs": 2}


def rates(folder, schedule, steps=None, resume=False, **optimizer):
    options = {"max_iter": 9, "checkpointer": {"period": 5}, "hooks": [seen := Steps()], "resume": resume}
    optimizer = {"type": "SGD", "lr": 0.01, "momentum": 0.9} | optimizer
    (runner := make_runner(folder, optim_wrapper=optimizer, param_scheduler=schedule, **options)).train(steps)
    return seen.rates, runner.optim_wrapper.param_groups[0]


@pytest.mark.parametrize("schedule", [None, STEP, COSINE, MULTIPLIER, SEQUENCE, YOLO])
def test_a_changed_optimiser_setting_holds_after_resuming(tmp_path, schedule, caplog):
    changed = {"lr": 1e-5, "momentum": 0.5, "weight_decay": 0.25}
    rates(tmp_path, schedule, 5)
    resumed, group = rates(tmp_path, schedule, resume=True, **changed)
    assert resumed == pytest.approx(rates(None, schedule, **changed)[0][5:])
    assert (group["momentum"], group["weight_decay"]) == (0.5, 0.25)
    assert "lr is 1e-05 in place of 0.01" in caplog.text


@pytest.mark.parametrize(
    ("before", "after"),
    [(STEP, STEP | {"step_size": 3}), (STEP, SEQUENCE), (STEP, None), (None, COSINE), (STEP, MULTIPLIER)],
)
def test_a_changed_schedule_holds_after_resuming(tmp_path, before, after):
    rates(tmp_path, before, 5)
    assert rates(tmp_path, after, resume=True)[0] == pytest.approx(rates(None, after)[0][5:])


def test_a_rate_that_a_hook_has_set_is_no_change(tmp_path):
    class Halve(Hook):
        def after_train_iter(self, runner, *_):
            runner.optim_wrapper.param_groups[0]["lr"] /= 2

    options = {"param_scheduler": SEQUENCE, "hooks": [Halve()], "checkpointer": {"period": 5}}
    make_runner(tmp_path, **options).train(5)
    (resumed := make_runner(tmp_path, resume=True, **options)).train()
    (unbroken := make_runner(**options)).train()
    assert weights(resumed.model) == weights(unbroken.model)


def test_a_checkpoint_of_format_1_takes_a_new_rate(tmp_path):
    shutil.copy(CHECKPOINT, tmp_path / "model_0000002.pth")
    (tmp_path / "last_checkpoint").write_text("model_0000002.pth")
    options = {"max_iter": 6, "accumulate": 3, "ema": 0.9, "optim_wrapper": {"type": "SGD", "lr": 1e-5}}
    make_runner(tmp_path, param_scheduler=STEP, hooks=[seen := Steps()], resume=True, **options).train()
    assert seen.rates == pytest.approx([1e-6, 1e-7, 1e-7])


@pytest.mark.parametrize(
    ("cfg", "message"),
    [
        ({"train": {"model_ema": {"enabled": True}}}, r"train.model_ema. Did you mean train.ema\?"),
        ({"train": {"eval_periods": 1}}, r"Did you mean train.eval_period\?"),
        ({"train": {"freeze": 0}}, "Nothing reads train.freeze"),
        ({"train": {"amp": {"enable": False}}}, "amp option"),
        ({"train": {"patience": 2}}, "give best_metric and eval_period"),
        ({"dataloader": {"valid": [1]}}, r"Did you mean dataloader.val\?"),
        ({"optimizer": {"type": "SGD"}, "optim_wrapper": {"optimizer": {"type": "SGD"}}}, "Keep one"),
    ],
)
def test_what_nothing_reads_is_refused(cfg, message):
    with pytest.raises((InputError, KeyError), match=message):
        Runner.from_cfg({"model": nn.Linear(1, 1), **cfg})


def test_keys_that_are_off_or_referred_to_may_stay():
    train = {"model_ema": {"enabled": False}, "steps": 4, "max_iter": "${.steps}"}
    assert Runner.from_cfg(to_node({"model": nn.Linear(1, 1), "train": train})).max_iter == 4


class Scripted(ErrorEvaluator, Hook):
    """The score at each iteration. Like most evaluators, it gives results on rank 0 alone."""

    def before_val(self, runner):
        self.score = [0, 1, 3, 2, 4, 4, float("nan"), 3, 9, 9, 9, 9, 9][runner.iter]

    def evaluate(self):
        return {"score": self.score} if comm.is_main_process() else None


def patient(folder, **changes):
    options = {"max_iter": 12, "eval_period": 1, "best_metric": "score", "patience": 3, "resume": True}
    options |= {"test_evaluator": (scripted := Scripted()), "hooks": [scripted], "ema": 0.9}
    return make_runner(folder, checkpointer={"period": 1}, **options | changes)


def stop_early(folder):
    (unbroken := patient(folder / "unbroken")).train()
    patient(folder / "broken").train(6)
    (resumed := patient(folder / "broken")).train()
    again = patient(folder / "broken")
    assert again.train() == {"score": 3}
    assert weights(unbroken.model) == weights(resumed.model) == weights(again.model)
    return unbroken.iter, resumed.iter, again.iter


def test_a_run_stops_when_its_patience_is_spent(tmp_path):
    assert stop_early(tmp_path) == (7, 7, 7)
    assert (tmp_path / "broken/last_checkpoint").read_text() == "model_final.pth"
    assert torch.load(tmp_path / "broken/model_best.pth")["iteration"] == 3
    (longer := patient(tmp_path / "broken", patience=5)).train()
    assert longer.iter == 12


def test_ranks_stop_together(tmp_path):
    assert on_ranks(2, stop_early, tmp_path) == [(7, 7, 7)] * 2


def test_stopping_waits_for_the_accumulation_window(tmp_path):
    (runner := patient(tmp_path, patience=1, eval_period=3, accumulate=4)).train()
    assert runner.iter == torch.load(tmp_path / "model_final.pth")["iteration"] + 1 == 8


class OwnStep(Task):
    def build_inputs(self, params):
        return [torch.ones(1, 1)]

    def train_step(self, inputs, model, optimizer, metrics=None):
        optimizer.zero_grad()
        (loss := (model(inputs).float() - 0.5).square().sum()).backward()
        optimizer.step()
        return {"loss": loss.detach()}


def test_a_tasks_own_step_learns_in_float16_and_cannot_accumulate():
    def train(**options):
        nn.init.constant_((model := nn.Linear(1, 1, bias=False)).weight, 0.4)
        parts = MultiTask([OwnStep()]), model, {"type": "SGD", "lr": 0.1}, {"type": "uniform"}
        MultiTaskInterleavingTrainer(*parts, options).train(20)
        return model.weight.item()

    assert train(amp="float16", clip_grad=10) == pytest.approx(0.499, abs=1e-3)
    with pytest.raises(InputError, match="update_params"):
        train(accumulate=2)


def test_validation_losses_have_no_functional_dropout_and_sample_alike():
    class Functional(nn.Module):
        def forward(self, batch):
            ones = torch.ones(1, 9, 9)
            attended = F.scaled_dot_product_attention(ones, ones, ones, dropout_p=0.5 * self.training)
            return {"dropped": F.dropout(attended, 0.5, self.training).min(), "sampled": torch.rand(())}

    runner = Runner(Functional(), val_loss_dataloader={"dataset": NoisyData(2)})
    first = runner.val()
    torch.rand(1)
    assert first == runner.val()
    assert first["val"]["dropped"] == pytest.approx(1)


def test_only_the_figures_of_single_classes_are_left_out_of_the_table():
    table = format_results({"task": {"top-1": 1, "AP-person": 2, "IoU-sky": 3, "F1-macro": 4}})
    assert table.splitlines()[0].replace(" ", "") == "|task|top-1|F1-macro|"


def test_a_full_disk_is_named(tmp_path, monkeypatch):
    class Full(io.BytesIO):
        def write(self, data):
            if self.tell() + len(data) > 2000:
                raise OSError(errno.ENOSPC, "No space left on device")
            return super().write(data)

    monkeypatch.setattr(files, "atomic_write", contextmanager(lambda path: (yield Full())))
    with pytest.raises(OSError, match=r"No space left on device.*not saved.*model_final\.pth"):
        make_runner(tmp_path, max_iter=1).train()


def test_matching_heuristics_in_the_path(tmp_path):
    torch.save((layer := nn.Linear(2, 2)).state_dict(), tmp_path / "weights.pth")
    model = nn.ModuleDict({"backbone": nn.Linear(2, 2)})
    DetectionCheckpointer(model).load(f"{tmp_path}/weights.pth?matching_heuristics=True", strict=True)
    assert weights(model["backbone"]) == weights(layer)
