"""Run a function on several ranks."""

import datetime
import multiprocessing
import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from toolkit.engine.distributed import join_ranks
from toolkit.utils import comm
from toolkit.utils.errors import InputError

__all__ = ["DEFAULT_TIMEOUT", "launch"]

DEFAULT_TIMEOUT = datetime.timedelta(minutes=30)


def launch(
    main_func: Callable[..., object],
    num_gpus_per_machine: int,
    num_machines: int = 1,
    machine_rank: int = 0,
    dist_url: str | None = None,
    args: Sequence[Any] = (),
    timeout: datetime.timedelta = DEFAULT_TIMEOUT,
) -> None:
    """Call `main_func(*args)` on every rank. A single rank is this process.

    Under torchrun, this process joins the ranks that torchrun started, and starts none.

    Args:
        num_gpus_per_machine: the ranks on each machine. Where torch finds no GPU, they run on the CPU.
        dist_url: where the ranks meet, such as "tcp://first-machine:29500". One machine needs none: "auto".
        timeout: how long a rank waits for the others.
    """
    world_size = num_machines * num_gpus_per_machine
    if dist.is_initialized():
        main_func(*args)
    elif "LOCAL_RANK" in os.environ and (started := int(os.environ.get("WORLD_SIZE", 1))) > 1:
        if world_size > 1 and world_size != started:
            raise InputError(f"torchrun started {started} ranks, not {world_size}. Leave out --num-gpus.")
        _run_rank(main_func, args, timeout=timeout)
    elif world_size <= 1:
        main_func(*args)
    else:
        automatic = dist_url in (None, "auto")
        if automatic and num_machines > 1:
            raise InputError("Several machines need a place to meet: --dist-url tcp://FIRST_MACHINE:PORT.")
        if not 0 <= machine_rank < num_machines:
            raise InputError(f"The machine's rank is from 0 to {num_machines - 1}, not {machine_rank}.")
        with tempfile.TemporaryDirectory() as folder:
            url = Path(folder, "ranks").as_uri() if automatic else dist_url
            group = {"init_method": url, "world_size": world_size, "timeout": timeout}
            start_method = multiprocessing.get_start_method(allow_none=True)
            torch.multiprocessing.spawn(
                _spawned,
                (num_gpus_per_machine, machine_rank, start_method, group, main_func, args),
                nprocs=num_gpus_per_machine,
            )


def _spawned(
    local_rank: int,
    local_size: int,
    machine_rank: int,
    start_method: str | None,
    group: dict[str, Any],
    main_func: Callable[..., object],
    args: Sequence[Any],
) -> None:
    rank = machine_rank * local_size + local_rank
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(group["world_size"]))
    os.environ.update(LOCAL_RANK=str(local_rank), LOCAL_WORLD_SIZE=str(local_size))
    # A spawned process would spawn its loader's workers too, each of which would import everything anew.
    multiprocessing.set_start_method(start_method, force=True)
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(1, torch.get_num_threads() // local_size))
    _run_rank(main_func, args, rank=rank, **group)


def _run_rank(main_func: Callable[..., object], args: Sequence[Any], **group: Any) -> None:
    join_ranks(None, **group)
    if "LOCAL_WORLD_SIZE" in os.environ:
        comm.create_local_process_group(int(os.environ["LOCAL_WORLD_SIZE"]))
    main_func(*args)
    if dist.is_initialized():
        dist.destroy_process_group()
