"""One scale, one EXIF frame and one reading of masks serve a dataset, in everything that reads it."""

import json
import re

import numpy as np
import pytest
import torch
from PIL import Image

from toolkit.annotations.check.dataset import check_dataset
from toolkit.annotations.convert import convert_dataset
from toolkit.cli import main
from toolkit.data import (
    DatasetCatalog,
    DatasetMapper,
    MetadataCatalog,
    build_detection_test_loader,
    get_detection_dataset_dicts,
)
from toolkit.data.datasets import register_coco_instances, register_dataset
from toolkit.data.datasets.semantic import register_sem_seg
from toolkit.data.detection_utils import read_image
from toolkit.evaluation import SemSegEvaluator, evaluate_sem_seg
from toolkit.utils.errors import InputError
from toolkit.visualization import write_report
from toolkit.visualization.sheet import draw_dataset


@pytest.fixture(autouse=True)
def _forget_datasets():
    yield
    for catalog in (DatasetCatalog, MetadataCatalog):
        for name in [name for name in catalog if name.startswith("ruled")]:
            catalog.remove(name)


def save(path, pixels, orientation=1):
    exif = Image.Exif()
    exif[0x112] = orientation
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **({"exif": exif} if orientation > 1 else {}))


def corner(height=80, width=100, white=255, dtype="u1"):
    """Black, with a white top left corner."""
    pixels = np.zeros((height, width), dtype)
    pixels[:16, :16] = white
    return pixels


def coco(folder, *images):
    """Each image is its pixels, its orientation and its recorded size."""
    document = {"images": [], "annotations": [], "categories": [{"id": 1, "name": "corner"}]}
    for n, (pixels, orientation, (height, width)) in enumerate(images):
        name = f"{n}.{'tif' if pixels.itemsize == 4 else 'png'}"
        save(folder / "images" / name, pixels, orientation)
        document["images"].append({"id": n, "file_name": name, "height": height, "width": width})
        document["annotations"].append({"id": n + 1, "image_id": n, "category_id": 1, "bbox": [0, 0, 16, 16]})
    (folder / "a.json").write_text(json.dumps(document))
    return folder / "a.json"


def mapped(name):
    mapper = DatasetMapper(True, augmentations=[], image_format="RGB")
    records = DatasetCatalog.get(name)
    assert records == list(get_detection_dataset_dicts(name, filter_empty=False))
    return [*map(mapper, records)]


def corners(name):
    return [sample["image"][0, 0, 0].item() for sample in mapped(name)]


@pytest.mark.parametrize("to", ["coco", "voc", "yolo"])
def test_images_whose_size_tells_settle_the_frame_of_the_others(tmp_path, to):
    images = [(corner(), 6, (80, 100)), (corner(), 3, (80, 100)), (corner(80, 80), 6, (80, 80))]
    path = coco(tmp_path / "in", *images)
    register_dataset("ruled", path)
    register_coco_instances("ruled_coco", {}, path, path.parent / "images")
    convert_dataset(path, tmp_path / "out", to)
    [converted] = register_dataset("ruled_out", tmp_path / "out")
    assert corners("ruled") == corners("ruled_coco") == corners(converted) == [255] * 3
    problems = check_dataset(path, path.parent / "images").as_dict()["problems"]
    assert sum("used as stored" in problem["message"] for problem in problems) == 3


def test_a_dataset_labelled_in_both_frames_refuses_the_images_that_do_not_tell(tmp_path):
    path = coco(tmp_path, (corner(), 6, (80, 100)), (corner(), 6, (100, 80)), (corner(), 3, (80, 100)))
    register_dataset("ruled", path)
    with pytest.raises(InputError, match=r"2\.png has EXIF orientation 3.*both kinds"):
        mapped("ruled")
    assert check_dataset(path, tmp_path / "images").count("error") == 1


