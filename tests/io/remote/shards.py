"""One small dataset, packed in each way."""

import functools
import io
import json
import random
import shutil
import tarfile
from unittest.mock import patch

from PIL import Image

from tests.annotations.files import coco, write
from toolkit.annotations.convert import convert_dataset

COUNT = 48
KINDS = ["loose", "zip", "tar", "their tar", "parquet", "their parquet"]


@functools.cache
def jpeg(seed):
    noise = Image.frombytes("RGB", (128, 64), random.Random(seed).randbytes(128 * 64 * 3))
    noise.save(file := io.BytesIO(), "JPEG", quality=100, subsampling=0)
    return file.getvalue()


def pack(kind, folder, seed=0):
    """Write the dataset anew. Returns its path below `folder`."""
    names = [f"{n:02}.jpg" for n in range(COUNT)]
    labels = coco(*((n + 1, 1, [70, 30, 20, 10]) for n in range(COUNT)), images=names)
    labels = json.loads(labels) if isinstance(labels, str) else labels
    for image in labels["images"]:
        image.update(width=128, height=64)
    images = {f"images/{name}": jpeg(seed + n) for n, name in enumerate(names)}
    loose = write(folder / "loose", {"train.json": labels, **images})
    if kind == "loose":
        return "loose/train.json"
    if kind == "zip":
        shutil.make_archive(folder / "set", "zip", loose)
        return "set.zip"
    ending = kind.removeprefix("their ")
    shutil.rmtree(folder / "shards", ignore_errors=True)
    with (
        patch("toolkit.annotations.formats.shards.writing.SHARD_BYTES", (COUNT / 2 - 0.5) * len(jpeg(0))),
        patch("toolkit.annotations.formats.shards.hugging_face._ROWS_IN_GROUP", 4),
    ):
        convert_dataset(loose, folder / "shards", ending)
    shards = sorted((folder / "shards").rglob(f"*.{ending}"))
    for shard in shards if kind != ending else ():
        (_as_tarfile_does if ending == "tar" else _as_arrow_does)(shard)
    return f"{shards[0].parent.relative_to(folder)}/train-{{00000..00001}}-of-00002.{ending}"


def _as_tarfile_does(path):
    with tarfile.open(fileobj=io.BytesIO(path.read_bytes())) as ours, tarfile.open(path, "w") as theirs:
        for info in ours.getmembers()[:-1]:
            info.mtime = 1.5  # As in the shards of `webdataset`, this takes a long header.
            theirs.addfile(info, ours.extractfile(info))


def _as_arrow_does(path):
    from pyarrow import parquet

    parquet.write_table(parquet.read_table(path), path, row_group_size=4)
