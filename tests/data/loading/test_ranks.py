import numpy as np
import pytest
from torch.utils.data import get_worker_info

from tests.data.loading.support import ResumableStream, Stream, endless_loader, noisy, records, take
from tests.processes import on_ranks
from toolkit.data import (
    Loader,
    MapDataset,
    ToIterableDataset,
    build_detection_test_loader,
    build_detection_train_loader,
)
from toolkit.data.samplers import InferenceSampler
from toolkit.utils import comm
from toolkit.utils.errors import InputError


class SelfSharding(Stream):
    shards_itself = True

    def __iter__(self):
        share = self.items[comm.get_rank() :: comm.get_world_size()]
        worker = get_worker_info()
        return iter(share[worker.id :: worker.num_workers] if worker else share)


class Undeclared:
    """A saved state says how it was shared out."""

    cursor = 0
    __init__, __iter__ = ResumableStream.__init__, ResumableStream.__iter__
    state_dict, load_state_dict = ResumableStream.state_dict, ResumableStream.load_state_dict


class Shuffling(Stream):
    def __iter__(self):
        return iter(np.random.permutation(self.items).tolist())


class Local(Stream):
    """The same records on each rank, but in a folder of its own."""

    def __len__(self):
        return len(self.items)

    def __iter__(self):
        return ({"id": item, "file_name": f"{comm.get_rank()}/{item}.jpg"} for item in self.items)


def flat(dataset, **options):
    loader = build_detection_test_loader(dataset, mapper=int, batch_size=2, num_workers=2, **options)
    return [sample for batch in loader for sample in batch]


def resumed(build, state):
    loader = build()
    loader.load_state_dict(state)
    return take(loader, 2)


def observe():
    rank = comm.get_rank()
    np.random.seed(rank)
    seen = {
        "list": flat(list(range(21))),
        "to iterable": flat(ToIterableDataset(range(21), InferenceSampler(21))),
        "stream": flat(Stream(range(21))),
        "shuffling stream": flat(Shuffling(range(21))),
        "self-sharding stream": flat(SelfSharding(range(21))),
        "unsharded": flat(Stream(range(21)), shard_stream=False),
    }
    local = Loader(Local(range(600)), None, 10, seed=0)
    seen["local"] = len(local), [record["id"] for batch in local for record in batch]
    seen["told"] = flat(iter(range(21)), shard_stream=True)
    with pytest.raises(InputError, match=r"on 2 ranks.*shards_itself.*shard_stream"):
        flat(iter(range(21)))
    own_seed = build_detection_train_loader(
        [*range(20)], mapper=None, total_batch_size=20, aspect_ratio_grouping=False, seed=rank
    )
    seen["own seed"] = next(iter(own_seed))
    loader = endless_loader(seed=None)
    seen["seed"], seen["start"] = loader.seed, take(loader, 3)
    first_rank_state = comm.all_gather(loader.state_dict())[0]
    seen["indexed"] = take(loader, 2), resumed(endless_loader, first_rank_state)

    def stream():
        return Loader(MapDataset(ResumableStream(records(60)), noisy), None, 3, aspect_ratio_grouping=True)

    loader = stream()
    batches = iter(loader)
    take(batches, 3)
    states = comm.all_gather(loader.state_dict())
    seen["streamed"] = take(batches, 2), resumed(stream, states[rank])

    def undeclared():
        return Loader(MapDataset(Undeclared(records(60)), noisy), None, 3, aspect_ratio_grouping=True)

    seen["undeclared"] = seen["streamed"][0], resumed(undeclared, states[rank])
    try:
        resumed(stream, states[1 - rank])
    except InputError as error:
        seen["error"] = str(error)
    return seen


@pytest.fixture(scope="module")
def ranks():
    return on_ranks(2, observe)


@pytest.mark.parametrize(
    "kind", ["list", "to iterable", "stream", "shuffling stream", "self-sharding stream", "told"]
)
def test_each_sample_goes_to_one_worker_of_one_rank(ranks, kind):
    assert sorted(ranks[0][kind] + ranks[1][kind]) == list(range(21))
    assert len(ranks[0][kind]) == 11


def test_ranks_with_different_seeds_still_share_out_one_order(ranks):
    assert sorted(ranks[0]["own seed"] + ranks[1]["own seed"]) == list(range(20))


def test_what_a_stream_declares_decides_its_share_and_its_length(ranks):
    assert [seen["local"] for seen in ranks] == [(30, [*range(rank, 600, 2)]) for rank in (0, 1)]


def test_sharding_can_be_turned_off(ranks):
    assert ranks[0]["unsharded"] == ranks[1]["unsharded"] == list(range(21))


def test_ranks_share_the_seed_but_no_random_numbers(ranks):
    assert ranks[0]["seed"] == ranks[1]["seed"]
    noises = [{noise for batch in seen["start"] for _, noise, _ in batch} for seen in ranks]
    assert noises[0].isdisjoint(noises[1])


@pytest.mark.parametrize("rank", [0, 1])
def test_resuming(ranks, rank):
    for kind in ("indexed", "streamed", "undeclared"):
        unbroken, again = ranks[rank][kind]
        assert again == unbroken
        assert len(again) == 2
    assert "one state for each rank" in ranks[rank]["error"]
