from collections.abc import Callable
from typing import Any

from numpy import ndarray

FLAGS: dict[str, int]
NO_KEY: int
MAX_DEPTH: int

class Options:
    def __init__(
        self, results: bool, masks: bool, keypoints: bool, extras: bool, recorded_areas: bool, /
    ) -> None: ...

# None if the file cannot be mapped into memory, or lost some of its pages while it was read.
def read_file(
    descriptor: int, size: int, options: Options, threads: int, chunk: int, /
) -> dict[str, Any] | None: ...
def read_bytes(text: bytes, options: Options, threads: int, chunk: int, /) -> dict[str, Any]: ...
def read_object(
    parsed: object, options: Options, plain: Callable[[Any], Any], dump: Callable[[Any, Any], str], /
) -> dict[str, Any]: ...

# The first position of each key among `known`, or -1, as int32.
def find_rows(keys: ndarray, known: ndarray, /, threads: int = 1) -> ndarray: ...
