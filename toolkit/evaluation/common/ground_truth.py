"""Find an evaluator's ground truth: a registered dataset, or one given directly."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from toolkit.annotations.columns import Strings
from toolkit.annotations.ids import Id, normalize_id
from toolkit.annotations.table import AnnotationTable
from toolkit.data.catalog import DatasetCatalog, Metadata, MetadataCatalog
from toolkit.data.datasets.parts import register_if_path
from toolkit.evaluation.detection.files import read_ground_truth
from toolkit.io import storage
from toolkit.utils.errors import unknown_name

_FIELDS = ("masks", "keypoints")


class GroundTruth(NamedTuple):
    """A table, its dataset's metadata, and the category id for each class number that a model predicts.

    Attributes:
        open_ended: whether classes past the last with an object may exist, since nothing lists them.
    """

    table: AnnotationTable
    metadata: Metadata
    category_ids: dict[int, Id]
    open_ended: bool = False


def load_ground_truth(source: Any, *, pixels: bool = False) -> GroundTruth:
    """From a dataset's name, a path, parsed COCO JSON, a pycocotools object, a table or a list of records.

    Where no dataset says otherwise, class numbers count the categories in order of id. `pixels` is as
    for `DatasetCatalog.get_table`.
    """
    if isinstance(source, GroundTruth):
        return source
    if isinstance(source, str) and (source in DatasetCatalog or _has_file(source)):
        return _registered(source, pixels)
    if isinstance(source, str) and "#" in source and not storage.exists(source) and register_if_path(source):
        return _registered(source, pixels)
    if isinstance(source, str) and not storage.exists(source) and not source.lower().endswith(".json"):
        raise unknown_name("dataset", source, DatasetCatalog)
    if isinstance(source, Sequence) and not isinstance(source, str):
        return _of_records(source, Metadata(name="the ground truth"))
    source = getattr(source, "dataset", source)
    storage.keep_pipe(source)  # The next evaluator reads it again.
    table = read_ground_truth(source, _FIELDS)
    return GroundTruth(table, Metadata(), dict(enumerate(table.categories.ids.tolist())))


def _has_file(name: str) -> bool:
    return name in MetadataCatalog and MetadataCatalog.get(name).get("json_file") is not None


def _registered(name: str, pixels: bool) -> GroundTruth:
    metadata = MetadataCatalog.get(name)
    if name in DatasetCatalog and (dataset := DatasetCatalog.get_table(name, pixels=pixels)) is not None:
        numbers = zip(dataset.class_ids.tolist(), dataset.table.categories.ids.tolist(), strict=True)
        return _named(dataset.table, metadata, {number: key for number, key in numbers if number >= 0})
    if not _has_file(name):
        return _of_records(DatasetCatalog.get(name), metadata)
    if name in DatasetCatalog and metadata.get("thing_dataset_id_to_contiguous_id") is None:
        DatasetCatalog.get(name)  # Loading may set that mapping.
    table = read_ground_truth(metadata.json_file, _FIELDS)
    # Without a mapping, a class number is the category's id. LVIS's ids count from 1.
    lvis = table.images.negative is not None or metadata.get("evaluator_type") == "lvis"
    return _named(table, metadata, _stated_ids(table, metadata, first_id=int(lvis)))


def _of_records(records: Sequence[Mapping[str, Any]], metadata: Metadata) -> GroundTruth:
    from toolkit.data.datasets.coco_export import records_to_coco

    document = records_to_coco(records, metadata)
    table = replace(read_ground_truth(document, _FIELDS), source=metadata.name)
    listed = metadata.get("thing_classes") or metadata.get("thing_dataset_id_to_contiguous_id")
    truth = _named(table, metadata, _stated_ids(table, metadata, first_id=0))
    return truth._replace(open_ended=not listed)


def _stated_ids(table: AnnotationTable, metadata: Metadata, first_id: int) -> dict[int, Id]:
    if (number_of := metadata.get("thing_dataset_id_to_contiguous_id")) is not None:
        return {int(number): normalize_id(key) for key, number in number_of.items()}
    return {key - first_id: key for key in table.categories.ids.tolist() if isinstance(key, int)}


def _named(table: AnnotationTable, metadata: Metadata, category_ids: dict[int, Id]) -> GroundTruth:
    """Use the metadata's class names, where it has one for each class."""
    classes = metadata.get("thing_classes") or ()
    if len(classes) == len(category_ids):
        # Thing numbers that do not start at 0, or have gaps, still follow the order of the names.
        name_of = {
            category_ids[number]: str(name)
            for number, name in zip(sorted(category_ids), classes, strict=True)
        }
        own = zip(table.categories.ids.tolist(), table.categories.names, strict=True)
        names = Strings.from_rows(name_of.get(key, name) for key, name in own)
        table = replace(table, categories=replace(table.categories, names=names))
    return GroundTruth(table, metadata, category_ids)
