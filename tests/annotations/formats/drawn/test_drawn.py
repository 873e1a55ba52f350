"""LabelMe, CVAT, Label Studio and SA-1B."""

import base64
import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.annotations.files import objects, write
from tests.annotations.formats.exports import READ, SIZE, cvat, labelme, region, task
from toolkit.annotations import read_dataset, rle
from toolkit.annotations.check import check_dataset
from toolkit.annotations.convert import convert_dataset
from toolkit.annotations.geometry import rotated_box_corners
from toolkit.evaluation import evaluate_coco
from toolkit.utils.errors import InputError

BOX = [[10, 20], [50, 60]]
TRIANGLE = [[10, 20], [50, 20], [50, 60]]
PATCH = np.array([[0, 1, 1], [1, 1, 0]], bool)


def read(folder, contents, name="a.json", **options):
    return read_dataset(write(folder, {name: contents, "a.jpg": SIZE}), options=options)


def keypoints(table, row):
    names = table.categories.extras[table.annotations.category[row]]["keypoints"]
    return dict(zip(names, table.annotations.keypoints[row].reshape(-1, 3).tolist(), strict=True))


def assert_is_patch(table, row=0):
    mask = rle.decode(table.annotations.segmentation(row))
    assert mask.shape == (100, 200) and mask.sum() == 4 and (mask[20:22, 10:13] == PATCH).all()


def test_labelme_shapes(tmp_path):
    png = io.BytesIO()
    Image.fromarray(PATCH.astype(np.uint8)).save(png, "PNG")
    table = read(
        tmp_path,
        labelme(
            ("brush", "mask", [[10, 20], [12, 21]], {"mask": base64.b64encode(png.getvalue()).decode()}),
            ("ball", "circle", [[100, 50], [103, 54]]),
            ("cat", "polygon", TRIANGLE, {"group_id": 0, "flags": {"asleep": True}}),
            ("cat", "polygon", [[60, 20], [70, 20], [70, 30]], {"group_id": 0}),
            ("dog", "rectangle", BOX),
            ("lane", "linestrip", TRIANGLE),
        ),
    )
    assert [each[1:] for each in objects(table)] == [
        ("ball", 95, 45, 10, 10),
        ("brush", 10, 20, 3, 2),
        ("cat", 10, 20, 60, 40),
        ("dog", 10, 20, 40, 40),
    ]
    assert_is_patch(table)
    assert table.annotations.has_mask.all() and len(table.annotations.segmentation(2)) == 2
    assert table.annotations.extras[2]["attributes"] == {"flags": {"asleep": True}, "group_id": 0}
    assert table.notes == {"shapes of type linestrip enclose no area, and were left out": 1}


def test_labelme_points_go_to_their_group_or_to_the_only_box_around_them(tmp_path):
    shapes = [
        ("cat", "rectangle", BOX, {"group_id": 1}),
        ("cat", "rectangle", [[40, 20], [90, 60]]),
        ("tail", "point", [[80, 30]], {"group_id": 1}),
        ("nose", "point", [[70, 30]]),
    ]
    table = read(tmp_path, labelme(*shapes))
    assert keypoints(table, 0) == {"nose": [0, 0, 0], "tail": [80, 30, 2]}
    assert keypoints(table, 1) == {"nose": [70, 30, 2], "tail": [0, 0, 0]}
    doubtful = labelme(*shapes, ("ear", "point", [[45, 30]]))
    with pytest.raises(InputError, match=r"a\.json shape 5 is a point that could belong to several"):
        read(tmp_path, doubtful)
    assert [*keypoints(read(tmp_path, doubtful, points="skip"), 0)] == ["tail"]


def test_points_alone_are_landmarks_unless_a_name_repeats(tmp_path):
    table = read(tmp_path, labelme(("p10", "point", [[10, 20]]), ("p2", "point", [[50, 60]])))
    assert objects(table) == [("a.jpg", "object", 10, 20, 40, 40)] and [*keypoints(table, 0)] == ["p2", "p10"]
    table = read(tmp_path, labelme(("head", "point", [[10, 20]]), ("head", "point", [[50, 60]])))
    assert objects(table) == [("a.jpg", "head", 10, 20, 0, 0), ("a.jpg", "head", 50, 60, 0, 0)]


def test_splits_share_their_keypoints_and_regions_cover_the_classes_of_all(tmp_path):
    train = labelme(("dog", "rectangle", BOX), ("ear", "point", [[20, 30]]))
    ignored = ("__ignore__", "polygon", [[100, 0], [200, 0], [200, 100]])
    val = labelme(("cat", "rectangle", BOX), ("nose", "point", [[20, 30]]), ignored)
    table = read_dataset(write(tmp_path, {"train/a.json": train, "val/a.json": val}), split="val")
    assert [*table.categories.names] == ["cat", "dog"] and [*keypoints(table, 0)] == ["ear", "nose"]
    assert table.annotations.category[table.annotations.iscrowd].tolist() == [0, 1]


