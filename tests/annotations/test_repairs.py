"""What a tool wrote is honoured, and its placeholders are recognised."""

import json

import numpy as np
import pytest
import shapely
from pycocotools.coco import COCO
from shapely import affinity

from tests.annotations.files import coco, objects, voc_xml, write
from toolkit.annotations import geometry, read_dataset
from toolkit.annotations.check import check_dataset
from toolkit.annotations.convert import convert_dataset
from toolkit.evaluation import evaluate_coco
from toolkit.utils.errors import InputError

BOX = [20, 35, 60, 10]
TRIANGLE = [[20, 35, 80, 35, 80, 45]]


def cvat_xml(degrees):
    pairs = {"rotation": degrees, "colour": "red"}.items()
    inside = "".join(f"<attribute><name>{k}</name><value>{v}</value></attribute>" for k, v in pairs)
    return voc_xml(("cat", 20.0, 35.0, 80.0, 45.0), inside=f"<attributes>{inside}</attributes>")


def cvat_export(root, kind, degrees):
    fields = {"segmentation": [], "attributes": {"colour": "red", "rotation": degrees}}
    files = {"coco": {"a.json": coco((1, 1, BOX, fields))}, "voc": {"a.xml": cvat_xml(degrees)}}[kind]
    return write(root, files | {"a.jpg": (200, 100)})


def kinds(path, **keywords):
    return [problem["kind"] for problem in check_dataset(path, **keywords).as_dict()["problems"]]


@pytest.mark.parametrize("kind", ["coco", "voc"])
@pytest.mark.parametrize("fields", [(), ("masks", "extras")])
class TestRotation:
    @pytest.mark.parametrize(
        ("degrees", "box"), [(0, BOX), (90, [45, 10, 10, 60]), ("270.0", [45, 10, 10, 60]), (180, BOX)]
    )
    def test_right_angles_give_upright_boxes(self, tmp_path, kind, fields, degrees, box):
        found = read_dataset(cvat_export(tmp_path, kind, degrees), fields=fields).annotations
        assert found.boxes.tolist() == [box] and found.rotated is None

    def test_other_angles_turn_clockwise(self, tmp_path, kind, fields):
        found = read_dataset(cvat_export(tmp_path, kind, 30.5), fields=fields).annotations
        drawn = affinity.rotate(shapely.box(20, 35, 80, 45), 30.5)  # clockwise, with y pointing down
        assert (
            shapely.Polygon(geometry.rotated_box_corners(found.rotated)[0]).hausdorff_distance(drawn) < 1e-9
        )
        x, y, width, height = found.boxes[0]
        assert (x, y, x + width, y + height) == pytest.approx(drawn.bounds)


@pytest.mark.parametrize("kind", ["coco", "voc"])
@pytest.mark.parametrize("to", ["coco", "voc", "yolo"])
@pytest.mark.parametrize("degrees", [0, 30, 90])
def test_a_converted_box_is_turned_once(tmp_path, kind, to, degrees):
    source = cvat_export(tmp_path / "in", kind, degrees)
    convert_dataset(source, tmp_path / "out", to)
    before, after = (read_dataset(path).annotations for path in (source, tmp_path / "out"))
    np.testing.assert_allclose(after.boxes, before.boxes, atol=1e-3)
    assert to == "yolo" or "red" in after.extras.text[0]


def test_turned_boxes_have_four_numbers_in_coco_unless_asked(tmp_path):
    from toolkit.data.datasets import load_coco_json

    source = cvat_export(tmp_path / "in", "coco", 30)
    around = read_dataset(source).annotations.boxes[0].tolist()
    assert load_coco_json(source / "a.json", source)[0]["annotations"][0]["bbox"] == around
    for task, box in ((None, around), ("obb", [50, 40, 60, 10, -30])):
        done = convert_dataset(source, output := tmp_path / f"{task}.json", task=task)
        assert json.loads(output.read_text())["annotations"][0]["bbox"] == box
        assert any("--task obb" in loss for loss in done.losses) == (task is None)


@pytest.mark.parametrize("fields", [(), ("masks",)])
@pytest.mark.parametrize(
    "more",
    [
        {"attributes": {"rotation": 30}, "segmentation": TRIANGLE},
        {"attributes": {"rotation": "left"}},
        {"attributes": {"rotation": True}},
        {"attributes": [1, 2]},
    ],
)
def test_masks_and_other_attributes_are_not_turned(fields, more):
    assert read_dataset(coco((1, 1, BOX, more)), fields=fields).annotations.boxes.tolist() == [BOX]


