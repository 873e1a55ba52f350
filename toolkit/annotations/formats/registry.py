"""The list of formats, and the choice among them."""

import importlib
from collections.abc import Callable, Mapping

from toolkit.annotations.formats.interface import Claim, Evidence, Format
from toolkit.annotations.formats.source import Source
from toolkit.utils.errors import InputError, unknown_name

_ANY = ("",)

# In the order of asking: the class, and the endings of single files that it is imported for.
_BUILT_IN: dict[str, tuple[str, tuple[str, ...]]] = {
    "dota": ("dota.Dota", (".yaml", ".yml", ".txt")),
    "yolo": ("yolo.format.Yolo", (".yaml", ".yml", ".data", ".txt")),
    "coco": ("coco.format.Coco", _ANY),
    "tar": ("shards.webdataset.WebDataset", (".tar",)),
    "parquet": ("shards.hugging_face.HuggingFace", (".parquet",)),
    "voc": ("voc.format.Voc", (".xml",)),
    "cityscapes": ("cityscapes.format.Cityscapes", ()),
    "labelme": ("drawn.labelme.LabelMe", (".json",)),
    "cvat": ("drawn.cvat.Cvat", (".xml",)),
    "label-studio": ("drawn.label_studio.LabelStudio", (".json",)),
    "sa-1b": ("drawn.sa1b.Sa1b", (".json",)),
    "kitti": ("rows.kitti.Kitti", (".txt",)),
    "visdrone": ("rows.visdrone.VisDrone", (".txt",)),
    "csv": ("rows.csv_boxes.CsvBoxes", (".csv", ".tsv")),
    "via": ("unread.Via", (".json", ".csv")),
    "crowdhuman": ("unread.CrowdHuman", (".odgt",)),
    "bdd100k": ("unread.Bdd100k", (".json",)),
    "createml": ("unread.CreateMl", (".json",)),
    "supervisely": ("unread.Supervisely", (".json",)),
    "vott": ("unread.Vott", (".json",)),
    "labelbox": ("unread.Labelbox", (".json", ".ndjson")),
    "labelme-xml": ("unread.LabelMeXml", (".xml",)),
    "mot": ("unread.Mot", (".txt",)),
    "kitti-tracking": ("unread.KittiTracking", (".txt",)),
    "wider-face": ("unread.WiderFace", (".txt",)),
    "tfrecord": ("unread.TfRecord", (".tfrecord", ".tfrecords", ".record")),
    "archive": ("unread.Archive", (".zip", ".tar", ".tgz", ".gz", ".bz2", ".xz")),
    "other-table": ("unread.OtherTable", (".csv", ".tsv", ".xlsx", ".xls", ".ods")),
    "label-maps": ("label_maps.LabelMaps", ()),
    "class-results": ("class_results.ClassResults", (".txt",)),
}
_registered: dict[str, Format] = {}


def register_format(name: str, format: Format) -> None:
    """Add a format, which is asked before the built-in ones. It replaces one of the same name."""
    if not isinstance(format, Format):
        raise InputError(f"The format {name!r} must be an instance of a subclass of Format, not {format!r}.")
    format.title = format.title or name
    _registered[name] = format


def format_names() -> list[str]:
    """The name of every format, in the order in which they are asked."""
    return [*{**_registered, **_BUILT_IN}]


def registered_versions() -> list[tuple[str, str, str]]:
    """The name, class and `version` of each format that was added."""
    return [(name, type(format).__qualname__, format.version) for name, format in _registered.items()]


def is_built_in(format: Format) -> bool:
    return all(format is not added for added in _registered.values())


def get_format(name: str) -> Format:
    """The format that `format=`, `--from` and `--to` call `name`."""
    if name in _registered:
        return _registered[name]
    if name not in _BUILT_IN:
        raise unknown_name("format", name, format_names())
    module, _, attribute = _BUILT_IN[name][0].rpartition(".")
    return getattr(importlib.import_module(f"{__package__}.{module}"), attribute)()


def writable_formats() -> dict[str, Format]:
    return {name: format for name in sorted(format_names()) if (format := get_format(name)).writes}


def choose_format(
    source: Source, ask: Callable[[Format], Claim | None], name: str | None, common: Mapping[str, str] = {}
) -> tuple[Format, Claim] | None:
    """The format with the surest claim on `source`, if any has one. With a `name`, only that is asked.

    `common` has the help of options that are allowed besides the format's own.
    """
    claims: dict[str, tuple[Format, Claim]] = {}
    for candidate in format_names() if name is None else [name]:
        endings = _BUILT_IN[candidate][1] if name is None and candidate not in _registered else _ANY
        if source.file is not None and not source.file.lower().endswith(endings):
            continue
        if claim := ask(format := get_format(candidate)):
            claims[candidate] = format, claim
            if claim.evidence == Evidence.DECLARED:
                break
    for format, claim in [*claims.values()]:
        for general in claims.keys() & format.refines:
            if not {*claim.files}.isdisjoint(claims[general][1].files):
                del claims[general]
    if not claims:
        return None
    best = max(claim.evidence for _, claim in claims.values())
    surest = {name: claims[name] for name in claims if claims[name][1].evidence == best}
    for _, claim in surest.values():
        rivals = (other.files[0] for _, other in surest.values() if other is not claim)
        if claim.within and all(file.startswith(f"{claim.within}/") for file in rivals):
            source.enter(claim.within)
            return choose_format(source, ask, name, common)
    if best == Evidence.PROVED and len(surest) > 1:
        kinds = " and ".join(
            f"{format.title} {format.file_kind} ({source.locate(claim.files[0])})"
            for format, claim in surest.values()
        )
        raise InputError(
            f"{source.path} holds {kinds}. Name a file or a folder of one kind only, "
            f"or choose {' or '.join(surest)} with --from (format= in Python)."
        )
    format, claim = next(iter(surest.values()))
    options = {**format.options, **common}
    if stray := sorted(source.options.keys() - options.keys()):
        known = "".join(f" {option}: {meaning}" for option, meaning in options.items())
        raise InputError(f"{format.title} has no option {stray[0]!r}. It takes{known or ' none.'}")
    return format, claim
