"""CPU kernels of the tensor operations. `toolkit.layers.ops.native.launch` calls them by name."""

from collections.abc import Callable

def __getattr__(name: str) -> Callable[..., int | None]: ...