@pytest.mark.parametrize("box", [[80, 35, -60, 10], [20, 45, 60, -10], [80, 45, -60, -10]])
@pytest.mark.parametrize("to", ["coco", "voc", "yolo"])
def test_negative_sides_are_put_right_and_counted(tmp_path, box, to):
    source = write(tmp_path / "in", {"a.json": coco((1, 1, box)), "a.jpg": (200, 100)})
    assert kinds(source) == ["negative-side"]
    assert (
        convert_dataset(source, tmp_path / "out", to).losses["boxes with a negative side were put right"] == 1
    )
    table = read_dataset(tmp_path / "out")
    assert objects(table) == [("a.jpg", "cat", *BOX)]
    assert table.annotations.areas[0] == pytest.approx(600, abs=0.01)


def test_negative_sides_of_rotated_boxes():
    found = read_dataset(coco((1, 1, [50, 40, -60, 10, 90]), (1, 1, [80, 35, -60, 10]))).annotations
    assert found.rotated.tolist() == [[50, 40, 60, 10, 90], [50, 40, 60, 10, 0]]
    assert found.boxes.tolist() == [[45, 10, 10, 60], BOX]


@pytest.mark.parametrize(
    ("recorded", "expected"),
    [
        *(((area, area), [600, 2000]) for area in (0, 0.5, 1, 10, 100, 20_000)),
        ((20_000, 30_000), [600, 2000]),
        ((0, 1500), [600, 1500]),
        ((500, 500), [500, 500]),
        ((30, 40), [30, 40]),
    ],
)
def test_placeholder_areas(recorded, expected):
    boxes = zip([BOX, [0, 0, 50, 40]], recorded, strict=True)
    table = read_dataset(coco(*((1, 1, box, {"area": area}) for box, area in boxes)))
    assert table.annotations.areas.tolist() == expected
    assert bool(table.notes) == ([*recorded] != expected)


@pytest.mark.parametrize("box", [[10, 10, 60, 60], [0] * 4, [-1] * 4])
def test_poses_with_placeholders_can_be_found(box):
    pose = np.array([10, 10, 2, 70, 70, 2])
    truth = coco((1, 1, box, {"area": 1, "num_keypoints": 0, "keypoints": pose.tolist()}))
    assert read_dataset(truth, fields=()).annotations.boxes.tolist() == [[10, 10, 60, 60]]
    found = [{"image_id": 1, "category_id": 1, "keypoints": (pose + 1).tolist(), "score": 1}]
    assert evaluate_coco(truth, found, "keypoints", sigmas=[0.1, 0.1]).summary["AP"] == pytest.approx(100)


@pytest.mark.parametrize("others", [[], [(1, 2, BOX)]])
def test_crowds_that_are_objects(tmp_path, caplog, others):
    from toolkit.data.datasets import load_coco_json

    boxes = [[x, 0, 20, 20] for x in (0, 30, 60)]
    path = (
        write(tmp_path, {"a.json": coco(*((1, 1, box, {"iscrowd": 1}) for box in boxes), *others)}) / "a.json"
    )
    found = [{"image_id": 1, "category_id": 1, "bbox": box, "score": 1} for box in boxes]
    assert kinds(path) == ["only-crowds"]
    for use in (lambda: evaluate_coco(path, found), lambda: load_coco_json(path, tmp_path)):
        caplog.clear()
        use()
        assert "--option crowds=objects" in caplog.text
    options = {"crowds": "objects"}
    assert kinds(path, options=options) == []
    assert evaluate_coco(read_dataset(path, options=options), found).metrics()["AP-cat"] == pytest.approx(100)
    with pytest.raises(InputError, match="regions or objects, not 'yes'"):
        read_dataset(path, options={"crowds": "yes"})


TWO = voc_xml(("cat", 1, 1, 10, 10), ("cat", 21, 1, 30, 10))


