import itertools
from unittest.mock import Mock

import pytest
import torch
import torchmetrics
from torch import nn

from tests.processes import on_ranks
from toolkit import data, evaluation
from toolkit.data import detection_utils
from toolkit.data.datasets.shapes import register_shapes
from toolkit.evaluation import DatasetTask, MultiTaskEvaluator, Task, TaskConfig, format_results
from toolkit.modeling import MultiTaskBaseModel, add_loss
from toolkit.structures import Instances
from toolkit.utils import comm


class Reporting(nn.Module):
    """Reports a loss of 0 for features that have a "y", and of 1 for others."""

    def __init__(self):
        super().__init__()
        self.dense = nn.Linear(2, 1)

    def forward(self, features):
        assert not self.training and not torch.is_grad_enabled()
        add_loss(torch.full((1,), float("y" not in features)))
        return self.dense(features["x"])


class MeanSurplus:
    """A metric of one's own, which would notice swapped arguments."""

    name = "surplus"

    def reset(self):
        self.values = []

    def update(self, labels, outputs):
        self.values += (outputs - labels).flatten().tolist()

    def compute(self):
        return sum(self.values) / len(self.values)


class Endless(Task):
    def build_inputs(self, params):
        features = dict.fromkeys("xy" if self.name == "bar" else "x", torch.zeros(2, 2))
        return itertools.repeat([features, torch.zeros(2, 1)])

    def build_metrics(self, training=True):
        return [MeanSurplus()]

    def validation_step(self, inputs, model, metrics=None):
        return {**super().validation_step(inputs, model, metrics), "counter": torch.ones(1)}

    def aggregate_logs(self, state, step_outputs):
        return [*(state or []), torch.stack(step_outputs["counter"])]

    def reduce_aggregated_logs(self, aggregated_logs, global_step=None):
        return {"counter": torch.cat(aggregated_logs).sum().item(), "step": int(global_step)}


OUTPUTS, LABELS = torch.rand(2, 9, generator=torch.Generator().manual_seed(0)).split(1)
BATCHES = list(zip(OUTPUTS[0].split(2), LABELS[0].split(2), strict=True))
SHARES = {1: [slice(5)], 2: [slice(1), slice(1, 5)], 3: [slice(0), slice(4), slice(4, 5)]}


def metrics_of_every_kind():
    return {
        "additive": torchmetrics.MeanAbsolutePercentageError(),
        "reshaping": torchmetrics.R2Score(),
        "listing": torchmetrics.SpearmanCorrCoef(),
        "without a reduction": torchmetrics.PearsonCorrCoef(),
        "collection": torchmetrics.MetricCollection({"mse": torchmetrics.MeanSquaredError()}),
    }


class Uneven(Task):
    def build_inputs(self, params, input_context=None):
        yield from BATCHES[SHARES[input_context.world_size][input_context.rank]]

    def build_metrics(self, training=True):
        return {**metrics_of_every_kind(), "own": MeanSurplus()}

    def build_losses(self, labels, model_outputs, aux_losses=None):
        return (labels - model_outputs).abs()

    def aggregate_logs(self, state, step_logs):
        return [*(state or []), len(step_logs["loss"])]

    def reduce_aggregated_logs(self, aggregated_logs, global_step=None):
        return {"ranks per step": aggregated_logs}


class Oracle(nn.Module):
    """Predicts the ground truth."""

    def __init__(self, name):
        super().__init__()
        self.records = {record["image_id"]: record for record in data.DatasetCatalog.get(name)}

    def forward(self, batch):
        return [self.predict(self.records[sample["image_id"]]) for sample in batch]

    def predict(self, record):
        size = record["height"], record["width"]
        truth = detection_utils.annotations_to_instances(record["annotations"], size)
        found = Instances(size, pred_boxes=truth.gt_boxes, pred_classes=truth.gt_classes)
        found.scores, found.pred_keypoints = torch.ones(len(found)), truth.gt_keypoints.tensor
        labels = torch.tensor(detection_utils.read_image(record["sem_seg_file_name"], "L")[..., 0].copy())
        return {"instances": found, "sem_seg": labels == torch.arange(8)[:, None, None]}


def three_datasets(root):
    evaluators = {
        "boxes": lambda name: evaluation.COCOEvaluator(name, ["bbox"]),
        "poses": lambda name: [evaluation.COCOEvaluator(name, ["keypoints"])],
        "stuff": evaluation.SemSegEvaluator,
    }
    tasks, models = [], {}
    for size, (name, evaluator) in enumerate(evaluators.items(), 2):
        for turn in range(comm.get_world_size()):
            if turn == comm.get_rank():
                register_shapes(name, root, num_images=size, seed=size)
            comm.synchronize()
        records = data.DatasetCatalog.get(name)
        loader = data.build_detection_test_loader(records, mapper=dict)
        tasks.append(DatasetTask(name, loader, evaluator(name)))
        models[name] = Oracle(name)
    return MultiTaskEvaluator(tasks, MultiTaskBaseModel(models)).evaluate()


