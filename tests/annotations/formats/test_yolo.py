import numpy as np
import pytest
import shapely
from PIL import Image

from tests.annotations.files import coco, objects, write
from toolkit.annotations import geometry, read_dataset, read_predictions
from toolkit.annotations.formats.common.text_rows import Rows
from toolkit.utils.errors import InputError, UnknownNameError

ROWS = "0 0.5 0.5 0.2 0.4\n1 0.25 0.1 0.5 0.2\n"
EXPECTED = [("a.jpg", "cat", 80, 30, 40, 40), ("a.jpg", "dog", 0, 0, 100, 20)]
CONFIG = "train: images/train\nnames: [cat, dog]\n"


def dataset(root, rows=ROWS, config=CONFIG):
    return write(root, {"data.yaml": config, "images/train/a.jpg": (200, 100), "labels/train/a.txt": rows})


@pytest.mark.parametrize(
    "rows",
    [
        ROWS,
        ROWS.strip(),
        ROWS.replace("\n", "\r\n"),
        ROWS.replace("\n", "\r"),
        "\ufeff" + ROWS,
        ROWS.replace(" ", "\t"),
        "\n  \n" + ROWS.replace("\n", " \n\n"),
        "# class x y w h\n0.0 .5 5e-1 +0.20 4.E-1\n01 0.25 0.1 0.5 0.2 # a dog",
    ],
)
def test_label_files_as_people_save_them(tmp_path, rows):
    assert objects(read_dataset(dataset(tmp_path, rows))) == EXPECTED


def test_numbers_are_read_as_python_reads_them():
    rng = np.random.default_rng(0)
    texts = ["".join(rng.choice([*"0123456789..--+e"], rng.integers(1, 7))) for _ in range(5000)]
    texts += [form % value for value in rng.random(500) for form in ("%s", "%.6f", "%e", "%.25f")]

    def number(text):
        try:
            return float(text) if np.isfinite(float(text)) else np.nan
        except ValueError:
            return np.nan

    np.testing.assert_array_equal(
        Rows.parse([" ".join(texts).encode()], [""]).cells.values, [*map(number, texts)]
    )


@pytest.mark.parametrize(
    ("files", "images", "labels", "path"),
    [
        (
            {"data.yaml": "train: ../train/images\nnc: 2\nnames: ['cat', 'dog']"},
            "train/images",
            "train/labels",
            "",
        ),
        (
            {"x.yml": "path: /home/me/set\ntrain: images/train\ntest:\nnames:\n 1: dog\n 0: cat"},
            "images/train",
            "labels/train",
            "x.yml",
        ),
        (
            {"data.yaml": "train: C:\\me\\set\\train\\images\nnames: [cat, dog]"},
            "train/images",
            "train/labels",
            "",
        ),
        ({"data.yaml": "train: train\nnames: [cat, dog]"}, "train/images", "train/labels", ""),
        (
            {
                "data.yaml": "train: t.txt\nnames: [cat, dog]",
                "t.txt": "./images/x/a.jpg\n",
                "images/x/b.jpg": (9, 9),
            },
            "images/x",
            "labels/x",
            "",
        ),
        ({"mine.yaml": CONFIG.replace("\n", "\r")}, "images/train", "labels/train", ""),
        ({"data.yaml": CONFIG}, "images/train", "labels/train", "labels/train"),
        ({"data.yaml": CONFIG}, "images/train", "labels/train", "labels/train/a.txt"),
        (
            {
                "obj.data": "train = data/train.txt\nnames = data/obj.names",
                "obj.names": "cat\r\ndog\r\n",
                "train.txt": "data/obj/a.jpg",
            },
            "obj",
            "obj",
            "",
        ),
        (
            {"obj.names": "cat\ndog", "train.txt": "data/obj_train_data/a.jpg"},
            "obj_train_data",
            "obj_train_data",
            "obj.names",
        ),
        ({"classes.txt": "cat\ndog", "notes.json": {}, "README.txt": "Hello"}, "images", "labels", ""),
        ({"classes.txt": "\ufeffcat\ndog\n", "._a.txt": b"\0\5"}, ".", ".", ""),
    ],
)
def test_layouts_of_labelling_tools(tmp_path, files, images, labels, path):
    write(tmp_path, files | {f"{images}/a.jpg": (200, 100), f"{labels}/a.txt": ROWS})
    table = read_dataset(tmp_path / path)
    assert objects(table) == EXPECTED and len(table.images) == 1
    assert (tmp_path / images).samefile(table.image_root)


