"""Write and read checkpoint files, which hold data and never code."""

import copy
import logging
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from omegaconf import Container, OmegaConf

from toolkit.checkpoint.c2_model_loading import has_caffe2_names
from toolkit.checkpoint.unzipped import RefusedClassError, read_unzipped
from toolkit.io.array_pickles import ArrayUnpickler, numpy_globals
from toolkit.io.pipes import reading_once
from toolkit.io.storage import atomic_write, open_kept, unchanged
from toolkit.utils.credentials import hide_credentials, hide_setting
from toolkit.utils.errors import InputError

FORMAT_VERSION = 2
"""Version 1 lacks the "classes", and a Runner's "settings" and count of validations without gain."""
_ORDINARY = {dict, OrderedDict, list, tuple, torch.Tensor, str, int, float, bool, type(None)}


def _numpy_allowed() -> Any:
    dtypes = {type(np.dtype(code)) for code in "?bhilqBHILQefdU"}
    wanted: list[Any] = [*dtypes, *((function, name) for name, function in numpy_globals().items())]
    # Leaving the block disallows all that it was given, even what the user had allowed before.
    present = torch.serialization.get_safe_globals()
    return torch.serialization.safe_globals([entry for entry in wanted if entry not in present])


def _plain(value: Any, types_met: set[type]) -> Any:
    """`value` without the NumPy scalars and config nodes that slip into states, and without credentials."""
    if isinstance(value, Container):
        value = OmegaConf.to_container(value, resolve=True)
    elif isinstance(value, np.generic):
        value = value.item()
    elif type(value) is str:
        value = hide_credentials(value)
    types_met.add(type(value))
    if isinstance(value, dict):
        # A copy keeps the `_metadata` of a model's state.
        value = copy.copy(value)
        for key, item in value.items():
            value[key] = _plain(hide_setting(key, item, value), types_met)
    elif type(value) in (list, tuple):
        value = type(value)(_plain(item, types_met) for item in value)
    return value


def write_checkpoint(path: str, contents: Mapping[str, Any]) -> None:
    """Replace `path` in one step, so that a crash leaves the old file or the new one."""
    types: set[type] = set()
    try:
        with atomic_write(path) as file:
            torch.save(_plain({**contents, "format_version": FORMAT_VERSION}, types), file)
    except (OSError, RuntimeError) as error:
        # After a failed write torch still closes its archive, and raises an error about that.
        cause = error if isinstance(error, OSError) else error.__context__
        if not isinstance(cause, OSError) or cause.errno is None:
            raise
        reason = f"{cause.strerror}, so this checkpoint was not saved. The earlier ones are whole"
        raise OSError(cause.errno, reason, path) from error
    if types - _ORDINARY and (classes := _refused_classes(path)):
        logging.getLogger(__name__).warning("%s will not load as it is. %s", path, _advice(classes))


@reading_once()
def read_checkpoint(path: str) -> dict[str, Any]:
    """The contents of a file from `torch.save`, or of a pickle of arrays, on the CPU.

    The weights are under "model". The file is not mapped, since truncating it would then end the process.
    """
    with open_kept(path) as file, unchanged(file):
        archive = file.read(2) == b"PK"
        file.seek(0)
        try:
            if archive:
                with _numpy_allowed():
                    contents = torch.load(file, "cpu", weights_only=True, mmap=False)
            else:
                contents = ArrayUnpickler(file, encoding="latin1").load()
                if isinstance(contents, int) and contents == torch.serialization.MAGIC_NUMBER:
                    contents = read_unzipped(file)
        except RefusedClassError as error:
            raise InputError(f"{path}: {_advice([str(error)])}") from error
        except Exception as error:  # a damaged pickle can fail in any way
            if classes := _refused_classes(path):
                raise InputError(f"{path}: {_advice(classes)}") from error
            reason = type(error).__name__ if archive else str(error).partition("\n")[0][:100]
            raise InputError(
                f"{path}: this is not a complete checkpoint of tensors and plain values ({reason}). "
                "Copy or download it again, or use another."
            ) from error
    if not isinstance(contents, dict):
        raise InputError(f"{path}: a checkpoint is a dict, but this holds a {type(contents).__name__}.")
    version = contents.pop("format_version", FORMAT_VERSION)
    if not isinstance(version, int) or version > FORMAT_VERSION:
        raise InputError(
            f"{path}: its format version is {version}, and this toolkit reads up to {FORMAT_VERSION}. "
            "Upgrade the toolkit."
        )
    if isinstance(blobs := contents.get("blobs", contents), dict) and has_caffe2_names(blobs):
        # Caffe2 keeps the solver's state among the weights.
        arrays = {name: blob for name, blob in blobs.items() if isinstance(blob, (torch.Tensor, np.ndarray))}
        return {"model": {name: blob for name, blob in arrays.items() if not name.endswith("_momentum")}}
    for key in ("model", "state_dict"):
        if isinstance(contents.get(key), dict):
            weights = contents.pop(key)
            return {**contents, "model": weights}
    if not contents or not all(isinstance(value, (torch.Tensor, np.ndarray)) for value in contents.values()):
        raise InputError(
            f'{path}: there are no weights under "model" or "state_dict", but the keys {list(contents)[:8]}. '
            "Save the model's state_dict() under one of those, or by itself."
        )
    return {"model": contents}


def _refused_classes(path: str) -> list[str]:
    try:
        with _numpy_allowed(), open_kept(path) as file:
            return sorted(torch.serialization.get_unsafe_globals_in_checkpoint(file))
    except Exception:  # not one of torch's archives
        return []


def _advice(classes: list[str]) -> str:
    return (
        f"It holds objects ({', '.join(classes)}) whose loading could run code. Save only tensors and plain "
        "values, or, if you trust the file, allow them with torch.serialization.add_safe_globals."
    )
