"""Read pickles that are downloaded, such as weights and proposals, without running their code."""

import pickle
from typing import Any

import numpy as np


def numpy_globals() -> dict[str, Any]:
    """What pickles of NumPy arrays and scalars call, under their names in NumPy 1 and 2."""
    found: dict[str, Any] = {"numpy.ndarray": np.ndarray, "numpy.dtype": np.dtype}
    for package in ("numpy.core", "numpy._core"):
        found[f"{package}.multiarray._reconstruct"] = np.zeros(1).__reduce__()[0]
        found[f"{package}.multiarray.scalar"] = np.float64().__reduce__()[0]
        found[f"{package}.numeric._frombuffer"] = np.zeros(1).__reduce_ex__(5)[0]
    return found


class ArrayUnpickler(pickle.Unpickler):
    """Builds containers of NumPy arrays, and no other object."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) in (("collections", "OrderedDict"), ("_codecs", "encode")):
            return super().find_class(module, name)
        if found := numpy_globals().get(f"{module}.{name}"):
            return found
        raise pickle.UnpicklingError(f"it holds a {module}.{name}")
