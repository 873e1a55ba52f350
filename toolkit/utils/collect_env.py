"""The versions that a bug report needs."""

import os
import platform
import sys
from importlib import metadata

import torch

from toolkit import _C, __version__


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