def test_labelme_follows_its_image_path_and_passes_over_other_json(tmp_path):
    document = labelme(("cat", "rectangle", BOX), image="..\\photos\\b.jpg")
    write(tmp_path, {"json/a.json": document, "json/run.json": {"lr": 1}, "photos/b.jpg": SIZE})
    table = read_dataset(tmp_path)
    assert len(table.images) == 1 and Path(table.image_root, table.images.file_names[0]).exists()


@pytest.mark.parametrize("points", [[[1, 2]], [[1, "x"], [3, 4]], [[1, None], [3, 4]], [1, 2, 3, 4], None])
def test_a_bad_shape_is_named_and_check_goes_on(tmp_path, points):
    with pytest.raises(InputError, match=r"a\.json shape 2 cannot be read"):
        read(tmp_path, labelme(("cat", "rectangle", BOX), ("cat", "rectangle", points)))
    report = check_dataset(tmp_path).as_dict()
    assert (report["annotations"], report["errors"]) == (1, 1)


# A box of 40 by 20 whose first side points down and to the right: 4 across for 3 down.
DEGREES = np.degrees(np.arctan2(3, 4))
CORNERS = [[60, 20], [92, 44], [80, 60], [48, 36]]
ROTATED = {
    "a.json": labelme(("cat", "oriented_rectangle", CORNERS)),
    "a.xml": cvat(f'<box label="cat" xtl="50" ytl="30" xbr="90" ybr="50" rotation="{DEGREES}"/>'),
    "b.json": [task(region("r", x=30, y=20, width=20, height=20, rotation=DEGREES, rectanglelabels=["cat"]))],
}


@pytest.mark.parametrize("name", ROTATED)
def test_rotation_is_kept_and_converted(tmp_path, name):
    table = read(tmp_path / "in", ROTATED[name], name)
    assert objects(table) == [("a.jpg", "cat", 48, 20, 44, 40)]
    convert_dataset(tmp_path / "in", tmp_path / "out", "yolo")
    for each in (table, read_dataset(tmp_path / "out")):
        np.testing.assert_allclose(rotated_box_corners(each.annotations.rotated)[0], CORNERS, atol=1e-3)


def test_cvat_shapes_and_the_order_of_its_labels(tmp_path):
    shapes = """
        <mask label="z" rle="1, 4, 1" left="10" top="20" width="3" height="2"/>
        <ellipse label="a" cx="100" cy="50" rx="20" ry="10" rotation="90"/>
        <polygon label="b" points="10,20;50,20;50,60" group_id="3" occluded="1"/>
        <box label="b" xtl="5" ytl="5" xbr="60" ybr="70" group_id="3">
          <attribute name="iscrowd">true</attribute></box>
        <tag label="night"/>"""
    labels = "".join(f"<label><name>{name}</name></label>" for name in ("z", "unused", "a", "b"))
    table = read(tmp_path, cvat(shapes, labels), "annotations.xml")
    assert [*table.categories.names] == ["z", "unused", "a", "b"]
    assert [each[1:] for each in objects(table)][:2] == [("a", 90, 30, 20, 40), ("b", 5, 5, 55, 65)]
    assert_is_patch(table)
    assert table.annotations.iscrowd.tolist() == [False, False, True]
    assert table.annotations.segmentation(2) == [[10, 20, 50, 20, 50, 60]]
    assert table.images.extras[0] == {"tags": ["night"]}


def test_cvat_skeletons_are_keypoints(tmp_path):
    svg = (
        '&lt;line data-node-from="1" data-node-to="3"&gt;'
        '&lt;circle data-node-id="1" data-label-name="nose"&gt;'
        '&lt;circle data-node-id="3" data-label-name="ear"&gt;'
    )
    labels = f"<label><name>cat</name><svg>{svg}</svg></label>" + "".join(
        f"<label><name>{name}</name><parent>cat</parent></label>" for name in ("nose", "tail", "ear")
    )
    skeleton = """<skeleton label="cat"><points label="ear" occluded="1" points="50,60"/>
        <points label="tail" outside="1" points="190,90"/><points label="nose" points="10,20"/></skeleton>"""
    table = read(tmp_path, cvat(skeleton, labels), "annotations.xml")
    assert objects(table) == [("a.jpg", "cat", 10, 20, 40, 40)] and [*table.categories.names] == ["cat"]
    assert table.annotations.keypoints[0].tolist() == [10, 20, 2, 0, 0, 0, 50, 60, 1]
    assert table.categories.extras[0]["skeleton"] == [[1, 3]]


