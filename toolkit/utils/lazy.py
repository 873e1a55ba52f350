"""Package exports that are imported on first use, so that light commands never pay for torch."""

import importlib.util
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any


def lazy_exports(
    package: str, names_by_module: Mapping[str, Sequence[str]]
) -> tuple[Callable[[str], Any], list[str]]:
    """The `__getattr__` and `__all__` of `package`, given the names that each of its modules provides.

    A name may be written "name as alias". The modules themselves become attributes too.
    """
    sources = {
        entry.split()[-1]: (module, entry.split()[0])
        for module, entries in names_by_module.items()
        for entry in entries
    }

    def get(name: str) -> Any:
        if name in sources:
            module, original = sources[name]
            value = getattr(importlib.import_module(f"{package}.{module}"), original)
            setattr(sys.modules[package], name, value)
            return value
        if name.isidentifier() and not name.startswith("_") and importlib.util.find_spec(f"{package}.{name}"):
            return importlib.import_module(f"{package}.{name}")
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return get, sorted(sources)
