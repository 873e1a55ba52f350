"""The columns of YOLO's rows are declared, or shown by the boxes, or refused."""

import pytest

from tests.annotations.files import objects, write
from tests.annotations.pairing.scenes import OBJECTS, SIZE, ap, dataset, text_files
from toolkit.annotations import read_dataset
from toolkit.utils.errors import InputError

BOX = "0 .2 .25 .2 .25"
POLYGON = "0 .1 .125 .3 .125 .3 .375 .1 .375"


def labelled(folder, rows, config=""):
    files = {"images/a.jpg": SIZE, "labels/a.txt": rows, "data.yaml": f"names: [cat]\n{config}"}
    return write(folder / "truth", files)


def run(folder, rows):
    return write(folder / "run", {"a.txt": rows})


def pose(count, each):
    return BOX + "".join(
        f" {0.12 + n / 120:.4f} {0.35 - n / 100:.4f}" + " 2" * (each == 3) for n in range(count)
    )


@pytest.mark.parametrize(
    ("row", "options"),
    [
        ("0 .9 .2 .25 .2 .25", {"columns": "score-second"}),
        ("0 .9 .1 .125 .3 .375", {"columns": "score-second", "box": "xyxy"}),
        ("0 .1 .125 .3 .375 .9", {"box": "xyxy"}),
        ("0 .1 .125 .2 .25 .9", {"box": "xywh"}),
        ("0 .2 .25 .2 .25 .9 7", {"columns": "score-track"}),
        ("0 .2 .25 .2 .25 7", {"columns": "score-last"}),
        ("0 .9 10 10 30 30", {"columns": "score-second", "box": "xyxy", "coordinates": "pixels"}),
        ("0 .9 .1 .125 .3 .125 .3 .375 .1 .375", {"columns": "score-second"}),
    ],
)
def test_other_layouts_are_refused_until_named(tmp_path, row, options):
    truth, found = labelled(tmp_path, BOX), run(tmp_path, row)
    with pytest.raises(InputError, match="--pred-option {}={}".format(*[*options.items()][-1])):
        ap(truth, found)
    assert ap(truth, found, **options) == 100


@pytest.mark.parametrize("truth_has_poses", [True, False])
@pytest.mark.parametrize("each", [2, 3])
@pytest.mark.parametrize("count", [1, 2, 3, 4, 12, 17])
def test_poses_scored_as_boxes(tmp_path, count, each, truth_has_poses):
    row = pose(count, each)
    truth = labelled(tmp_path, *((row, f"kpt_shape: [{count}, {each}]") if truth_has_poses else (BOX,)))
    declared = {"keypoints": "xyv"[:each]} if count == 1 and not truth_has_poses else {}
    assert ap(truth, run(tmp_path, f"{row} 0.9"), **declared) == 100
    with pytest.raises(InputError, match="save_conf"):
        ap(truth, run(tmp_path, row.replace(" 2", " 0.8")))


def test_polygons_of_one_length_stay_polygons(tmp_path):
    truth = labelled(tmp_path, POLYGON, "task: segment")
    assert ap(truth, run(tmp_path, f"{POLYGON} 0.9"), "segm") == 100
    with pytest.raises(InputError, match="save_conf"):
        ap(truth, run(tmp_path, POLYGON))


@pytest.mark.parametrize(
    ("row", "config"),
    [(BOX, ""), (POLYGON, ""), (POLYGON, "task: obb"), (pose(17, 3), ""), (pose(2, 2), "kpt_shape: [2, 2]")],
)
def test_track_ids_in_labels(tmp_path, row, config):
    plain = read_dataset(labelled(tmp_path, f"{row}\n{row}", config)).annotations
    tracked = read_dataset(labelled(tmp_path, f"{row} 0\n{row} 12", config)).annotations
    assert plain.boxes.tolist() == tracked.boxes.tolist()
    assert (plain.rotated is None, plain.keypoints is None) == (
        tracked.rotated is None,
        tracked.keypoints is None,
    )


def test_only_some_objects_are_tracked_and_scores_are_no_tracks(tmp_path):
    assert (
        objects(read_dataset(labelled(tmp_path, f"{BOX}\n{BOX} 1"))) == [("a.jpg", "cat", 10, 10, 20, 20)] * 2
    )
    for first, second in (0.9, 1), (1, 1), (90, 90):
        with pytest.raises(InputError, match="these are predictions"):
            read_dataset(labelled(tmp_path, f"{BOX} {first}\n{BOX} {second}"))


@pytest.mark.parametrize(
    ("rows", "config", "message"),
    [
        (f"{POLYGON}\n{BOX}", "task: obb", "four corners"),
        (f"{pose(2, 2)}\n{pose(3, 2)}", "task: pose", "kpt_shape"),
    ],
)
def test_a_declared_task_holds(tmp_path, rows, config, message):
    with pytest.raises(InputError, match=message):
        read_dataset(labelled(tmp_path, rows, config))


def test_a_declared_detect_task_has_no_rotated_boxes(tmp_path):
    assert read_dataset(labelled(tmp_path, POLYGON, "task: detect")).annotations.rotated is None


@pytest.mark.parametrize(
    ("row", "message"), [("a 11 11 30 30 0.9", "end before they begin"), ("a 0.9 .1 .1 .3 .4", "normalised")]
)
def test_the_challenges_rows_in_other_layouts_are_refused(tmp_path, row, message):
    with pytest.raises(InputError, match=message):
        ap(labelled(tmp_path, BOX), write(tmp_path / "run", {"comp4_det_val_cat.txt": row}))


def test_a_model_that_misses_is_scored(tmp_path):
    missed = [(stem, number, [90, 0, 5, 5]) for stem, number, _ in OBJECTS]
    assert ap(dataset("yolo", tmp_path), write(tmp_path / "run", text_files(missed))) == 0
