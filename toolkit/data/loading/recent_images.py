"""The images that a loader's workers decoded last, for the samples that are mixed with them."""

import fcntl
import hashlib
import math
import struct
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from toolkit.data.kept_image import KeptImage
from toolkit.data.loading.shared_memory import SharedFile

MOST_BYTES = 1 << 30

# The file holds the state, an index and the ring. A place counts the bytes of all laps of the ring.
# The state: the place of the next entry, and the number of samples that were loaded in this lap.
_STATE_BYTES = 16
# A slot of the index: the place and the length of an entry, unless another has taken the slot since.
_SLOT, _SLOTS = struct.Struct("2q"), 1 << 16
# An entry: its key, its slot's contents, and the array's type and shape. The array follows.
_ENTRY = struct.Struct("16s2q4s3I16x")
_RING = _STATE_BYTES + _SLOTS * _SLOT.size


class RecentImages:
    """A ring in shared memory, which stands in for an `ImageCache` but keeps the newest images.

    It holds those of the last `samples` samples, within `size` bytes. Only what is written takes memory.

    Attributes:
        is_used: whether a sample in this process has drawn another.
    """

    def __init__(self, samples: int, size: int = MOST_BYTES) -> None:
        self._samples, self._size, self._file = samples, size, SharedFile()
        self._uncounted, self.is_used = 0, False

    def count_sample(self) -> None:
        self._uncounted += self.is_used

    def fetch(
        self, key: bytes, decode: Callable[[int], np.ndarray], variant: int = 1, *hints: Any
    ) -> np.ndarray:
        """As `ImageCache.fetch`, whose further arguments it has no use for."""
        image = self.lend(key, partial(decode, variant), variant)
        return image.pixels() if isinstance(image, KeptImage) else image

    def lend(self, key: bytes, decode: Callable[[], np.ndarray], variant: int = 1) -> np.ndarray | KeptImage:
        """As `fetch`, but what is found is not copied yet. If it has left by then, it is decoded again."""
        digest = hashlib.blake2b(key, digest_size=16, salt=bytes([variant])).digest()
        slot = _STATE_BYTES + int.from_bytes(digest, "little") % _SLOTS * _SLOT.size
        if (entry := self._find(digest, slot)) is None:
            self._keep(digest, slot, pixels := decode())
            return pixels
        place, length, pixels = entry

        def visit(use: Callable[[np.ndarray], Any]) -> Any:
            with self._reading(place, length):
                if not self._is_overtaken(place):
                    return use(pixels)
            return use(decode())

        return KeptImage(visit, range(len(pixels)), range(pixels.shape[1]), pixels.shape[2:], pixels.dtype)

    def _find(self, digest: bytes, slot: int) -> tuple[int, int, np.ndarray] | None:
        """An entry's place and length, and a view of its array, which holds until it is overtaken."""
        # The slot is read without a lock, so only the entry itself can confirm it.
        place, length = _SLOT.unpack_from(self._memory, slot)
        if length < _ENTRY.size or place % self._size + length > self._size:
            return None
        start = _RING + place % self._size
        with self._reading(place, length):
            if self._is_overtaken(place):
                return None
            *label, dtype, height, width, channels = _ENTRY.unpack_from(self._memory, start)
        if label != [digest, place, length]:
            return None
        shape = (height, width, channels) if channels else (height, width)
        return place, length, self._array(start, dtype.decode().rstrip("\0"), shape)

    def _reading(self, place: int, length: int) -> "_Lock":
        return _Lock(self._file.fd, fcntl.LOCK_SH, _RING + place % self._size, length)

    def _keep(self, digest: bytes, slot: int, pixels: np.ndarray) -> None:
        length = _ENTRY.size * (1 + math.ceil(pixels.nbytes / _ENTRY.size))
        if length > self._size:
            return
        with _Lock(self._file.fd, fcntl.LOCK_EX, 0, _STATE_BYTES):
            state = self._state
            place, samples = state
            samples, self._uncounted = samples + self._uncounted, 0
            if samples > self._samples or place % self._size + length > self._size:
                place, samples = place + -place % self._size, 0
            state[0], state[1] = place + length, samples
        with _Lock(self._file.fd, fcntl.LOCK_EX, start := _RING + place % self._size, length):
            if not self._is_overtaken(place):
                self._array(start, dtype := pixels.dtype.str, pixels.shape)[...] = pixels
                described = dtype.encode(), *(*pixels.shape, 0)[:3]
                _ENTRY.pack_into(self._memory, start, digest, place, length, *described)
                _SLOT.pack_into(self._memory, slot, place, length)

    @cached_property
    def _memory(self) -> Any:
        """Each process maps the file when it first needs it."""
        self._file.grow(_RING + self._size)
        return self._file.window(_RING + self._size)

    @cached_property
    def _state(self) -> memoryview:
        """Its numbers are written whole, since the place is read without a lock."""
        return np.ndarray(2, np.int64, self._memory).data

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_memory", "_state")}

    def _array(self, start: int, dtype: str, shape: tuple[int, ...]) -> np.ndarray:
        return np.ndarray(shape, dtype, self._memory, start + _ENTRY.size)

    def _is_overtaken(self, place: int) -> bool:
        """Whether the next lap has claimed the start of the entry at `place`."""
        return self._state[0] > place + self._size


@dataclass(slots=True)
class _Lock:
    """On a part of a file. The system releases it if its process is killed."""

    fd: int
    kind: int
    start: int
    length: int

    def __enter__(self) -> None:
        fcntl.lockf(self.fd, self.kind, self.length, self.start)

    def __exit__(self, *error: object) -> None:
        fcntl.lockf(self.fd, fcntl.LOCK_UN, self.length, self.start)
