"""Find the shards of a dataset, and the split of each."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence

from toolkit.annotations.formats.common.folders import NO_SPLIT, split_of
from toolkit.annotations.formats.interface import Claim, Evidence
from toolkit.annotations.formats.source import Source
from toolkit.io import storage
from toolkit.utils.errors import InputError

_NUMBERED = re.compile(r"(?P<split>.+)-\d+-of-(?P<count>\d+)\b.*")


def named_shard(source: Source, ending: str) -> str | None:
    """The path that the user gave, if it is that of one file with `ending`."""
    is_one = not source.matches and source.path.lower().endswith(ending) and storage.is_file(source.path)
    return storage.absolute(source.path) if is_one else None


def claim_shards(source: Source, ending: str) -> Claim | None:
    """The files that a pattern matches, or those in a folder, which may only be a leftover download."""
    if not (files := source.files(ending)):
        return None
    if source.matches:
        return Claim(files, Evidence.DECLARED)
    return Claim(files, Evidence.POSSIBLE if source.files(".png") else Evidence.LIKELY)


def shards_by_split(source: Source, files: Sequence[str]) -> dict[str, list[str]]:
    """The paths of each split's shards. A folder must have all that their names announce."""
    if files[0] == storage.absolute(source.path):
        return {_split(os.path.basename(files[0])): [files[0]]}
    splits = defaultdict(list)
    for name in files:
        splits[_split(name)].append(name)
    for split, names in splits.items():
        if len(folders := sorted({os.path.dirname(name) or "." for name in names})) > 1:
            raise InputError(
                f"{source.path} has shards of the split {split} in {' and '.join(folders[:2])}, which may be "
                "versions of one dataset. Name one folder."
            )
        counts = {int(match["count"]) for name in names if (match := _NUMBERED.fullmatch(name))}
        if not source.matches and len(names) < max(counts, default=0):
            raise InputError(
                f"{source.path} has {len(names)} of the {max(counts)} shards of the split {split}. Fetch the "
                "others, or name those that you want with a pattern that has *."
            )
    return {split: [storage.join(source.root, name) for name in names] for split, names in splits.items()}


def _split(name: str) -> str:
    folder, base = os.path.split(name)
    numbered = _NUMBERED.fullmatch(base)
    in_name = numbered["split"] if numbered else split_of(re.sub(r"[-_.]", "/", base))
    return split_of(folder) or in_name or NO_SPLIT
