import logging
from types import SimpleNamespace

import pytest
import torch

from toolkit.data import build_detection_train_loader
from toolkit.evaluation import (
    DatasetEvaluator,
    DatasetEvaluators,
    inference_context,
    inference_on_dataset,
    print_csv_format,
    verify_results,
)
from toolkit.evaluation.testing import flatten_results_dict
from toolkit.utils.errors import InputError


class Total(DatasetEvaluator):
    def __init__(self, name):
        self.name, self.total = name, 1000

    def reset(self):
        self.total = 0

    def process(self, inputs, outputs):
        self.total += sum(outputs)

    def evaluate(self):
        return {self.name: self.total}


class Doubler(torch.nn.Module):
    def forward(self, batch):
        assert not self.training and not torch.is_grad_enabled()
        return [2 * x for x in batch]


def test_every_evaluator_sees_every_batch_of_a_loader_without_length():
    model, events = Doubler(), []
    callbacks = {e: lambda e=e: events.append(e) for e in ("on_start", "after_inference", "on_end")}
    results = inference_on_dataset(model, iter([[1, 2], [3]]), [Total("a"), Total("b")], callbacks)
    assert results == {"a": 12, "b": 12}
    assert events == ["on_start", "after_inference", "after_inference", "on_end"]
    assert model.training


def test_no_evaluator_and_a_plain_function():
    assert inference_on_dataset(len, [[1]], None) == {}
    assert inference_on_dataset(len, [], DatasetEvaluator()) == {}


def test_a_training_loader_is_refused():
    loader = build_detection_train_loader([{"width": 1, "height": 1}], mapper=None, total_batch_size=1)
    with pytest.raises(InputError, match="never ends"):
        inference_on_dataset(lambda batch: pytest.fail("The model ran."), loader, None)


def test_a_repeated_task_name_is_an_error():
    with pytest.raises(InputError, match="Total reports"):
        DatasetEvaluators([Total("a"), Total("a")]).evaluate()


def test_frozen_modules_stay_frozen_after_a_failure():
    model = torch.nn.Sequential(torch.nn.BatchNorm1d(1).eval(), torch.nn.Dropout())
    with pytest.raises(ZeroDivisionError), inference_context(model):
        assert not model[1].training
        raise ZeroDivisionError
    assert [m.training for m in model.modules()] == [True, False, True]


def test_flatten_and_print(caplog):
    results = {"bbox": {"AP": 1.0, "AP50": 2.5, "AP-cat": 3.0}, "loss": 4}
    assert flatten_results_dict({"val": results})["val/bbox/AP-cat"] == 3
    with caplog.at_level(logging.INFO):
        print_csv_format(results)
    lines = ["Task: bbox", "AP,AP50", "1.0000,2.5000", "loss=4"]
    assert caplog.messages == [f"copypaste: {line}" for line in lines]


@pytest.mark.parametrize("metrics", [{"AP": 41.0}, {"AP": float("nan")}, {}])
def test_verify_results(metrics):
    cfg = SimpleNamespace(TEST=SimpleNamespace(EXPECTED_RESULTS=[("bbox", "AP", 40, 0.5)]))
    assert verify_results(cfg, {"bbox": {"AP": 40.4}})
    with pytest.raises(SystemExit, match="bbox/AP is"):
        verify_results(cfg, {"bbox": metrics})


def test_csv_of_several_datasets(caplog):
    with caplog.at_level("INFO", "toolkit"):
        print_csv_format({"val": {"bbox": {"AP": 1, 50: 2}}})
    assert caplog.messages == [f"copypaste: {line}" for line in ("Task: val/bbox", "AP,50", "1.0000,2.0000")]
