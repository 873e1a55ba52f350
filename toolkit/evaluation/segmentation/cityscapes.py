"""The Cityscapes benchmark's labels and files (Cordts et al., 2016), for both of its tasks."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from toolkit.evaluation.segmentation.label_maps import list_files
from toolkit.io.storage import StrPath, local_path
from toolkit.utils.errors import InputError


class Label(NamedTuple):
    """A scored class. Those with instances have the benchmark's mean instance size in pixels."""

    name: str
    id: int
    group: str
    mean_size: float = 0


# In the order of the train ids.
LABELS = (
    Label("road", 7, "flat"),
    Label("sidewalk", 8, "flat"),
    Label("building", 11, "construction"),
    Label("wall", 12, "construction"),
    Label("fence", 13, "construction"),
    Label("pole", 17, "object"),
    Label("traffic light", 19, "object"),
    Label("traffic sign", 20, "object"),
    Label("vegetation", 21, "nature"),
    Label("terrain", 22, "nature"),
    Label("sky", 23, "sky"),
    Label("person", 24, "human", 3462.4756337644),
    Label("rider", 25, "human", 3930.4788056518),
    Label("car", 26, "vehicle", 12794.0202738185),
    Label("truck", 27, "vehicle", 27855.1264367816),
    Label("bus", 28, "vehicle", 35732.1511111111),
    Label("train", 31, "vehicle", 67583.7075812274),
    Label("motorcycle", 32, "vehicle", 6298.7200839748),
    Label("bicycle", 33, "vehicle", 4672.3249222261),
)
THINGS = tuple(label for label in LABELS if label.mean_size)
NUM_LABEL_IDS = 34

# An instance's id is its label's id times this, plus its number. A crowd has the label's id.
INSTANCE_FACTOR = 1000

_FRAME = re.compile(r"[^_]+_\d+_\d+")
_ENDINGS = re.compile(r"_(leftImg8bit|gtFine|gtCoarse|pred).*")


def frame_of(path: StrPath) -> str:
    """What names an image in each of its files, such as "lindau_000001_000019"."""
    stem = os.path.splitext(os.path.basename(path))[0]
    return standard[0] if (standard := _FRAME.match(stem)) else _ENDINGS.sub("", stem)


def files_by_frame(folder: StrPath, suffix: str) -> dict[str, Path]:
    """The file of each frame, among those at any depth whose names end in `suffix`."""
    paths: dict[str, Path] = {}
    for path in map(Path, list_files(local_path(folder), (suffix,))):
        other = paths.setdefault(frame_of(path), path)
        if other is not path:
            raise InputError(f"{other} and {path} are for the same image. Keep one file for each image.")
    return paths


def require_known(frames: Iterable[str], truths: dict[str, Path], folder: StrPath) -> None:
    """Refuse predictions for frames that the ground truth in `folder` does not have."""
    for frame in frames:
        if frame not in truths:
            raise InputError(
                f"There is a prediction for {frame}, but no ground truth for it in {os.fspath(folder)}. "
                "Check that both are of the same split."
            )
