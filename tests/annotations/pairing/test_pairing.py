"""Images and classes of predictions are paired by evidence, or the refusal names the option."""

import json

import numpy as np
import pytest

from tests.annotations.files import coco, write
from tests.annotations.pairing.scenes import NAMES, OBJECTS, SIZE, ap, as_coco, dataset, records, text_files
from toolkit.annotations import read_dataset, read_predictions
from toolkit.annotations.coco import read_coco, read_coco_results
from toolkit.cli import main
from toolkit.evaluation import evaluate_detections, evaluate_proposals
from toolkit.utils.errors import InputError

every_format = pytest.mark.parametrize("format", ["coco", "yolo", "voc"])
FILE = {"file_name": lambda stem, _: f"{stem}.jpg"}
NAME = {"category_name": lambda _, number: NAMES[number]}
ROTATED = [(stem, (number + 1) % 3, box) for stem, number, box in OBJECTS]


def without_ids(found):
    return [{key: value for key, value in record.items() if not key.endswith("_id")} for record in found]


def test_a_real_file_of_ultralytics(real_sample):
    folder = real_sample("exports/yolo/ultralytics-from-1")
    assert ap(read_dataset(folder, split="test"), folder / "predictions.json") == 43.19


@every_format
@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("fields", [{}, FILE])
@pytest.mark.parametrize("objects", [OBJECTS, OBJECTS[:2], OBJECTS[1:]])
def test_classes_count_from_0_or_1(tmp_path, format, first, fields, objects):
    assert ap(dataset(format, tmp_path, objects), records(objects, first, **fields)) == 100


@every_format
def test_names_need_no_ids_and_outrank_them(tmp_path, format):
    truth, named = dataset(format, tmp_path), records(**FILE, **NAME)
    assert ap(truth, write(tmp_path, {"p.json": without_ids(named)}) / "p.json") == 100
    assert ap(truth, [record | {"image_id": 1, "category_id": 3} for record in named]) == 100
    elsewhere = records(file_name=lambda s, _: f"D:\\run\\{s}.png", category_name=lambda _, n: "ABC"[n])
    assert ap(truth, without_ids(elsewhere)) == 100


@every_format
def test_a_file_with_its_own_lists_pairs_by_them(tmp_path, format):
    own = as_coco(ids=(9, 3, 7))
    own["images"] = [image | {"id": 3 - image["id"]} for image in own["images"]]
    own["annotations"] = [a | {"image_id": 3 - a["image_id"], "score": 1} for a in own["annotations"]]
    assert ap(dataset(format, tmp_path), own) == 100


@every_format
def test_unknown_names_are_refused(tmp_path, format):
    truth, found = dataset(format, tmp_path), without_ids(records(**FILE, **NAME))
    with pytest.raises(InputError, match=r"'zebra' is not in .*unknown=skip"):
        ap(truth, more := [found[0] | {"category_name": "zebra", "score": 1}, *found])
    assert ap(truth, more, unknown="skip") == 100
    with pytest.raises(InputError, match=r"'z\.jpg', which is not in"):
        ap(truth, [found[0] | {"file_name": "z.jpg", "image_id": 1}])
    with pytest.raises(InputError, match="both taken for one image"):
        ap(truth, [found[0] | {"file_name": f"{split}/x.jpg"} for split in ("train", "val")])


def test_images_of_one_name_need_their_folder_or_an_id():
    truth = coco((2, 1, [10, 10, 20, 20]), images=("day/1.jpg", "night/1.jpg"))
    found = {"category_name": "cat", "bbox": [10, 10, 20, 20], "score": 1}
    assert ap(truth, [found | {"file_name": "/data/night/1.jpg"}]) == 100
    assert ap(truth, [found | {"file_name": "1.jpg", "image_id": 2}]) == 100
    with pytest.raises(InputError, match="fits several images"):
        ap(truth, [found | {"file_name": "1.jpg", "image_id": 1}])


def test_numeric_stems_are_not_taken_for_ids():
    truth = as_coco()
    truth["images"] = [image | {"file_name": f"00{3 - image['id']}.jpg"} for image in truth["images"]]
    found = records(first=1, image_id=lambda stem, _: {"x": 2, "y": 1}[stem])
    with pytest.raises(InputError, match="images=names"):
        ap(truth, found)
    assert (ap(truth, found, images="names"), ap(truth, found, images="ids")) == (100, 0)
    assert ap(truth, [record | {"file_name": f"00{record['image_id']}.jpg"} for record in found]) == 100


