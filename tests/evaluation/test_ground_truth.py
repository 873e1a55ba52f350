"""What evaluators read of a dataset."""

import pytest
from PIL import Image

from tests.annotations.files import coco, write
from toolkit.annotations import frames
from toolkit.data import DatasetCatalog
from toolkit.data.datasets import register_coco_instances
from toolkit.evaluation.common.ground_truth import load_ground_truth

pytestmark = pytest.mark.usefixtures("clean_catalogs")


@pytest.mark.parametrize("sizes_known", [True, False])
def test_headers_are_read_only_where_the_frame_decides_a_size(sizes_known, tmp_path, monkeypatch):
    exif = Image.Exif()
    exif[0x0112] = 6
    document = coco((1, 1, [1, 2, 3, 4]), images=("a.jpg", "b.jpg"), size=(30, 20))
    for image in document["images"]:
        Image.new("RGB", (30, 20)).save(tmp_path / image["file_name"], exif=exif)
    if not sizes_known:
        del document["images"][1]["height"], document["images"][1]["width"]
    register_coco_instances("turned", {}, write(tmp_path, {"a.json": document}) / "a.json", tmp_path)
    asked, read_headers = [], frames.read_headers
    monkeypatch.setattr(frames, "read_headers", lambda *args: asked.append(args) or read_headers(*args))

    images = load_ground_truth("turned").table.images
    assert (images.widths.tolist(), images.heights.tolist()) == ([30, 30], [20, 20])
    assert bool(asked) != sizes_known
    assert DatasetCatalog.get("turned")[0]["exif_frame"] == "stored"
    assert load_ground_truth("turned", pixels=True).table.pixel_rules.exif_frame == "stored"


def test_ids_are_written_as_the_file_spells_them(tmp_path):
    spellings = ["3", 4, "5.0", "007", "x"]
    listed = [{"id": key, "name": f"n{key}", "file_name": f"{key}.jpg"} for key in spellings]
    file = write(tmp_path, {"a.json": {"images": listed, "categories": listed, "annotations": []}}) / "a.json"
    register_coco_instances(
        "quoted", {"thing_classes": ["more", *(each["name"] for each in listed)]}, file, ""
    )
    table = load_ground_truth("quoted").table
    file.unlink()
    assert table.images.written_ids() == spellings
    assert table.categories.written_ids() == [*spellings[:3], 6, *spellings[3:]]
