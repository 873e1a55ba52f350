"""The metric inside a Lightning module on two ranks. torchrun runs this file as a script."""

import subprocess
import sys
from pathlib import Path

import lightning
import numpy as np
import torch
from torch.utils.data import DataLoader

from tests.evaluation.scenes import make_scenes
from tests.evaluation.streaming.inputs import as_dicts, fed
from toolkit.evaluation import MeanAveragePrecision

# The sampler pads seven images to eight, and many scores are equal.
PREDS, TARGET = as_dicts(*make_scenes(1, images=7))
UNNAMED = [{key: value for key, value in one.items() if key != "image_id"} for one in TARGET]


def make(**options):
    return MeanAveragePrecision("xywh", ("bbox", "segm"), keep_predictions=True, **options)


def alone(preds, target):
    return fed(make(sync_on_compute=False), preds, target)


class Detector(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.metric = torch.nn.Parameter(torch.ones(1)), make()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

    def training_step(self, batch):
        return self.weight.sum()

    def validation_step(self, batch):
        self.metric.update([PREDS[i] for i in batch], [TARGET[i] for i in batch])

    def on_validation_epoch_end(self):
        figures, self.result = self.metric.compute(), self.metric.result("segm")
        self.log_dict({name: value for name, value in figures.items() if name != "classes"})
        self.metric.reset()


def on_each_rank(folder):
    loader, model = DataLoader(range(7), batch_size=2), Detector()
    trainer = lightning.Trainer(
        accelerator="cpu", devices=2, max_epochs=2, logger=False, default_root_dir=folder
    )
    trainer.fit(model, loader, loader)
    expected, rank = alone(PREDS, TARGET), trainer.global_rank
    assert trainer.callback_metrics["bbox_map"] == expected.compute()["bbox_map"] > 0
    np.testing.assert_equal(model.result.precision, expected.result("segm").precision)
    np.testing.assert_equal(model.result.confusion_matrix(), expected.result("segm").confusion_matrix())

    # Without ids, in uneven shares, and with a rank that has nothing.
    whole = alone(PREDS, UNNAMED).compute()
    for share in (slice(rank, None, 2), slice(7 * rank)):
        torch.testing.assert_close(fed(make(), PREDS[share], UNNAMED[share]).compute(), whole, rtol=0, atol=0)
    torch.testing.assert_close(make(dist_sync_on_step=True)(PREDS[rank::2], UNNAMED[rank::2]), whole)
    # Ids that each rank counts for itself are not repeats.
    counted = [one | {"image_id": n} for n, one in enumerate(UNNAMED[rank::2])]
    torch.testing.assert_close(fed(make(), PREDS[rank::2], counted).compute(), whole)
    Path(folder, f"done{rank}").touch()
    torch.distributed.destroy_process_group()


def test_two_ranks(tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    done = subprocess.run(
        [*torchrun, "--nproc-per-node=2", "-m", "tests.evaluation.streaming.test_lightning", tmp_path],
        capture_output=True,
        text=True,
        cwd=Path(__file__).parents[3],
    )
    assert done.returncode == 0, done.stderr
    assert len([*tmp_path.glob("done*")]) == 2


if __name__ == "__main__":
    on_each_rank(sys.argv[1])
