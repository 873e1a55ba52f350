import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools import mask as mask_api

from toolkit.annotations import rle
from toolkit.structures import BitMasks, Boxes, BoxMode, Instances, Keypoints, PolygonMasks
from toolkit.utils.colormap import colormap, random_color, random_colors
from toolkit.utils.errors import InputError, UnknownNameError
from toolkit.utils.video_visualizer import VideoVisualizer
from toolkit.utils.visualizer import ColorMode, GenericMask, Visualizer, _create_text_labels
from toolkit.visualization import fonts

H, W = 120, 160
BLACK = np.zeros((H, W, 3), np.uint8)
SQUARE = [40, 30, 120, 30, 120, 100, 40, 100]
RED, GREEN, BLUE = [255, 0, 0], [0, 255, 0], [0, 0, 255]


class Recorder(Visualizer):
    """Keeps the labels out of the picture, as subclasses do."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.texts = {}

    def draw_text(self, text, position, **options):
        self.texts[text] = position


def square_mask():
    mask = np.zeros((H, W), bool)
    mask[30:100, 40:120] = True
    return mask


def inked(output):
    rows, columns = np.nonzero(output.get_image().any(2))
    return [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]


def predictions(boxes, **fields):
    return Instances((H, W), pred_boxes=Boxes(torch.tensor(boxes).reshape(-1, 4)), **fields)


def test_the_image_is_copied_and_comes_back_unchanged():
    image = np.random.default_rng(0).integers(0, 256, (H, W, 3), np.uint8)
    kept = image.copy()
    for given in (image, torch.from_numpy(image), Image.fromarray(image), image.astype(float)):
        np.testing.assert_array_equal(Visualizer(given).get_output().get_image(), kept)
    output = Visualizer(image).draw_box([5, 5, 50, 50])
    np.testing.assert_array_equal(output.get_image(), output.get_image())
    np.testing.assert_array_equal(image, kept)
    assert Visualizer(image[..., 0]).output.get_image().shape == (H, W, 3)


@pytest.mark.parametrize(("scale", "shape"), [(1, (101, 333)), (1.3, (131, 432)), (0.55, (55, 183))])
def test_output_size_is_detectron2s(scale, shape):
    assert Visualizer(np.zeros((101, 333, 3)), scale=scale).output.get_image().shape == (*shape, 3)


@pytest.mark.parametrize("scale", [0.5, 1, 3])
def test_shapes_lie_where_they_are_asked(scale):
    for draw in (
        lambda v: v.draw_box([40, 30, 120, 100]),
        lambda v: v.draw_rotated_box_with_label([80, 65, 70, 80, 90]),
        lambda v: v.draw_polygon(np.reshape(SQUARE, (4, 2)), "r"),
        lambda v: v.draw_binary_mask(square_mask()),
        lambda v: v.draw_soft_mask(square_mask() * 0.7),
        lambda v: v.draw_line([40, 120], [100, 30], "#00ff00"),
    ):
        found = inked(draw(Visualizer(BLACK, scale=scale)))
        np.testing.assert_allclose(found, np.multiply([40, 30, 120, 100], scale), atol=2 * max(scale, 1))
    circle = Visualizer(BLACK, scale=scale).draw_circle((80, 60), "w", radius=20).get_image()
    assert circle[..., 0].sum() / 255 == pytest.approx(np.pi * (20 * scale) ** 2, rel=0.01)


def test_a_positive_angle_turns_counter_clockwise():
    image = Visualizer(BLACK).overlay_instances(boxes=np.array([[80, 60, 100, 2, 45]])).get_image()
    assert image[30, 108:112].any() and not image[90, 100:120].any()


def test_every_form_of_a_mask_is_drawn_alike():
    mask = square_mask()
    encoded = mask_api.encode(np.asfortranarray(mask))
    runs = np.diff([0, *np.flatnonzero(np.diff(mask.ravel("F"))) + 1, mask.size]).tolist()
    forms = [
        [[SQUARE]],
        PolygonMasks([[SQUARE]]),
        BitMasks(mask[None]),
        mask[None] * np.uint8(255),
        torch.tensor(mask[None] * 0.9, requires_grad=True).bfloat16(),
        [encoded],
        [{"size": [H, W], "counts": runs}],
        [GenericMask(np.asfortranarray(mask), H, W)],
    ]
    first, *others = (
        Visualizer(BLACK).overlay_instances(masks=m, assigned_colors="r").get_image() for m in forms
    )
    assert first[60, 80].tolist() == [128, 0, 0]
    for other in others:
        assert (first != other).any(2).sum() < 30


def test_holes_stay_clear_and_small_parts_can_be_dropped():
    mask = square_mask()
    mask[50:80, 60:100], mask[5:8, 5:8] = False, True
    image = Visualizer(BLACK).draw_binary_mask(mask, "r", alpha=1, area_threshold=10).get_image()
    assert image[40, 80].tolist() == RED and not image[65, 80].any() and not image[:20].any()
    generic = GenericMask(mask, H, W)
    assert generic.has_holes and len(generic.polygons) == 3
    assert generic.area() == mask.sum() and generic.bbox().tolist() == [5, 5, 120, 100]


def test_polygons_and_bitmasks_convert_both_ways():
    from_polygon = GenericMask([SQUARE], H, W)
    np.testing.assert_array_equal(from_polygon.mask, square_mask())
    assert not from_polygon.has_holes
    y, x = np.mgrid[:H, :W]
    disc = GenericMask(np.hypot(x - 70, y - 50) < 30, H, W)
    assert (disc.polygons_to_mask(disc.polygons) != disc.mask).sum() < 0.03 * disc.area()


def test_predictions_get_names_scores_and_class_colours():
    metadata = {"thing_classes": ["cat", "dog"], "thing_colors": [RED, BLUE]}
    found = predictions(
        [[40, 30, 120, 100]],
        scores=torch.tensor([0.974]),
        pred_classes=torch.tensor([1]),
        pred_masks=torch.from_numpy(square_mask()[None]),
    )
    recorder = Recorder(BLACK, metadata, instance_mode=ColorMode.SEGMENTATION)
    assert recorder.draw_instance_predictions(found, jittering=False).get_image()[60, 80].tolist() == [
        0,
        0,
        204,
    ]
    assert list(recorder.texts) == ["dog 97%"]

    green = np.broadcast_to(np.uint8(GREEN), BLACK.shape)
    image = Recorder(green, instance_mode=ColorMode.IMAGE_BW).draw_instance_predictions(found).get_image()
    assert np.ptp(image[5, 5]) == 0 and image[60, 80, 1] > image[60, 80, 0] + 100


@pytest.mark.parametrize("mode", ColorMode)
def test_nothing_to_draw(mode):
    empty = predictions(
        [], scores=torch.zeros(0), pred_classes=torch.zeros(0), pred_masks=torch.zeros(0, H, W)
    )
    visualizer = Visualizer(BLACK, instance_mode=mode)
    visualizer.draw_instance_predictions(empty)
    visualizer.overlay_instances(masks=[[], np.zeros((H, W))], labels=["a", "b"])
    visualizer.overlay_instances(boxes=np.full((1, 4), np.nan), labels=["a"])
    visualizer.draw_binary_mask(np.zeros((H, W)), text="a")
    assert not visualizer.draw_dataset_dict({"annotations": []}).get_image().any()


def test_drawing_leaves_the_global_generator_alone_and_repeats():
    state = np.random.get_state()[1:3]
    found = predictions([[5, 5, 50, 50], [60, 60, 90, 90]], pred_classes=torch.tensor([0, 0]))
    first, second = (Visualizer(BLACK).draw_instance_predictions(found).get_image() for _ in range(2))
    np.testing.assert_array_equal(first, second)
    np.testing.assert_equal(np.random.get_state()[1:3], state)
    assert first[30, 5].tolist() != first[75, 90].tolist()


def test_keypoints_are_joined_by_the_rules_when_both_ends_are_seen():
    metadata = {"keypoint_names": "abc", "keypoint_connection_rules": [("a", "b", GREEN), ("b", "c", BLUE)]}
    poses = Keypoints(torch.tensor([[[20, 20, 2], [100, 20, 1], [100, 100, 0]]]))
    image = Visualizer(BLACK, metadata).overlay_instances(keypoints=poses).get_image()
    assert image[20, 60].tolist() == GREEN and image[20, 20, 0] == 255 and not image[30:].any()


def test_a_record_may_mix_kinds_of_annotation():
    record = {
        "annotations": [
            {
                "bbox": [40, 30, 80, 70],
                "bbox_mode": BoxMode.XYWH_ABS,
                "category_id": 0,
                "segmentation": [SQUARE],
            },
            {
                "bbox": [2, 2, 20, 20],
                "bbox_mode": 0,
                "category_id": 1,
                "iscrowd": 1,
                "keypoints": [10, 10, 2],
            },
            {"bbox": [140, 60, 20, 9, 30], "bbox_mode": BoxMode.XYWHA_ABS, "category_id": 7},
        ]
    }
    recorder = Recorder(BLACK, {"thing_classes": ["cat", "dog"]})
    image = recorder.draw_dataset_dict(record).get_image()
    assert set(recorder.texts) == {"cat", "dog|crowd", "7"}
    assert image[60, 80].any() and image[10, 10, 0] == 255 and not image[105:].any()


def test_semantic_names_lie_inside_their_regions(tmp_path):
    labels = np.full((H, W), 255, np.uint8)
    labels[:, :100], labels[25:95, 20:100] = 0, 1  # The middle of class 0 is not in it.
    Image.fromarray(labels).save(tmp_path / "map.png")
    recorder = Recorder(BLACK, {"stuff_classes": ["a", "b"], "stuff_colors": [RED, BLUE]})
    image = recorder.draw_dataset_dict({"sem_seg_file_name": str(tmp_path / "map.png")}).get_image()
    assert image[5, 5].tolist() == [128, 0, 0] and image[60, 60].tolist() == [0, 0, 128]
    assert not image[:, 105:].any()
    assert [labels[int(y) + 8, int(x) + 6] for x, y in recorder.texts.values()] == [0, 1]


def test_panoptic_with_segments_and_with_a_divisor():
    metadata = {
        "stuff_classes": ["sky"],
        "thing_classes": ["", "cat"],
        "stuff_colors": [BLUE],
        "label_divisor": 1000,
        "thing_dataset_id_to_contiguous_id": {17: 1},
    }
    ids = np.where(square_mask(), 1001, 0)
    ids[110:] = -1
    segments = [
        {"id": 0, "category_id": 0, "isthing": False},
        {"id": 1001, "category_id": 1, "isthing": True},
    ]
    images = []
    for info in (segments, None):
        recorder = Recorder(BLACK, metadata)
        images.append(recorder.draw_panoptic_seg(torch.from_numpy(ids), info, alpha=1).get_image())
        assert set(recorder.texts) == {"sky", "cat"}
    np.testing.assert_array_equal(*images)
    assert images[0][10, 10].tolist() == BLUE and images[0][60, 80].any() and not images[0][115].any()


def test_labels_stay_in_the_picture_apart_and_on_top():
    whole = Visualizer(BLACK).draw_text("edge", (80, 60), color="k").get_image()
    assert whole.max() > 150
    for position in ((-50, -50), (W + 9, H + 9)):
        assert Visualizer(BLACK).draw_text("edge", position, color="k").get_image().sum() == whole.sum()
    visualizer = Visualizer(BLACK)
    visualizer.draw_text("edge", (80, 60), color="w")
    assert visualizer.draw_binary_mask(square_mask(), "r", alpha=1).get_image()[60:75, 65:95, 1].max() > 200

    recorder = Visualizer(BLACK)
    recorder.overlay_instances(boxes=[[40, 30, 120, 100]] * 3, labels=["same"] * 3)
    alone = Visualizer(BLACK)
    alone.overlay_instances(boxes=[[40, 30, 120, 100]], labels=["same"])
    assert recorder._taken.sum() >= 2.5 * alone._taken.sum()


def test_rotated_text_runs_upwards():
    left, top, right, bottom = inked(Visualizer(BLACK).draw_text("a long label", (80, 60), rotation=90))
    assert bottom - top > 3 * (right - left) and left == 80


def test_different_names_look_different_in_any_script():
    names = [
        "猫",
        "犬",
        "кот",
        "пёс",
        "قطة",
        "كلب",
        "बिल्ली",
        "कुत्ता",
        "a$^{b",
        "a\0",
        "\ud800",
        "🐈 a",
        "🐕 a",
    ]
    inks = [fonts.render_text(name, 14) for name in names]
    assert all(ink.any() for ink in inks)
    assert len({ink.tobytes() for ink in inks}) == len(names)
    assert fonts.render_text("a\nb", 14).shape[0] == 2 * inks[0].shape[0]


def test_text_needs_no_installed_font_and_drawing_needs_no_torch():
    script = """
