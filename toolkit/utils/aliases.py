"""Second names for packages. A module has the same object under both names, so nothing runs twice."""

import importlib
import importlib.util
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from types import ModuleType


def alias_package(alias: str, package: str) -> None:
    """From now on, importing `alias` or one of its modules gives `package` or its module of that name.

    Modules that were imported under the name `alias` are forgotten, but who holds them keeps them.
    """
    finder = _Finder(alias, package)
    if finder not in sys.meta_path:
        sys.meta_path.insert(0, finder)
    importlib.import_module(package)
    for name in _loaded_from(alias):
        del sys.modules[name]
    finder.share(package)


def _is_within(name: str, package: str) -> bool:
    return f"{name}.".startswith(f"{package}.")


def _loaded_from(package: str) -> list[str]:
    return [name for name in list(sys.modules) if _is_within(name, package)]


@dataclass
class _Finder:
    """A finder and loader, in the sense of importlib, for the names within `alias`."""

    alias: str
    package: str

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not _is_within(name, self.alias) or not (real := importlib.util.find_spec(self._real(name))):
            return None
        is_package = real.submodule_search_locations is not None
        return ModuleSpec(name, self, origin=real.origin, is_package=is_package)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """Python makes a blank module, which `exec_module` replaces. Ours would get the alias's spec."""

    def exec_module(self, module: ModuleType) -> None:
        real = self._real(module.__name__)
        importlib.import_module(real)
        self.share(real)

    def share(self, real: str) -> None:
        """Give the module `real` its second name, and those within it that are loaded.

        Python binds a module that it loads in the package above. Left to it, the alias of the module
        `layers.nms` would thus replace the function `layers.nms`.
        """
        for name in _loaded_from(real):
            sys.modules[self.alias + name.removeprefix(self.package)] = sys.modules[name]

    def _real(self, name: str) -> str:
        return self.package + name.removeprefix(self.alias)
