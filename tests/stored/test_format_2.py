"""Format 2 of checkpoints adds class names, the optimiser's settings and the count that `patience` reads."""

import shutil
from pathlib import Path

import pytest

from tests.engine.support import make_runner
from tests.stored.test_format_1 import Steps

CHECKPOINT = Path(__file__).with_name("checkpoint_format_2.pth")


def test_a_checkpoint_names_its_classes():
    (runner := make_runner()).load_checkpoint(CHECKPOINT, strict=True)
    assert runner.classes == {"thing_classes": ["cat", "dog"]}


def test_a_checkpoint_is_resumed_with_its_patience_and_a_new_rate(tmp_path):
    shutil.copy(CHECKPOINT, tmp_path / "model_0000002.pth")
    (tmp_path / "last_checkpoint").write_text("model_0000002.pth")
    options = {"max_iter": 8, "eval_period": 1, "best_metric": "fit/count", "patience": 4}
    options |= {"param_scheduler": {"type": "StepLR", "step_size": 2}, "hooks": [steps := Steps()]}
    make_runner(tmp_path, resume=True, optim_wrapper={"type": "SGD", "lr": 0.01}, **options).train()
    assert steps.rates == pytest.approx([1e-3, 1e-4])
