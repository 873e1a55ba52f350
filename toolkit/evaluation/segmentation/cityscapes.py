"""The Cityscapes benchmark's files (Cordts et al., 2016), for both of its tasks."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

from toolkit.evaluation.segmentation.label_maps import list_files, warn_of_misses
from toolkit.io.storage import StrPath
from toolkit.utils.errors import InputError
from toolkit.utils.threads import map_in_threads

_T = TypeVar("_T")

_FRAME = re.compile(r"[^_]+_\d+_\d+")
_ENDINGS = re.compile(r"_(leftImg8bit|gtFine|gtCoarse|pred).*")


def frame_of(path: StrPath) -> str:
    """What names an image in each of its files, such as "lindau_000001_000019"."""
    stem = os.path.splitext(os.path.basename(path))[0]
    return standard[0] if (standard := _FRAME.match(stem)) else _ENDINGS.sub("", stem)


def files_by_frame(folder: StrPath, suffix: str) -> dict[str, str]:
    """The file of each frame, among those at any depth whose names end in `suffix`."""
    paths: dict[str, str] = {}
    for path in list_files(folder, (suffix,)):
        other = paths.setdefault(frame_of(path), path)
        if other is not path:
            raise InputError(f"{other} and {path} are for the same image. Keep one file for each image.")
    return paths


def require_known(frames: Iterable[str], truths: dict[str, str], folder: StrPath) -> None:
    """Refuse predictions for frames that the ground truth in `folder` does not have."""
    for frame in frames:
        if frame not in truths:
            raise InputError(
                f"There is a prediction for {frame}, but no ground truth for it in {os.fspath(folder)}. "
                "Check that both are of the same split."
            )


def every_frame(
    outcomes: Mapping[str, _T], truths: Mapping[str, str], missed: Callable[[str], _T]
) -> list[_T]:
    """The `outcomes` of frames, and then `missed(ground truth)` for each frame that has none."""
    missing = [frame for frame in truths if frame not in outcomes]
    warn_of_misses(missing, len(truths))
    known = [outcomes[frame] for frame in truths if frame in outcomes]
    return known + map_in_threads(missed, [truths[frame] for frame in missing])
