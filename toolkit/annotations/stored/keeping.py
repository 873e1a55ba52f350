"""Keep what was made from files in the cache, for as long as they stay as they are.

A result has two entries. Its key leads to the questions that its maker put to storage: what a folder holds,
which version a file has. Its key with a digest of the answers leads to the result. So a result is only ever
found by asking all those questions again, and getting the same answers.
"""

import hashlib
import json
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

import toolkit
from toolkit.annotations.formats.registry import registered_versions
from toolkit.annotations.stored.packing import FORMAT_VERSION, Packed, unpack
from toolkit.io import storage, witness
from toolkit.io.pixel_rules import rules_in_force
from toolkit.io.remote.cache import Cache
from toolkit.io.store import REQUESTS_AT_ONCE
from toolkit.utils.errors import ToolkitError
from toolkit.utils.threads import map_in_threads

_T = TypeVar("_T")

LEAST_WEIGHT = 32 << 20
"""A result is kept if making it was at least as much work as reading so many bytes."""

# Readers look for files where these lead.
_SETTINGS = ("HOME", "TOOLKIT_DATASETS", "XDG_CONFIG_HOME", "YOLO_CONFIG_DIR")
_IMPORTED = time.time_ns()
_QUESTIONS: dict[str, Callable[[str], witness.Answer]] = {
    "kind": storage.kind,
    "is_folder": storage.is_folder,
    "entries": lambda folder: witness.digest_of_entries(*storage.entries(folder)),
    "stamp": partial(witness.version_at, storage.stamp),
    "cwd": lambda _: os.getcwd(),
}


def stored(arguments: Sequence[Any], make: Callable[[], _T]) -> _T:
    """What `make()` gives. Of the processes that ask at one time, one makes it and all map it.

    Args:
        arguments: paths and plain values. With the files that `make` reads, they must decide its result.
        make: it reads only through storage, has no side effects, and returns tables and plain values.
    """
    if os.environ.get("TOOLKIT_STORE_TABLES") == "0":
        return make()
    key, cache = _key(arguments), Cache()
    if found := _find(cache, key):
        return found[0]
    with cache.turn(key) as is_usable:
        if found := _find(cache, key):
            return found[0]
        if not is_usable:
            return make()
        with witness.watching() as seen:
            value = make()
        is_worth_it = seen.complete and seen.weight >= LEAST_WEIGHT
        full_key = _keep(cache, key, seen, value) if is_worth_it else None
    # The maker gives up its own copy too.
    return found[0] if full_key and (found := _mapped(cache, full_key)) else value


def _key(arguments: Sequence[Any]) -> str:
    code = FORMAT_VERSION, toolkit.__version__, toolkit.__file__, registered_versions()
    settings = rules_in_force().as_dict(), [*map(os.environ.get, _SETTINGS)]
    return json.dumps(["table", code, settings, arguments], default=_plain)


def _plain(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else repr(value)


def _find(cache: Cache, key: str) -> list[Any]:
    """The result as the one item of a list, which is empty if there is none."""
    if not (found := _mapped(cache, key)):
        return []
    questions, paths = found[0]
    witness.give_up()  # Whoever watches does not see the files behind this result.
    threads = REQUESTS_AT_ONCE if any("://" in path for _, path in questions) else 1
    with suppress(OSError, ToolkitError):  # Reading afresh will say what is wrong.
        answers = map_in_threads(lambda each: _QUESTIONS[each[0]](each[1]), questions, threads)
        return _mapped(cache, _full_key(key, found[0], answers, witness.local_stamps(paths.tobytes())))
    return []


def _mapped(cache: Cache, key: str) -> list[Any]:
    with suppress(ValueError):
        if (data := cache.map(key)) is not None:
            return [unpack(data)]
    return []


def _full_key(key: str, asked: tuple[Any, np.ndarray], answers: list[Any], stamps: np.ndarray) -> str:
    digest = hashlib.sha256(json.dumps([asked[0], answers]).encode())
    for array in (asked[1], stamps):
        digest.update(array.data)
    return f"{key} {digest.hexdigest()}"


def _keep(cache: Cache, key: str, seen: witness.Witness, value: Any) -> str | None:
    """The key of `value`, if it could be kept."""
    code = _code()
    code_stamps = witness.local_stamps(code)
    if code_stamps[:, 3].max() > _IMPORTED:
        return None  # The code that ran is not the code that is there.
    paths, stamps = zip(*seen.local, (code, code_stamps), strict=True)
    asked = [[*question] for question in seen.answers], np.frombuffer(b"".join(paths), np.uint8)
    full_key = _full_key(key, asked, [*seen.answers.values()], np.concatenate(stamps))
    try:
        entries = {full_key: Packed(value), key: Packed(asked)}
    except (TypeError, RecursionError):
        return None
    if any(packed.has_credentials() for packed in entries.values()):
        return None
    kept = all(cache.write(name, packed.parts(), packed.size) for name, packed in entries.items())
    return full_key if kept else None


def _code() -> bytes:
    """The files of the readers are sources too, since they can change without a new version number."""
    root = Path(toolkit.__file__).parent
    files = [path for package in ("annotations", "data", "io") for path in (root / package).rglob("*.py")]
    return witness.joined([*map(str, files), toolkit._C.__file__])
