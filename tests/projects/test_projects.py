"""Each project learns in a shortened run. Their READMEs give the results of the full ones."""

from pathlib import Path

import pytest

from projects.shapes_yolo import demo
from toolkit.config import LazyConfig
from toolkit.engine import Runner

pytestmark = pytest.mark.usefixtures("clean_catalogs")
PROJECTS = Path(demo.__file__).parent.parent


def test_the_demo_trains_scores_and_reports(tmp_path, capsys):
    """The tutorial's test shows that this network and recipe learn."""
    smaller = ["dataloader.train.dataset.names.num_images=16", "dataloader.test.dataset.names.num_images=4"]
    demo.main([f"train.output_dir={tmp_path}", "train.max_epochs=1", "train.iters_per_epoch=2", *smaller])
    assert "AP50" in capsys.readouterr().out
    assert "triangle" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_both_heads_learn_on_one_backbone(tmp_path):
    cfg = LazyConfig.load(PROJECTS / "shared_backbone/config.py")
    cfg.train.update(output_dir=str(tmp_path), max_iter=200)
    for task in cfg.trainer.multi_task.tasks:
        task.train_loader.total_batch_size = 8
        task.train_loader.dataset.names.num_images = 96
        task.test_loader.dataset.names.num_images = 20
    trainer = Runner.from_cfg(cfg)
    trainer.train()
    heads = trainer.model.sub_tasks
    assert heads["detection"].backbone is heads["semantic"].backbone
    assert trainer.results["detection"]["bbox"]["AP50"] >= 70
    assert trainer.results["semantic"]["sem_seg"]["mIoU"] >= 70
