"""Ultralytics' own loader finds what we find in its datasets, and accepts all that we write."""

import importlib.util
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import shapely
import yaml

from tests.annotations.files import coco, write
from tests.annotations.formats import ultralytics_loader
from tests.annotations.formats.ultralytics_loader import SPLITS
from toolkit.annotations import read_dataset
from toolkit.annotations.convert import convert_dataset
from toolkit.annotations.dataset import find_layout
from toolkit.annotations.formats.yolo.clipping import clip_ring
from toolkit.utils.errors import InputError

SIZE = (100, 80)


@pytest.fixture(scope="module")
def stock_configs():
    spec = importlib.util.find_spec("ultralytics") or pytest.skip("ultralytics is not installed")
    return Path(spec.origin).parent / "cfg/datasets"


@pytest.fixture(scope="module")
def peer(stock_configs, tmp_path_factory):
    context, settings = multiprocessing.get_context("spawn"), tmp_path_factory.mktemp("settings")
    with ProcessPoolExecutor(1, context, ultralytics_loader.start, (settings,)) as process:
        yield process


@pytest.fixture
def store(tmp_path, monkeypatch):
    """The folder in which Ultralytics keeps its datasets."""
    monkeypatch.setenv("YOLO_CONFIG_DIR", str(tmp_path / "settings"))
    monkeypatch.delenv("TOOLKIT_DATASETS", raising=False)
    monkeypatch.chdir(tmp_path)
    write(tmp_path, {"settings/Ultralytics/settings.json": {"datasets_dir": str(tmp_path / "store")}})
    return tmp_path / "store"


def assert_same(peer, store, config, task):
    """Compare each split. Returns the number of images in all."""
    names, splits = peer.submit(ultralytics_loader.load, config, task, store).result()
    assert {*find_layout(config).splits} == {*splits}, config
    count = 0
    for split, labels in splits.items():
        theirs = {os.path.realpath(label["im_file"]): label for label in labels}
        table = read_dataset(config, split=split)
        paths = [os.path.realpath(os.path.join(table.image_root, name)) for name in table.images.file_names]
        assert sorted(paths) == sorted(theirs), config
        assert [*table.categories.names] == names, config
        found = table.annotations
        assert (found.rotated is not None) == (task == "obb"), config
        for image, label in enumerate(map(theirs.get, paths)):
            rows, size = np.flatnonzero(found.image == image), np.array(label["shape"][::-1])
            assert found.category[rows].tolist() == label["cls"].ravel().tolist()
            centres, sides = np.hsplit(label["bboxes"] * np.tile(size, 2), 2)
            np.testing.assert_allclose(found.boxes[rows], np.hstack([centres - sides / 2, sides]), atol=1e-3)
            for position, row in enumerate(rows):
                if task in ("segment", "obb"):
                    ring = (label["segments"][position] * size).ravel()
                    np.testing.assert_allclose(found.segmentation(row)[0], ring, atol=1e-3)
                if task == "pose":
                    points = found.keypoints[row].reshape(-1, 3)
                    np.testing.assert_allclose(
                        points[:, :2], label["keypoints"][position, :, :2] * size, atol=1e-3
                    )
                    assert ((points[:, 2] > 0) == (label["keypoints"][position, :, 2] > 0)).all()
        count += len(paths)
    return count


def images_in(folder, row="0 .5 .5 .2 .4"):
    """An image with an object, a background, and a label without an image."""
    labels = "/labels/".join(f"/{folder}/".rsplit("/images/", 1))[1:]
    return {
        f"{folder}/a.jpg": SIZE,
        f"{folder}/b.png": (40, 60),
        f"{labels}a.txt": row,
        f"{labels}gone.txt": row,
    }


def test_every_stock_config(peer, store, stock_configs):
    tasks = set()
    for config in sorted(stock_configs.glob("*.yaml")):
        settings = yaml.safe_load(config.read_bytes())
        if "masks_dir" in settings or "depth" in config.stem or config.stem == "ImageNet":
            continue
        task, row = "detect", ".5 .5 .2 .4"
        if shape := settings.get("kpt_shape"):
            task, row = "pose", row + " .45 .55 2"[: 4 * shape[1]] * shape[0]
        elif "dota" in config.stem.lower():
            task, row = "obb", ".2 .1 .6 .3 .5 .6 .1 .4"
        elif "-seg" in config.stem:
            task, row = "segment", ".2 .1 .6 .3 .3 .8"
        row = f"{len(settings['names']) - 1} {row}"
        for split in filter(settings.get, SPLITS):
            for entry in map(Path, np.atleast_1d(settings[split])):
                folder = entry
                if entry.suffix == ".txt":
                    below = split if "images" in entry.parts else f"images/{split}"
                    folder = entry.parent / below
                    files = {entry: f"./{below}/a.jpg\n./{below}/b.png\n", folder / "unlisted.jpg": SIZE}
                    write(store / settings["path"], {str(name): value for name, value in files.items()})
                write(store / settings["path"], images_in(folder, row))
        assert assert_same(peer, store, config, task) >= 4
        tasks.add(task)
    assert len(tasks) == 4


