import itertools

import pytest
import torch
from accelerate import Accelerator
from accelerate.data_loader import prepare_data_loader
from torch.utils.data import DataLoader

from tests.data.frameworks.support import LOADED, TRAIN, VAL, ids, launch, train_loader, val_loader
from toolkit.data import Loader
from toolkit.structures import Boxes, Instances
from toolkit.utils.errors import InputError

KINDS = ["endless", "epochs", "stream"]


def rows(batches, count=None):
    return [batch["rows"].tolist() for batch in itertools.islice(batches, count)]


def passes(loader):
    return itertools.chain.from_iterable(itertools.repeat(loader))


def observe(ranks):
    seen = {}
    early = {kind: train_loader(kind, ranks, num_workers=1) for kind in KINDS}
    val = val_loader()
    for kind, loader in early.items():
        accelerator = Accelerator(cpu=True)
        assert accelerator.prepare(loader) is loader
        batches = passes(loader)
        unbroken = rows(batches, 2)
        accelerator.save_state(kind)
        accelerator.wait_for_everyone()
        unbroken += rows(batches, 6)
        del batches

        accelerator = Accelerator(cpu=True)
        skipping = accelerator.prepare(train_loader(kind, ranks, seed=loader.seed))
        LOADED.clear()
        skipped = rows(accelerator.skip_first_batches(skipping, 2), 1), [*LOADED]
        accelerator = Accelerator(cpu=True)
        restored, both = (train_loader(kind, ranks) for _ in range(2))
        accelerator.prepare(restored)
        accelerator.load_state(kind)
        loaded = rows(passes(restored), 6)
        accelerator = Accelerator(cpu=True)
        accelerator.prepare(both)
        accelerator.load_state(kind)
        seen[kind] = unbroken, skipped, loaded, rows(accelerator.skip_first_batches(both, 2), 1)

    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=4)
    seen["unprepared"] = ids(rows(val))
    val, train = accelerator.prepare(val, train_loader("epochs", ranks))
    seen["gathered"] = ids(accelerator.gather_for_metrics(batch["rows"]) for batch in val)
    seen["length"] = len(val), len(rows(val))
    seen["synced"] = []
    for _ in train:
        with accelerator.accumulate():
            seen["synced"].append(accelerator.sync_gradients)

    sample = {"image": torch.ones(3), "instances": Instances((1, 1), gt_boxes=Boxes(torch.ones(1, 4)))}
    loaders = [Loader([sample] * 2) for _ in range(2)]
    loaders = accelerator.prepare(*loaders, device_placement=[True, False])
    accelerator.state.device = torch.device("meta")
    firsts = [next(iter(loader))[0] for loader in loaders]
    seen["devices"] = [(x["image"].device.type, x["instances"].gt_boxes.device.type) for x in firsts]
    return seen


@pytest.fixture(scope="module", params=[1, 2])
def ranks(request, tmp_path_factory):
    return launch(observe, request.param, tmp_path_factory.mktemp("accelerate"))


@pytest.mark.parametrize("kind", KINDS)
def test_the_shares_are_disjoint(ranks, kind):
    first_epoch = [index for seen in ranks for index in ids(seen[kind][0])[: TRAIN // len(ranks)]]
    assert sorted(first_epoch) == list(range(TRAIN))


@pytest.mark.parametrize("kind", KINDS)
def test_skipping_and_loading_a_state_give_the_same_batches(ranks, kind):
    for seen in ranks:
        unbroken, (skipped, images), loaded, loaded_and_skipped = seen[kind]
        assert skipped == unbroken[2:3]
        assert kind == "stream" or images == ids(skipped)
        # One file cannot hold the places of several ranks in a stream.
        if kind != "stream" or len(ranks) == 1:
            assert loaded == unbroken[2:]
            assert loaded_and_skipped == skipped


def test_validation_counts_each_image_once(ranks):
    assert [index for seen in ranks for index in seen["unprepared"]] == list(range(VAL))
    assert all(seen["gathered"] == list(range(VAL)) for seen in ranks)
    assert {seen["length"] for seen in ranks} == {(5, 5) if len(ranks) == 1 else (3, 3)}


def test_accumulation_ends_with_the_epoch(ranks):
    assert ranks[0]["synced"] == ([0, 0, 0, 1, 0, 1] if len(ranks) == 1 else [0, 0, 1])


def test_batches_are_placed_as_asked(ranks):
    assert ranks[0]["devices"] == [("meta", "meta"), ("cpu", "cpu")]


def test_it_is_no_dataloader_to_others_and_is_not_rebuilt():
    assert not isinstance(val_loader(), DataLoader)
    with pytest.raises(InputError, match=r"accelerator\.prepare"):
        prepare_data_loader(val_loader(), put_on_device=True)
