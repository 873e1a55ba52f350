"""CPU kernels of the tensor operations. `toolkit.layers.native.launch` calls them by name."""

from collections.abc import Callable

from torch import Tensor

def overlap_if_ready(boxes1: object, boxes2: object, columns: int, kind: int) -> Tensor | None: ...
def __getattr__(name: str) -> Callable[..., int | None]: ...
