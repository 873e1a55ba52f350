"""Run part of a test on several gloo ranks, or in another interpreter."""

import json
import multiprocessing
import os
import pickle
import subprocess
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist

# Autograd cannot be used after a fork once it has started threads for a GPU.
PROCESSES = multiprocessing.get_context("forkserver" if torch.cuda.is_available() else "fork")
# It counts the devices once, in the first backward pass, and torch.compile leaves a stand-in GPU behind. So
# that pass runs now, while tests are collected, and forking works whichever test comes first.
torch.ones((), requires_grad=True).backward()


def printed_json(*command, **options):
    """The JSON on the last line that a command prints. `options` go to `subprocess.run`."""
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def _as_rank(function, arguments, rank, world_size, folder):
    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork.
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=world_size)
    (folder / str(rank)).write_bytes(pickle.dumps(function(*arguments)))
    dist.barrier()


def on_ranks(world_size, function, *arguments):
    """What `function` returns on each of several gloo ranks."""
    with tempfile.TemporaryDirectory() as name:
        jobs = [(function, arguments, rank, world_size, Path(name)) for rank in range(world_size)]
        processes = [PROCESSES.Process(target=_as_rank, args=job) for job in jobs]
        try:
            for process in processes:
                process.start()
            for process in processes:
                process.join()
        finally:
            for process in filter(lambda process: process.is_alive(), processes):
                process.kill()
        assert [process.exitcode for process in processes] == [0] * world_size
        return [pickle.loads((Path(name) / str(rank)).read_bytes()) for rank in range(world_size)]
