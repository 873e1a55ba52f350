"""Copies of remote files that outlast the process, each under the version that its store gave it."""

import fcntl
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO

from toolkit.io.local import LocalStore
from toolkit.io.remote.cache import cache_root, digest

FORMAT_VERSION = 1


class Download:
    """The copy of one address, below $TOOLKIT_CACHE or else ~/.cache/toolkit. The address is not stored.

    Args:
        name: how the copy's name ends, for libraries that go by the extension.
    """

    def __init__(self, address: str, name: str) -> None:
        self._folder, self._name = (
            Path(cache_root(), f"downloads-{FORMAT_VERSION}", digest(address)),
            name[-100:],
        )

    def latest(self) -> str | None:
        """The copy, whatever its version, if there is one."""
        return next(map(str, self._copies()), None)

    def of_version(self, version: str | None) -> str | None:
        """The copy, if it is of this version. No copy is known to be of the version None."""
        return str(path) if version and (path := self._path(version)).is_file() else None

    def update(self, version: str | None, fetch: Callable[[IO[bytes]], object]) -> str:
        """The copy of this version, which `fetch` writes unless another process just has."""
        self._folder.mkdir(parents=True, exist_ok=True)
        with open(self._folder / ".lock", "ab") as lock:
            with suppress(OSError):  # Without locks, each process downloads for itself.
                fcntl.flock(lock, fcntl.LOCK_EX)
            path = self._path(version or "")
            if not self.of_version(version):
                self.discard(but=path)
                with LocalStore().write(str(path)) as file:
                    fetch(file)
        return str(path)

    def discard(self, but: Path | None = None) -> None:
        for path in {*self._copies()} - {but}:
            path.unlink(missing_ok=True)

    def _path(self, version: str) -> Path:
        return self._folder / f"{digest(version)}-{self._name}"

    def _copies(self) -> list[Path]:
        return [*self._folder.glob("[!.]*")]
