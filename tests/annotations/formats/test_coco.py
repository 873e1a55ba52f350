"""What COCO's records mean. Each test runs on a file and on the same JSON parsed."""

import copy
import json
import pickle
from pathlib import Path
from types import MappingProxyType

import numpy as np
import pytest

from tests.annotations.tables import contents, random_dataset
from toolkit.annotations import rle
from toolkit.annotations.coco import read_coco, read_coco_results
from toolkit.utils.errors import InputError

TRIANGLE = [2, 2, 8, 2, 8, 6]
MASK = {"size": [10, 20], "counts": [22, 3, 7, 3, 165]}


@pytest.fixture(params=["file", "parsed"])
def source(request, tmp_path):
    def write(data):
        (tmp_path / "val.json").write_text(json.dumps(data))
        return tmp_path / "val.json"

    return write if request.param == "file" else lambda data: data


def dataset(*annotations, **parts):
    return {
        "images": [{"id": 1, "file_name": "a.jpg", "height": 10, "width": 20}],
        "categories": [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}],
        "annotations": [{"id": 812, "image_id": 1, "category_id": 1, **one} for one in annotations],
        **parts,
    }


def test_clean_records_keep_their_values(source):
    data = random_dataset(0) | {"info": {"year": "2020"}}
    table = read_coco(source(data), image_root=Path("photos"))
    found = table.annotations
    assert (table.image_root, table.extras, table.notes) == ("photos", {"info": {"year": "2020"}}, {})
    assert list(table.images.extras) == [{"license": i} for i in range(5)]
    assert table.images.heights.tolist() == [image["height"] for image in data["images"]]
    for row, one in enumerate(data["annotations"]):
        assert table.images.ids[found.image[row]] == one["image_id"]
        assert table.categories.ids[found.category[row]] == one["category_id"]
        assert (found.ids[row], found.areas[row], found.iscrowd[row]) == (
            one["id"],
            one["area"],
            one["iscrowd"],
        )
        assert found.boxes[row].tolist() == one["bbox"]
        assert found.keypoints[row].tolist() == one.get("keypoints", [])
        assert found.num_keypoints[row] == one.get("num_keypoints", 0)
        assert found.extras[row].get("attributes") == one.get("attributes")
        mask = one["segmentation"]
        assert found.segmentation(row) == (mask if isinstance(mask, list) else rle.merge([mask]))
        assert row in table.by_image[found.image[row]]


@pytest.mark.parametrize("spell", [str, float, lambda id_: f"{id_}.0"])
@pytest.mark.parametrize("in_lists", [False, True])
def test_ids_in_another_spelling(source, spell, in_lists):
    clean = random_dataset(1)
    data = copy.deepcopy(clean)
    for one in data["images"] + data["categories"] if in_lists else data["annotations"]:
        one.update({key: spell(one[key]) for key in ("id", "image_id", "category_id") if key in one})
    data["categories"].reverse()
    found = contents(read_coco(source(data)))
    for key in ("images", "categories"):
        quoted = [each["id"] for each in data[key] if isinstance(each["id"], str)]
        assert sorted(found[key]["quoted"] or ()) == sorted(quoted)
        found[key]["quoted"] = None
    assert found == contents(read_coco(clean))


@pytest.mark.parametrize(
    ("listed", "named"),
    [
        ([0, -4, 2**40], [0.0, "-4", 2**40]),
        ([2**63 - 1, 2**63 - 2], [str(2**63 - 1), 2**63 - 2]),
        ([2**70, 2**70 + 1], [2**70, str(2**70 + 1)]),
        (["a1", "é", 3, "1_0", 10], ["a1", "é", "3", "1_0", 10]),
        (["007", 8], [7, "0008"]),
        (["007", 7], ["007", 7]),
    ],
)
def test_unusual_ids(source, listed, named):
    objects = [{"image_id": id_, "bbox": [1, 2, 3, 4]} for id_ in named]
    table = read_coco(source(dataset(*objects, images=[{"id": id_} for id_ in listed])))
    assert table.images.ids.tolist() == listed
    assert table.annotations.image.tolist() == table.images.index.rows(named).tolist() == [*range(len(named))]


