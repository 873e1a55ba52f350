"""Our COCO and mask beside the real ones."""

import copy
import json
import pickle

import numpy as np
import pytest
from pycocotools import _mask as real_compiled
from pycocotools import mask as real_mask

from tests.evaluation.scenes import make_scenes, only
from tests.pycocotools.sides import OURS, REAL, assert_equal, load
from toolkit.pycocotools import _mask, mask
from toolkit.pycocotools.coco import COCO
from toolkit.utils.errors import InputError

CONTAINERS = ("dataset", "anns", "imgs", "cats", "imgToAnns", "catToImgs")


def random_calls(library, seed, folder):
    rng, seen = np.random.default_rng(seed), []
    dataset, results = make_scenes(seed, images=4, predictions=8)
    shape = ("bbox", "segmentation", "keypoints")[seed % 3]
    coco = load(library, dataset, only(results, shape), folder if seed % 4 else None)[seed % 5 == 0]

    def some(key, field="id"):
        ids = [dataset[key][n][field] for n in rng.integers(len(dataset[key]), size=rng.integers(3))]
        return ids[0] if len(ids) == 1 and field == "id" else ids

    for action in rng.integers(10, size=12):
        match action:
            case 0:
                area, crowd = [[], [256, 4096]][rng.integers(2)], [None, 0, True][rng.integers(3)]
                crowd = None if shape == "keypoints" else crowd
                seen.append(coco.loadAnns(coco.getAnnIds(some("images"), some("categories"), area, crowd)))
            case 1:
                seen.append(coco.loadImgs(coco.getImgIds(some("images"), some("categories"))))
            case 2:
                seen.append(coco.loadCats(coco.getCatIds(some("categories", "name"), [], some("categories"))))
            case 3:
                seen.append(getattr(coco, rng.choice(CONTAINERS)))
            case 4:
                coco.dataset["annotations"].pop()
            case 5:
                coco.createIndex()
            case 6:
                coco = [copy.copy, copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))][seed % 3](
                    coco
                )
            case 7:
                coco.dataset = copy.deepcopy(dataset)
            case 8:
                next(iter(coco.anns.values()))["note"] = "edited"
            case 9:
                for ann in [each for each in coco.anns.values() if "segmentation" in each][:3]:
                    seen.append([coco.annToRLE(ann), coco.annToMask(ann)])
        seen[-1:] = copy.deepcopy(seen[-1:])
    return seen + [getattr(coco, name) for name in CONTAINERS]


@pytest.mark.parametrize("seed", range(40))
def test_random_calls(seed, tmp_path):
    assert_equal(random_calls(OURS, seed, tmp_path), random_calls(REAL, seed, tmp_path))


def test_results_from_an_array_and_captions():
    dataset, results = make_scenes(0)
    rows = np.array([[r["image_id"], *r["bbox"], r["score"], r["category_id"]] for r in results])
    for source in (rows, [{"image_id": results[0]["image_id"], "caption": "A cat."}]):
        assert_equal(*(load(library, dataset, source)[1].dataset for library in (OURS, REAL)))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_they_are_saved(encoding, tmp_path):
    dataset, _ = make_scenes(0)
    dataset["categories"][0]["name"] = "bücher"
    (tmp_path / "truth.json").write_text(
        json.dumps(dataset, indent=1, ensure_ascii=False), encoding, newline="\r\n"
    )
    coco = COCO(tmp_path / "truth.json")
    assert coco.getImgIds() == [image["id"] for image in dataset["images"]] and coco.dataset == dataset


def test_errors_are_of_the_types_that_callers_catch(tmp_path):
    dataset, results = make_scenes(0)
    truth, _ = load(OURS, dataset, [])
    (tmp_path / "cut.json").write_text('{"images": [')
    (tmp_path / "list.json").write_text(json.dumps([results[0] | {"image_id": 999}]))
    for kind, words, call in [
        (json.JSONDecodeError, "cut.json", lambda: COCO(tmp_path / "cut.json")),
        (AssertionError, "loadRes", lambda: COCO(tmp_path / "list.json")),
        (AssertionError, "no image 999", lambda: truth.loadRes(tmp_path / "list.json")),
        (AssertionError, "no image 999", lambda: truth.loadRes([results[0] | {"image_id": 999}])),
        (AssertionError, "list of dicts", lambda: truth.loadRes({})),
        (AssertionError, "rows of image id", lambda: truth.loadRes(np.zeros((2, 6)))),
        (KeyError, 'index 1 has no "bbox"', lambda: truth.loadRes(only(results[:1], "bbox") + only(results))),
        (KeyError, "no image with the id 999", lambda: truth.loadImgs(999)),
        (TypeError, "four numbers", lambda: mask.iou([[1, 2, 3]], [[1, 2, 3, 4]], [0])),
    ]:
        with pytest.raises(kind, match=words) as caught:
            call()
        assert isinstance(caught.value, InputError)
    with pytest.raises(FileNotFoundError):
        COCO(tmp_path / "absent.json")