def test_cvat_subsets_are_splits_with_their_own_images(tmp_path):
    more = '<image id="1" name="a.jpg" subset="Validation" width="20" height="10"/>'
    text = cvat("", more=more).replace('id="0"', 'id="0" subset="Train"')
    write(
        tmp_path, {"annotations.xml": text, "images/Train/a.jpg": SIZE, "images/Validation/a.jpg": (20, 10)}
    )
    assert read_dataset(tmp_path, split="val").image_root == str(tmp_path / "images/Validation")


def test_cvat_tracks_are_named(tmp_path):
    with pytest.raises(InputError, match="CVAT video tracks"):
        read(tmp_path, '<annotations><version>1.1</version><track id="0"/></annotations>', "a.xml")


def brush(mask):
    """Each row's first pixel as four literal values, and every other pixel as a run."""
    bits = f"{mask.size * 4:032b}{7:05b}" + "".join(f"{width - 1:04b}" for width in (3, 4, 8, 16))
    for row in mask * 255:
        bits += f"000011{9:08b}{9:08b}{9:08b}{row[0]:08b}" + "".join(
            f"1010011{value:08b}" for value in row[1:]
        )
    return [int(bits[start : start + 8].ljust(8, "0"), 2) for start in range(0, len(bits), 8)]


@pytest.mark.parametrize("minimal", [False, True])
def test_label_studio_regions(tmp_path, minimal):
    mask = np.zeros((100, 200), int)
    mask[20:22, 10:13] = PATCH
    regions = [
        region("a", format="rle", rle=brush(mask), brushlabels=["brush"]),
        region("b", points=[[50, 10], [60, 10], [60, 30]], polygonlabels=["cat"]),
        region("c", x=80, y=50, radiusX=5, radiusY=20, rotation=0, ellipselabels=["egg"]),
        region("d", x=0, y=70, width=10, height=10),
        region("d", x=0, y=70, width=10, height=10, labels=["dog"]),
        region("e", "d", x=5, y=75, width=0.3, keypointlabels=["nose"]),
    ]
    flat = [each["value"] | {"original_width": 200, "original_height": 100} for each in regions]
    short = {"image": "/data/local-files/?d=cats%20here/a.jpg", "id": 1, "label": flat, "annotation_id": 1}
    table = read(tmp_path, [short if minimal else task(*regions)])
    assert objects(table) == [
        ("a.jpg", "brush", 10, 20, 3, 2),
        ("a.jpg", "cat", 100, 10, 20, 20),
        ("a.jpg", "dog", 0, 70, 20, 10),
        ("a.jpg", "egg", 150, 30, 20, 40),
    ]
    assert_is_patch(table)
    assert keypoints(table, 3) == {"nose": [10, 75, 2]}


def test_label_studio_counts_one_annotation_of_each_task(tmp_path):
    cat, dog = (
        region("r", x=5, y=20, width=20, height=40, rectanglelabels=[name]) for name in ("cat", "dog")
    )
    both = task(cat, updated_at="2024-02")
    both["annotations"] += task(dog, completed_by=2, updated_at="2024-01")["annotations"]
    tasks = [both, task(image="s3://bucket/empty.jpg"), task(image="skipped.jpg", was_cancelled=True)]
    with pytest.raises(InputError, match="has 2 annotations, by the users 1, 2"):
        read(tmp_path, tasks)
    assert [*read(tmp_path, tasks, annotator="2").categories.names] == ["dog"]
    table = read(tmp_path, tasks, annotator="latest")
    assert [*table.categories.names] == ["cat"] and [*table.images.file_names] == ["a.jpg", "empty.jpg"]
    both["annotations"][1]["ground_truth"] = True
    assert [*read(tmp_path, tasks).categories.names] == ["dog"]


def test_sa1b_keeps_its_ids_and_scores_its_masks(tmp_path):
    table = read_dataset(write(tmp_path, READ["sa-1b"]))
    assert table.annotations.ids.tolist() == [9] and table.annotations.extras[0] == {"predicted_iou": 0.9}
    found = [{"image_id": 7, "category_id": 1, "score": 1, "segmentation": table.annotations.segmentation(0)}]
    assert evaluate_coco(table, found, "segm").stats[0] == pytest.approx(1)


@pytest.mark.parametrize(("name", "images", "count"), [("labelme-json", 3, 9), ("sa1b", 2, 2)])
def test_real_samples(real_sample, name, images, count):
    table = read_dataset(real_sample(f"exports/other/{name}"))
    assert (len(table.images), len(table.annotations)) == (images, count)
