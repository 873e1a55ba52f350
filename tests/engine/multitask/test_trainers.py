import copy
from collections import Counter

import pytest
import torch
from torch import nn
from torchmetrics import MeanAbsoluteError

from tests.engine.support import ErrorEvaluator, NoisyData, Regressor, weights
from tests.processes import on_ranks
from toolkit.config import LazyCall as L
from toolkit.data import Loader
from toolkit.engine import (
    AnnealingTaskSampler,
    MultiTask,
    MultiTaskBaseTrainer,
    MultiTaskInterleavingTrainer,
    NonFiniteLossError,
    ProportionalTaskSampler,
    Runner,
    UniformTaskSampler,
    get_task_sampler,
)
from toolkit.evaluation import DatasetTask, Task, TaskConfig
from toolkit.modeling import MultiTaskBaseModel, add_loss
from toolkit.utils import comm

WEIGHTS = {"a": 1, "b": 2, "c": 3}
SGD = {"type": "SGD", "lr": 0.05, "momentum": 0.9}


class Penalised(nn.Linear):
    def forward(self, x):
        add_loss(0.1 * self.weight.square().sum())
        return super().forward(x)


class TwoHeads(MultiTaskBaseModel):
    def __init__(self):
        super().__init__()
        self.shared = Penalised(3, 4)

    def _instantiate_sub_tasks(self):
        return {name: nn.Sequential(self.shared, nn.Linear(4, 1)) for name in "ab"}


class Regression(Task):
    def build_inputs(self, params, input_context=None):
        x = torch.randn(3, 4, 3, generator=torch.Generator().manual_seed(params))
        x = x[:, input_context.rank :: input_context.world_size]
        return [(batch, params * batch.sum(1, keepdim=True)) for batch in x]

    def build_losses(self, labels, model_outputs, aux_losses=None):
        return (labels - model_outputs).abs().mean() + super().build_losses(labels, model_outputs, aux_losses)

    def build_metrics(self, training=True):
        return {"error": MeanAbsoluteError()}


def make_trainer(sampler=None, **options):
    tasks = [Regression(TaskConfig(1, 1), name="a"), Regression(TaskConfig(2), name="b")]
    multi_task, options = MultiTask(tasks, {"b": 3}), {"seed": 0, "device": "cpu", **options}
    if sampler is None:
        return MultiTaskBaseTrainer(multi_task, L(TwoHeads)(), SGD, options)
    return MultiTaskInterleavingTrainer(multi_task, L(TwoHeads)(), SGD, sampler, options)


@pytest.mark.parametrize("sampler", [None, {"type": "proportional"}])
def test_training_equals_a_plain_loop(sampler):
    trainer = make_trainer(sampler)
    plain = copy.deepcopy(trainer.model)
    optimizer = torch.optim.SGD(plain.parameters(), 0.05, 0.9)
    context, losses = type("Context", (), {"rank": 0, "world_size": 1}), {"a": [], "b": []}
    for step in range(12):
        total = 0
        for name in [trainer.task_sampler.task_at(step)] if sampler else "ab":
            x, y = Regression().build_inputs(" ab".index(name), context)[len(losses[name]) % 3]
            loss = (y - plain.sub_tasks[name](x)).abs().mean() + 0.1 * plain.shared.weight.square().sum()
            losses[name].append(loss.item())
            total = total + loss * (3 if name == "b" and not sampler else 1)
        total.backward()
        optimizer.step()
        optimizer.zero_grad()
    report = trainer.train(12)
    torch.testing.assert_close(trainer.model.state_dict(), plain.state_dict())
    means = {name: sum(values) / len(values) for name, values in losses.items()}
    for name in "ab":
        assert report[name].keys() == {"training_loss", "error"}
        assert report[name]["training_loss"] == pytest.approx(means[name])
        assert trainer.task_step_counter(name) == len(losses[name])
    total = None if sampler else {"training_loss": pytest.approx(means["a"] + 3 * means["b"])}
    assert (report.get("total_loss"), report["learning_rate"], trainer.global_step) == (total, 0.05, 12)
    assert trainer.train(12)["b"]["training_loss"] < means["b"]
    assert trainer.val().keys() == {"a"}


def resumed_and_unbroken(folder):
    outcomes = []
    for sampler in (None, {"type": "annealing", "steps_per_epoch": 4, "total_steps": 12}):
        options = {"work_dir": folder / str(sampler is None), "max_iter": 12, "checkpointer": {"period": 5}}
        make_trainer(sampler, **options).train(7)
        for trainer in make_trainer(sampler, resume=True, **options), make_trainer(sampler, max_iter=12):
            report = trainer.train()
            counts = [trainer.task_step_counter(name) for name in "ab"]
            outcomes.append((weights(trainer.model), counts, trainer.results))
        outcomes.append(report["b"])
    return outcomes, comm.get_rank()


