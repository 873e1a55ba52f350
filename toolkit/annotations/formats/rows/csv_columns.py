"""Read a CSV file of boxes into columns, a batch of rows at a time, so that millions of rows fit."""

import csv
import io
import json
import re
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import count, islice
from typing import NamedTuple

import numpy as np

from toolkit.annotations.columns import Extras, Ragged, Strings, offsets_of
from toolkit.annotations.problems import Reporter
from toolkit.io import storage
from toolkit.utils.errors import InputError

CORNERS = ("xmin", "ymin", "xmax", "ymax")

# A column's role by its name, in lower case and without punctuation.
_NUMBERS = {name: name for name in (*CORNERS, "width", "height")} | {
    "isgroupof": "crowd",
    "iscrowd": "crowd",
    "confidence": "score",
    "score": "score",
}
_IMAGE_NAMES = ("filename", "imagepath", "imagename", "image", "imageid")
_CLASS_NAMES = ("classname", "labelname", "class", "label")
_THOUSANDS = re.compile(r"-?[1-9]\d?([,.])\d{3}")
_BATCH = 512


class Header(NamedTuple):
    """The row that names the columns. `line` counts from 1, and `roles` gives positions among `names`."""

    line: int
    delimiter: str
    names: list[str]
    roles: dict[str, int]

    @property
    def is_open_images(self) -> bool:
        return [_plain(self.names[self.roles[role]]) for role in ("image", "class")] == [
            "imageid",
            "labelname",
        ]


def find_header(start: bytes) -> Header | None:
    """The first of the lines in `start` that names an image, a class and four corners."""
    for number, line in enumerate(start.splitlines(), 1):
        for delimiter in ",;\t|" if b"max" in line.lower() else "":
            text = line.decode("utf-8-sig", "replace")
            names = [
                name.strip() for name in next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))
            ]
            plain = [*map(_plain, names)]
            roles = {_NUMBERS[name]: place for place, name in enumerate(plain) if name in _NUMBERS}
            for role, choices in (("image", _IMAGE_NAMES), ("class", _CLASS_NAMES)):
                if present := [name for name in choices if name in plain]:
                    roles[role] = plain.index(present[0])
            if roles.keys() >= {"image", "class", *CORNERS}:
                return Header(number, delimiter, names, roles)
    return None


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


@dataclass(frozen=True)
class Columns:
    """The rows of a file that are not blank.

    Attributes:
        lines: (N,) where each row ends.
        image, category: (N,) positions in `image_names` and `class_names`.
        numbers: an (N,) column for each role that the header has. NaN is empty, and infinity was reported.
    """

    lines: np.ndarray
    image: np.ndarray
    image_names: list[str]
    category: np.ndarray
    class_names: list[str]
    numbers: dict[str, np.ndarray]
    extras: Extras | None


def read_columns(path: str, header: Header, with_extras: bool, reporter: Reporter) -> Columns:
    """Read the rows below `header`. Open Images' extras are its flags, and otherwise all other columns."""
    others = [
        place
        for place, name in enumerate(header.names if with_extras else ())
        if name and place not in header.roles.values() and (name[:2] == "Is" or not header.is_open_images)
    ]

    @lru_cache(4096)
    def members(cells: tuple[str, ...]) -> bytes:
        fields = {
            header.names[place]: int(cell) if re.fullmatch(r"0|-?[1-9][0-9]{0,8}", cell) else cell
            for place, cell in zip(others, map(str.strip, cells), strict=True)
            if cell
        }
        return json.dumps(fields, separators=(",", ":"))[1:-1].encode()

    rows_of: dict[str, dict[str, int]] = {role: defaultdict(count().__next__) for role in ("image", "class")}
    codes = {role: array("i") for role in rows_of}
    numbers = {role: array("d") for role in header.roles if role not in codes}
    lines, text, lengths = array("q"), bytearray(), array("q")
    # What may stand before thousands or before decimals. Semicolons come from where a point may do either.
    doubtful = "" if header.is_open_images else ",." if header.delimiter == ";" else ","
    rows = _rows(path, header, lines, reporter)
    while batch := [*islice(rows, _BATCH)]:
        cells = [*zip(*batch, strict=False)]
        for role, column in codes.items():
            column.extend(map(rows_of[role].__getitem__, map(str.strip, cells[header.roles[role]])))
        for role, values in numbers.items():
            place = header.roles[role]
            values.fromlist(_numbers(cells[place], header.names[place], lines, doubtful, reporter))
        if others:
            encoded = [*map(members, zip(*(cells[place] for place in others), strict=True))]
            text += b"".join(encoded)
            lengths.extend(map(len, encoded))
    return Columns(
        np.asarray(lines),
        np.asarray(codes["image"]),
        [*rows_of["image"]],
        np.asarray(codes["class"]),
        [*rows_of["class"]],
        {role: np.asarray(values) for role, values in numbers.items()},
        Extras(Strings(Ragged(np.frombuffer(text, np.uint8), offsets_of(lengths)))) if text else None,
    )


def _rows(path: str, header: Header, lines: "array[int]", reporter: Reporter) -> Iterator[list[str]]:
    """The rows that have a cell for each column. The number of each is added to `lines`."""
    width, image = len(header.names), header.roles["image"]
    needed = max(header.roles.values()) + 1
    with io.TextIOWrapper(storage.open_binary(path), encoding="utf-8-sig", newline="") as file:
        below = islice(file, header.line, None)
        reader = csv.reader(below, delimiter=header.delimiter, skipinitialspace=True, strict=True)
        try:
            for row in reader:
                if len(row) != width or not row[image] or row[image] == header.names[image]:
                    if not "".join(row).strip() or row == header.names:
                        continue
                    if len(row) < needed or "".join(row[width:]).strip():
                        predicate = (
                            f"has {len(row)} cells, but the header has {width}. "
                            f"Put quotes around any cell that holds {header.delimiter!r}."
                        )
                        reporter.error("bad-row", f"line {header.line + reader.line_num}", predicate)
                        continue
                    row += [""] * (width - len(row))
                lines.append(header.line + reader.line_num)
                yield row
        except UnicodeDecodeError:
            raise InputError(f"{path}: this is not UTF-8 text. Save it as UTF-8.") from None
        except csv.Error as error:
            line = header.line + reader.line_num
            raise InputError(f"{path}: line {line} is not CSV ({error}). Check its quotes.") from None


def _numbers(
    cells: Sequence[str], column: str, lines: Sequence[int], doubtful: str, reporter: Reporter
) -> list[float]:
    """The cells of the last of `lines` as numbers, whose decimals may follow a comma."""
    if "." in doubtful and any("." in cell and not _THOUSANDS.fullmatch(cell) for cell in cells):
        doubtful = ","
    if "." not in doubtful:
        with suppress(ValueError):
            return [*map(float, cells)]
    values = []
    for line, cell in zip(lines[-len(cells) :], map(str.strip, cells), strict=True):
        try:
            if (match := _THOUSANDS.fullmatch(cell)) and match[1] in doubtful:
                raise ValueError(cell)
            values.append(float(cell.replace(",", ".") or "nan"))
        except ValueError:
            predicate = f"has {cell[:40]!r} as {column}. Write a plain number, such as 1234.5."
            reporter.error("bad-number", f"line {line}", predicate)
            values.append(np.inf)
    return values
