from pathlib import Path

import lightning as L
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

from tests.data.frameworks.support import TRAIN, VAL, ids, launch, train_loader, val_loader

STEPS = 8
# The kind of loader, and options of the Trainer.
CASES = {
    "endless": ("endless", {"val_check_interval": 4}),
    "epochs": ("epochs", {}),
    "stream": ("stream", {}),
    "endless, cut into epochs": ("endless", {"limit_train_batches": 2}),
    "short epochs": ("epochs", {"limit_train_batches": 2}),
}


class Recorder(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))
        self.trained, self.validated = [], []

    def training_step(self, batch):
        self.trained.append(batch["rows"].tolist())
        return (self.weight * batch["rows"]).mean()

    def on_validation_start(self):
        self.validated = []

    def validation_step(self, batch):
        self.validated.append(batch["rows"].tolist())
        self.log("id", batch["rows"][:, 0].mean(), sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def fit(ranks, case, steps=STEPS, resume=None, callbacks=(), **loader_options):
    kind, options = CASES[case]
    loaders = train_loader(kind, ranks, **loader_options), val_loader()
    trainer = L.Trainer(
        accelerator="cpu",
        devices=ranks,
        max_steps=steps,
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        enable_checkpointing=bool(callbacks),
        callbacks=[*callbacks],
        **options,
    )
    trainer.fit(model := Recorder(), *loaders, ckpt_path=resume)
    return model, trainer


def observe(ranks):
    seen = {}
    for case in CASES:
        each_step = ModelCheckpoint(case, "{step}", every_n_train_steps=1, save_top_k=-1)
        each_epoch = ModelCheckpoint(case, "end-{step}", save_top_k=-1)
        model, _ = fit(ranks, case, callbacks=[each_step, each_epoch], num_workers=int(case == "endless"))
        files = [(step, f"{case}/step={step}.ckpt") for step in (2, 3, 6)]
        files += [(step, path) for path in Path(case).glob("end-*") if (step := int(path.stem[9:])) < STEPS]
        resumed = [(step, fit(ranks, case, resume=path)[0].trained) for step, path in sorted(files, key=str)]
        seen[case] = model.trained, resumed, model.validated
        # A run that `max_steps` stops in the middle of an epoch.
        stopped, trainer = fit(ranks, case, steps=5, seed=1)
        trainer.save_checkpoint("stopped.ckpt")
        rest = fit(ranks, case, resume="stopped.ckpt")[0]
        seen[case, "stopped"] = stopped.trained + rest.trained, fit(ranks, case, seed=1)[0].trained
    return seen


@pytest.fixture(scope="module", params=[1, 2])
def ranks(request, tmp_path_factory):
    return launch(observe, request.param, tmp_path_factory.mktemp("lightning"))


@pytest.mark.parametrize("case", ["endless", "epochs", "stream"])
def test_the_ranks_share_out_the_data(ranks, case):
    first_epoch = [index for seen in ranks for index in ids(seen[case][0])[: TRAIN // len(ranks)]]
    assert sorted(first_epoch) == list(range(TRAIN))
    assert sorted(index for seen in ranks for index in ids(seen[case][2])) == list(range(VAL))


@pytest.mark.parametrize("case", CASES)
def test_a_resumed_run_goes_on_with_the_same_batches(ranks, case):
    for seen in ranks:
        unbroken, resumed, _ = seen[case]
        assert len({repr(batch) for batch in unbroken}) == STEPS
        assert resumed == [(step, unbroken[step:]) for step, _ in resumed]


@pytest.mark.parametrize("case", CASES)
def test_so_does_one_that_max_steps_stopped(ranks, case):
    for seen in ranks:
        in_two_parts, unbroken = seen[case, "stopped"]
        assert in_two_parts == unbroken
