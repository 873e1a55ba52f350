import json
import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from tests.annotations.files import coco, voc_xml, write
from toolkit.annotations import rle
from toolkit.data import DatasetCatalog, MetadataCatalog
from toolkit.data.datasets import builtin, load_sem_seg, prepare
from toolkit.data.datasets.builtin_meta import COCO_CATEGORIES
from toolkit.data.datasets.cityscapes import load_cityscapes_instances
from toolkit.data.datasets.coco import convert_to_coco_dict
from toolkit.data.datasets.lvis_v1_categories import LVIS_CATEGORIES
from toolkit.data.datasets.shapes import write_shapes
from toolkit.io.images import read_label_map
from toolkit.utils.errors import InputError

LOADED = [
    "coco_2017_val",
    "keypoints_coco_2017_val",
    "coco_2017_val_panoptic",
    "coco_2017_val_panoptic_separated",
    "coco_2017_val_panoptic_stuffonly",
    "lvis_v1_val",
    "voc_2007_test",
    "cityscapes_fine_instance_seg_val",
    "cityscapes_fine_sem_seg_val",
    "cityscapes_fine_panoptic_val",
    "ade20k_sem_seg_val",
]
CITY = "cityscapes/gtFine/val/ulm/ulm_000000_000019_gtFine"
ORACLE = """
import json, numpy, sys
numpy.str = str
from detectron2.data import DatasetCatalog as D, MetadataCatalog as M
from detectron2.data.datasets import builtin_meta, coco, lvis_v1_categories
json.dump({
    "metadata": {name: M.get(name).as_dict() for name in D.list()},
    "records": {name: D.get(name) for name in sys.argv[2:]},
    "export": coco.convert_to_coco_dict("keypoints_coco_2017_val"),
    "categories": [builtin_meta.COCO_CATEGORIES, lvis_v1_categories.LVIS_CATEGORIES],
}, open(sys.argv[1], "w"), default=lambda value: value.tolist())
"""


def write_coco(root):
    things = [{"id": c["id"], "name": c["name"]} for c in COCO_CATEGORIES if c["isthing"]]
    for stem, categories in (("person_keypoints", things[:1]), ("instances", things)):
        folders = root / "coco/val2017", root / "coco/panoptic_stuff_val2017"
        write_shapes(root / f"coco/annotations/{stem}_val2017.json", *folders, 3, categories=categories)
    panoptic = coco(images=["000000000001.jpg"]) | {"categories": COCO_CATEGORIES}
    segments = [{"id": n, "category_id": n, "iscrowd": 0, "bbox": [1, 2, 3, 4], "area": 9} for n in (18, 200)]
    panoptic["annotations"] = [{"image_id": 1, "file_name": "000000000001.png", "segments_info": segments}]
    lvis = coco((1, 7, [1, 2, 3, 4], {"segmentation": [[1, 2, 4, 2, 4, 6]]})) | {
        "categories": LVIS_CATEGORIES
    }
    lvis["images"][0] |= {
        "coco_url": "http://images.cocodataset.org/val2017/1.jpg",
        "neg_category_ids": [3],
        "not_exhaustive_category_ids": [7],
    }
    del lvis["images"][0]["file_name"]
    write(root, {"coco/annotations/panoptic_val2017.json": panoptic, "lvis/lvis_v1_val.json": lvis})
    write(root, {"coco/panoptic_val2017/000000000001.png": (200, 100)})