def test_a_numbering_that_nothing_settles_is_refused(tmp_path):
    truth, astray = dataset("yolo", tmp_path), [("x", 1, [80, 0, 9, 9])]
    with pytest.raises(InputError, match=r"'b' with --pred-option classes=from-0, or 'a' with .*from-1"):
        ap(truth, records(astray))
    for found, options in (records(astray), {"classes": "from-1"}), (records(astray, **FILE), None):
        assert read_predictions(found, read_dataset(truth), options=options).annotations.category == [0]


@pytest.mark.parametrize("parent", ["things", "a"])
@pytest.mark.parametrize("first", [0, 1])
def test_roboflows_unused_parent(tmp_path, parent, first):
    truth = as_coco()
    children = [category | {"supercategory": parent} for category in truth["categories"]]
    truth["categories"] = [{"id": 0, "name": parent, "supercategory": "none"}, *children]
    assert ap(truth, write(tmp_path, text_files([(s, n + first, box) for s, n, box in OBJECTS]))) == 100
    assert ap(truth, records(first=first, **FILE)) == ap(truth, records(**FILE, **NAME)) == 100


def test_cocos_own_ids_against_its_yolo_form(tmp_path):
    objects = [("x", 11, [10, 10, 20, 20]), ("y", 60, [20, 30, 40, 40])]
    truth = dataset("yolo", tmp_path, objects, [f"c{n}" for n in range(80)])
    assert ap(truth, records(objects, category_id=lambda _, n: {11: 13, 60: 67}[n], **FILE)) == 100


@every_format
@pytest.mark.parametrize("wrong", [ROTATED, [(s, (1, 0, 2)[n], box) for s, n, box in OBJECTS]])
def test_a_model_with_its_own_order(tmp_path, format, wrong):
    truth, run = dataset(format, tmp_path), write(tmp_path / "run", text_files(wrong, folder="labels/"))
    order = [name for _, name in sorted(zip([number for _, number, _ in wrong], NAMES, strict=True))]
    for found in (run / "labels", records(wrong, 1, **FILE)):
        with pytest.raises(InputError, match=r"It looks as if .* is 'a'.*names=FILE"):
            ap(truth, found)
        assert ap(truth, found, names=",".join(order)) == 100
        assert evaluate_detections(truth, found, class_agnostic=True).summary["AP"] > 99.9
        assert evaluate_proposals(truth, found)["AR@100"] == 100
    assert ap(truth, run, classes="from-0") < 34
    write(tmp_path, {"model.yaml": f"names: {order}", "list.txt": "\n".join(order)})
    assert ap(truth, run, names=tmp_path / "model.yaml") == ap(truth, run, names=tmp_path / "list.txt") == 100
    assert ap(truth, write(run, {"classes.txt": "\n".join(order)}) / "labels") == 100


def test_two_coco_files_give_the_figure_and_the_likely_numbering(caplog):
    truth = as_coco(OBJECTS[:2])
    found = records(OBJECTS[:2], 2, image_id=lambda *_: 1)
    assert ap(truth, found) == 0 and "2 is 'a', 3 is 'b'" in caplog.text
    caplog.clear()
    assert ap(truth, found, classes="ids") == 0 and not caplog.text
    with pytest.raises(InputError, match=r"names category 0.*classes=from-0"):
        ap(truth, records(OBJECTS[:2], image_id=lambda *_: 1))


def test_consistently_wrong_names_give_the_figure_and_a_warning(tmp_path, caplog):
    files = {
        f"comp4_det_val_{NAMES[n]}.txt": f"{s} 1 {x + 1} {y + 1} {x + w} {y + h}"
        for s, n, (x, y, w, h) in ROTATED
    }
    for found in (without_ids(records(ROTATED, **FILE, **NAME)), write(tmp_path, files)):
        caplog.clear()
        assert ap(as_coco(), found) == 0 and "'a' is 'c', 'b' is 'a'" in caplog.text
        with pytest.raises(InputError, match="columns does not apply"):
            ap(as_coco(), found, columns="score-second")


@pytest.mark.parametrize("accuracy", [0.3, 0.6, 0.9])
def test_a_models_own_mistakes_are_only_scored(caplog, accuracy):
    rng = np.random.default_rng(0)
    objects = [(f"i{n}", rng.integers(6), [10, 10, 30, 30]) for n in range(300)]
    truth = read_coco(as_coco(objects, range(1, 7), "abcdef"))
    guesses = [(s, n if rng.random() < accuracy else rng.integers(6), box) for s, n, box in objects]
    found = read_predictions(records(guesses), truth).annotations
    assert found.category.tolist() == [number for _, number, _ in guesses] and not caplog.text


