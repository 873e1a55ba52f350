"""Write and read checkpoint files, which hold data and never code."""

import copy
import logging
import os
import threading
import zipfile
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import IO, Any

import numpy as np
import torch
from omegaconf import Container, OmegaConf

from toolkit.io.array_pickles import ArrayUnpickler, numpy_globals
from toolkit.io.storage import atomic_write, is_local
from toolkit.utils.errors import InputError

FORMAT_VERSION = 1
_ORDINARY = {dict, OrderedDict, list, tuple, torch.Tensor, str, int, float, bool, type(None)}


def _numpy_allowed() -> Any:
    dtypes = {type(np.dtype(code)) for code in "?bhilqBHILQefdU"}
    wanted: list[Any] = [*dtypes, *((function, name) for name, function in numpy_globals().items())]
    # Leaving the block disallows all that it was given, even what the user had allowed before.
    present = torch.serialization.get_safe_globals()
    return torch.serialization.safe_globals([entry for entry in wanted if entry not in present])


def _plain(value: Any, types_met: set[type]) -> Any:
    """`value` without the NumPy scalars and config nodes that slip into optimisers and metrics."""
    if isinstance(value, Container):
        value = OmegaConf.to_container(value, resolve=True)
    elif isinstance(value, np.generic):
        value = value.item()
    types_met.add(type(value))
    if isinstance(value, dict):
        # A copy keeps the `_metadata` of a model's state.
        value = copy.copy(value)
        for key, item in value.items():
            value[key] = _plain(item, types_met)
    elif type(value) in (list, tuple):
        value = type(value)(_plain(item, types_met) for item in value)
    return value


@contextmanager
def _writing_behind(file: IO[bytes]) -> Iterator[None]:
    """Keep the disk at work while the block fills `file`, so that the final sync has little to wait for."""
    done = threading.Event()

    def advise() -> None:
        # On Linux this starts writing what is not yet on the disk. Without it, saving only takes longer.
        with suppress(AttributeError, OSError, ValueError):
            while not done.wait(0.001):
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    (thread := threading.Thread(target=advise)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def write_checkpoint(path: str, contents: Mapping[str, Any]) -> None:
    """Replace `path` in one step, so that a crash leaves the old file or the new one."""
    types: set[type] = set()
    with atomic_write(path) as file, _writing_behind(file):
        torch.save(_plain({**contents, "format_version": FORMAT_VERSION}, types), file)
    if types - _ORDINARY and is_local(path) and (classes := _refused_classes(path)):
        logging.getLogger(__name__).warning("%s will not load as it is. %s", path, _advice(classes))


def read_checkpoint(path: str) -> dict[str, Any]:
    """The contents of a local `.pth` or `.pkl` file, on the CPU, with the weights under "model".

    The weights may be views of the file, to be copied into a model at once.
    """
    with open(path, "rb") as file:
        try:
            if path.endswith(".pkl"):
                contents = ArrayUnpickler(file, encoding="latin1").load()
            else:
                with _numpy_allowed():
                    mapped = zipfile.is_zipfile(file)
                    contents = torch.load(path, map_location="cpu", weights_only=True, mmap=mapped)
        except Exception as error:  # a damaged pickle can fail in any way
            if classes := _refused_classes(path):
                raise InputError(f"{path}: {_advice(classes)}") from error
            reason = str(error).partition("\n")[0][:100] if path.endswith(".pkl") else type(error).__name__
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
    for key in ("model", "state_dict"):
        if isinstance(contents.get(key), dict):
            weights = contents.pop(key)
            # Optimisers keep the tensors that they are given, which must outlive the file.
            return {**copy.deepcopy(contents), "model": weights}
    if not contents or not all(isinstance(value, (torch.Tensor, np.ndarray)) for value in contents.values()):
        raise InputError(
            f'{path}: there are no weights under "model" or "state_dict", but the keys {list(contents)[:8]}. '
            "Save the model's state_dict() under one of those, or by itself."
        )
    return {"model": contents}


def _refused_classes(path: str) -> list[str]:
    try:
        with _numpy_allowed():
            return sorted(torch.serialization.get_unsafe_globals_in_checkpoint(path))
    except Exception:  # not one of torch's archives
        return []


def _advice(classes: list[str]) -> str:
    return (
        f"It holds objects ({', '.join(classes)}) whose loading could run code. Save only tensors and plain "
        "values, or, if you trust the file, allow them with torch.serialization.add_safe_globals."
    )
