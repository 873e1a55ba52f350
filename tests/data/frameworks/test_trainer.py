import pytest
import torch
import transformers

from tests.data.frameworks.support import BATCH, LOADED, TRAIN, VAL, ids, launch, train_loader, val_loader

STEPS = 4
KINDS = ["endless", "epochs", "stream"]


class Recorder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))
        self.trained = []

    def forward(self, rows, return_loss=True):
        if self.training:
            self.trained.append(rows.tolist())
        return {"loss": (self.weight * rows).mean(), "logits": rows}


def build(ranks, kind, **options):
    train, val = train_loader(kind, ranks, **options), val_loader()

    class Trainer(transformers.Trainer):
        def get_train_dataloader(self):
            return train

        def get_eval_dataloader(self, eval_dataset=None):
            return val

        def get_test_dataloader(self, test_dataset):
            return val

    arguments = transformers.TrainingArguments(
        kind,
        use_cpu=True,
        max_steps=STEPS,
        gradient_accumulation_steps=1 if kind == "stream" else 2,
        per_device_eval_batch_size=BATCH,
        save_steps=1,
        disable_tqdm=True,
        report_to=[],
    )
    return Trainer(Recorder(), arguments), val


def observe(ranks):
    seen = {}
    for kind in KINDS:
        trainer, val = build(ranks, kind, num_workers=1)
        trainer.train()
        trainer.accelerator.wait_for_everyone()
        resumed = []
        for step in (1, 2) if kind == "stream" else (1, 2, 3):
            again, _ = build(ranks, kind)
            LOADED.clear()
            again.args.save_strategy = "no"
            again.args.output_dir = "again"
            again.train(resume_from_checkpoint=f"{kind}/checkpoint-{step}")
            resumed.append((again.model.trained, [*LOADED], again.model.weight.item()))
        seen[kind] = trainer.model.trained, resumed, trainer.model.weight.item()
    seen["loss"] = trainer.evaluate()["eval_loss"]
    seen["predicted"] = ids([trainer.predict(None).predictions])
    seen["afterwards"] = ids(batch["rows"] for batch in val)
    return seen


@pytest.fixture(scope="module", params=[1, 2])
def ranks(request, tmp_path_factory):
    assert transformers.Trainer  # Import it once, before the ranks fork.
    return launch(observe, request.param, tmp_path_factory.mktemp("trainer"))


@pytest.mark.parametrize("kind", KINDS)
def test_the_shares_are_disjoint(ranks, kind):
    first = [index for seen in ranks for index in ids(seen[kind][0])[: TRAIN // len(ranks)]]
    assert len(set(first)) == len(first) >= STEPS * BATCH


@pytest.mark.parametrize("kind", KINDS)
def test_a_resumed_run_goes_on_with_the_same_batches(ranks, kind):
    for seen in ranks:
        unbroken, resumed, weight = seen[kind]
        lengths = [len(batches) for batches, _, _ in resumed]
        assert sorted({len(unbroken), *lengths, 0}, reverse=True) == [len(unbroken), *lengths, 0]
        for batches, loaded, final in resumed:
            assert batches == unbroken[-len(batches) :]
            assert final == weight
            assert kind == "stream" or loaded == ids(batches)


def test_evaluation_counts_each_image_once(ranks):
    assert all(seen["predicted"] == list(range(VAL)) and seen["loss"] > 0 for seen in ranks)
    assert [index for seen in ranks for index in seen["afterwards"]] == list(range(VAL))
