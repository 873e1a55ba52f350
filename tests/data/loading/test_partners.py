import itertools
import random

import numpy as np
import pytest
from torch.utils.data import ConcatDataset, RandomSampler, Subset, SubsetRandomSampler

from benchmarks.scripts.mosaic_partners import mixing
from tests.data.loading.support import ResumableStream, records
from tests.processes import on_ranks
from toolkit.data import DatasetMapper, Loader, MapDataset, ToIterableDataset
from toolkit.data import transforms as T
from toolkit.data.sample_context import draw_record
from toolkit.data.samplers import DefaultSampler, RepeatFactorTrainingSampler, TrainingSampler
from toolkit.utils.errors import InputError


def four(record):
    """Stands for a mosaic."""
    tiles = [record, *(draw_record() for _ in range(3))]
    return {"width": record["width"], "height": record["height"], "tiles": [tile["id"] for tile in tiles]}


def picky(record):
    sample = four(record)
    return None if random.random() < 0.2 else sample


def spoiling(record):
    sample = four(record)
    record["id"] = draw_record()["id"] = -1
    return sample


four.draws_samples = picky.draws_samples = spoiling.draws_samples = True


def tiles(loader, count=None):
    return [[sample["tiles"] for sample in batch] for batch in itertools.islice(loader, count)]


@pytest.mark.parametrize("batch_size", [16, 64])
def test_partners_are_well_mixed(batch_size):
    """Independent draws from the last 8 batches, as in Ultralytics, repeat a fifth of a batch's tiles."""
    dataset = MapDataset(records(3072), four)
    loader = Loader(dataset, DefaultSampler(dataset), batch_size, seed=0)
    first, second = tiles(loader), tiles(loader)
    figures = mixing(first)
    assert figures["repeats in a batch"] == 0 and figures["distinct partners"] > 11.5  # Of 12 at most.
    assert mixing(first + second)["distinct partners"] > 2 * 11.5
    # Only the images at the two ends of a pass are used more or less often than the others.
    uses = np.bincount(np.ravel(first))
    assert np.mean(uses == 4) > 0.87 and uses.min() >= 1 and uses.max() <= 7


PIPELINES = {
    "endless": lambda: (MapDataset(records(500), picky), TrainingSampler(500)),
    "repeat factors": lambda: (MapDataset(records(90), four), RepeatFactorTrainingSampler([1, 2.5] * 45)),
    "torch's sampler": lambda: (MapDataset(records(500), picky), RandomSampler(range(500))),
    "skipping": lambda: (MapDataset(ToIterableDataset(records(500), range(500)), picky), None),
    "wrapped": lambda: (Subset(MapDataset(records(900), four), range(400, 900)), None),
    "stream": lambda: (MapDataset(ResumableStream(records(500)), picky), None),
    "short stream": lambda: (MapDataset(ResumableStream(records(23)), spoiling), None),
}


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("name", PIPELINES)
def test_partners_depend_on_neither_workers_nor_resuming(name, grouped):
    def build(**options):
        batch_size = 2 if name == "short stream" else 12
        return Loader(*PIPELINES[name](), batch_size, aspect_ratio_grouping=grouped, seed=1, **options)

    loader, batches, states = build(), [], []
    for batch in itertools.islice(loader, 32):
        batches += tiles([batch])
        states.append(loader.state_dict())
    assert min(min(mosaic) for batch in batches for mosaic in batch) >= 0
    assert tiles(build(num_workers=2), 32) == batches
    for done in range(1, len(batches) - 1, 5):
        resumed = build()
        resumed.load_state_dict(states[done - 1])
        assert tiles(resumed, min(3, len(batches) - done)) == batches[done : done + 3]


@pytest.mark.parametrize("count", [1, 2, 3, 5, 70, 300])
def test_partners_come_only_from_what_the_sampler_gives(count):
    loader = Loader(MapDataset(records(999), four), SubsetRandomSampler(range(count)), 4, seed=0)
    mosaics = [*itertools.chain(*tiles(loader))]
    assert set(itertools.chain(*mosaics)) == set(range(count))
    assert {len(set(mosaic)) for mosaic in mosaics} == {min(count, 4)}


