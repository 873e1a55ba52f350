"""Survive the rare input that does not fit in GPU memory."""

import contextlib
import functools
import logging
from collections.abc import Callable
from typing import Any

import torch


def _ignore_torch_cuda_oom() -> contextlib.AbstractContextManager[None]:
    """A block that ends quietly if the GPU runs out of memory. Projects import it."""
    return contextlib.suppress(torch.OutOfMemoryError)


def retry_if_cuda_oom(func: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a pure function. Out of memory, it runs again on an emptied cache, and then on the CPU.

    Only the arguments themselves are moved, not what they contain, and the result may be on the CPU.
    """

    @functools.wraps(func)
    def retrying(*args: Any, **kwargs: Any) -> Any:
        for _ in range(2):
            with _ignore_torch_cuda_oom():
                return func(*args, **kwargs)
            torch.cuda.empty_cache()
        logging.getLogger(__name__).info("%s does not fit in GPU memory, so it runs on the CPU.", func)
        return func(*map(_to_cpu, args), **{name: _to_cpu(value) for name, value in kwargs.items()})

    return retrying


def _to_cpu(value: Any) -> Any:
    on_gpu = getattr(getattr(value, "device", None), "type", None) == "cuda"
    return value.to(device="cpu") if on_gpu and hasattr(value, "to") else value
