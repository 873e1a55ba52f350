"""What joins tensors to the native kernels, which see only addresses, sizes and a stream."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from toolkit import _C

DTYPE_CODES = {torch.float32: 0, torch.float64: 1, torch.float16: 2, torch.bfloat16: 3}

_LIBRARY = torch.library.Library("toolkit", "DEF")


def launch(name: str, on: Tensor, *args: float) -> Any:
    """Run the kernel `name` on the device of the tensor `on`."""
    return getattr(_C.cpu, name)(torch.get_num_threads(), *args)


def address(tensor: Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()


def widened(tensor: Tensor, other: Tensor | None = None) -> Tensor:
    """`tensor` in float64 if it or `other` is float64, else in float32."""
    wide = tensor.dtype is torch.float64 or (other is not None and other.dtype is torch.float64)
    dtype = torch.float64 if wide else torch.float32
    return tensor if tensor.dtype is dtype else tensor.to(dtype)


@functools.cache
def _warn_of_no_kernel(device_type: str) -> None:
    remedy = " Install the toolkit again with nvcc on the PATH." if device_type == "cuda" else ""
    warnings.warn(
        f"toolkit.layers has no {device_type} kernels, and runs slower PyTorch code.{remedy}", stacklevel=2
    )


def define_operator(
    schema: str, native: Callable[..., Any], reference: Callable[..., Any], fake: Callable[..., Any]
) -> Callable[..., Any]:
    """Register `torch.ops.toolkit.NAME`, and return the quickest way to call it."""
    name = schema.partition("(")[0]
    _LIBRARY.define(schema)

    def kernel(*args: Any) -> Any:
        if args[0].is_cpu:
            return native(*args)
        _warn_of_no_kernel(args[0].device.type)
        return reference(*args)

    _LIBRARY.impl(name, kernel, "CompositeExplicitAutograd")
    torch.library.register_fake(f"toolkit::{name}", fake, lib=_LIBRARY)
    return getattr(torch.ops.toolkit, name).default
