"""Tar shards in WebDataset's convention: `a.jpg` and `a.json` are one sample."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import IO, Any

from toolkit.annotations.columns import Strings
from toolkit.annotations.formats.common.class_lists import read_class_list
from toolkit.annotations.formats.common.folders import IMAGE_ENDINGS, Tree
from toolkit.annotations.formats.common.samples import folders_like
from toolkit.annotations.formats.common.writing import Output, one_line
from toolkit.annotations.formats.interface import Claim, Evidence, Format, Layout
from toolkit.annotations.formats.shards.files import claim_shards, named_shard, shards_by_split
from toolkit.annotations.formats.shards.reading import OPTIONS, Shard, sample_layout
from toolkit.annotations.formats.shards.writing import Sample, write_shards
from toolkit.annotations.formats.source import Source
from toolkit.annotations.table import AnnotationTable
from toolkit.io import storage
from toolkit.utils.errors import InputError

_CLASSES = "classes.txt"
# Not COCO's own file, nor SA-1B's.
_START = (
    rb'\{(?!.*"(images"\s*:\s*\[|image"\s*:\s*\{|predicted_iou"|crop_box"))'
    rb'.*"(objects|annotations)"\s*:.*"bbox"\s*:'
)


class WebDataset(Format):
    title = "WebDataset"
    file_kind = "tar shards"
    options = OPTIONS

    def recognise(self, source: Source) -> Claim | None:
        if named_shard(source, ".tar") and (labels := folders_like(source, ".json", _START)):
            stems = {os.path.splitext(name)[0] for name in labels}
            images = {os.path.splitext(name)[0] for name in source.files(*IMAGE_ENDINGS)}
            if stems & images or b'"bbox_format"' in storage.read_bytes(source.locate(labels[0])):
                return Claim([storage.absolute(source.path)], Evidence.DECLARED)
        return claim_shards(source, ".tar")

    def layout(self, source: Source, files: Sequence[str]) -> Layout:
        splits = shards_by_split(source, files)
        folders = [storage.parent(next(iter(splits.values()))[0]), source.root]
        listed = next(filter(storage.is_file, (storage.join(each, _CLASSES) for each in folders)), None)
        return sample_layout(source, splits, _samples, read_class_list(listed) if listed else None)

    def write(self, tables: Mapping[str, AnnotationTable], output: Output) -> None:
        classes = next(iter(tables.values())).categories.names
        output.write(_CLASSES, "".join(f"{one_line(name)}\n" for name in classes))
        for split, table in tables.items():
            # A sample's key ends at the first dot.
            parts = map(os.path.splitext, table.images.file_names)
            keyed = Strings.from_rows(stem.replace(".", "_") + ending for stem, ending in parts)
            output.lose(
                "images had the dots in their names replaced",
                sum(map(str.__ne__, keyed, table.images.file_names)),
            )
            names = output.file_names(replace(table, images=replace(table.images, file_names=keyed)), set())
            write_shards(table, names, output, f"{split}-*.tar", _write_tar)


def _samples(shard: str) -> Shard:
    tree = Tree()
    labels = {name[:-5]: name for name in tree.find(shard, ".json")}
    if not labels:
        raise InputError(f"{shard} holds no JSON samples. If it holds a whole dataset, name it alone.")
    # Of a JPEG and a PNG with one key, the PNG is a mask.
    names = sorted(tree.find(shard, IMAGE_ENDINGS), key=lambda name: not name.lower().endswith(".png"))
    images = {os.path.splitext(name)[0]: name for name in names}
    for key in sorted(images.keys() - labels.keys()):
        folder, base = os.path.split(key)
        if os.path.join(folder, base.partition(".")[0]) not in labels:
            raise InputError(
                f"{shard}: {images[key]} has no {key}.json beside it, as WebDataset's samples do. "
                "If this is the archive of a whole dataset, name it and not its folder."
            )
    contents = storage.read_many(shard, [*labels.values()])

    def sample(label: str, content: bytes | OSError, key: str | None = None) -> Any:
        if isinstance(content, OSError):
            raise content
        try:
            return json.loads(content)[key] if key else json.loads(content)
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise InputError(
                f"{shard}: {label} is not the JSON of a sample with an image ({error})."
            ) from None

    names = [
        images.get(key) or str(sample(label, content, "file_name"))
        for (key, label), content in zip(labels.items(), contents, strict=True)
    ]
    return Shard(names, map(sample, labels.values(), contents))


def _write_tar(samples: Iterator[Sample], file: IO[bytes]) -> None:
    from toolkit.io.archives.tar_index import write_tar

    def files() -> Iterator[tuple[str, bytes, bool]]:
        for name, image, fields in samples:
            if image is not None:
                yield name, image, False
            yield (
                f"{os.path.splitext(name)[0]}.json",
                json.dumps({"file_name": name, **fields}).encode(),
                True,
            )

    write_tar(files(), file)
