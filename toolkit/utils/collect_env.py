"""The versions that a bug report needs."""

import os
import platform
import re
import subprocess
import sys
from collections.abc import Callable
from importlib import metadata

import torch

from toolkit import _C, __version__


def collect_env_info(gpu_problem: Callable[[int], str] | None = None) -> str:
    """A table of versions, devices and the native code in use.

    Args:
        gpu_problem: tells why the CUDA kernels cannot run on a GPU, or "". Trying them takes memory on
            every GPU, which a training process that logs this table must not do.
    """
    gpus = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
    rows = {
        "toolkit": f"{__version__} in {os.path.dirname(_C.__file__)}",
        "Python": platform.python_version(),
        "platform": f"{sys.platform} {platform.machine()}",
        "compiler": _C.get_compiler_version(),
        "vector path": _C.vector_path(),
        "threads": torch.get_num_threads(),
        "CUDA kernels": _kernel_status(len(gpus), gpu_problem),
        "GPUs": ", ".join(gpus) or "none",
        "torch": torch.__version__,
    }
    for package in ("numpy", "Pillow", "fvcore", "iopath", "omegaconf", "torchvision", "transformers"):
        try:
            rows[package] = metadata.version(package)
        except metadata.PackageNotFoundError:
            rows[package] = "not installed"
    return "\n".join(f"{name:<14}{value}" for name, value in rows.items())


def collect_torch_env() -> str:
    """How torch was built."""
    return torch.__config__.show()


def get_env_module() -> tuple[str, str]:
    """The name and value of Detectron2's variable for a set-up module, which the toolkit does not load."""
    name = "DETECTRON2_ENV_MODULE"
    return name, os.environ.get(name, "<not set>")


def detect_compute_compatibility(CUDA_HOME: str | None, so_file: str) -> str:
    """The GPU architectures that a library has code for, such as "8.0, 9.0", or why they are unknown."""
    command = [os.path.join(CUDA_HOME or "", "bin", "cuobjdump"), "--list-elf", so_file]
    try:
        listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError) as error:
        return f"{so_file}; {error}"
    numbers = sorted({int(number) for number in re.findall(r"\.sm_(\d+)", listing)})
    return ", ".join(f"{number // 10}.{number % 10}" for number in numbers)


def test_nccl_ops() -> None:
    """With several GPUs, sum a number across them with NCCL. This raises or hangs if they cannot talk."""
    if (gpus := torch.cuda.device_count()) > 1:
        from torch.cuda import nccl

        ones = [torch.ones(1, device=f"cuda:{index}") for index in range(gpus)]
        nccl.all_reduce(ones)
        if any(total.item() != gpus for total in ones):
            raise RuntimeError(f"NCCL gave a wrong sum across {gpus} GPUs.")
        print("NCCL succeeded.")


def _kernel_status(gpus: int, gpu_problem: Callable[[int], str] | None) -> str:
    if not _C.with_cuda:
        return "absent (built without nvcc)"
    if not gpus:
        return "present, but torch finds no GPU"
    if gpu_problem is None:
        return "present; `toolkit env` tells whether they run"
    failures = [f"on GPU {index}: {problem}" for index in range(gpus) if (problem := gpu_problem(index))]
    return f"present, but cannot run {' Nor '.join(failures)}" if failures else "present, and run on each GPU"
