"""The toolkit's errors, which are also of the types that callers of pycocotools catch."""

from json import JSONDecodeError

from toolkit.utils.errors import InputError, UnknownNameError


class ContentError(InputError, AssertionError):
    """A file or list that is not what it was given as, or results for other images."""


class MissingKeyError(UnknownNameError, InputError):
    """An id that is not in the dataset, or a record without a field that it needs."""


class ShapeError(InputError, TypeError):
    """Something that is no box, polygon or mask."""


class BrokenJsonError(InputError, JSONDecodeError):
    """A file that is not JSON."""