@pytest.mark.parametrize("copies", [1, 5])
def test_normalised_boxes_are_refused_until_declared(copies):
    objects = [*OBJECTS, ("y", 0, [0, 0, 115, 20])]
    scaled = [(stem, n, (np.array(box) / [*SIZE, *SIZE]).tolist()) for stem, n, box in objects]
    truth, found = as_coco(objects), records(scaled) * copies
    with pytest.raises(InputError, match=r"normalised.*coordinates=fractions.*coordinates=pixels"):
        ap(truth, found)
    assert ap(truth, found, coordinates="fractions") == ap(truth, records(objects) * copies) > 0
    assert ap(truth, found, coordinates="pixels") == 0


@pytest.mark.parametrize(
    "shape", [{"segmentation": [[0.1, 0.1, 0.3, 0.1, 0.3, 0.4]]}, {"keypoints": [0.2, 0.2, 2]}]
)
def test_normalised_shapes_beside_boxes_in_pixels_are_refused(shape):
    with pytest.raises(InputError, match="look normalised, unlike the boxes"):
        read_predictions([record | shape for record in records()], read_coco(as_coco()))


def test_a_stem_may_end_like_an_image(tmp_path):
    objects = [("x.png", 0, [10, 10, 20, 20])]
    assert (
        ap(as_coco(objects), write(tmp_path, text_files(objects)))
        == ap(as_coco(objects), records(objects))
        == 100
    )


@pytest.mark.parametrize("angle", [0.5, -1.2])
def test_an_rbox_alone_is_in_radians(angle):
    truth = coco((1, 1, [50, 40, 40, 10, -np.degrees(angle)]))
    found = {"image_id": 1, "category_id": 1, "score": 1}
    assert ap(truth, [found | {"rbox": [50, 40, 40, 10, angle]}]) == 100
    with pytest.raises(InputError, match="not in radians"):
        ap(truth, [found | {"rbox": [50, 40, 40, 10, np.degrees(angle)]}])


@pytest.mark.parametrize("form", ["xyxy", "cxcywh"])
def test_other_forms_of_boxes_are_refused_until_declared(tmp_path, form):
    def written(x, y, w, h):
        return [x, y, x + w, y + h] if form == "xyxy" else [x + w / 2, y + h / 2, w, h]

    truth, found = dataset("yolo", tmp_path), records([(s, n, written(*box)) for s, n, box in OBJECTS])
    with pytest.raises(InputError, match=f"box={form}"):
        ap(truth, found)
    assert ap(truth, found, box=form) == 100 and ap(truth, found, doubts="warn") < 10


def test_the_challenges_files_name_classes_loosely(tmp_path):
    truth = write(tmp_path / "gt", {"labelTxt/007.txt": "10 10 20 0 30 10 20 20 small vehicle 0"})
    row = "7 0.9 10 10 20 0 30 10 20 20"
    assert ap(truth, write(tmp_path / "run", {"plain/Task1_small-vehicle.txt": row})) == 100
    with pytest.raises(InputError, match="are for one class"):
        ap(truth, write(tmp_path / "run", {"merged/Task1_small-vehicle.txt": row}))


def test_two_runs_in_one_folder_are_refused(tmp_path):
    runs = write(
        tmp_path, text_files(OBJECTS, folder="val/labels/") | text_files(OBJECTS, folder="val2/labels/")
    )
    with pytest.raises(InputError, match="are for one image"):
        ap(as_coco(), runs)


def test_problems_can_be_collected():
    good, problems = {"image_id": 1, "category_id": 1, "bbox": [10, 10, 20, 20], "score": 1}, []
    found = [good, good | {"image_id": 9}, good | {"category_id": 9}, good | {"score": None}]
    assert len(read_coco_results(found, read_coco(as_coco()), problems=problems).annotations) == 1
    assert len(problems) == 3


def test_both_commands_take_the_options(tmp_path, capsys):
    paths = str(dataset("voc", tmp_path)), str(write(tmp_path / "run", text_files(ROTATED)))
    flags = ["--pred-from", "yolo", "--pred-option", "names=c,a,b", "--image-ids", "x", "--max-dets", "5"]
    assert main(["eval", *paths, "--json", *flags]) == 0
    assert json.loads(capsys.readouterr().out)["bbox"]["AP"] == pytest.approx(100)
    report = ["report", *paths, "-o", str(tmp_path / "r.html")]
    assert main(report) == 1 and "names=FILE" in capsys.readouterr().err
    for more in ([], ["--class-agnostic"], ["--category-ids", "0"], ["--iou-thresholds", "0.3"]):
        assert main([*report, *flags, *more, "--compare", paths[1]]) == 0
    for wrong in ("clases=ids", "classes=from-2"):
        assert main(["eval", *paths, "--pred-option", wrong]) == 1 and "from-1" in capsys.readouterr().err