def write_cityscapes(root):
    def square(label, left, top, side, **more):
        corners = [[left, top], [left + side, top], [left + side, top + side], [left, top + side]]
        return {"label": label, "polygon": corners, **more}

    shapes = [
        square("road", 0, 0, 39),
        square("car", 5, 5, 20),
        square("persongroup", 20, 20, 10),
        square("pole", 10, 0, 28),
    ]
    shapes[3]["polygon"] = [[10, 0], [12, 0], [12, 39], [10, 39]]
    shapes += [square("bus", 0, 0, 39, deleted=1)]
    segments = [
        {"id": n, "category_id": n // 1000 or n, "iscrowd": 0, "bbox": [1, 2, 3, 4], "area": 9}
        for n in (7, 26001)
    ]
    stem = "ulm_000000_000019"
    panoptic = {
        "images": [{"id": stem, "width": 60, "height": 40, "file_name": f"{stem}_gtFine_leftImg8bit.png"}],
        "annotations": [
            {"image_id": stem, "file_name": f"{stem}_gtFine_panoptic.png", "segments_info": segments}
        ],
        "categories": [{"id": 7, "name": "road"}, {"id": 26, "name": "car"}],
    }
    files = {
        f"{CITY}_polygons.json": {"imgHeight": 40, "imgWidth": 60, "objects": shapes},
        **{f"{CITY}_{kind}Ids.png": (60, 40) for kind in ("labelTrain", "label", "instance")},
    }
    write(
        root,
        files
        | {
            f"cityscapes/leftImg8bit/val/ulm/{stem}_leftImg8bit.png": (60, 40),
            "cityscapes/gtFine/cityscapes_panoptic_val.json": panoptic,
            f"cityscapes/gtFine/cityscapes_panoptic_val/{stem}_gtFine_panoptic.png": (60, 40),
        },
    )


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """A small generated dataset in the place of each built-in one."""
    root = tmp_path_factory.mktemp("datasets")
    write_coco(root)
    write_cityscapes(root)
    voc = {
        f"VOC2007/Annotations/{stem}.xml": voc_xml(("dog", 11, 21, 50, 60), inside="<difficult>1</difficult>")
        for stem in ("000002", "100001")
    }
    ade = {
        f"ADEChallengeData2016/{name}": (9, 9)
        for name in ("images/validation/a.jpg", "annotations_detectron2/validation/a.png")
    }
    return write(root, voc | ade | {"VOC2007/ImageSets/Main/test.txt": "100001\n000002\n"})


@pytest.fixture
def registered(root, clean_catalogs):
    DatasetCatalog.clear()
    MetadataCatalog.clear()
    builtin.register_all(str(root))


@pytest.fixture(scope="module")
def oracle(root, detectron2_python):
    # Its LVIS and Cityscapes loaders need packages that it does not install.
    probe = subprocess.run([detectron2_python, "-c", "import lvis, cityscapesscripts"], capture_output=True)
    absent = ("lvis", "cityscapes_fine_instance", "cityscapes_fine_panoptic") if probe.returncode else ()
    names = [name for name in LOADED if not name.startswith(absent)]
    command = [detectron2_python, "-c", ORACLE, root / "oracle.json", *names]
    subprocess.run(command, check=True, env=os.environ | {"DETECTRON2_DATASETS": str(root)})
    return json.loads((root / "oracle.json").read_text())


def plain(value):
    return json.loads(json.dumps(value))


def includes(ours, theirs):
    """Whether `ours` equals `theirs`, apart from keys that only ours has."""
    if isinstance(theirs, dict):
        return all(key in ours and includes(ours[key], value) for key, value in theirs.items())
    if isinstance(theirs, list):
        return len(ours) == len(theirs) and all(map(includes, ours, theirs))
    return ours == (pytest.approx(theirs, rel=1e-5) if isinstance(theirs, float) else theirs)


def test_names_metadata_and_records_are_detectron2s(registered, oracle):
    assert plain({name: MetadataCatalog.get(name).as_dict() for name in DatasetCatalog}) == oracle["metadata"]
    assert oracle["categories"] == [COCO_CATEGORIES, LVIS_CATEGORIES]
    for name, records in oracle["records"].items():
        ours = plain(DatasetCatalog.get(name))
        if name == "cityscapes_fine_instance_seg_val":
            # The same outlines may start at other vertices.
            for fields in ours[0]["annotations"] + records[0]["annotations"]:
                fields["segmentation"] = rle.from_polygons(fields["segmentation"], 40, 60)
        assert records and includes(ours, records), name
    export = convert_to_coco_dict("keypoints_coco_2017_val")
    assert all(
        includes(export[key], oracle["export"][key]) for key in ("images", "annotations", "categories")
    )


def test_every_kind_loads(registered, root):
    first = {name: DatasetCatalog.get(name)[0] for name in LOADED}
    assert all(
        os.path.exists(record["file_name"])
        for name, record in first.items()
        if name[:3] not in ("lvi", "voc")
    )
    segments = first["coco_2017_val_panoptic"]["segments_info"]
    assert [(s["category_id"], s["isthing"]) for s in segments] == [(16, True), (132, False)]
    assert os.path.exists(first["coco_2017_val_panoptic_separated"]["sem_seg_file_name"])
    lvis = first["lvis_v1_val"]
    assert lvis["file_name"] == f"{root}/coco/val2017/1.jpg" and lvis["annotations"][0]["category_id"] == 6
    assert first["voc_2007_test"]["image_id"] == "100001"
    assert first["voc_2007_test"]["annotations"] == [
        {"category_id": 11, "bbox": [10, 20, 50, 60], "bbox_mode": 0}
    ]
    city = first["cityscapes_fine_panoptic_val"]
    assert [s["category_id"] for s in city["segments_info"]] == [0, 13] and os.path.exists(
        city["sem_seg_file_name"]
    )


def test_cityscapes_objects_are_their_visible_pixels(root):
    ids = np.full((40, 60), 7, np.uint16)
    ids[5:26, 5:26], ids[20:31, 20:31], ids[:, 10:13] = 26001, 24, 17
    Image.fromarray(ids).save(root / f"{CITY}_instanceIds.png")
    folders = str(root / "cityscapes/leftImg8bit/val"), str(root / "cityscapes/gtFine/val")
    for from_json, to_polygons in ((True, True), (False, True), (False, False)):
        [record] = load_cityscapes_instances(*folders, from_json, to_polygons)
        people, car = record["annotations"]
        assert [(a["category_id"], a["iscrowd"]) for a in (people, car)] == [(0, True), (2, False)]
        for fields, value, corners in ((people, 24, (20, 20, 31, 31)), (car, 26001, (5, 5, 26, 26))):
            mask = fields["segmentation"]
            mask = rle.polygons_to_bitmask(mask, 40, 60) if to_polygons else rle.decode(mask)
            assert (mask != (ids == value)).sum() <= 4 and fields["bbox"] == pytest.approx(corners)


def test_load_sem_seg_pairs_by_name(tmp_path, caplog):
    write(tmp_path, dict.fromkeys(["im/b.1.JPG", "im/a.jpg", "im/c.jpg", "gt/b.1.png", "gt/a.png"], ""))
    pairs = [
        [os.path.basename(path) for path in record.values()]
        for record in load_sem_seg(tmp_path / "gt", tmp_path / "im")
    ]
    assert pairs == [["a.jpg", "a.png"], ["b.1.JPG", "b.1.png"]] and "no partner" in caplog.text
    with pytest.raises(InputError, match=r"No \.tif label map"):
        load_sem_seg(tmp_path / "gt", tmp_path / "im", "tif")


def test_the_root_follows_the_environment(monkeypatch):
    monkeypatch.setenv("TOOLKIT_DATASETS", "ours")
    monkeypatch.setenv("DETECTRON2_DATASETS", "theirs")
    for variable, expected in (("TOOLKIT_DATASETS", "ours"), ("DETECTRON2_DATASETS", "theirs")):
        assert builtin.datasets_root() == expected
        monkeypatch.delenv(variable)
    assert builtin.datasets_root() == "datasets"


def test_no_data_is_read_on_import():
    code = """
import sys
opened = []
sys.addaudithook(lambda event, args: event == "open" and opened.append(str(args[0])))
from toolkit.data import MetadataCatalog
data = [name for name in opened if name.endswith(".tsv") or "elsewhere" in name]
print(data, MetadataCatalog.get("coco_2017_val").image_root)
"""
    environment = os.environ | {"TOOLKIT_DATASETS": "elsewhere"}
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=environment)
    assert done.stdout == "[] elsewhere/coco/val2017\n", done.stderr


def test_prepared_label_maps(tmp_path, clean_catalogs):
    DatasetCatalog.clear()
    MetadataCatalog.clear()
    builtin.register_all(str(tmp_path))
    for folder in ("training", "validation"):
        write(
            tmp_path / "ADEChallengeData2016",
            {f"images/{folder}/a.jpg": (3, 1), f"annotations/{folder}/a.png": ""},
        )
        Image.fromarray(np.uint8([[0, 1, 150]])).save(
            tmp_path / f"ADEChallengeData2016/annotations/{folder}/a.png"
        )
    prepare.prepare_ade20k()
    assert read_label_map(DatasetCatalog.get("ade20k_sem_seg_val")[0]["sem_seg_file_name"]).tolist() == [
        [255, 0, 149]
    ]

    write_coco(tmp_path)
    Image.fromarray(np.uint8([[0, 18, 200]])).save(tmp_path / "coco/panoptic_val2017/000000000001.png")
    prepare.prepare_panoptic_stuff("coco_2017_val_panoptic")
    record = DatasetCatalog.get("coco_2017_val_panoptic_stuffonly")[0]
    assert read_label_map(record["sem_seg_file_name"]).tolist() == [[255, 0, 53]]
