"""Start a rank on a dataset: LIBRARY FOLDER. It reports when it has its first batch.

Then it reads as much of the table as an epoch would, and reports its memory each time a line is sent to it.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from typing import Any

from benchmarks.stopwatch import resident_mb

BATCH = 16


def by_toolkit(folder: str) -> tuple[Any, Callable[[], object]]:
    from toolkit import data
    from toolkit.data.datasets import register_dataset

    name, *_ = register_dataset("objects", folder)
    records = data.get_detection_dataset_dicts(name)
    mapper = data.DatasetMapper(is_train=True, augmentations=[], image_format="RGB")
    loader = data.build_detection_train_loader(
        records, mapper=mapper, total_batch_size=BATCH, aspect_ratio_grouping=True, num_workers=0
    )
    # Every page of a column holds part of one of these records.
    return loader, lambda: sum(len(records.peek(row)) for row in range(0, len(records), 4))


def by_detectron2(folder: str) -> tuple[Any, Callable[[], object]]:
    from detectron2 import data
    from detectron2.data.datasets import register_coco_instances

    register_coco_instances("objects", {}, f"{folder}/train.json", f"{folder}/images")
    mapper = data.DatasetMapper(is_train=True, augmentations=[], image_format="RGB")
    records = data.get_detection_dataset_dicts("objects")
    return data.build_detection_train_loader(records, mapper=mapper, total_batch_size=BATCH), list


def private_mb() -> float:
    """The memory that the process has for itself, and its share of the files in the cache that it maps."""
    total, is_table = resident_mb("Anonymous", "self/smaps_rollup"), False
    with open("/proc/self/smaps") as lines:
        for line in lines:
            if not line.split()[0].endswith(":"):
                is_table = os.environ["TOOLKIT_CACHE"] in line
            elif is_table and line.startswith("Pss:"):
                total += int(line.split()[1]) / 1024
    return total


if __name__ == "__main__":
    library, folder = sys.argv[1:]
    start = time.perf_counter()
    import torch  # noqa: F401

    torch_seconds = time.perf_counter() - start
    loader, read_table = {"toolkit": by_toolkit, "detectron2": by_detectron2}[library](folder)
    batches = iter(loader)
    assert len(next(batches)) == BATCH
    print(
        json.dumps({"ready": time.time(), "torch": torch_seconds, "peak_mb": resident_mb("VmHWM")}),
        flush=True,
    )
    for _ in sys.stdin:
        read_table()
        print(private_mb(), flush=True)
