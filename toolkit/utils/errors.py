"""Errors whose message is meant for the user. The command line prints them without a traceback."""

import importlib
from collections.abc import Iterable
from types import ModuleType

from toolkit.utils.credentials import hide_credentials


class ToolkitError(Exception):
    """Something that the user can put right. The message names the cause and the remedy."""

    def __init__(self, *args: object) -> None:
        super().__init__(*(hide_credentials(arg) if isinstance(arg, str) else arg for arg in args))

    def __str__(self) -> str:
        # Whoever catches an error may add to its arguments. A KeyError would print the message's repr.
        return hide_credentials(Exception.__str__(self))


class InputError(ToolkitError, ValueError):
    """A file, record or option that is broken or ambiguous."""


class UnknownNameError(ToolkitError, KeyError):
    """A name that is not among the known ones."""


class MissingExtraError(ToolkitError, ImportError):
    """An optional package that is not installed."""


def unknown_name(kind: str, name: object, known: Iterable[object]) -> UnknownNameError:
    """The error for a `name` that is no known `kind` (such as "dataset"), with the nearest names."""
    import difflib

    names = sorted(map(str, known))
    if nearest := difflib.get_close_matches(str(name), names, n=3, cutoff=0.5):
        hint = f"The nearest names are: {', '.join(nearest)}."
    elif names:
        hint = f"The known names are: {', '.join(names[:12])}{', ...' if len(names) > 12 else '.'}"
    else:
        hint = "None is known."
    return UnknownNameError(f"There is no {kind} named {name!r}. {hint}")


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional package, or say which extra of the distribution installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f'This needs the package "{error.name}". Run: pip install "detection-toolkit[{extra}]"'
        ) from error
