"""What joins tensors to the native kernels, which see only addresses, sizes and a stream."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._C import _are_functorch_transforms_active, _has_storage, _is_tracing, _len_torch_dispatch_stack
from torch.autograd import forward_ad
from torch.compiler import is_compiling

from toolkit import _C

DTYPE_CODES = {torch.float32: 0, torch.float64: 1, torch.float16: 2, torch.bfloat16: 3, torch.bool: 4}

_LIBRARY = torch.library.Library("toolkit", "DEF")
_WITH_CUDA = _C.with_cuda and torch.version.hip is None
_PLAIN_TENSORS = (Tensor, torch.nn.Parameter)
_NOT_TENSORS = frozenset((int, float, bool, tuple, type(None)))
_GPU_PROBLEMS: dict[int, str] = {}

overlap_if_ready = _C.cpu.overlap_if_ready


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
    if index != torch.cuda.current_device():
        with torch.cuda.device(index):
            return _launch_on_gpu(name, index, args)
    return getattr(_C.cuda, name)(index, torch._C._cuda_getCurrentRawStream(index), *args)


def address(tensor: Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()


def real_dtype(dtype: torch.dtype) -> torch.dtype:
    """The type that kernels compute in, for tensors of `dtype`."""
    return torch.float64 if dtype is torch.float64 else torch.float32


def cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """`tensor.to(dtype)`, but far quicker when there is nothing to do."""
    return tensor if tensor.dtype is dtype else tensor.to(dtype)


def detached(tensor: Tensor) -> Tensor:
    return tensor.detach() if tensor.requires_grad else tensor


def widened(tensor: Tensor, other: Tensor | None = None) -> Tensor:
    """`tensor` in float64 if it or `other` is float64, else in float32."""
    dtype = tensor.dtype
    if other is not None and other.dtype is torch.float64:
        return cast(tensor, torch.float64)
    return tensor if dtype is torch.float32 or dtype is torch.float64 else tensor.float()


def is_unwatched() -> bool:
    """Whether operators run eagerly, with no transform, mode or tracer that has to see them."""
    return not (
        is_compiling()
        or _are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or _len_torch_dispatch_stack()
        or _is_tracing()
    )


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
    """Register `torch.ops.toolkit.NAME`, and return a function that calls it in the quickest right way.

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

    def forward(ctx: Any, *args: Any) -> Any:
        output = native(*args)
        if save:
            save(ctx, args, output)
        return output

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward or forward)}
    with_gradient: Any = type(name, (torch.autograd.Function,), methods)

    def call(*args: Any) -> Any:
        first = args[0]
        if reference and not has_kernels(first) and (reference_compiles or is_unwatched()):
            warn_of_no_kernels(first)
            return reference(*args)
        # The dispatcher costs more than a small kernel does, so it is skipped unless something watches.
        if not is_unwatched() or first.is_meta:
            transformed = not is_compiling() and (
                _are_functorch_transforms_active() or forward_ad._current_level >= 0
            )
            return (reference if reference and transformed else operator)(*args)
        needs_gradient = False
        for arg in args:
            if type(arg) in _NOT_TENSORS:
                continue
            if type(arg) not in _PLAIN_TENSORS:
                return operator(*args)
            # The values of these are not at their address. Autograd makes such gradients.
            if arg._is_zerotensor() or (backward and (arg.is_neg() or not _has_storage(arg))):
                return operator(*args)
            needs_gradient = needs_gradient or arg.requires_grad
        if needs_gradient and backward and torch.is_grad_enabled():
            return with_gradient.apply(*args)
        return native(*args)

    return call


def warn_of_no_kernels(tensor: Tensor) -> None:
    if not is_compiling():
        _warn_once(tensor.device)


@functools.cache
def _warn_once(device: torch.device) -> None:
    remedy = f" {gpu_problem(device.index)}" if device.type == "cuda" else ""
    message = f"toolkit.layers has no {device.type} kernels that can run, and uses slower code.{remedy}"
    warnings.warn(message, stacklevel=2)
