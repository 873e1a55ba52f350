"""What users have stored must open in every later release. Add examples here, and never change one.

A saved config's example is in tests/config/test_lazy.py.
"""

import shutil
from pathlib import Path

import pytest

from tests.engine.support import Regressor, make_runner
from toolkit.checkpoint import DetectionCheckpointer
from toolkit.config import LazyConfig, instantiate
from toolkit.config.moved import MOVED
from toolkit.data import Loader, build
from toolkit.data.samplers import TrainingSampler
from toolkit.engine import Hook
from toolkit.utils.registry import locate

CHECKPOINT = Path(__file__).with_name("checkpoint_format_1.pth")


class Steps(Hook):
    def __init__(self):
        self.indices, self.rates = [], []

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        self.indices.append([sample["index"] for sample in data_batch])
        self.rates.append(runner.optim_wrapper.param_groups[0]["lr"])


def test_a_checkpoints_weights_load():
    model = Regressor()
    assert DetectionCheckpointer(model).load(CHECKPOINT, strict=True)["iteration"] == 2
    assert model.net[3].bias.item() == 0.008268937468528748


def test_a_checkpoint_is_resumed(tmp_path):
    shutil.copy(CHECKPOINT, tmp_path / "model_0000002.pth")
    (tmp_path / "last_checkpoint").write_text("model_0000002.pth")
    options = {"max_iter": 8, "accumulate": 3, "ema": 0.9, "amp": "float16", "best_metric": "fit/error"}
    schedule, steps = {"type": "StepLR", "step_size": 2}, Steps()
    runner = make_runner(tmp_path, param_scheduler=schedule, hooks=[steps], resume=True, seed=None, **options)
    results = runner.train()
    assert steps.indices == [[16, 19, 2, 0], [12, 17, 6, 11], [14, 11, 15, 0], [12, 10, 1, 5], [19, 9, 7, 4]]
    assert steps.rates == pytest.approx([2e-3, 2e-4, 2e-4, 2e-5, 2e-5])
    # Half precision rounds differently from one processor to another.
    assert results["fit"]["error"] == pytest.approx(2.1153, rel=0.05)


def test_a_loaders_state_is_resumed():
    layout = {"world size": 1, "batch size": 2, "dataset length": 11}
    layout |= {"aspect ratio grouping": False, "batches formed before loading": True}
    place = {"epoch": 0, "batches": 4, "mark": {"indices": "[3, 6]"}}
    loader = Loader(list(range(11)), TrainingSampler(11), 2)
    loader.load_state_dict({"version": 1, "seed": 5, **place, "rank": 0, "layout": layout})
    batches = iter(loader)
    assert [next(batches) for _ in range(4)] == [[7, 1], [4, 7], [1, 10], [3, 0]]


CONFIG = """_format_version_: 1
records:
  _target_: toolkit.data.dataset_dicts.filter_images_with_only_crowd_annotations
  dataset_dicts:
  - annotations:
    - {iscrowd: 1}
  - annotations:
    - {iscrowd: 0}
filter: !!python/name:toolkit.data.dataset_dicts.filter_images_with_few_keypoints ''
loader:
  _target_: toolkit.engine.build.build_dataloader
  cfg:
    dataset: [1, 2]
    batch_size: 2
    collate_fn: null
schedule:
  _target_: toolkit.engine.schedules.MultiplierHook
  multiplier: !!python/name:math.cos ''
note: toolkit.engine.build.build_dataloader
"""


def test_a_config_finds_names_whose_modules_have_moved(tmp_path):
    (tmp_path / "config.yaml").write_text(CONFIG)
    built = instantiate(LazyConfig.load(tmp_path / "config.yaml"))
    assert len(built["records"]) == 1
    assert built["filter"] is build.filter_images_with_few_keypoints
    assert list(built["loader"]) == [[1, 2]]
    assert built["schedule"].multiplier(0) == 1
    assert built["note"] == "toolkit.engine.build.build_dataloader"
    assert all(map(locate, MOVED.values()))
