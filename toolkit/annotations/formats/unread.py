"""Formats that are recognised only so that an error can say what they are."""

# ruff: noqa: RUF012

from collections.abc import Mapping

from toolkit.annotations.formats.common.folders import is_label_folder
from toolkit.annotations.formats.common.samples import files_like
from toolkit.annotations.formats.interface import Claim, Evidence, Format
from toolkit.annotations.formats.source import Source


class _Unread(Format):
    """Known by how its files begin, as a regular expression for each ending, or by `endings` alone.

    Attributes:
        in_folder: how much such a file in a folder says. Never enough to stop another format's being read.
    """

    starts: Mapping[str, bytes] = {}
    endings: tuple[str, ...] = ()
    in_folder = Evidence.LIKELY

    def recognise(self, source: Source) -> Claim | None:
        files = [name for ending, start in self.starts.items() for name in files_like(source, ending, start)]
        files += source.files(*self.endings) if self.endings else []
        if not files:
            return None
        # Label maps in a folder such as "masks" were probably made from these files.
        if any(is_label_folder(part) for name in source.files(".png") for part in name.split("/")[:-1]):
            return Claim(files, Evidence.POSSIBLE)
        return Claim(files, Evidence.LIKELY if source.file else self.in_folder)

    def recognise_predictions(self, source: Source) -> Claim | None:
        return self.recognise(source) if source.file and self.endings else None


class Via(_Unread):
    title, file_kind = "VGG Image Annotator (VIA)", "annotations"
    starts = {
        ".json": rb'.*"(_via_\w+|shape_attributes|file_attributes|vid_list)"\s*:',
        ".csv": rb".*(region_shape_attributes|# Exported using VGG)",
    }


class CrowdHuman(_Unread):
    title, file_kind = "CrowdHuman", "annotations"
    endings = (".odgt",)


class Bdd100k(_Unread):
    title, file_kind = "BDD100K (Scalabel)", "JSON"
    starts = {".json": rb'.*"(box2d|poly2d)"\s*:'}


class CreateMl(_Unread):
    title, file_kind = "CreateML", "JSON"
    starts = {".json": rb'\[.*"annotations?"\s*:\s*\[.*"coordinates"\s*:\s*\{'}


class Supervisely(_Unread):
    title, file_kind = "Supervisely", "JSON"
    starts = {".json": rb'\{.*"(classTitle|geometry_config)"\s*:'}


class Vott(_Unread):
    title, file_kind = "VoTT", "JSON"
    starts = {".json": rb'\{.*"asset"\s*:\s*\{.*"regions"\s*:'}


class Labelbox(_Unread):
    title, file_kind = "Labelbox", "JSON"
    starts = dict.fromkeys((".json", ".ndjson"), rb'.*"(data_row"\s*:\s*\{|Labeled Data"\s*:)')


class LabelMeXml(_Unread):
    title, file_kind = "MIT LabelMe", "XML"
    refines = ("voc",)
    starts = {".xml": rb"(?!.*<bndbox>).*<annotation>.*<object>.*<deleted>.*<(pt|segm)>"}


class Mot(_Unread):
    title, file_kind = "MOT or VisDrone video", "tracks"
    starts = {".txt": rb"\d+, ?-?\d+(, ?-?[\d.]+){4}, ?-?[01](\.\d*)?(, ?-?[\d.]+){2,3}\s*(\n|$)"}


class KittiTracking(_Unread):
    title, file_kind = "KITTI tracking", "labels"
    starts = {".txt": rb"\d+ -?\d+ [A-Za-z_]+( -?[\d.]+){14}"}


class WiderFace(_Unread):
    title, file_kind = "WIDER FACE", "labels"
    starts = {".txt": rb"\d+--[^\n]+\.jpg\s+\d+\s"}


class TfRecord(_Unread):
    title = "TFRecord"
    endings = (".tfrecord", ".tfrecords", ".record")


class Archive(_Unread):
    title, file_kind = "packed", "archives"
    endings = (".zip", ".tar", ".tgz", ".gz", ".bz2", ".xz")
    in_folder = Evidence.POSSIBLE
    remedy = "Name one .zip or .tar file, which is read in place. Unpack any other kind."


class OtherTable(_Unread):
    title, file_kind = "CSV or spreadsheet", "data in another form"
    endings = (".csv", ".tsv", ".xlsx", ".xls", ".ods")
    in_folder = Evidence.POSSIBLE
    remedy = (
        "Boxes are read from a UTF-8 CSV file whose header has filename, class, xmin, ymin, xmax and ymax "
        "(in pixels), or Open Images' ImageID, LabelName, XMin, XMax, YMin and YMax."
    )