@pytest.mark.parametrize("fields", [(), ("masks", "keypoints")])
def test_missing_fields_are_derived(source, fields):
    data = dataset(
        {"id": None, "bbox": [1, 2, 3, 4], "area": None, "iscrowd": None},
        {"segmentation": [TRIANGLE]},
        {"id": None, "segmentation": MASK, "bbox": []},
        {"segmentation": MASK, "bbox": [0, 0, 9, 9]},
        {"keypoints": [2, 3, 2, 0, 0, 0, 6, 5, 1]},
    )
    found = read_coco(source(data), fields=fields).annotations
    assert found.boxes.tolist() == [[1, 2, 3, 4], [2, 2, 6, 4], [2, 2, 2, 3], [0, 0, 9, 9], [2, 3, 4, 2]]
    assert found.areas.tolist() == [12, 12, 6, 6, 8]
    assert found.ids.tolist() == [813, 812, 814, 812, 812] and not found.iscrowd.any()
    if fields:
        assert found.num_keypoints.tolist() == [0, 0, 0, 0, 2]
    else:
        assert found.polygons is found.rles is found.keypoints is found.extras is None


def test_areas_that_are_all_zero_are_placeholders(source):
    objects = [{"bbox": [1, 2, 3, 5], "area": 0}, {"bbox": [0, 0, 9, 9], "segmentation": MASK, "area": 0}]
    assert read_coco(source(dataset(*objects)), fields=()).annotations.areas.tolist() == [15, 6]
    objects[1]["area"] = 7
    assert read_coco(source(dataset(*objects)), fields=()).annotations.areas.tolist() == [0, 7]


def test_numbers_written_as_strings_and_booleans(source):
    odd = {"bbox": ["1", "2.5", " 3", "4e0"], "area": "9", "iscrowd": True, "difficult": "1"}
    table = read_coco(source(dataset(odd, images=[{"id": 1, "height": "10", "width": 20.0}])))
    found = table.annotations
    assert (table.images.heights[0], table.images.widths[0]) == (10, 20)
    assert (
        found.boxes.tolist() == [[1, 2.5, 3, 4]]
        and found.areas[0] == 9
        and found.iscrowd[0]
        and found.ignore[0]
    )


def test_images_without_a_size_take_that_of_their_masks(source):
    images = [{"id": 1, "file_name": "a\\b c.d.JPG"}, {"id": 2, "height": None}]
    table = read_coco(source(dataset({"segmentation": MASK}, images=images)))
    assert (table.images.heights.tolist(), table.images.widths.tolist()) == ([10, 0], [20, 0])
    assert list(table.images.file_names) == ["a/b c.d.JPG", ""]


@pytest.mark.parametrize(
    ("categories", "named", "expected"),
    [(None, None, (1, "object")), ([], 0, (0, "object")), ([{"id": 5, "name": "cat"}], None, (5, "cat"))],
)
def test_one_class(source, categories, named, expected):
    table = read_coco(source(dataset({"category_id": named, "bbox": [1, 2, 3, 4]}, categories=categories)))
    assert list(zip(table.categories.ids, table.categories.names, strict=True)) == [expected]
    assert table.annotations.category.tolist() == [0]


def test_categories_are_sorted_and_repeats_merged(source):
    cats = [{"id": "b", "name": "x"}, {"id": 10, "name": "x"}, {"id": "2"}, {"id": 10.0, "name": "x"}]
    data = dataset({"category_id": 10, "bbox": [1, 2, 3, 4]}, categories=cats)
    table = read_coco(source(data | {"images": data["images"] * 2}))
    assert (table.categories.ids.tolist(), list(table.categories.names)) == ([2, 10, "b"], ["2", "x", "x"])
    assert table.annotations.category.tolist() == [1] and len(table.images) == 1
    assert table.notes["repeated category records were merged"] == 1