def test_odd_names_backgrounds_and_exif(tmp_path):
    names = ["sub dir/Foto v1.2.JPG", "図.png", "test.jpg"]
    write(
        tmp_path,
        {
            "data.yaml": "train: images\nnames: [no, '007']",
            "images/empty.jpg": (9, 9),
            "images/bare.jpg": (9, 9),
        },
    )
    write(tmp_path, {f"images/{name}": (200, 100) for name in names} | {"labels/empty.txt": ""})
    write(tmp_path, {f"labels/{name[:-4]}.txt": "0 0.5 0.5 1 1" for name in [*names, "turned.jpg"]})
    exif = Image.Exif()
    exif[0x112] = 6
    Image.new("RGB", (100, 200)).save(tmp_path / "images/turned.jpg", exif=exif)
    table = read_dataset(tmp_path)
    assert objects(table) == sorted((name, "no", 0, 0, 200, 100) for name in [*names, "turned.jpg"])
    assert len(table.images) == 6 and [*table.categories.names] == ["no", "007"]


def test_several_folders_make_one_split(tmp_path):
    files = {"data.yaml": "train: [x/images, y/images]\nnames: [cat, dog]"}
    for folder in "xy":
        files |= {f"{folder}/images/a.jpg": (200, 100), f"{folder}/labels/a.txt": ROWS}
    table = read_dataset(write(tmp_path, files))
    assert objects(table) == [(f"{folder}/images/{row[0]}", *row[1:]) for folder in "xy" for row in EXPECTED]
    assert len(set(table.images.ids)) == 2


def test_splits_without_names_share_one_numbering(tmp_path):
    files = {"train/labels/a.txt": "10 .5 .5 .1 .1", "valid/labels/b.txt": "2 .5 .5 .1 .1"}
    write(tmp_path, files | {"train/images/a.jpg": (9, 9), "valid/images/b.jpg": (9, 9)})
    with pytest.raises(InputError, match="has the splits train, valid"):
        read_dataset(tmp_path)
    with pytest.raises(UnknownNameError, match="train"):
        read_dataset(tmp_path, split="trian")
    table = read_dataset(tmp_path, split="val")
    assert [*table.categories.names] == [*map(str, range(11))] and table.annotations.category.tolist() == [2]


def test_images_in_another_folder(tmp_path):
    write(tmp_path, {"set/data.yaml": CONFIG, "set/labels/train/a.txt": ROWS, "photos/a.jpg": (200, 100)})
    with pytest.raises(InputError, match=r"images of these labels were not found.*--images"):
        read_dataset(tmp_path / "set")
    assert objects(read_dataset(tmp_path / "set", tmp_path / "photos")) == EXPECTED


def test_polygons_mixed_with_boxes(tmp_path):
    table = read_dataset(dataset(tmp_path, "0 0.1 0.1 0.6 0.1 0.1 0.9\n1 0.25 0.1 0.5 0.2\n0 0.3 0.3"))
    found = table.annotations
    np.testing.assert_allclose(found.segmentation(0), [[20, 10, 120, 10, 20, 90]])
    np.testing.assert_allclose(found.boxes, [[20, 10, 100, 80], [0, 0, 100, 20]])
    np.testing.assert_allclose(found.areas, [4000, 2000])
    assert found.has_mask.tolist() == [True, False] and found.rotated is None and table.notes.total() == 1


def test_four_corners_are_oriented_boxes_only_if_they_are_rectangles(tmp_path):
    box = np.array([[100, 50, 60, 20, 30.0]])
    row = "0 " + " ".join(map(str, (geometry.rotated_box_corners(box) / (200, 100)).ravel()))
    np.testing.assert_allclose(read_dataset(dataset(tmp_path, row)).annotations.rotated, box)
    assert read_dataset(dataset(tmp_path, row, CONFIG + "task: segment")).annotations.rotated is None
    trapezoid = "0 0.1 0.1 0.9 0.1 0.6 0.9 0.4 0.9"
    assert read_dataset(dataset(tmp_path, trapezoid)).annotations.rotated is None
    assert read_dataset(dataset(tmp_path, trapezoid, CONFIG + "task: obb")).annotations.rotated is not None


def test_enclosing_boxes_are_shapelys_smallest_rectangles():
    corners = np.random.default_rng(0).uniform(0, 100, (300, 4, 2))
    boxes = geometry.enclosing_rotated_boxes(corners)
    points = shapely.multipoints(corners)
    np.testing.assert_allclose(
        boxes[:, 2] * boxes[:, 3], shapely.area(shapely.oriented_envelope(points)), rtol=2e-3
    )
    assert shapely.covers(
        shapely.buffer(shapely.polygons(geometry.rotated_box_corners(boxes)), 1e-6), points
    ).all()


