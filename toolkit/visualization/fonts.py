"""Render a label with whichever installed fonts have its characters."""

import logging
import os
import unicodedata
from functools import cache, lru_cache
from itertools import groupby
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from toolkit.utils.errors import InputError

_FOLDERS = (
    "/usr/share/fonts",
    "/usr/local/share/fonts",
    "~/.fonts",
    "~/.local/share/fonts",
    "/System/Library/Fonts",
    "/Library/Fonts",
    "~/Library/Fonts",
)
_PREFERRED = ("DejaVuSans", "NotoSans-Regular", "LiberationSans-Regular", "Arial")
_BUILT_IN = ""
_PROBE_SIZE = 16
_LONGEST = 200


@lru_cache(4096)
def render_text(text: str, size: int, align: str = "left") -> np.ndarray:
    """(H, W) uint8 ink of `text` at `size` pixels to the em, with a small margin. Do not write to it."""
    margin, pitch = max(1, round(size / 5)), round(size * 1.3)
    lines = [[(run, _font(file, size)) for run, file in _runs(line)] for line in text.splitlines() or [""]]
    lengths = [[font.getlength(run) for run, font in line] for line in lines]
    width = max(map(sum, lengths))
    image = Image.new("L", (round(width) + 2 * margin, pitch * len(lines)))
    draw = ImageDraw.Draw(image)
    for row, (line, run_lengths) in enumerate(zip(lines, lengths, strict=True)):
        x = margin + round((width - sum(run_lengths)) * {"left": 0, "center": 0.5, "right": 1}[align])
        for (run, font), length in zip(line, run_lengths, strict=True):
            draw.text((x, row * pitch + size), run, 255, font, anchor="ls")
            x += round(length)
    return np.asarray(image)


def _runs(line: str) -> list[tuple[str, str]]:
    """Split a line into pieces, each with the font file that draws it."""
    line = unicodedata.normalize("NFC", line.expandtabs(1))
    if len(line) > _LONGEST:
        line = line[:_LONGEST] + "..."
    line = "".join(char if _file_for(char) is not None else f"[U+{ord(char):04X}]" for char in line)
    files = [_file_for(char) or _BUILT_IN for char in line]
    # One font for the whole line keeps its letters joined and its right-to-left words in order.
    for file in dict.fromkeys(files):
        if all(_has(file, char) for char in line):
            return [(line, file)]
    return [("".join(run), file or _BUILT_IN) for file, run in groupby(line, _file_for)]


@cache
def _file_for(char: str) -> str | None:
    if unicodedata.category(char) in ("Cc", "Cs"):
        return None
    found = next((file for file in _font_files() if _has(file, char)), None)
    if found is None:
        _warn_of_missing_font()
    return found


@cache
def _warn_of_missing_font() -> None:
    logging.getLogger(__name__).warning(
        "No installed font has some characters of a label, which are drawn as [U+XXXX]. "
        "Install one that has them, such as Noto Sans, or name its file in TOOLKIT_FONT."
    )


@cache
def _font_files() -> list[str]:
    """Font files, best first: TOOLKIT_FONT, common sans faces, Pillow's own, then plain faces before bold."""

    def rank(path: Path) -> tuple[bool, bool, str]:
        name = path.stem.lower()
        return (
            any(style in name for style in ("bold", "italic", "oblique", "light")),
            "sans" not in name,
            name,
        )

    found = [path for folder in _FOLDERS for path in Path(os.path.expanduser(folder)).rglob("*.[ot]t[fc]")]
    preferred = [str(path) for name in _PREFERRED for path in found if path.stem == name]
    chosen = [file] if (file := os.environ.get("TOOLKIT_FONT")) else []
    if chosen and not os.path.isfile(chosen[0]):
        raise InputError(f"TOOLKIT_FONT is {chosen[0]}, which is no file. Name a .ttf, .otf or .ttc file.")
    return [*chosen, *preferred, _BUILT_IN, *map(str, sorted(found, key=rank))]


@lru_cache(64)
def _font(file: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(file, size) if file else ImageFont.load_default(size)  # type: ignore[return-value]


@lru_cache(1 << 16)
def _has(file: str, char: str) -> bool:
    """Whether the font draws `char` as anything but its placeholder."""
    try:
        font = _font(file, _PROBE_SIZE).font_variant(layout_engine=ImageFont.Layout.BASIC)
        drawn, placeholder = ((font.getlength(c), bytes(font.getmask(c))) for c in (char, "\U0010ffff"))
    except OSError:  # A damaged font, or one with bitmaps of a fixed size.
        return False
    return drawn != placeholder