@pytest.mark.parametrize(
    ("written", "expected", "dropped"),
    [
        *[(nothing, None, 0) for nothing in (None, [], [[]], {}, "", {"size": [10, 20], "counts": []})],
        (TRIANGLE, [TRIANGLE], 0),
        ([[[2, 2], [8, 2], [8, 6]]], [TRIANGLE], 0),
        ([[1, 1, 2, 2], TRIANGLE, [*TRIANGLE, 5]], [TRIANGLE], 2),
        ([1, 1], None, 1),
        ([[2, 2], [8, 2], [8, 6]], [TRIANGLE], 0),
        ([MASK], rle.merge([MASK]), 0),
        ([MASK, {"size": [10, 20], "counts": [0, 200]}], rle.encode(np.ones((10, 20))), 0),
    ],
)
def test_forms_of_segmentation(source, written, expected, dropped):
    box = {"bbox": [-5, 2, 30, 4], "area": 12}
    table = read_coco(source(dataset({**box, "segmentation": written}, {**box, "segmentation": [TRIANGLE]})))
    assert [table.annotations.segmentation(row) for row in (0, 1)] == [expected, [TRIANGLE]]
    assert table.annotations.has_mask.tolist() == [expected is not None, True]
    assert sum(table.notes.values()) == dropped


def test_an_annotation_with_only_a_short_polygon_is_dropped(source):
    table = read_coco(source(dataset({"segmentation": [[1, 1, 2, 2]]}, {"bbox": [1, 2, 3, 4]})))
    assert len(table.annotations) == 1
    assert table.notes["annotations with nothing but such polygon parts were dropped"] == 1


def test_rotated_boxes(source):
    found = read_coco(source(dataset({"bbox": [5, 5, 4, 2, 90]}, {"bbox": [1, 2, 4, 6]}))).annotations
    assert found.rotated.tolist() == [[5, 5, 4, 2, 90], [3, 5, 4, 6, 0]] and found.areas.tolist() == [8, 24]
    np.testing.assert_allclose(found.boxes[0], [4, 3, 2, 4])


@pytest.mark.parametrize("fields", [(), ("masks",)])
def test_normalised_coordinates_are_scaled_only_with_certainty(source, fields):
    outline = {"segmentation": [[0.1, 0.2, 0.6, 0.2, 0.6, 0.8, 0.1, 0.8]], "area": 0}
    found = read_coco(source(dataset({"bbox": [0.1, 0.2, 0.5, 0.6], **outline})), fields=fields).annotations
    assert found.boxes.tolist() == [[2, 2, 10, 6]] and found.areas.tolist() == [60]
    assert found.segmentation(0) == ([[2, 2, 12, 2, 12, 8, 2, 8]] if fields else None)
    truth = read_coco(dataset(outline))
    results = [{"image_id": 1, "category_id": 1, "score": 1, "bbox": [0.1, 0.2, 0.5, 0.6], **outline}]
    predicted = read_coco_results(source(results), truth, fields=fields).annotations
    assert predicted.boxes.tolist() == [[2, 2, 10, 6]] and predicted.segmentation(0) == found.segmentation(0)
    for data in (
        dataset({"bbox": [0.1, 0.2, 0.5, 0.6]}),
        dataset({"bbox": [0.35, 0.5, 0.5, 0.6], **outline}),
        dataset(outline, images=[{"id": 1}]),
    ):
        with pytest.raises(InputError, match="normalised"):
            read_coco(source(data), fields=fields)