def observe(root):
    torch.manual_seed(0)
    model = Reporting()
    endless = MultiTaskEvaluator([Endless(TaskConfig(), name=name) for name in ("bar", "foo")], model)
    uneven = MultiTaskEvaluator([Uneven(name="uneven")], nn.Identity())
    return {
        "one step": endless.evaluate(torch.tensor(1, dtype=torch.int32)),
        "five steps": endless.evaluate(5),
        "bias": model.dense.bias.item(),
        "uneven": [uneven.evaluate(steps)["uneven"] for steps in (-1, 100)],
        "datasets": three_datasets(root),
    }


@pytest.fixture(scope="module", params=[1, 2, 3])
def ranks(request, tmp_path_factory):
    return on_ranks(request.param, observe, tmp_path_factory.mktemp("shapes"))


def test_endless_tasks_with_auxiliary_losses(ranks):
    for seen in ranks:
        for key, steps in (("one step", 1), ("five steps", 5)):
            common = {"surplus": pytest.approx(seen["bias"]), "counter": steps * len(ranks), "step": 0}
            assert seen[key] == {
                "bar": {"validation_loss": 0, **common},
                "foo": {"validation_loss": 1, **common},
            }


@pytest.mark.filterwarnings("ignore:Metric `SpearmanCorrcoef`")
def test_ranks_that_run_out_at_different_steps(ranks):
    expected = {name: metric(OUTPUTS[0], LABELS[0]) for name, metric in metrics_of_every_kind().items()}
    mse = expected.pop("collection")["mse"].item()
    expected |= {"own": (OUTPUTS - LABELS).mean(), "validation_loss": (OUTPUTS - LABELS).abs().mean()}
    for results in itertools.chain.from_iterable(seen["uneven"] for seen in ranks):
        assert results == {
            **{name: pytest.approx(value.item(), abs=1e-5) for name, value in expected.items()},
            "collection": {"mse": pytest.approx(mse)},
            "ranks per step": [1] * 5 if len(ranks) == 1 else [2, 1, 1, 1],
        }


def test_three_kinds_of_dataset_in_one_table(ranks):
    for seen in ranks:
        results = seen["datasets"]
        scores = (
            results["boxes"]["bbox"]["AP"],
            results["poses"]["keypoints"]["AP"],
            results["stuff"]["sem_seg"]["mIoU"],
        )
        assert scores == pytest.approx((100, 100, 100))
        header, _, *rows = [line.split("|")[1:-1] for line in format_results(results).splitlines()]
        assert [row[0].strip() for row in rows] == ["boxes/bbox", "poses/keypoints", "stuff/sem_seg"]
        column = [cell.strip() for cell in header].index("mIoU")
        assert [row[column].strip() for row in rows] == ["", "", "100.000"]


def test_steps_by_task_the_global_step_and_the_exporter():
    step, exporter, model = torch.tensor(0), Mock(), Reporting()
    model.checkpoint_items = {"head": model.dense}
    tasks = [Endless(name=name) for name in "abc"]
    evaluator = MultiTaskEvaluator(tasks, model, step, {"a": 2, "b": 0}, exporter)
    step += 7
    results = evaluator.evaluate(3)
    assert [(each["counter"], each["step"]) for each in results.values()] == [(2, 7), (3, 7), (3, 7)]
    checkpoint = {"model": model, "global_step": step, "head": model.dense}
    exporter.maybe_export_checkpoint.assert_called_once_with(checkpoint, results, 7)
    assert model.training
    assert (evaluator.tasks, evaluator.validation_losses["a"].compute()) == (tasks, 1)


def test_defaults_of_a_task():
    class Plain(Task):
        def build_inputs(self, params):
            return params

    tasks = [
        Plain(TaskConfig(validation_data=batches), name=str(len(batches)))
        for batches in ([], [torch.ones(3)])
    ]
    assert MultiTaskEvaluator(tasks, nn.Identity()).evaluate(4) == {
        name: {"validation_loss": 0} for name in "01"
    }


def test_bad_arguments():
    with pytest.raises(ValueError, match="Two tasks are named 'a'"):
        MultiTaskEvaluator([Endless(name="a"), Endless(name="a")], Reporting())
    with pytest.raises(KeyError, match="no sub-model named 'a'"):
        MultiTaskEvaluator([Endless(name="a")], MultiTaskBaseModel({"b": Reporting()}))
    with pytest.raises(ValueError, match="Rename its task"):
        MultiTaskBaseModel({"type": Reporting()})
    with pytest.raises(KeyError, match="no task named 'b'"):
        MultiTaskEvaluator([Endless(name="a")], Reporting(), eval_steps={"b": 1})
    with pytest.raises(ValueError, match="both a test_loader and an evaluator"):
        DatasetTask("a", [])
