import multiprocessing

import numpy as np
import torch
import torch.distributed as dist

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


def one_rank(rank, store, results):
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
    comm.create_local_process_group(1)
    results.put(observe())
    dist.destroy_process_group()


def test_alone():
    seed = np.random.RandomState(0).randint(2**31)
    assert observe() == {"place": (0, 1, 0, 1), "all": [""], "gathered": [0], "seed": seed, "mean": 0}


def test_two_ranks_on_two_machines(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    context = multiprocessing.get_context("fork")
    results = context.Queue()
    ranks = [
        context.Process(target=one_rank, args=(r, tmp_path / "store", results), daemon=True) for r in (0, 1)
    ]
    for process in ranks:
        process.start()
    first, second = sorted((results.get(timeout=120) for _ in ranks), key=lambda seen: seen["place"])
    for process in ranks:
        process.join()
    shared = {"all": ["", "x"], "seed": np.random.RandomState(0).randint(2**31), "mean": 0.5}
    assert first == {"place": (0, 2, 0, 1), "gathered": [0, 1], **shared}
    assert second == {"place": (1, 2, 0, 1), "gathered": [], **shared}
