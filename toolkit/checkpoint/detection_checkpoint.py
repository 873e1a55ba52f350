"""fvcore's Checkpointer with atomic writes and safe reads."""

import errno
import io
import logging
import os
import re
from collections.abc import Sequence
from typing import Any

from fvcore.common.checkpoint import Checkpointer
from torch import nn

from toolkit.checkpoint.c2_model_loading import align_and_update_state_dicts, has_caffe2_names
from toolkit.checkpoint.files import read_checkpoint, write_checkpoint
from toolkit.io import storage
from toolkit.io.storage import StrPath, atomic_write
from toolkit.utils import comm
from toolkit.utils.credentials import hide_credentials, path_error
from toolkit.utils.errors import InputError

LAST = "last_checkpoint"


class _StoragePaths:
    """Storage under the names by which fvcore's checkpointers, and subclasses of them, call a PathManager."""

    exists = staticmethod(storage.exists)
    isfile = staticmethod(storage.is_file)
    rm = staticmethod(storage.remove)
    get_local_path = staticmethod(storage.local_path)

    def ls(self, folder: str) -> list[str]:
        return [name for names in storage.entries(folder) for name in names]

    def open(self, path: str, mode: str = "r") -> Any:
        if "w" in mode:
            return atomic_write(path, mode)
        return storage.open_binary(path) if "b" in mode else io.StringIO(storage.read_text(path))


class DetectionCheckpointer(Checkpointer):
    """Saves and loads a model, and any `checkpointables` that have `state_dict` and `load_state_dict`.

    Only rank 0 writes, unless `save_to_disk` says otherwise. A file appears whole or not at all. Loading runs
    no code from the file, and also takes a bare `state_dict` or a `.pkl` file of Detectron2's model zoo.
    """

    def __init__(
        self,
        model: nn.Module,
        save_dir: StrPath = "",
        *,
        save_to_disk: bool | None = None,
        **checkpointables: Any,
    ) -> None:
        writes = comm.is_main_process() if save_to_disk is None else save_to_disk
        super().__init__(model, os.fspath(save_dir), save_to_disk=writes, **checkpointables)
        self.path_manager = _StoragePaths()
        self.logger = logging.getLogger(__name__)

    def save(self, name: str, *, tag: bool = True, **kwargs: Any) -> None:
        """Write `name`.pth with `kwargs` in it. With `tag`, it becomes the checkpoint to resume from."""
        if not (self.save_dir and self.save_to_disk):
            return
        file_name = f"{name}.pth"
        if os.path.basename(file_name) != file_name:
            raise InputError(f"A checkpoint's name cannot hold a folder, as {name!r} does. Use save_dir.")
        states = {
            key: part.state_dict() for key, part in {"model": self.model, **self.checkpointables}.items()
        }
        path = os.path.join(self.save_dir, file_name)
        write_checkpoint(path, states | kwargs)
        if tag:
            self.tag_last_checkpoint(file_name)
        self.logger.info("Saved %s", path)

    def tag_last_checkpoint(self, last_filename_basename: str) -> None:
        with atomic_write(os.path.join(self.save_dir, LAST), "w") as file:
            file.write(last_filename_basename)

    def load(
        self,
        path: StrPath | None,
        checkpointables: Sequence[str] | None = None,
        *,
        strict: bool = False,
    ) -> dict[str, Any]:
        """Load the weights and the named `checkpointables` (all by default). An empty `path` does nothing.

        Weights that are missing, left over or of another shape are logged, or with `strict` an error. It is
        always an error if none fits. After `path`, `?matching_heuristics=True` pairs the weights with the
        model's by the ends of their names, as is always done for a backbone in Caffe2's names.

        Returns:
            What else the file holds, such as "iteration".
        """
        if not path:
            return {}
        path = os.path.expanduser(path)
        if query := re.search(r"[?&]matching_heuristics=(True|False)$", path):
            path = path[: query.start()]
        self.logger.info("Loading %s", hide_credentials(path))
        if not storage.is_file(path):
            raise path_error(errno.ENOENT, "there is no such checkpoint", path)
        contents = self._load_file(path)
        own = self.model.state_dict()
        asked = contents.pop("matching_heuristics", False) or (query and query[1] == "True")
        if asked or (has_caffe2_names(contents["model"]) and not has_caffe2_names(own)):
            contents["model"] = align_and_update_state_dicts(own, contents["model"])
        given = list(contents["model"])
        report = self._load_model(contents)
        unfit = [*report.missing_keys, *(key for key, *_ in report.incorrect_shapes)]
        # Norms make up the buffers that they miss, so only parameters tell.
        learned = dict(self.model.named_parameters()).keys() & own.keys()
        if learned and learned <= set(unfit):
            raise InputError(
                f"{path}: none of its weights fits the model. It has names such as {given[:2]}, and the "
                f"model has {list(own)[:2]}. Is it a checkpoint of another model?"
            )
        if strict and (differing := list(dict.fromkeys([*unfit, *report.unexpected_keys]))):
            raise InputError(
                f"{path}: {len(differing)} weights, such as {differing[:3]}, do not match the model's. "
                "To start from the ones that do, give it as init_checkpoint."
            )
        self._log_incompatible_keys(report)
        for key in self.checkpointables if checkpointables is None else checkpointables:
            if key in contents:
                self.checkpointables[key].load_state_dict(contents.pop(key))
        return contents

    def _load_file(self, f: str) -> dict[str, Any]:
        return read_checkpoint(f)