BOX = {"bbox": [1, 2, 3, 4]}
BROKEN = [
    ({**BOX, "image_id": 77}, "missing-image", 'names image 77, which is not in "images"'),
    ({**BOX, "image_id": None}, "no-image", 'has no "image_id"'),
    ({**BOX, "image_id": [1]}, "bad-image-id", '"image_id"'),
    ({**BOX, "category_id": "cow"}, "missing-category", "names category 'cow'"),
    ({**BOX, "category_id": None}, "no-category", 'has no "category_id", and there are 2'),
    ({**BOX, "iscrowd": "yes"}, "bad-iscrowd", '"iscrowd"'),
    ({"bbox": [1, 2, 3]}, "bad-box", '"bbox"'),
    ({"bbox": [1, 2, 3, float("nan")]}, "bad-box", '"bbox"'),
    ({"bbox": [1, 2, 3, 10**400]}, "bad-box", '"bbox"'),
    ({}, "no-geometry", 'has no "bbox"'),
    ({**BOX, "segmentation": [[1, 2, 3, 4, 5, None]]}, "bad-segmentation", '"segmentation"'),
    ({**BOX, "segmentation": {"size": [10, 20], "counts": [5]}}, "bad-rle", "malformed RLE"),
    ({**BOX, "segmentation": {"counts": "X6"}}, "bad-rle", "malformed RLE"),
    ({**BOX, "segmentation": {**MASK, "size": [20, 10]}}, "mask-size", r"size \[20, 10\].* is \[10, 20\]"),
    ({**BOX, "keypoints": [1, 2]}, "bad-keypoints", '"keypoints"'),
]


@pytest.mark.parametrize(("record", "message"), [(record, message) for record, _, message in BROKEN])
def test_a_broken_annotation_is_named(source, record, message):
    with pytest.raises(InputError, match=f"val.json: annotation 812 .*{message}"):
        read_coco(source(dataset({**BOX, "id": 1}, record)), name="val.json")


def test_the_message_says_how_to_find_the_rest(tmp_path):
    (path := tmp_path / "my val.json").write_text(json.dumps(dataset(BROKEN[0][0])))
    with pytest.raises(InputError, match=f"Run `toolkit check '{path}'` to list every such record"):
        read_coco(path)


def test_problems_are_collected(source):
    data = dataset(*[{**record, "id": i} for i, (record, _, _) in enumerate(BROKEN)], BOX)
    data["images"] += [{"id": 1, "file_name": "b.jpg"}, {"file_name": "c.jpg"}, 7, {"id": 2, "height": -1}]
    data["categories"].append({"id": 1, "name": "cow"})
    problems = []
    table = read_coco(source(data), problems=problems)
    assert table.annotations.ids.tolist() == [812] and table.images.ids.tolist() == [1, 2]
    assert sorted((problem.record, problem.kind) for problem in problems) == sorted(
        [(f"annotation {i}", kind) for i, (_, kind, _) in enumerate(BROKEN)]
        + [
            ("image 1", "duplicate-image-id"),
            ("image at index 2", "no-id"),
            ("image at index 3", "not-object"),
        ]
        + [("image 2", "bad-height"), ("category 1", "duplicate-category-id")]
    )


def test_ambiguous_files(source):
    for data, message in [
        (
            dataset(images=[{"id": 1, "file_name": "a"}, {"id": "1", "file_name": "b"}]),
            "image 1 is both 'a'.*'b'",
        ),
        (dataset(BOX, {**BOX, "category_id": 2}, categories=[]), "names category 1"),
        (dataset({**BOX, "segmentation": [[0.1, 0.1, 0.2, 0.2, 0.1, 0.3]]}), "polygons.*normalised"),
        ([{"image_id": 1, "category_id": 1, "score": 0.5, **BOX}], "like a file of predictions"),
        ({"annotations": dataset(BOX)["annotations"]}, 'no list of "images"'),
    ]:
        with pytest.raises(InputError, match=message):
            read_coco(source(data))


def test_images_without_annotations(source):
    table = read_coco(source({"images": [{"id": 1}]}))
    assert table.annotations.boxes.shape == (0, 4) and len(table.categories) == len(table.by_image[0]) == 0


