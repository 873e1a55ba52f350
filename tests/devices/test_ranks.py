"""Ranks whose models are on a device: over NCCL with a GPU each, and over gloo with one GPU between them."""

import datetime
import os

import pytest
import torch
import torch.distributed as dist

from tests.devices.models import sampler_runner
from tests.engine.support import weights
from tests.processes import on_ranks
from toolkit.engine import DistributedModel
from toolkit.engine.distributed import join_ranks
from toolkit.evaluation import MeanAveragePrecision
from toolkit.layers import NaiveSyncBatchNorm
from toolkit.utils import comm


def resumed_and_unbroken(device, folder):
    torch.use_deterministic_algorithms(True)
    options = {"amp": "float16", "ema": 0.9, "checkpointer": {"period": 7}}
    sampler_runner(device, folder / "broken", **options).train(9)
    runners = [sampler_runner(device, folder / name, resume=True, **options) for name in ("broken", "whole")]
    return [(runner.train(), weights(runner.model)) for runner in runners]


def merged_statistics(device):
    """Batch norm's mean and the AP, of ranks that each have a value and an object. Only rank 0 finds its."""
    rank = comm.get_rank()
    norm = NaiveSyncBatchNorm(1, momentum=1).to(device)
    norm(torch.full((2, 1, 2, 2), float(rank), device=device, requires_grad=True)).sum().backward()
    box, metric = torch.tensor([[0.0, 0, 9, 9]], device=device), MeanAveragePrecision().to(device)
    truth = {"boxes": box, "labels": box.new_zeros(1).long()}
    metric.update([truth | {"boxes": box + 20 * rank, "scores": box.new_tensor([1 / (1 + rank)])}], [truth])
    return norm.running_mean.item(), metric.compute()["mar_100"].item()


def work(device, folder):
    return resumed_and_unbroken(device, folder), merged_statistics(device)


def check(ranks):
    for (resumed, unbroken), statistics in ranks:
        assert resumed == unbroken == ranks[0][0][0]
        assert statistics == pytest.approx(((len(ranks) - 1) / 2, 1 / len(ranks)))


def start_up(device, folder):
    """Join as under torchrun. The variables ask for a group even where one GPU allows only one rank."""
    rank, size = dist.get_rank(), dist.get_world_size()
    dist.destroy_process_group()
    os.environ.update(WORLD_SIZE="2", LOCAL_RANK=str(rank), NCCL_SOCKET_IFNAME="lo")
    group = {"rank": rank, "world_size": size, "timeout": datetime.timedelta(seconds=60)}
    own = join_ranks(device, init_method=(folder / "ranks").as_uri(), **group)
    model = DistributedModel(torch.nn.Linear(1, 1, device=own), fp16_compression=True)
    model(torch.full((1,), rank + 1.0, device=own)).sum().backward()
    objects = [None] * size
    dist.all_gather_object(objects, rank, comm._object_group(None))
    return (dist.get_backend(), model.module.weight.grad.item(), objects), work(device, folder)


def test_ranks_start_up_and_work_together(device, tmp_path):
    size, backend = (2, "gloo") if device == "cpu" else (min(torch.cuda.device_count(), 2), "nccl")
    started, worked = zip(*on_ranks(size, start_up, device, tmp_path), strict=True)
    assert started == ((backend, (size + 1) / 2, [*range(size)]),) * size
    check(worked)


@pytest.mark.gpu
def test_two_ranks_on_one_gpu(cuda, tmp_path):
    check(on_ranks(2, work, "cuda:0", tmp_path))