@pytest.mark.parametrize(
    ("points", "setting"),
    [("0.1 0.2 2 0 0 0", "kpt_shape: [2, 3]"), ("0.1 0.2 2 0 0 0", ""), ("0.1 0.2 0 0", "kpt_shape: [2, 2]")],
)
def test_poses(tmp_path, points, setting):
    found = read_dataset(dataset(tmp_path, f"0 0.5 0.5 0.2 0.4 {points}", CONFIG + setting)).annotations
    np.testing.assert_allclose(found.keypoints[0], [20, 20, 2, 0, 0, 0])
    assert found.num_keypoints.tolist() == [1] and found.polygons is None


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("\n0 0.5 0.5 0.2 0.4 0.97", "a.txt line 2 has 6 numbers.*predictions"),
        ("0 0.5 0.5", "line 1 has 3 numbers"),
        ("2 0.5 0.5 0.2 0.4", "has class 2, but.*0 to 1"),
        ("0.5 0.5 0.5 0.2 0.4", "has class 0.5"),
        ("cat 0.5 0.5 0.2 0.4", "has 'cat' where a number belongs"),
        ("0 0,5 0,5 0,2 0,4", "'0,5'.*decimals with a point"),
        ("0 nan 0.5 0.2 0.4", "'nan'"),
        ("0 100 50 40 40", "in pixels"),
        (ROWS.encode("utf-16"), "UTF-16"),
    ],
)
def test_broken_rows_are_named(tmp_path, rows, message):
    with pytest.raises(InputError, match=message):
        read_dataset(dataset(tmp_path, rows))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("names: [cat", "not valid YAML"),
        ("names: " + "[" * 600, "not valid YAML"),
        ("names: {a: cat}", '"names" cannot be understood'),
        ("names: {99999999999: cat}", '"names" cannot be understood'),
        (CONFIG + "kpt_shape: 17", '"kpt_shape" cannot be understood'),
        ("- names", "not a YOLO config"),
    ],
)
def test_broken_configs_are_named(tmp_path, config, message):
    with pytest.raises(InputError, match=f"data.yaml: .*{message}"):
        read_dataset(dataset(tmp_path, config=config) / "data.yaml")


def test_a_config_runs_no_code(tmp_path):
    config = f"{CONFIG}download: !!python/object/apply:os.mkdir ['{tmp_path}/made']"
    assert objects(read_dataset(dataset(tmp_path, config=config))) == EXPECTED
    assert not (tmp_path / "made").exists()


def test_a_label_without_its_image_is_left_out_and_counted(tmp_path):
    table = read_dataset(write(dataset(tmp_path), {"labels/train/b.txt": ROWS}))
    assert objects(table) == EXPECTED and table.notes == {
        "label files were left out, as they have no image": 1
    }


def test_predictions_with_scores(tmp_path):
    truth = read_dataset(coco((1, 1, [1, 1, 5, 5]), images=("x/a.jpg", "b.jpg")))
    found = read_predictions(
        write(tmp_path, {"labels/a.txt": "1 0.5 0.5 0.2 0.4 0.75\n0 0 0 1 0 0 1 0.5"}), truth
    )
    assert objects(found) == [("x/a.jpg", "cat", 0, 0, 200, 100), ("x/a.jpg", "dog", 80, 30, 40, 40)]
    assert found.annotations.scores.tolist() == [0.75, 0.5]
    assert found.annotations.segmentation(1) == [[0, 0, 200, 0, 0, 100]]
    with pytest.raises(InputError, match="save_conf"):
        read_predictions(write(tmp_path, {"labels/a.txt": ROWS}), truth)
    with pytest.raises(InputError, match=r"c\.txt is named after an image that is not in"):
        read_predictions(write(tmp_path, {"labels/c.txt": ""}), truth)
    (tmp_path / "none").mkdir()
    assert len(read_predictions(tmp_path / "none", truth).annotations) == 0


@pytest.mark.parametrize("entry", ["test/images/", "holdout/", "holdout/images"])
def test_an_absent_split_never_becomes_the_training_images(tmp_path, entry):
    with pytest.raises(InputError, match="which is not there"):
        read_dataset(dataset(tmp_path, config=f"{CONFIG}test: {entry}\n"), split="test")


def test_capitalised_folders(tmp_path):
    files = {
        "data.yaml": "train: Images\nnames: [cat, dog]",
        "Images/a.jpg": (200, 100),
        "Labels/a.txt": ROWS,
    }
    assert objects(read_dataset(write(tmp_path, files))) == EXPECTED


