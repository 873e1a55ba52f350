"""What the evaluators share: a small record for each image, gathered from all ranks."""

import hashlib
import os
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import torch

from toolkit import _C
from toolkit.annotations.table import AnnotationTable
from toolkit.evaluation.evaluator import DatasetEvaluator
from toolkit.io import storage
from toolkit.io.storage import StrPath
from toolkit.utils import comm
from toolkit.utils.arrays import as_array
from toolkit.utils.errors import InputError
from toolkit.utils.threads import get_num_threads


class PerImageEvaluator(DatasetEvaluator):
    """`process` fills `_records`, and `_encoded` if there is an output folder, under a key for each image.

    An image that is processed again, on this rank or on another, therefore counts once.
    """

    def __init__(self, distributed: bool, output_dir: StrPath | None) -> None:
        self._distributed = distributed
        self._output_dir = os.fspath(output_dir) if output_dir else None
        self._records: dict[Any, Any] = {}
        self._encoded: dict[Any, Any] = {}

    def reset(self) -> None:
        self._records, self._encoded = {}, {}

    def _gather(self, rows_of: AnnotationTable | None = None) -> tuple[dict[Any, Any], list[Any]] | None:
        """All records, and the encoded predictions in order of key. None on ranks other than the first.

        Args:
            rows_of: the table whose rows the records refer to, which must mean the same on every rank.
        """
        own = (self._records, self._encoded)
        parts = comm.gather(own) if self._distributed else [own]
        if rows_of is not None and self._distributed and comm.get_world_size() > 1:
            _require_same_rows(rows_of)
        if not parts:
            return None
        records: dict[Hashable, Any] = {}
        encoded: dict[Any, Any] = {}
        for their_records, their_encoded in reversed(parts):
            records |= their_records
            encoded |= their_encoded
        return records, [encoded[key] for key in sorted(encoded)]

    def _write(self, files: Mapping[str, bytes]) -> None:
        """Write files by their paths within the output folder."""
        for name, contents in files.items():
            with storage.atomic_write(storage.join(self._output_dir or "", name)) as file:
                file.write(contents)


def _require_same_rows(table: AnnotationTable) -> None:
    # Without folders, since machines may keep the data in different places.
    names = [os.path.basename(str(name)) for name in (*table.images.ids.tolist(), *table.images.file_names)]
    digest = hashlib.sha256(ascii([names, [*table.categories.names]]).encode()).digest()
    if len(set(comm.all_gather(digest))) > 1:
        raise InputError(
            f"The ranks have different images or classes in {table.source}, or another order of them. "
            "Give all the same data, and sort what os.listdir, glob or a set yields."
        )


def predicted_classes(output: Any, name: object) -> np.ndarray:
    """The (H, W) class ids of a model's "sem_seg": (C, H, W) scores, or those ids already."""
    if output.ndim == 2:
        return as_array(output)
    if output.ndim != 3:
        raise InputError(
            f'{name}: "sem_seg" must be (C, H, W) scores or (H, W) ids, not {tuple(output.shape)}.'
        )
    scores = torch.as_tensor(output).detach()
    if len(scores) == 1:
        # The best of one channel is class 0 everywhere.
        if not scores.is_floating_point():
            return as_array(scores[0].long())
        raise InputError(
            f'{name}: "sem_seg" has one channel of scores. Give a channel for each class, or (H, W) ids '
            "such as `(scores[0] > threshold).long()`."
        )
    if scores.is_cpu and scores.is_floating_point() and scores.dtype != torch.float64:
        classes = _C.labels.best_classes(scores.float().numpy(), get_num_threads())
    else:
        highest, best = scores.max(dim=0)
        classes = None if highest.isnan().any() else as_array(best.int())
    if classes is None:
        raise InputError(f'{name}: the scores in "sem_seg" include NaN. The model may have diverged.')
    return classes
