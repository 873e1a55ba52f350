"""The sizes of many images, from their headers."""

import os
from collections.abc import Sequence

import numpy as np

from toolkit import _C
from toolkit.io import storage, witness
from toolkit.io.local import encode_paths
from toolkit.io.pixel_rules import rules_in_force
from toolkit.io.store import REQUESTS_AT_ONCE
from toolkit.utils.threads import get_num_threads, map_in_threads

_ROW_GROUPS_AT_ONCE = 3


def read_headers(names: Sequence[str], root: str = "") -> np.ndarray:
    """(N, 3) int32: each image's stored height, width and EXIF orientation, or zeros if it cannot be read."""
    headers = np.zeros((len(names), 3), np.int32)
    for store, (rows, paths) in storage.by_store(root, names).items():
        witness.before_reading(store, paths)
        rest = dict(zip(rows, paths, strict=True))
        if store is storage.LOCAL:
            found = _C.label_files.read_image_headers(encode_paths(paths), get_num_threads())
            headers[rows] = found.reshape(-1, 3)
            # Native code knows the common kinds. Pillow is asked about other files, unless they are absent.
            unread = np.compress(found[::3] == 0, rows).tolist()
            rest = {row: rest[row] for row in unread if os.path.exists(rest[row])}
        if rest:
            threads = _threads_for(next(iter(rest.values())))
            headers[[*rest]] = map_in_threads(_read_header, [*rest.values()], threads)
    return headers


def _threads_for(path: str) -> int:
    """A header in a Parquet file may take its whole row group into memory, so few are read at once."""
    if not storage.is_remote(path):
        return 0
    is_parquet = storage.ARCHIVES.holds(path) and storage.ARCHIVES.split(path)[0].lower().endswith(".parquet")
    return _ROW_GROUPS_AT_ONCE if is_parquet else REQUESTS_AT_ONCE


def _read_header(path: str) -> tuple[int, int, int]:
    from toolkit.io.images import read_header  # Pillow is slow to import, and most datasets do without it.

    try:
        return read_header(path)
    except ConnectionError:  # It says nothing about the image.
        raise
    except (OSError, ValueError):
        return 0, 0, 0


def read_sizes(names: Sequence[str], root: str = "") -> np.ndarray:
    """(N, 2) int32: each image's height and width in the frame in force, or zeros if it cannot be read."""
    headers = read_headers(names, root)
    if rules_in_force().exif_frame == "stored":
        return headers[:, :2].copy()
    return np.where(headers[:, 2:] >= 5, headers[:, 1::-1], headers[:, :2])
