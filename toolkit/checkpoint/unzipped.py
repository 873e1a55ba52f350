"""Read what `torch.save` wrote before torch 1.6. torch 2.16 loads that only by running its code.

Such a file has five pickles: a magic number, a version, the machine, the contents and the keys of their
storages. Then comes each storage, as an 8-byte count and that many little-endian elements.
"""

import pickle
from collections import Counter
from typing import IO, Any

import torch

from toolkit.io.array_pickles import ArrayUnpickler


def _tensor(flat: torch.Tensor, offset: int, size: Any, stride: Any, *_: Any) -> torch.Tensor:
    return flat.as_strided(size, stride, offset)


_GLOBALS: dict[str, Any] = {
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
    "torch.Size": torch.Size,
    "torch.device": torch.device,
    "collections.Counter": Counter,
    "__builtin__.set": set,
    **{str(value): value for value in vars(torch).values() if isinstance(value, torch.dtype)},
    "torch.ByteStorage": torch.uint8,
    "torch.CharStorage": torch.int8,
    "torch.ComplexFloatStorage": torch.complex64,
    "torch.ComplexDoubleStorage": torch.complex128,
    **{
        f"torch.{name}Storage": getattr(torch, name.lower())
        for name in ("Double", "Float", "Half", "BFloat16", "Long", "Int", "Short", "Bool")
    },
}


class RefusedClassError(pickle.UnpicklingError):
    """The file holds an object of the class that this names."""


class _Unpickler(ArrayUnpickler):
    """Its tensors are views of `storages`, which have yet to be filled."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, encoding="latin1")
        self.storages: dict[str, torch.Tensor] = {}
        self._known = dict(_GLOBALS)
        for entry in torch.serialization.get_safe_globals():
            value, path = entry if isinstance(entry, tuple) else (entry, None)
            self._known.setdefault(path or f"{value.__module__}.{value.__qualname__}", value)

    def find_class(self, module: str, name: str) -> Any:
        try:
            return self._known.get(f"{module}.{name}") or super().find_class(module, name)
        except pickle.UnpicklingError:
            raise RefusedClassError(f"{module}.{name}") from None

    def persistent_load(self, reference: Any) -> torch.Tensor:
        _, dtype, key, _, count, view = reference
        if key not in self.storages:
            self.storages[key] = torch.empty(count, dtype=dtype, device="cpu")
        if view is not None:
            raise pickle.UnpicklingError("it holds a view of a storage")
        return self.storages[key]


def read_unzipped(file: IO[bytes]) -> Any:
    """The contents, on the CPU, of a `file` whose magic number has been read."""
    for _ in range(2):
        ArrayUnpickler(file).load()
    contents = (unpickler := _Unpickler(file)).load()
    keys = ArrayUnpickler(file).load()
    if sorted(keys) != sorted(unpickler.storages):
        raise pickle.UnpicklingError("its storages are not those of its tensors")
    for flat in map(unpickler.storages.__getitem__, keys):
        count, data = int.from_bytes(file.read(8), "little"), file.read(flat.nbytes)
        if count != len(flat) or len(data) != flat.nbytes:
            raise pickle.UnpicklingError("its data is cut short")
        if data:
            flat.view(torch.uint8).numpy().data[:] = data
    return contents