@pytest.mark.parametrize("how", ["metadata", "options", "file"])
def test_a_stated_frame_sizes_normalised_labels(tmp_path, how):
    save(tmp_path / "images/a.jpg", corner(), 6)
    (tmp_path / "labels").mkdir()
    (tmp_path / "labels/a.txt").write_text("0 0.08 0.1 0.16 0.2\n")
    if how == "file":
        (tmp_path / "pixels.ini").write_text("[pixels]\nexif_frame = stored\n")
    register_dataset("ruled", tmp_path, **({} if how == "file" else {how: {"exif_frame": "stored"}}))
    [sample] = mapped("ruled")
    assert sample["image"].shape == (3, 80, 100) and sample["image"][0, 0, 0] > 250
    assert sample["instances"].gt_boxes.tensor[0].tolist() == pytest.approx([0, 0, 16, 16])


def test_metadata_reaches_a_plain_list_of_records(tmp_path):
    save(tmp_path / "a.png", corner(white=4095, dtype="u2"), 3)
    DatasetCatalog.register("ruled", lambda: [{"file_name": str(tmp_path / "a.png")}])
    MetadataCatalog.get("ruled").set(pixel_range=(0, 4095), exif_frame="stored")
    assert corners("ruled") == [255]


@pytest.mark.parametrize(("dtype", "kind"), [("u2", "dark-images"), ("i4", "unreadable-image")])
def test_check_asks_for_a_range_which_everything_then_honours(tmp_path, dtype, kind):
    path = coco(tmp_path / "in", (corner(white=4095, dtype=dtype), 1, (80, 100)))
    images, options = path.parent / "images", {"pixel_range": "0,4095"}
    [problem] = check_dataset(path, images).as_dict()["problems"]
    assert problem["kind"] == kind and "pixel_range" in problem["message"]
    assert dtype != "u2" or "12-bit" in check_dataset(path).as_dict()["problems"][0]["message"]
    assert not check_dataset(path, images, options=options).as_dict()["problems"]
    plain = coco(tmp_path / "plain", (corner(), 1, (80, 100)))
    assert (draw_dataset(path, options=options)[:250] == draw_dataset(plain)[:250]).all()
    convert_dataset(path, tmp_path / "out", "yolo", options=options)
    assert corners(*register_dataset("ruled", tmp_path / "out")) == [255]


@pytest.fixture(params=[(255, "u1"), (65535, "u2")])
def masks(request, tmp_path):
    for name, white in [("a", 0), ("b", request.param[0])]:
        save(tmp_path / f"set/images/{name}.jpg", corner())
        save(tmp_path / f"set/masks/{name}.png", corner(white=white, dtype=request.param[1]))
        save(tmp_path / f"nothing/{name}.png", corner(white=0))
        save(tmp_path / f"ones/{name}.png", corner(white=bool(white)))
    return tmp_path / "set/masks"


NOTHING_FOUND = 50 * (1 - 256 / 16000)


def test_black_and_white_masks_are_scored_as_two_classes(tmp_path, masks, capsys):
    for names in (None, ["background", "crack"]):
        scores = [evaluate_sem_seg(masks, tmp_path / p, names) for p in ("nothing", "ones", "set/masks")]
        assert [each["sem_seg"]["mIoU"] for each in scores] == pytest.approx([NOTHING_FOUND, 100, 100])
    with pytest.raises(InputError, match="have two classes"):
        evaluate_sem_seg(masks, tmp_path / "nothing", ["crack"])
    arguments = ["eval", str(masks), str(masks), "--iou-type", "semantic", "--json"]
    assert main([*arguments, "--option", "binary_masks=false"]) == 0
    assert "IoU-1" not in json.loads(capsys.readouterr().out)["sem_seg"]


@pytest.mark.parametrize("by_path", [False, True])
def test_black_and_white_masks_are_trained_and_evaluated_as_two_classes(masks, by_path):
    if by_path:
        register_dataset("ruled", masks.parent)
    else:
        register_sem_seg("ruled", {"stuff_classes": ["background", "crack"]}, masks.parent / "images", masks)
    samples = mapped("ruled")
    assert [sample["sem_seg"].sum() for sample in samples] == [0, 256]
    evaluator = SemSegEvaluator("ruled")
    evaluator.process(samples, [{"sem_seg": torch.zeros(80, 100, dtype=torch.int64)}] * 2)
    assert evaluator.evaluate()["sem_seg"]["mIoU"] == pytest.approx(NOTHING_FOUND)


