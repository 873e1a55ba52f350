from datetime import timedelta

import numpy as np
import torch
import torch.distributed as dist

from tests.processes import on_ranks
from toolkit.utils import comm


def observe():
    rank = comm.get_rank()
    np.random.seed(rank)
    comm.synchronize()
    return {
        "place": (rank, comm.get_world_size(), comm.get_local_rank(), comm.get_local_size()),
        "all": comm.all_gather("x" * rank),
        "gathered": comm.gather(rank),
        "seed": comm.shared_random_seed(),
        "mean": comm.reduce_dict({"loss": torch.tensor(float(rank))})["loss"].item(),
    }


def observe_alone_on_a_machine():
    comm.create_local_process_group(1)
    return observe()


def test_alone():
    seed = np.random.RandomState(0).randint(2**31)
    assert observe() == {"place": (0, 1, 0, 1), "all": [""], "gathered": [0], "seed": seed, "mean": 0}


def test_two_ranks_on_two_machines():
    first, second = on_ranks(2, observe_alone_on_a_machine)
    shared = {"all": ["", "x"], "seed": np.random.RandomState(0).randint(2**31), "mean": 0.5}
    assert first == {"place": (0, 2, 0, 1), "gathered": [0, 1], **shared}
    assert second == {"place": (1, 2, 0, 1), "gathered": [], **shared}


def observe_beside_nccl():
    dist.get_backend = lambda: "nccl"
    comm.create_object_group(timedelta(hours=3))
    return comm._object_group(None)._get_backend(torch.device("cpu")).options._timeout, comm.all_gather(
        comm.get_rank()
    )


def test_beside_nccl_ranks_wait_in_a_group_with_the_given_timeout():
    assert on_ranks(2, observe_beside_nccl) == [(timedelta(hours=3), [0, 1])] * 2
