"""What joins tensors to the native kernels, which see only addresses, sizes and a stream."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.compiler import is_compiling

from toolkit import _C

DTYPE_CODES = {torch.float32: 0, torch.float64: 1, torch.float16: 2, torch.bfloat16: 3, torch.bool: 4}

_LIBRARY = torch.library.Library("toolkit", "DEF")
_WITH_CUDA = _C.with_cuda and torch.version.hip is None
_GPU_PROBLEMS: dict[int, str] = {}


def has_kernels(tensor: Tensor) -> bool:
    return tensor.is_cpu or (tensor.is_cuda and not gpu_problem(tensor.device.index)) or tensor.is_meta


def gpu_problem(index: int) -> str:
    """Why the CUDA kernels cannot run on this GPU and what to do about it, or "" if they can."""
    if not _WITH_CUDA:
        return "They do not support ROCm." if torch.version.hip else "Install again with nvcc on the PATH."
    if index not in _GPU_PROBLEMS:
        try:
            _launch_on_gpu("probe", index, ())
            _GPU_PROBLEMS[index] = ""
        except RuntimeError as error:
            _GPU_PROBLEMS[index] = (
                f"{error} Install again on this machine, with an nvcc that knows this GPU and is no newer"
                " than the CUDA version that nvidia-smi shows."
            )
    return _GPU_PROBLEMS[index]


# What `torch.compiler.assume_constant_result` does, without its slow import of the compiler.
gpu_problem._dynamo_marked_constant = True  # type: ignore[attr-defined]


def on_gpu(tensor: Tensor) -> bool:
    """Whether `launch` runs CUDA kernels for this tensor."""
    return tensor.is_cuda


def launch(name: str, on: Tensor, *args: Any) -> Any:
    """Run the kernel `name` on the device of the tensor `on`, with torch's threads or current stream."""
    if on.is_cpu:
        return getattr(_C.cpu, name)(torch.get_num_threads(), *args)
    return _launch_on_gpu(name, on.get_device(), args)


def _launch_on_gpu(name: str, index: int, args: tuple[Any, ...]) -> Any:
    with torch.cuda.device(index):
        return getattr(_C.cuda, name)(index, torch.cuda.current_stream(index).cuda_stream, *args)


def address(tensor: Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()


def real_dtype(dtype: torch.dtype) -> torch.dtype:
    """The type that kernels compute in, for tensors of `dtype`."""
    return torch.float64 if dtype is torch.float64 else torch.float32


def widened(tensor: Tensor, other: Tensor | None = None) -> Tensor:
    """`tensor` in float64 if it or `other` is float64, else in float32."""
    is_double = other is not None and other.dtype is torch.float64
    return tensor.to(torch.float64 if is_double else real_dtype(tensor.dtype))


def _is_transformed(value: object) -> bool:
    """Whether this is a tensor of a `torch.func` transform, or has a forward-mode tangent."""
    if not isinstance(value, Tensor):
        return False
    return torch.func.debug_unwrap(value) is not value or forward_ad.unpack_dual(value).tangent is not None


def define_operator(
    schema: str,
    native: Callable[..., Any],
    fake: Callable[..., Any],
    reference: Callable[..., Any] | None = None,
    *,
    save: Callable[..., None] | None = None,
    backward: Callable[..., Any] | None = None,
    reference_compiles: bool = True,
) -> Callable[..., Any]:
    """Register `torch.ops.toolkit.NAME`, and return a function that calls it, or else its reference.

    Args:
        schema: in torch's notation. The first argument is a tensor, whose device decides.
        native: allocates the outputs and launches the kernels. It trusts its arguments.
        fake: gives empty outputs of the right shapes.
        reference: the same in plain PyTorch, for devices without kernels and for `torch.func`.
        save, backward: `setup_context` and `backward` of `torch.library.register_autograd`.
        reference_compiles: False if its shapes depend on the data. It then runs inside the operator,
            where the compiler does not look.
    """
    name = schema.partition("(")[0]
    _LIBRARY.define(schema)
    if reference and not reference_compiles:

        def anywhere(*args: Any) -> Any:
            if has_kernels(args[0]):
                return native(*args)
            _warn_once(args[0].device)
            return reference(*args)

        _LIBRARY.impl(name, anywhere, "CompositeExplicitAutograd")
    else:
        for key in ("CPU", "CUDA") if _WITH_CUDA else ("CPU",):
            _LIBRARY.impl(name, native, key)
    torch.library.register_fake(f"toolkit::{name}", fake, lib=_LIBRARY)
    if backward:
        torch.library.register_autograd(f"toolkit::{name}", backward, setup_context=save, lib=_LIBRARY)
    operator = getattr(torch.ops.toolkit, name).default

    def call(*args: Any) -> Any:
        if reference and reference_compiles and not has_kernels(args[0]):
            warn_of_no_kernels(args[0])
            return reference(*args)
        # `torch.library` takes no forward derivative, and `torch.func` cannot use the backward one.
        if reference and not is_compiling() and any(map(_is_transformed, args)):
            return reference(*args)
        return operator(*args)

    return call


def warn_of_no_kernels(tensor: Tensor) -> None:
    if not is_compiling():
        _warn_once(tensor.device)


@functools.cache
def _warn_once(device: torch.device) -> None:
    remedy = f" {gpu_problem(device.index)}" if device.type == "cuda" else ""
    message = f"toolkit.layers has no {device.type} kernels that can run, and uses slower code.{remedy}"
    warnings.warn(message, stacklevel=2)