import sys, numpy as np
from toolkit.utils.visualizer import Visualizer
from toolkit.visualization import fonts
fonts._FOLDERS = ()
v = Visualizer(np.zeros((99, 99, 3)))
assert v.draw_text("cat 猫", (50, 0), color="w").get_image().max() > 200
v.overlay_instances(boxes=np.ones((1, 4)), masks=[[[1, 1, 9, 1, 9, 9]]], labels=["a"]).get_image()
assert not {"torch", "matplotlib"} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0 and "TOOLKIT_FONT" in done.stderr, done.stderr


def test_a_named_font_comes_first_and_must_exist(monkeypatch, tmp_path):
    monkeypatch.setenv("TOOLKIT_FONT", str(path := tmp_path / "mine.ttf"))
    with pytest.raises(InputError, match="TOOLKIT_FONT"):
        fonts._font_files.__wrapped__()
    path.touch()
    assert fonts._font_files.__wrapped__()[0] == str(path)


def test_label_texts():
    assert _create_text_labels([0, 1], [0.5, 0.256], ["a", "b"], [1, 0]) == ["a 50%|crowd", "b 26%"]
    assert _create_text_labels([0, 1], None, None) == ["0", "1"]
    assert _create_text_labels(None, [0.3], None) == ["30%"]
    assert _create_text_labels(None, None, None) is None