def test_download_and_show(tmp_path):
    from matplotlib import pyplot

    dataset, _ = make_scenes(0)
    (tmp_path / "source.jpg").write_bytes(b"pixels")
    dataset["images"][0]["coco_url"] = str(tmp_path / "source.jpg")
    dataset["images"][1]["file_name"] = "../outside.jpg"
    for category in dataset["categories"]:
        category["skeleton"] = [[1, 2]]
    truth, _ = load(OURS, dataset, [])
    with pytest.raises(InputError, match="leads out"):
        truth.download(tmp_path / "images")
    assert (tmp_path / "images" / dataset["images"][0]["file_name"]).read_bytes() == b"pixels"

    pyplot.switch_backend("agg")
    anns, axes = dataset["annotations"], pyplot.figure().gca()
    truth.showAnns(anns, draw_bbox=True)
    pyplot.close()
    assert len(axes.images) == sum(ann["iscrowd"] for ann in anns) > 0 and len(axes.patches) > len(anns)


def mask_calls(module, seed):
    rng = np.random.default_rng(seed)
    height, width = rng.integers(1, 80, 2).tolist()
    dense = np.asfortranarray(rng.random((height, width, 3)) < [0, 0.5, 0.99], np.uint8)
    boxes, crowds = rng.uniform(0, 40, (4, 4)), rng.integers(0, 2, 4).tolist()
    parts = [rng.uniform(-5, 80, length).tolist() for length in (6, 12, 4, 7)]
    runs = {"size": [height, width], "counts": [0, 1, height * width - 1]}
    rles = module.encode(dense)
    drawn = [module.frPyObjects(each, height, width) for each in (boxes, parts, [runs], runs)]
    seen = [
        rles,
        drawn,
        module.encode(dense[..., 1]),
        module.merge(rles),
        module.merge(drawn[0], intersect=1),
    ]
    seen += [call(each) for call in (module.decode, module.area, module.toBbox) for each in (rles, rles[1])]
    seen += [module.iou(rles, drawn[0], crowds), module.iou(boxes[:2].tolist(), boxes, crowds)]
    decoded = module.decode(rles)
    return [
        *seen,
        module.iou([], rles, [0] * 3),
        decoded.dtype,
        decoded.flags.f_contiguous,
        module.area(rles).dtype,
    ]


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.filterwarnings("ignore:__array__")
def test_mask(seed):
    assert_equal(mask_calls(mask, seed), mask_calls(real_mask, seed))


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.filterwarnings("ignore:__array__")
def test_the_compiled_module(seed):
    def calls(module):
        rng = np.random.default_rng(seed)
        rles = module.frBbox(rng.uniform(0, 20, (3, 4)), 30, 40)
        rles += module.frPoly([rng.uniform(0, 40, count).tolist() for count in (4, 6, 10)], 30, 40)
        rles += module.frUncompressedRLE([{"size": [30, 40], "counts": [200, 1000]}], 30, 40)
        each = module.area, module.toBbox, module.decode, module.merge
        return [
            rles,
            module.encode(module.decode(rles)),
            module.iou(rles, rles, [0] * 7),
            *(f(rles) for f in each),
        ]

    assert_equal(calls(_mask), calls(real_compiled))


def test_a_deep_copy_shares_what_its_original_shares():
    truth = COCO()
    truth.dataset = make_scenes(0)[0]
    truth.createIndex()
    first = truth.dataset["annotations"][0]
    first["more"], truth.itself = [np.arange(2), {"loop": first}], truth
    assert truth.anns and truth.imgToAnns
    twin, ann = copy.deepcopy((truth, first))
    assert ann is twin.anns[ann["id"]] is twin.imgToAnns[ann["image_id"]][0] is ann["more"][1]["loop"]
    assert twin.itself is twin and twin.imgToAnns["none"] == [] and twin.imgs == truth.imgs
    ann["bbox"][0], ann["more"][0][0] = -1, -1
    assert first["bbox"][0] != -1 and first["more"][0][0] == 0


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", [bool, np.uint8, np.float32])
def test_masks_of_any_order_and_type(order, dtype):
    values = np.random.default_rng(0).integers(0, 3, (7, 9, 4))
    assert mask.encode(values.astype(dtype, order)) == real_mask.encode((values > 0).astype(np.uint8, "F"))


@pytest.mark.parametrize(
    "more", [{}, {"area": 1, "id": 7}, {"track": 3}, {"file_name": "a.jpg"}, {"ignore": 1}]
)
def test_box_results_lose_nothing_when_their_file_is_gone(more, tmp_path):
    dataset, results = make_scenes(0)
    results = [each | {"bbox": [v + 0.1 for v in each["bbox"]]} | more for each in only(results, "bbox")]
    assert_equal(*(load(library, dataset, results, tmp_path)[1].dataset for library in (OURS, REAL)))
