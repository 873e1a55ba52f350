"""Patterns that name the shards of a folder: "train-*.tar" and "train-{000..127}.tar"."""

import fnmatch
import re

from toolkit.io import storage
from toolkit.utils.errors import InputError

MAX_SHARDS = 100_000

_BRACES = r"\{(?:(\d+)\.\.(\d+)|([^{}]*,[^{}]*))\}"


def matching_shards(path: str) -> list[str]:
    """The names of the files that `path` stands for, if it is a pattern. All that braces list must exist."""
    folder, pattern = storage.split(storage.absolute(path))
    if not pattern.lower().endswith((".tar", ".parquet")) or not re.search(r"[*?[{]", pattern):
        return []
    listed = storage.entries(folder)[0] if storage.is_folder(folder) else None
    present, names = {*(listed or ())}, []
    for name in _expanded(pattern):
        if name in present or (listed is None and storage.is_file(storage.join(folder, name))):
            names.append(name)
        elif found := [each for each in fnmatch.filter(listed or (), name) if each[0] != "."]:
            names += found
        else:
            raise InputError(f"{storage.join(folder, name)}: there is no such shard. Check the pattern.")
    return [*dict.fromkeys(names)]


def _expanded(pattern: str) -> list[str]:
    if not (match := re.search(_BRACES, pattern)):
        return [pattern]
    first, last, choices = match.groups()
    ends = _expanded(pattern[match.end() :])
    count = choices.count(",") + 1 if choices else int(last) - int(first) + 1
    if not 0 < count * len(ends) <= MAX_SHARDS:
        raise InputError(f"The pattern {pattern} must name from 1 to {MAX_SHARDS:,} shards.")
    values = choices.split(",") if choices else [str(int(first) + n).zfill(len(first)) for n in range(count)]
    return [pattern[: match.start()] + value + end for value in values for end in ends]