def test_save_follows_the_extension(tmp_path):
    output = Visualizer(BLACK).draw_box([5, 5, 50, 50])
    output.save(tmp_path / "new/a.png")
    np.testing.assert_array_equal(Image.open(tmp_path / "new/a.png"), output.get_image())
    output.save(str(tmp_path / "a.JPG"))
    assert Image.open(tmp_path / "a.JPG").format == "JPEG"
    with pytest.raises(InputError, match="png"):
        output.save(tmp_path / "a.txt")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda v: Visualizer(np.zeros((3, H, W))), "permute"),
        (lambda v: Visualizer(BLACK, scale=0), "scale"),
        (lambda v: v.draw_box([0, 0, 1, 1], edge_color=RED), "from 0 to 1"),
        (lambda v: v.draw_box([0, 0, 1, 1], alpha=2), "alpha"),
        (lambda v: v.draw_box([0, 0, 1, 1], line_style="~"), "line style"),
        (lambda v: v.overlay_instances(boxes=np.zeros((2, 4)), labels=["a"]), "2 boxes, 1 labels"),
        (lambda v: v.overlay_instances(masks=np.zeros((1, 28, 28))), r"\(28, 28\)"),
        (lambda v: v.draw_sem_seg(np.zeros((3, H, W))), "argmax"),
        (lambda v: v.draw_panoptic_seg(np.zeros((H, W)), None), "label_divisor"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((InputError, UnknownNameError), match=message):
        call(Visualizer(BLACK))


def test_video_objects_keep_their_colours_through_a_gap():
    video = VideoVisualizer({})

    def colors(boxes, classes):
        found = predictions(boxes, pred_classes=torch.tensor(classes))
        image = video.draw_instance_predictions(BLACK, found).get_image()
        return [image[y2 - 10, x2].tolist() for _, _, x2, y2 in boxes]

    a, b = colors([[10, 30, 60, 100], [90, 30, 150, 100]], [0, 0])
    colors([], [])
    assert a != b and colors([[92, 32, 152, 102], [12, 32, 62, 102]], [0, 0]) == [b, a]
    assert colors([[12, 32, 62, 102]], [1])[0] not in (a, b)
    things = [{"id": 1, "category_id": 0, "isthing": True}]
    assert video.draw_panoptic_seg_predictions(BLACK, square_mask() * 1, things).get_image()[90, 50].any()


def test_palette():
    assert colormap().shape == (74, 3) and colormap().dtype == np.float32
    np.testing.assert_allclose(colormap(rgb=True, maximum=1) * 255, colormap()[:, ::-1])
    assert (random_color() == colormap()).all(1).any()
    assert len({tuple(color) for color in random_colors(74)}) == 74 and len(random_colors(200)) == 200


@pytest.mark.parametrize("share", [0, 0.6, 1])
def test_run_lengths_are_outlined_as_their_pixels_are(share):
    mask = np.zeros((12, 20), bool)
    mask[3:, 5:11] = np.random.default_rng(0).random((9, 6)) < share
    ours, plain = (GenericMask(form, 12, 20) for form in (rle.encode(mask), mask))
    assert [ring.tolist() for ring in ours.polygons] == [ring.tolist() for ring in plain.polygons]
    assert "mask" not in vars(ours)
    assert (ours.mask == mask).all()


def test_a_float_mask_is_cut_where_the_evaluators_cut_it():
    assert GenericMask(np.array([[0.49, 0.5, 0.51]]), 1, 3).mask.tolist() == [[0, 1, 1]]