def test_lvis_lists(source):
    images = [
        {"id": i, "neg_category_ids": ids, "not_exhaustive_category_ids": []}
        for i, ids in enumerate([[2, 9, "1"], []])
    ]
    found = read_coco(source(dataset(images=images)), fields=()).images
    assert [found.negative[row].tolist() for row in (0, 1)] == [[1, 0], []]
    assert found.not_exhaustive.lengths.tolist() == [0, 0]
    assert read_coco(source(dataset())).images.negative is None


def test_panoptic_segments_are_the_annotations(source):
    segments = [{"id": 70000, "category_id": 2, "iscrowd": 1, "area": 5, **BOX}, {"id": 3, "category_id": 1}]
    listed = [
        {"segments_info": segments, "image_id": 2, "file_name": "b.png"},
        {"image_id": 1, "file_name": "a.png", "segments_info": []},
    ]
    data = dataset(images=[{"id": 1}, {"id": 2}, {"id": 3}]) | {"annotations": listed}
    truth = read_coco(source(data))
    for table in (truth, read_coco_results(source({"annotations": listed}), truth)):
        found = table.annotations
        assert list(table.images.label_maps) == ["a.png", "b.png", ""]
        assert (found.ids.tolist(), found.image.tolist(), found.category.tolist()) == (
            [70000, 3],
            [1, 1],
            [1, 0],
        )
    segments[1]["id"] = None
    with pytest.raises(InputError, match=r'segment at index 1 \(image 2\) has no "id"'):
        read_coco(source(data))
    segments[1].update(id=3, category_id=9)
    with pytest.raises(InputError, match=r"segment 3 \(image 2\) names category 9"):
        read_coco(source(data))


def test_parsed_json_may_hold_other_types():
    clean = random_dataset(2)
    data = copy.deepcopy(clean)
    for one in data["annotations"]:
        one.update(
            image_id=np.int32(one["image_id"]), bbox=np.array(one["bbox"]), iscrowd=np.bool_(one["iscrowd"])
        )
        mask = one["segmentation"]
        if isinstance(mask, list):
            one["segmentation"] = tuple(np.reshape(part, (-1, 2)) for part in mask)
        else:
            mask["counts"] = (
                mask["counts"].encode() if isinstance(mask["counts"], str) else np.array(mask["counts"])
            )
    for one in data["images"]:
        one.update(file_name=Path(one["file_name"]), license=np.uint8(one["license"]))
    assert contents(read_coco(MappingProxyType(data))) == contents(read_coco(clean))


def test_tables_pickle_and_take_subsets():
    data = random_dataset(3)
    table = read_coco(data)
    assert contents(pickle.loads(pickle.dumps(table))) == contents(table)
    data["images"] = [data["images"][3], data["images"][1]]
    data["annotations"] = [one for one in data["annotations"] if one["image_id"] in (33, 13)]
    assert contents(table.take_images(np.array([3, 1]))) == contents(read_coco(data))


def test_a_prediction_has_the_area_of_what_is_scored(source):
    truth, result = read_coco(dataset()), {"image_id": "1", "category_id": 2.0, "score": 0.25}
    results = [
        {**result, **BOX, "segmentation": MASK, "area": 99},
        {**result, "segmentation": MASK},
        {**result, "keypoints": [2, 3, 0, 6, 5, 1]},
        {**result, **BOX, "segmentation": [TRIANGLE]},
    ]
    boxes = read_coco_results(source(results), truth, fields=()).annotations
    masks = read_coco_results(source({"annotations": results}), truth).annotations
    assert boxes.areas.tolist() == [12, 6, 8, 12]
    assert masks.areas.tolist() == [6, 6, 8, rle.area(rle.from_polygons([TRIANGLE], 10, 20))]
    assert boxes.boxes[1:3].tolist() == [[2, 2, 2, 3], [2, 3, 4, 2]]
    assert boxes.scores.tolist() == [0.25] * 4 and boxes.category.tolist() == [1] * 4
    assert read_coco_results(source([]), truth).annotations.scores.shape == (0,)