@pytest.mark.parametrize(
    ("config", "folders"),
    [
        ("train: ../train/images\nval: ../valid/images", ["train/images", "valid/images"]),
        ("train: train\nval: val", ["train/images", "val/images"]),
        ("train: train\nval: val", ["train", "val"]),
        ("train: train\nval: val", ["train/x/images", "train/y/images", "train/z", "val/images/deep/er"]),
        ("train: [images/x, images/y]\nval: images/z", ["images/x", "images/y", "images/z", "images/old"]),
        ("train: [images, images/x]\nval: images/x", ["images", "images/x"]),
        ("path: set\ntrain: images/t\nval: images/v", ["set/images/t", "set/images/v", "images/t"]),
        ("path: set\ntrain: images/t\nval: images/v", ["store/set/images/t", "store/set/images/v"]),
        ("train: images/t/images\nval: images/v/images", ["images/t/images", "images/v/images"]),
    ],
)
def test_its_layouts(peer, store, tmp_path, config, folders):
    for folder in folders:
        write(tmp_path, images_in(folder))
    assert_same(
        peer, store, write(tmp_path, {"mine.yaml": f"{config}\nnames: [cat]"}) / "mine.yaml", "detect"
    )


def test_a_config_for_another_task_is_refused(store, stock_configs):
    write(store / "cityscapes8", {"images/val/a.png": SIZE, "masks/val/a.png": SIZE})
    with pytest.raises(InputError, match="such as masks"):
        read_dataset(stock_configs / "cityscapes8.yaml")


@pytest.mark.parametrize("task", ["detect", "segment", "obb", "pose"])
@pytest.mark.parametrize("splits", [["default"], ["train", "valid"]])
def test_it_accepts_every_image_that_we_write(peer, store, tmp_path, task, splits):
    names = ["a.jpg", "images/b.png", "c.gif", "d.jfif", "e.ppm", "empty.jpg"]
    document = coco(
        (1, 1, [5, 10, 104, 20], {"keypoints": [6, 12, 2, 108, 12, 2]}),
        (
            1,
            2,
            [-20, -9, 60, 50],
            {"segmentation": [[-20, -9, 40, 10, 10, 41]], "keypoints": [-3, 1, 1, 0, 0, 0]},
        ),
        (2, 1, [120, 10, 20, 20]),
        (2, 2, [10, 10, 40, 40], {"segmentation": [[10, 10, 20, 10, 20, 20], [40, 40, 50, 40, 50, 50]]}),
        (3, 1, [0, 1, 1, 4], {"segmentation": {"size": [80, 100], "counts": [1, 4, 7995]}}),
        (4, 1, [10, 10, 30, 30], {"iscrowd": 1}),
        (5, 2, [50, 40, 20, 60]),
        images=names,
        classes=("no", "007"),
        size=SIZE,
    )
    for split in splits:
        write(tmp_path / "in" / split, {"labels.json": document} | dict.fromkeys(names, SIZE))
    losses = convert_dataset(tmp_path / "in", tmp_path / "out", "yolo", task=task).losses
    assert assert_same(peer, store, tmp_path / "out/data.yaml", task) == len(names) * len(splits)
    assert losses["objects were clipped to their image"] == 3 * len(splits)
    assert losses["objects lay outside their image, and were left out"] == len(splits)
    found = read_dataset(tmp_path / "out", split="train").annotations
    assert len(found) == 5 and found.boxes[0] == pytest.approx([5, 10, 95, 20])


def test_a_damaged_image_is_named_where_it_has_patched_pillow(peer, store, tmp_path):
    write(tmp_path, images_in("images") | {"data.yaml": "train: images\nval: images\nnames: [cat]"})
    assert_same(peer, store, tmp_path / "data.yaml", "detect")
    with pytest.raises(InputError, match=r"a\.jpg .* cannot be read"):
        peer.submit(read_dataset, write(tmp_path, {"images/a.jpg": "text"}), split="val").result()


def test_clipped_rings_are_shapelys_intersections():
    rng = np.random.default_rng(0)
    for _ in range(100):
        angles = (np.arange(7) + rng.random(7)) * 2 * np.pi / 7
        ring = rng.random(2) + rng.uniform(0.1, 1, (7, 1)) * np.column_stack([np.cos(angles), np.sin(angles)])
        clipped = shapely.Polygon(clip_ring(ring.ravel()).reshape(-1, 2))
        assert clipped.area == pytest.approx((shapely.Polygon(ring) & shapely.box(0, 0, 1, 1)).area)
