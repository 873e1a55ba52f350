"""Seeding, and the versions that a bug report needs."""

import logging
import os
import platform
import random
import sys
from importlib import metadata

import numpy as np
import torch

from toolkit import _C, __version__

TORCH_VERSION = tuple(int(part) for part in torch.__version__.split(".")[:2])


def seed_all_rng(seed: int | None = None) -> None:
    """Seed the global generators of torch, NumPy and `random`. Without `seed`, draw one and log it."""
    if seed is None:
        seed = random.SystemRandom().getrandbits(31)
        logging.getLogger(__name__).info("Random seed: %d", seed)
    seed = int(seed)
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.manual_seed(seed)


def collect_env_info() -> str:
    """A table of versions, devices and the native code in use."""
    gpus = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
    rows = {
        "toolkit": f"{__version__} in {os.path.dirname(_C.__file__)}",
        "Python": platform.python_version(),
        "platform": f"{sys.platform} {platform.machine()}",
        "compiler": _C.compiler,
        "vector path": _C.vector_path(),
        "threads": torch.get_num_threads(),
        "CUDA kernels": "present" if _C.with_cuda else "absent (built without nvcc)",
        "GPUs": ", ".join(gpus) or "none",
        "torch": torch.__version__,
    }
    for package in ("numpy", "Pillow", "fvcore", "iopath", "omegaconf", "torchvision", "transformers"):
        try:
            rows[package] = metadata.version(package)
        except metadata.PackageNotFoundError:
            rows[package] = "not installed"
    return "\n".join(f"{name:<14}{value}" for name, value in rows.items())
