"""Tables and plain values as bytes, from which the arrays are viewed and not copied.

The bytes are the header's length in 8 bytes, the header in JSON, and the arrays at multiples of 8 bytes. In
the header, whatever is not a list or a scalar is `{kind: contents}`.
"""

import json
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from toolkit.annotations.columns import Extras, Polygons, Ragged, Rles, Strings
from toolkit.annotations.table import Annotations, AnnotationTable, Categories, Images, Tally
from toolkit.io.pixel_rules import PixelRules
from toolkit.utils.credentials import hide_credentials, hide_setting

FORMAT_VERSION = 1

_WORD = 8
_COLUMNS = Ragged, Strings, Extras, Polygons, Rles
_PARTS = AnnotationTable, Images, Categories, Annotations, Tally, PixelRules, *_COLUMNS
_CLASSES: dict[str, type] = {part.__name__: part for part in _PARTS}


class Packed:
    """A value that is ready to be written.

    Raises:
        TypeError: if it holds something that would not come back as it is.
    """

    def __init__(self, value: Any) -> None:
        self._arrays: list[np.ndarray] = []
        self._texts: list[Strings] = []
        self._end, self._has_secret = 0, False
        self._header = json.dumps([FORMAT_VERSION, self._encode(value)])
        self._header += " " * (-len(self._header) % _WORD)
        self.size = _WORD + len(self._header) + self._end

    def parts(self) -> Iterator[bytes | memoryview]:
        yield len(self._header).to_bytes(_WORD, "little") + self._header.encode()
        for array in self._arrays:
            yield np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
            yield bytes(-array.nbytes % _WORD)

    def has_credentials(self) -> bool:
        """As annotation files do that name their images by signed addresses."""
        with_addresses = (column for column in self._texts if re.search(rb":\\?/", column.data.values.data))
        rows = (row for column in with_addresses for row in column if "@" in row or "?" in row)
        texts = (text.replace("\\/", "/") for texts in ([self._header], rows) for text in texts)
        return self._has_secret or any(hide_credentials(text) != text for text in texts)

    def _encode(self, value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, float, str):
            return value
        if kind is list:
            return [*map(self._encode, value)]
        if kind is tuple:
            return {"tuple": self._encode([*value])}
        if kind in (dict, Counter):
            texts = (pair for pair in value.items() if isinstance(pair[1], str))
            self._has_secret |= any(hide_setting(key, text, value) != text for key, text in texts)
            return {kind.__name__: self._encode([[*pair] for pair in value.items()])}
        if kind in _PARTS:
            if kind is Strings:
                self._texts.append(value)
            names = [*value.__dataclass_fields__, *["tally"] * (kind is Annotations)]
            return {kind.__name__: self._encode([[name, getattr(value, name)] for name in names])}
        if kind is np.ndarray and value.dtype == object and value.ndim == 1:
            return {"objects": self._encode(value.tolist())}
        if kind is np.ndarray and value.dtype.kind in "biuf":
            self._arrays.append(value)
            start, self._end = self._end, self._end + value.nbytes + -value.nbytes % _WORD
            return {"array": [value.dtype.str, value.shape, start]}
        raise TypeError(f"a {kind.__name__} cannot be stored")


def unpack(data: memoryview) -> Any:
    """The value that was packed into `data`, whose arrays are views of it.

    Raises:
        ValueError: if `data` is of another format version, or is damaged.
    """
    end = _WORD + int.from_bytes(data[:_WORD], "little")

    def array(dtype: str, shape: list[int], start: int) -> np.ndarray:
        return np.frombuffer(data, dtype, math.prod(shape), end + start).reshape(shape)

    plain: dict[str, Callable[[Any], Any]] = {
        "tuple": tuple,
        "dict": dict,
        "Counter": lambda pairs: Counter(dict(pairs)),
        "objects": lambda values: np.array(values, object),
        "array": lambda place: array(*place),
    }

    def decode(members: dict[str, Any]) -> Any:
        [(kind, contents)] = members.items()
        if kind in plain:
            return plain[kind](contents)
        part: Any = object.__new__(_CLASSES[kind])
        vars(part).update(contents)
        return part

    try:
        version, value = json.loads(bytes(data[_WORD:end]), object_hook=decode)
    except (KeyError, TypeError) as error:
        raise ValueError("the header is damaged") from error
    if version != FORMAT_VERSION:
        raise ValueError(f"the format version is {version}")
    return value
