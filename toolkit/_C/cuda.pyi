"""The CUDA kernels, if `with_cuda`. `toolkit.layers.ops.native.launch` calls them by name."""

from collections.abc import Callable

def __getattr__(name: str) -> Callable[..., int | None]: ...