@pytest.mark.parametrize("rows", [ROWS.replace(".", ","), ROWS.replace(" ", ","), ROWS.encode("utf-16")])
def test_broken_labels_named_like_a_list_are_not_passed_over(tmp_path, rows):
    write(dataset(tmp_path), {"images/train/train_1.jpg": (20, 10), "labels/train/train_1.txt": rows})
    with pytest.raises(InputError, match=r"train_1\.txt line 1"):
        read_dataset(tmp_path)


def test_a_polygon_along_the_border_is_no_pose_and_an_empty_one_is_dropped(tmp_path):
    for rows, dropped in (("0 0 0 1 0 1 1 0 1 0 0\n", 0), ("1\n0 0 0 1 0 1 1\n", 1)):
        table = read_dataset(dataset(tmp_path, rows))
        assert (objects(table), table.notes.total()) == ([("a.jpg", "cat", 0, 0, 200, 100)], dropped)


def test_an_image_that_shares_its_stem_is_counted(tmp_path):
    table = read_dataset(write(dataset(tmp_path), {"images/train/a.png": (20, 10)}))
    assert objects(table) == EXPECTED and "only in its extension" in "".join(table.notes)


def two_splits(root, train, val, config=""):
    files = {"data.yaml": f"train: images/train\nval: images/val\nnames: [cat]\n{config}"}
    for split, rows in {"train": train, "val": val}.items():
        files |= {f"images/{split}/a.jpg": (200, 100), f"labels/{split}/a.txt": rows}
    return write(root, files)


RECTANGLE = "0 0.1 0.1 0.5 0.1 0.5 0.4 0.1 0.4\n"
TRAPEZIUM = "0 0.1 0.1 0.5 0.1 0.4 0.4 0.2 0.4\n"


@pytest.mark.parametrize(
    ("train", "val", "rotated"),
    [
        ("0 0.1 0.1 0.5 0.1 0.5 0.4\n" + RECTANGLE, RECTANGLE, False),
        (TRAPEZIUM * 3, RECTANGLE, False),
        (RECTANGLE * 3, TRAPEZIUM, True),
        ("", RECTANGLE, True),
    ],
)
def test_all_splits_decide_what_four_corners_are(tmp_path, train, val, rotated):
    root = two_splits(tmp_path, train, val)
    assert (read_dataset(root, split="val").annotations.rotated is not None) == rotated


def test_a_split_of_hidden_keypoints_is_poses_like_the_others(tmp_path):
    pose = "0 0.5 0.5 0.2 0.4 0.45 0.4 {0} 0.55 0.6 {0}\n"
    found = read_dataset(two_splits(tmp_path, pose.format(2), pose.format(1)), split="val").annotations
    assert found.polygons is None
    assert found.keypoints[0].round(6).tolist() == [90, 40, 1, 110, 60, 1]


def test_poses_without_visibilities_need_a_config(tmp_path):
    pose = "0 0.7 0.5 0.2 0.4 0.65 0.4 0.75 0.6 0 0\n"
    with pytest.raises(InputError, match=r"kpt_shape: \[3, 2\]"):
        read_dataset(two_splits(tmp_path, pose, pose), split="val")
    found = read_dataset(two_splits(tmp_path, pose, pose, "task: pose"), split="val").annotations
    assert found.keypoints[0].round(6).tolist() == [130, 40, 2, 150, 60, 2, 0, 0, 0]


@pytest.mark.parametrize("vertices", [3, 4, 5, 8, 32])
def test_polygons_of_one_length_are_not_taken_for_poses(tmp_path, vertices):
    rng = np.random.default_rng(vertices)
    angles = (np.arange(vertices) + rng.uniform(0, 0.5, (9, vertices))) * 2 * np.pi / vertices
    circles = np.dstack([np.cos(angles), np.sin(angles)])
    rings = rng.uniform(0.4, 0.6, (9, 1, 2)) + rng.uniform(0.02, 0.3, (9, 1, 1)) * circles
    rows = "".join(f"0 {' '.join(map(str, ring.ravel()))}\n" for ring in rings)
    assert read_dataset(dataset(tmp_path, rows)).annotations.has_mask.all()


def test_an_empty_list_of_classes_is_no_label_file(tmp_path):
    write(tmp_path, {"classes.txt": "", "images/train/a.jpg": (200, 100), "labels/train/a.txt": ROWS})
    assert [*read_dataset(tmp_path).categories.names] == ["0", "1"]
