"""The first pass of the standard recipe over archives, shards and a slow server."""

import os
import zipfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from unittest.mock import patch

from benchmarks.harness import CACHE, Case, Result, run_script
from benchmarks.loaders.inputs import photographs
from benchmarks.loaders.race import CORES
from benchmarks.stores.server import serving
from toolkit.annotations import read_dataset
from toolkit.annotations.convert import convert_dataset
from toolkit.io import storage

LATENCY = 0.03
SHARDS = 8
ROUNDS = 3
ON_DISK = {"zip": 0.75, "tar": 0.9, "Parquet": 0.8, "Parquet with Snappy": 0.8}
BEHIND_LATENCY = {"loose files": 0.6, "tar": 0.85, "Parquet": 0.85}


def packed(kind: str, size: str) -> Path:
    """The photographs as `kind`, made once."""
    json_file, images = photographs(size)
    path = CACHE / "stores" / size / ("photographs.zip" if kind == "zip" else kind.replace(" ", "-").lower())
    if path.exists():
        return path
    files = [images / name for name in read_dataset(json_file).images.file_names]
    if kind == "zip":
        with storage.atomic_write(path) as file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
            for each in (json_file, *files):
                archive.write(each, each.name)
    elif kind == "Parquet with Snappy":
        _with_arrows_defaults(packed("Parquet", size), path)
    else:
        shard_bytes = sum(each.stat().st_size for each in files) / SHARDS
        with patch("toolkit.annotations.formats.shards.writing.SHARD_BYTES", shard_bytes):
            convert_dataset(json_file, path, kind.lower(), images)
    return path


def _with_arrows_defaults(source: Path, target: Path) -> None:
    """As most files on the Hugging Face Hub are: compressed, in row groups of 100."""
    from pyarrow import parquet

    with storage.atomic_folder(target) as folder:
        for shard in source.rglob("*.parquet"):
            parquet.write_table(parquet.read_table(shard), Path(folder, shard.name), row_group_size=100)


def shard_files(kind: str, size: str) -> list[Path]:
    return sorted(packed(kind, size).rglob("*-of-*"))


def race(ours: Sequence[object], name: str, library: str, theirs: Sequence[object]) -> Result:
    """The quickest first pass of each side. They take turns, each time in a fresh process."""
    jobs = ("toolkit", CORES, *ours), (library, CORES, *theirs)
    rounds = [[run_script("benchmarks.stores.first_pass", *job) for job in jobs] for _ in range(ROUNDS)]
    own, other = (min(runs, key=lambda run: run[0].seconds) for runs in zip(*rounds, strict=True))
    rates = (
        f"{1 / run['seconds']:.0f}/s ({run['cpu_seconds'] * 1e3:.2f} ms of CPU)" for _, run in (own, other)
    )
    return Result(own[0], {name: other[0]}, f"an image; {' against '.join(rates)}")


def beside_loose_files(size: str, *source: object) -> Result:
    return race(source, "local loose files", "toolkit", photographs(size))


def local(kind: str, size: str) -> Result:
    return beside_loose_files(size, packed(kind, size))


def remote(kind: str, size: str) -> Result:
    if kind == "loose files":
        json_file, folder = photographs(size)
    else:
        folder = (shards := shard_files(kind, size))[0].parent
        pattern = shards[0].name.replace("00000", f"{{00000..{len(shards) - 1:05}}}")
    with serving(folder, LATENCY) as address:
        source = (json_file, address) if kind == "loose files" else [f"{address}/{pattern}"]
        return beside_loose_files(size, *source)


def in_s3(size: str) -> Result:
    """The real client signs for the slow server, which checks nothing: rclone would take a core."""
    json_file, folder = photographs(size)
    with serving(folder.parent, LATENCY) as address:
        settings = {
            "FSSPEC_S3_ENDPOINT_URL": address,
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        with patch.dict(os.environ, settings):
            return beside_loose_files(size, json_file, f"s3://{folder.name}")


def against(peer: str, kind: str, size: str) -> Result:
    return race([packed(kind, size)], peer, peer, [shard_files(kind, size)[0].parent])


def cases(size: str) -> Iterator[Case]:
    for kind, target in ON_DISK.items():
        yield Case(f"{kind} on local disk", partial(local, kind, size), target)
    for kind, target in BEHIND_LATENCY.items():
        yield Case(f"{kind} behind 30 ms of latency", partial(remote, kind, size), target)
    yield Case(
        "loose files in S3 behind 30 ms of latency", partial(in_s3, size), BEHIND_LATENCY["loose files"]
    )
    yield Case("tar, against webdataset", partial(against, "webdataset", "tar", size), 2)
    yield Case("Parquet, against datasets streaming", partial(against, "datasets", "Parquet", size), 2)
