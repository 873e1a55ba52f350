"""Read a text file of class names, in which a line's position is its class's number."""

import os
import re

from toolkit.io import storage
from toolkit.utils.errors import InputError

_FILE_NAMES = ("classes.txt", "labelmap.txt", "_darknet.labels")
_COMMENT = r"#[#\s].*"
_HEADING = r"(?i).+:|(id\W+)?(names|classes|labels|class[ _]?names?)|(class_?)?id\W+(name|class)"
_NUMBERED = r"(\d{1,9})(\s*[:,;=\t]\s*|\.? +)(\S.*)"


def is_class_list(name: str) -> bool:
    return name.lower().endswith(".names") or name.lower() in _FILE_NAMES


def read_class_list(path: str, *, background: bool = False, by_name: bool = False) -> list[str]:
    """The names in a file. Comments and blank lines may stand before and after them.

    Args:
        background: keep the class that CVAT puts first in a labelmap.txt, for label maps.
        by_name: the labels name their classes, so no line can give an object a wrong one.

    Raises:
        InputError: for a line that some tools count as a class and others do not.
    """
    lines = {n: line.strip() for n, line in enumerate(storage.read_text(path).split("\n"), 1)}
    is_label_map = os.path.basename(path).lower() == "labelmap.txt"
    names = {n: line for n, line in lines.items() if line and not re.fullmatch(_COMMENT, line)}
    if is_label_map:
        # CVAT writes "name:color:parts:actions".
        names = {n: line.split(":")[0] for n, line in names.items() if line[0] != "#"}
    found = [*names.values()]
    if numbered := _numbered(found, path, by_name):
        return numbered
    if not by_name and (line := _doubtful_line(lines, names)):
        raise InputError(
            f"{path}: line {line} ({lines[line][:40]!r}) may or may not be a class, which would move "
            "those after it. Remove the line, or begin every line with its class's number, as in `0: cat`."
        )
    return found[1:] if is_label_map and found[:1] == ["background"] and not background else found


def _numbered(lines: list[str], path: str, by_name: bool) -> list[str] | None:
    """The names in order, if each line states its number, as "0: cat" does and "10 euro" does not."""
    matches = [match for line in lines if (match := re.fullmatch(_NUMBERED, line))]
    if not lines or len(matches) < len(lines):
        return None
    numbers = sorted(int(match[1]) for match in matches)
    names = [match[3] for match in sorted(matches, key=lambda match: int(match[1]))]
    is_marked = all(match[2].strip(". ") and not match[3][0].isdigit() for match in matches)
    if numbers == [*range(len(lines))] and (is_marked or (not by_name and len({*names}) == len(names))):
        return names
    if is_marked and not by_name:
        raise InputError(
            f"{path}: its {len(lines)} lines are not numbered from 0 to {len(lines) - 1}, each number once. "
            "Give every class the number that it has in the labels."
        )
    return names if is_marked else None


def _doubtful_line(lines: dict[int, str], names: dict[int, str]) -> int | None:
    """The number of a line that is a heading, a count, a gap or a comment among the `names`."""
    if len(names) < 2:
        return None
    first, *rest = names
    is_count = names[first] == str(len(rest)) and not any(names[n].isdecimal() for n in rest)
    if (
        is_count
        or re.fullmatch(_HEADING, names[first])
        or (names[first] == "#" and lines[first + 1][:1] == "#")
    ):
        return first
    # Converting line ends twice leaves a blank line after every name.
    is_spaced = len(rest) > 1 and [*names] == [*range(first, rest[-1] + 1, 2)]
    for n in range(first, rest[-1]):
        if re.match(r"#.|//", lines[n]) or (n not in names and not is_spaced):
            return n
    return None