def test_resuming_and_two_ranks(tmp_path):
    alone, _ = resumed_and_unbroken(tmp_path / "1")
    (first, _), (second, _) = on_ranks(2, resumed_and_unbroken, tmp_path / "2")
    assert first == second
    for start in (0, 3):
        assert alone[start] == alone[start + 1]
        assert first[start] == first[start + 1]
        for name, values in first[start][0].items():
            torch.testing.assert_close(torch.tensor(values), torch.tensor(alone[start][0][name]))
        assert first[start + 2] == pytest.approx(alone[start + 2], rel=1e-5)


def test_dataset_tasks_from_a_config(tmp_path):
    def task(name, size):
        train = L(Loader)(dataset=L(NoisyData)(), batch_size=4)
        test = L(Loader)(dataset=L(NoisyData)(size=size, noise=0), training=False)
        return L(DatasetTask)(name=name, train_loader=train, test_loader=test, evaluator=L(ErrorEvaluator)())

    cfg = {
        "model": L(MultiTaskBaseModel)(sub_tasks={name: L(Regressor)() for name in "ab"}),
        "trainer": L(MultiTaskInterleavingTrainer)(
            multi_task=L(MultiTask)(tasks=[task("a", 3), task("b", 5)]), task_sampler=L(UniformTaskSampler)()
        ),
        "optimizer": SGD,
        "train": {"max_iter": 8, "seed": 0, "output_dir": str(tmp_path), "best_metric": "b/fit/error"},
    }
    first, second = (Runner.from_cfg(cfg, device="cpu") for _ in range(2))
    first.train()
    assert [first.results[name]["fit"]["count"] for name in "ab"] == [3, 5]
    assert {"a/loss_abs", "b/loss", "b/fit/error"} <= first.storage.latest().keys()
    second.load_checkpoint(tmp_path / "model_best.pth")
    assert second.test() == first.results

    cfg["trainer"].multi_task.tasks[0].train_loader.dataset = L(open)(file=str(tmp_path / "elsewhere"))
    without_training_data = Runner.from_cfg(cfg, device="cpu", resume=True)
    assert without_training_data.test() == first.results
    with pytest.raises(FileNotFoundError):
        without_training_data.train()


def test_a_non_finite_loss_names_its_task():
    trainer = make_trainer()
    nn.init.constant_(trainer.model.sub_tasks["b"][1].bias, torch.inf)
    with pytest.raises(NonFiniteLossError, match=r"At iteration 0, b/loss is inf\."):
        trainer.train(1)


def test_bad_arguments():
    tasks = [Regression(name="a"), Regression(name="b")]
    for tasks_given in ([tasks[0]] * 2, "a", []):
        with pytest.raises(ValueError):
            MultiTask(tasks_given)
    with pytest.raises(KeyError, match="no task named 'c'"):
        MultiTask(tasks, {"c": 1})
    with pytest.raises(ValueError, match="pair or a dict"):
        loaders = {name: [torch.ones(2, 3)] for name in "ab"}
        MultiTaskBaseTrainer(MultiTask(tasks), TwoHeads(), SGD, train_datasets=loaders).train(1)
    with pytest.raises(ValueError, match="sampler has weights for"):
        make_trainer(UniformTaskSampler(WEIGHTS))
    with pytest.raises(RuntimeError, match="uniform"):
        get_task_sampler({"type": "round robin"}, WEIGHTS)
    with pytest.raises(ValueError, match="negative"):
        ProportionalTaskSampler({"a": -1})


@pytest.mark.parametrize(
    ("sampler", "step", "expected"),
    [
        (UniformTaskSampler(WEIGHTS), 5, (1 / 3, 2 / 3, 1)),
        (ProportionalTaskSampler(WEIGHTS, alpha=2), 5, (1 / 14, 5 / 14, 1)),
        (ProportionalTaskSampler({"a": 0, "b": 1e6, "c": 1e6}, alpha=99), 0, (0, 0.5, 1)),
        (AnnealingTaskSampler(WEIGHTS, 6, 18), 5, (0.120561, 0.438724, 1)),
        (AnnealingTaskSampler(WEIGHTS, 6, 18), 6, (1 / 6, 1 / 2, 1)),
        (AnnealingTaskSampler(WEIGHTS, 6, 18), torch.tensor(17), (0.224775, 0.565470, 1)),
        (AnnealingTaskSampler(WEIGHTS, 6, 6), 0, (1 / 6, 1 / 2, 1)),
    ],
)
def test_distributions(sampler, step, expected):
    sums = sampler.task_cumulative_distribution(step)
    assert sums == pytest.approx(expected, abs=1e-6)
    assert sums[-1] == 1


def test_tasks_are_drawn_by_name_in_proportion():
    sampler = ProportionalTaskSampler({"c": 3, "never": 0, "a": 1})
    counts = Counter(sampler.task_at(step) for step in range(4000))
    assert counts == pytest.approx({"c": 3000, "a": 1000}, abs=90)