def held_out(whole):
    even = Subset(whole, range(0, 200, 2))
    return {
        "subset": even,
        "split twice": Subset(Subset(whole, np.arange(200)[::-1]), range(1, 200, 2)),
        "mapped again": MapDataset(even, dict),
        "joined": ConcatDataset([even, Subset(MapDataset(records(9), picky), [-1, 2])]),
        "of a join": Subset(ConcatDataset([whole, whole]), range(0, 400, 2)),
    }


@pytest.mark.parametrize("nearby", [True, False])
@pytest.mark.parametrize("name", held_out([]))
def test_what_a_subset_holds_out_is_neither_partner_nor_substitute(name, nearby):
    dataset = held_out(MapDataset(records(200), picky))[name]
    loader = Loader(dataset, DefaultSampler(dataset), 4, seed=0)
    loader.load_state_dict({**loader.state_dict(), "mixes nearby": nearby})
    used = {tile for batch in tiles(loader) for sample in batch for tile in sample}
    assert len(used) > 90 and used <= {*range(0, 200, 2)}


def test_a_subset_has_the_same_partners_inside_and_outside_of_its_mapper():
    kept = range(0, 600, 2)
    datasets = Subset(MapDataset(records(600), four), kept), MapDataset(Subset(records(600), kept), four)
    outside, inside = (tiles(Loader(dataset, range(300), 4, seed=0)) for dataset in datasets)
    assert outside == inside


def test_a_stream_s_partners_go_through_the_earlier_mappers():
    stream = MapDataset(ResumableStream(records(99)), lambda r: r | {"id": -r["id"]} if r["id"] % 2 else None)
    images = np.concatenate(tiles(Loader(MapDataset(stream, four), batch_size=4, seed=0)))
    assert (images < 0).all() and (images % 2 == 1).all()


def test_a_stream_is_mixed_by_a_mapper_that_says_so():
    items = [{"image": np.full((8, 8, 3), i, np.uint8), "annotations": []} for i in range(40)]
    augmentations = [T.RandomChoice([[T.RandomApply(T.Mosaic(8, (1, 1)), 1.0)]])]
    mapper = DatasetMapper(True, augmentations=augmentations, image_format="RGB")
    for batch in Loader(MapDataset(ResumableStream(items), mapper), batch_size=4, seed=0):
        assert [len(sample["image"].unique()) for sample in batch] == [4] * 4
    assert not DatasetMapper(True, augmentations=[T.RandomFlip()], image_format="RGB").draws_samples
    with pytest.raises(InputError, match="draws_samples"):
        next(iter(Loader(MapDataset(ResumableStream(items), lambda record: mapper(record)), seed=0)))


def images_of_a_rank():
    seen = []
    for dataset in (MapDataset(records(600), four), MapDataset(ResumableStream(records(600)), four)):
        loader = Loader(dataset, batch_size=6, seed=0)
        batches = iter(loader)
        before, state, after = tiles(batches, 20), loader.state_dict(), tiles(batches)
        loader.load_state_dict(state)
        assert tiles(loader) == after
        seen.append(set(np.concatenate(before + after).ravel().tolist()))
    return seen


def test_ranks_mix_their_own_images():
    for first, second in zip(*on_ranks(2, images_of_a_rank), strict=True):
        assert len(first) == len(second) == 300 and not first & second


def test_a_run_of_release_0_1_0_goes_on_with_the_partners_that_it_would_have_had():
    state = {
        "version": 1,
        "seed": 7,
        "epoch": 0,
        "batches": 5,
        "mark": {"indices": "[216, 33]"},
        "rank": 0,
        "layout": {
            "world size": 1,
            "batch size": 2,
            "dataset length": 500,
            "aspect ratio grouping": False,
            "batches formed before loading": True,
        },
    }
    expected = [[[118, 417, 250, 179], [462, 69, 167, 84]], [[324, 332, 398, 218], [360, 125, 304, 463]]]
    for batch in expected:
        loader = Loader(MapDataset(records(500), four), TrainingSampler(500), 2)
        loader.load_state_dict(state)
        assert tiles(loader, 1) == [batch]
        state = loader.state_dict()