def test_broken_predictions(source):
    truth, good = (
        read_coco(dataset(), name="truth.json"),
        {"image_id": 1, "category_id": 1, "score": 0.5, **BOX},
    )
    for change, message in [
        ({"image_id": 5}, r'names image 5, which is not in "images" of truth\.json'),
        ({"category_id": 0}, "names category 0"),
        ({"score": float("inf")}, '"score" that is not a finite number'),
        ({"score": None}, 'has no "score"'),
        ({"segmentation": rle.encode(np.ones((3, 3)))}, "mask of size"),
    ]:
        with pytest.raises(InputError, match=f"prediction at index 1 .*{message}"):
            read_coco_results(source([good, good | change]), truth)
    with pytest.raises(InputError, match="looks like ground truth"):
        read_coco_results(source(dataset(BOX)), truth)
    with pytest.raises(InputError, match="normalised"):
        read_coco_results(source([good | {"bbox": [0.1, 0.2, 0.3, 0.4]}] * 10), truth)


def test_boxes_written_as_corners(source):
    rng = np.random.default_rng(0)
    corners = np.sort(rng.uniform(0, [20, 10], (40, 2, 2)), axis=1).reshape(-1, 4)
    sized = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])
    right, wrong = (
        dataset(*[{"bbox": box, "score": 1} for box in boxes.tolist()]) for boxes in (sized, corners)
    )
    problems = []
    truth = read_coco(source(right), problems=problems)
    assert len(read_coco_results(source(right), truth).annotations) == 40 and not problems
    with pytest.raises(InputError, match="look like x1, y1, x2, y2"):
        read_coco_results(source(wrong), truth)
    read_coco_results(wrong, read_coco(source(wrong), problems=problems))
    assert [(problem.severity, problem.kind) for problem in problems] == [("error", "corner-boxes")]
    with pytest.raises(InputError, match="--option boxes=xyxy or boxes=xywh"):
        read_coco(source(wrong))
    assert read_coco(source(wrong), boxes="xywh").annotations.boxes.tolist() == corners.tolist()
    found = read_coco(source(wrong), boxes="xyxy").annotations
    np.testing.assert_allclose(found.boxes, sized)
    np.testing.assert_allclose(found.areas, truth.annotations.areas)


def test_exports_of_labelling_tools(real_sample):
    paths = sorted(real_sample("exports/coco").glob("*/*"))
    assert paths
    for path in paths:
        data, table = json.loads(path.read_bytes()), read_coco(path)
        assert contents(table) == contents(read_coco(data))
        assert [len(table.images), len(table.annotations)] == [len(data["images"]), len(data["annotations"])]
        assert table.annotations.boxes.max() > 1


def test_large_boxes_of_an_untrained_model_are_scored_and_not_refused():
    rng = np.random.default_rng(0)
    truth = read_coco(dataset(*[{"bbox": [x / 2, 2, 3, 3]} for x in range(30)]))
    boxes = np.hstack([rng.uniform(0, [9, 4], (100, 2)), rng.uniform([16, 8], [20, 10], (100, 2))])
    found = read_coco_results(dataset(*[{"bbox": box, "score": 0.1} for box in boxes.tolist()]), truth)
    assert np.array_equal(found.annotations.boxes, boxes)


@pytest.mark.parametrize("fields", [(), ("masks",)])
def test_placeholders_for_boxes_and_areas(source, fields):
    def read(*annotations):
        found = read_coco(source(dataset(*annotations)), fields=fields).annotations
        return found.boxes.tolist(), found.areas.tolist()

    square, box = {"segmentation": [[1, 1, 9, 1, 9, 9, 1, 9]]}, {"bbox": [1, 1, 5, 5]}
    blank = {"bbox": [0, 0, 0, 0], "area": 0}
    assert read(square | blank, box | {"area": -1}, blank) == read(square, box, blank)
    assert read(box | {"area": 0.125}) == read(box)