def test_255_stays_unlabelled_beside_other_classes(tmp_path):
    for name, white in [("a", 255), ("b", 1)]:
        save(tmp_path / f"truth/{name}.png", corner(white=white))
        save(tmp_path / f"found/{name}.png", corner(white=white % 255))
    assert evaluate_sem_seg(tmp_path / "truth", tmp_path / "found")["sem_seg"]["mIoU"] == 100


def test_label_maps_prove_the_frame_of_their_photographs(tmp_path):
    for name, orientation in [("a", 6), ("b", 3)]:
        save(tmp_path / f"images/{name}.jpg", corner(), orientation)
        save(tmp_path / f"masks/{name}.png", corner(white=1))
    register_sem_seg("ruled", {}, tmp_path / "images", tmp_path / "masks")
    assert min(corners("ruled")) > 250


def test_one_split_settles_the_frame_of_another(tmp_path):
    coco(tmp_path / "train", (corner(), 6, (80, 100)))
    coco(tmp_path / "val", (corner(), 3, (80, 100)))
    register_dataset("ruled", tmp_path)
    assert corners("ruled_val") == [255]
    problems = check_dataset(tmp_path, tmp_path).as_dict()["problems"]
    assert sum("used as stored" in problem["message"] for problem in problems) == 2


def test_a_plain_list_of_records_proves_its_frame(tmp_path):
    coco(tmp_path, (corner(), 6, (80, 100)), (corner(), 3, (80, 100)))
    records = [{"file_name": str(tmp_path / f"images/{n}.png"), "height": 80, "width": 100} for n in (0, 1)]
    DatasetCatalog.register("ruled", lambda: records)
    mapper = DatasetMapper(False, augmentations=[], image_format="RGB")
    assert [mapper(record)["image"][0, 0, 0] for record in get_detection_dataset_dicts("ruled")] == [255, 255]


def test_a_mapper_that_knows_nothing_of_the_rules_follows_them_in_a_loader(tmp_path):
    path = coco(tmp_path, (corner(white=4095, dtype="u2"), 6, (80, 100)))
    register_dataset("ruled", path, metadata={"pixel_range": (0, 4095)})
    loader = build_detection_test_loader(
        get_detection_dataset_dicts("ruled"), mapper=lambda record: read_image(record["file_name"], "BGR")
    )
    [[image]] = loader
    assert (image == corner()[..., None]).all()
    assert read_image(tmp_path / "images/0.png", "L").max() == 15


def test_the_report_shows_photographs_under_the_rules(tmp_path):
    deep = coco(tmp_path / "deep", (corner(white=4095, dtype="u2"), 3, (80, 100)))
    plain = coco(tmp_path / "plain", (corner(), 1, (80, 100)))
    found = [{"image_id": 0, "category_id": 1, "bbox": [50, 50, 9, 9], "score": 1}]
    photos = []
    for path, options in [(deep, {"pixel_range": "0,4095", "exif_frame": "stored"}), (plain, {})]:
        write_report(path, found, output=tmp_path / "a.html", options=options)
        photos.append(re.findall(r"image/jpeg;base64,[^\"]+", (tmp_path / "a.html").read_text()))
    assert photos[0] and photos[0] == photos[1]


def test_black_and_white_masks_in_a_plain_list_and_in_convert(tmp_path, masks):
    record = {"file_name": str(masks.parent / "images/b.jpg"), "sem_seg_file_name": str(masks / "b.png")}
    DatasetCatalog.register("ruled", lambda: [record])
    MetadataCatalog.get("ruled").stuff_classes = ["background", "crack"]
    mapper = DatasetMapper(False, augmentations=[], image_format="RGB")
    assert mapper(get_detection_dataset_dicts("ruled")[0])["sem_seg"].sum() == 256
    convert_dataset(masks.parent, tmp_path / "out.json")
    objects = json.loads((tmp_path / "out.json").read_text())["annotations"]
    assert sorted(each["area"] for each in objects) == [256, 8000 - 256, 8000]
