"""How the files of one dataset become pixels. The same rules serve all its images, whatever each shows."""

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

from toolkit.io import storage
from toolkit.utils.errors import InputError

FILE_NAME = "pixels.ini"
FORMAT_VERSION = 1
KEYS = ("pixel_range", "exif_frame", "binary_masks")
_FRAMES = ("upright", "stored", "mixed")


@dataclass(frozen=True)
class PixelRules:
    """Metadata, records, reading options and a dataset's `pixels.ini` state these under the same names.

    None means that nothing is stated.

    Attributes:
        pixel_range: the values that become 0 and 255, in images of more than 8 bits.
        exif_frame: whether the annotations were drawn on the "upright" pictures or on the pixels as "stored".
            With "mixed", each image's recorded size must tell.
        binary_masks: whether label maps mark class 1 with any value but 0, as with 255.
    """

    pixel_range: tuple[float, float] | None = None
    exif_frame: str | None = None
    binary_masks: bool | None = None

    @classmethod
    def of(cls, stated: Any) -> "PixelRules":
        """The rules among the keys of a record, of metadata or of options. Values may be text."""
        span, frame, binary = map(stated.get, KEYS)
        if span is None and frame is None and binary is None:
            return UNSTATED
        if frame not in (None, *_FRAMES):
            raise InputError(f'exif_frame must be "upright" or "stored", not {frame!r}.')
        if binary is not None and str(binary).lower() not in ("true", "false"):
            raise InputError(f"binary_masks must be true or false, not {binary!r}.")
        return cls(
            None if span is None else _range(span),
            frame,
            None if binary is None else str(binary).lower() == "true",
        )

    def as_dict(self) -> dict[str, Any]:
        """What is stated."""
        return {key: value for key, value in vars(self).items() if value is not None}

    def over(self, other: "PixelRules") -> "PixelRules":
        """These rules, and those of `other` where these state nothing."""
        stated = self.as_dict()
        return replace(other, **stated) if stated else other

    @contextmanager
    def in_force(self) -> Iterator[None]:
        """A block in which datasets are read under these rules, by readers that need not know of them."""
        token = _in_force.set(self.over(rules_in_force()))
        try:
            yield
        finally:
            _in_force.reset(token)

    def as_text(self) -> str:
        """The contents of `pixels.ini`."""
        stated = {"format_version": FORMAT_VERSION, **self.as_dict()}
        return "[pixels]\n" + "".join(f"{key} = {str(value).strip('()')}\n" for key, value in stated.items())


UNSTATED = PixelRules()
_in_force = ContextVar("pixel rules", default=UNSTATED)


def rules_in_force() -> PixelRules:
    return _in_force.get()


def how_to_state(key: str, example: str) -> str:
    """The end of a message that asks for a rule."""
    return f"Set {key} in the dataset's metadata or its {FILE_NAME}, or pass --option {key}={example}."


def read_rules(folder: str) -> PixelRules:
    """What the `pixels.ini` in a dataset's folder states, or else one in the two folders above it."""
    above = storage.parent(folder)
    for path in (
        storage.join(each, FILE_NAME) for each in dict.fromkeys([folder, above, storage.parent(above)])
    ):
        try:
            if storage.is_file(path):
                return _parse(path, storage.read_text(path))
        except OSError:
            if storage.is_local(path):
                raise  # Servers refuse in many ways what they do not have.
    return UNSTATED


def _parse(path: str, text: str) -> PixelRules:
    import configparser

    parser = configparser.ConfigParser(interpolation=None)
    try:
        parser.read_string(text)
        stated: Mapping[str, str] = dict(parser.items("pixels"))
        if stated.get("format_version", str(FORMAT_VERSION)) != str(FORMAT_VERSION):
            raise InputError(f"this toolkit reads format version {FORMAT_VERSION}. Upgrade the toolkit.")
        if stray := stated.keys() - {"format_version", *KEYS}:
            raise InputError(f"{min(stray)} is none of {', '.join(KEYS)}.")
        return PixelRules.of(stated)
    except configparser.Error:
        raise InputError(
            f"{path}: write [pixels], and below it lines such as pixel_range = 0, 4095."
        ) from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _range(stated: Any) -> tuple[float, float]:
    try:
        low, high = map(float, re.split(r"[\s,:]+", stated.strip()) if isinstance(stated, str) else stated)
    except (TypeError, ValueError):
        low = high = math.nan
    if not -math.inf < low < high < math.inf:
        raise InputError(f"pixel_range must be a low and a high value, such as 0,4095, not {stated!r}.")
    return low, high