@pytest.mark.parametrize(
    "text",
    [
        TWO.replace("<object>", "<objects><object>", 1).replace("</annotation>", "</objects></annotation>"),
        TWO.replace("object>", "Object>"),
        TWO.replace("<object>", "<list><item>").replace("</object>", "</item></list>"),
        TWO.replace("</object>", "", 1).replace("</annotation>", "</object></annotation>"),
        TWO.replace("</object>\n<object><name>cat</name>", ""),
    ],
    ids=["wrapped", "capital", "items", "nested", "two-boxes"],
)
def test_voc_objects_wherever_they_stand(tmp_path, text):
    source = write(tmp_path / "in", {"a.xml": text})
    convert_dataset(source, tmp_path / "out", "voc")
    for path in (source, tmp_path / "out"):
        assert objects(read_dataset(path)) == [("a.jpg", "cat", x, 0, 10, 10) for x in (0, 20)]


@pytest.mark.parametrize(
    ("declared", "actual"),
    [
        ("GBK", "gbk"),
        ("gb2312", "gbk"),
        ("Shift_JIS", "shift_jis"),
        ("utf-16", "utf-16"),
        ("utf-16", "utf-8"),
    ],
)
def test_voc_in_a_declared_encoding(tmp_path, declared, actual):
    text = f'<?xml version="1.0" encoding="{declared}"?>\n<!-- -->{voc_xml(("猫", 1, 1, 10, 10))}'
    assert [*read_dataset(write(tmp_path, {"a.xml": text.encode(actual)})).categories.names] == ["猫"]


@pytest.mark.parametrize(
    ("start", "named"), [("", "utf-8"), ('<?xml version="1.0" encoding="ANSI"?>', "ANSI")]
)
def test_voc_in_an_unknown_encoding(tmp_path, start, named):
    write(tmp_path, {"a.xml": (start + voc_xml(("狗", 1, 1, 10, 10))).encode("gbk")})
    with pytest.raises(InputError, match=f"cannot be read as {named}. Save it as UTF-8"):
        read_dataset(tmp_path)


def test_voc_that_counts_from_zero(tmp_path):
    write(tmp_path, {"a.xml": voc_xml(("cat", 0, 5, 10, 10))})
    assert kinds(tmp_path) == ["counts-from-0"] and kinds(tmp_path, options={"origin": "0"}) == []
    assert objects(read_dataset(tmp_path, options={"origin": "0"})) == [("a.jpg", "cat", 0, 5, 10, 5)]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_dota_line_ends(tmp_path, end):
    lines = ["imagesource:GoogleEarth", "gsd:0.1", "1 1 9 1 9 5 1 5 small car 0", ""]
    table = read_dataset(write(tmp_path, {"labelTxt/a.txt": end.join(lines)}))
    assert objects(table) == [("a.png", "small car", 1, 1, 8, 4)]


@pytest.mark.parametrize("corners", ["1 1 9 1 1 5 9 5", "1 1 9 5 9 1 1 5"])
def test_dota_corners_in_reading_order(tmp_path, corners):
    write(tmp_path, {"labelTxt/a.txt": f"{corners} car 0\n20 0 30 5 20 10 25 5 dart 0"})
    assert read_dataset(tmp_path).annotations.areas.tolist() == [32, 25]
    assert kinds(tmp_path) == ["swapped-corners"]


def test_coco_boxes_that_are_corners(tmp_path):
    write(tmp_path, {"a.json": coco((1, 1, [20, 35, 80, 45]))})
    assert objects(read_dataset(tmp_path, options={"boxes": "xyxy"})) == [("a.jpg", "cat", *BOX)]


def test_boxes_that_miss_their_polygons_are_named(tmp_path):
    boxes = [(1, 1, box, {"segmentation": TRIANGLE}) for box in (BOX, [50, 40, 60, 10])]
    assert kinds(write(tmp_path, {"a.json": coco(*boxes)})) == ["box-misses-mask"]


def test_a_turned_box_does_not_cost_a_dataset_its_masks(tmp_path):
    document = coco((1, 1, BOX, {"segmentation": TRIANGLE}), (1, 2, BOX, {"attributes": {"rotation": 30}}))
    source = write(tmp_path / "in", {"a.json": document, "a.jpg": (200, 100)})
    convert_dataset(source, tmp_path / "out", "yolo")
    np.testing.assert_allclose(
        read_dataset(tmp_path / "out").annotations.segmentation(0), TRIANGLE, atol=1e-3
    )


def test_pycocotools_sees_every_annotation_that_is_written(tmp_path):
    write(tmp_path, {"in/a.json": coco((1, 1, BOX, {"id": 7}), (1, 2, BOX, {"id": 7}))})
    convert_dataset(tmp_path / "in", tmp_path / "out.json")
    assert len(COCO(tmp_path / "out.json").anns) == 2
