"""Loaders of each kind for the frameworks to run, and ranks that start without a process group."""

import os
import socket

import numpy as np
import torch
import torch.distributed as dist

from tests.data.loading.support import ResumableStream, records
from tests.processes import on_ranks
from toolkit.data import build_detection_test_loader, build_detection_train_loader
from toolkit.data.samplers import DefaultSampler

TRAIN, VAL, BATCH = 12, 9, 2
LOADED = []


def mapper(record):
    LOADED.append(record["id"])
    return {**record, "noise": np.random.rand()}


def collate(samples):
    """One row of id and noise for each sample, and a number that is drawn for the whole batch."""
    drawn = np.random.rand()
    return {"rows": torch.tensor([[sample["id"], sample["noise"], drawn] for sample in samples])}


def train_loader(kind, ranks, **options):
    """An epoch has TRAIN / BATCH / ranks batches, where there are epochs."""
    dataset = ResumableStream(records(TRAIN)) if kind == "stream" else records(TRAIN)
    return build_detection_train_loader(
        dataset,
        mapper=mapper,
        sampler=DefaultSampler(dataset) if kind == "epochs" else None,
        total_batch_size=BATCH * ranks,
        aspect_ratio_grouping=False,
        collate_fn=collate,
        **options,
    )


def val_loader(**options):
    """Two ranks have different numbers of batches."""
    return build_detection_test_loader(
        records(VAL), mapper=mapper, batch_size=BATCH, collate_fn=collate, **options
    )


def ids(batches):
    return [int(row[0]) for batch in batches for row in batch]


def _as_launched(function, port, ranks, folder):
    rank = dist.get_rank()
    dist.destroy_process_group()
    os.chdir(folder)
    np.random.seed(rank)
    if ranks > 1:
        place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": ranks, "LOCAL_WORLD_SIZE": ranks}
        place |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "OMP_NUM_THREADS": 1}
        os.environ.update({name: str(value) for name, value in place.items()})
    result = function(ranks)
    if not dist.is_initialized():
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    return result


def launch(function, ranks, folder):
    """`function(ranks)` on each rank, as a launcher starts it: the framework makes the process group."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    return on_ranks(ranks, _as_launched, function, port, ranks, folder)
