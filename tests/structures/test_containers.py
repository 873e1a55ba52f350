import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from toolkit import structures as S
from toolkit.structures import Boxes, BoxMode, ImageList, Instances, Keypoints
from toolkit.utils.errors import InputError

XYXY, XYWH, XYWHA = BoxMode.XYXY_ABS, BoxMode.XYWH_ABS, BoxMode.XYWHA_ABS


@pytest.mark.parametrize("kind", [list, tuple, np.array, torch.tensor, lambda box: np.array([box, box])])
@pytest.mark.parametrize(
    ("box", "modes", "expected"),
    [
        ([5, 6, 10, 20], (XYWH, XYXY), [5, 6, 15, 26]),
        ([5, 6, 15, 26], (XYXY, XYWH), [5, 6, 10, 20]),
        ([5, 6, 11, 20], (XYWH, XYWHA), [10.5, 16, 11, 20, 0]),
        ([5, 6, 16, 26], (0, 4), [10.5, 16, 11, 20, 0]),
        ([50, 50, 30, 20, 90], (XYWHA, XYXY), [40, 35, 60, 65]),
        ([1, 1, 2**0.5, 2**0.5, -45], (XYWHA, XYWH), [0, 0, 2, 2]),
    ],
)
def test_convert_keeps_the_container_and_the_input(kind, box, modes, expected):
    given = kind(box)
    converted = BoxMode.convert(given, *modes)
    assert type(converted) is type(given)
    np.testing.assert_allclose(converted, kind(expected), atol=1e-5)
    np.testing.assert_array_equal(given, kind(box))


def test_convert_refuses_relative_modes_and_wrong_lengths():
    with pytest.raises(InputError, match="XYXY_ABS"):
        BoxMode.convert([0, 0, 1, 1], BoxMode.XYXY_REL, XYXY)
    with pytest.raises(InputError, match="has 5 numbers"):
        BoxMode.convert([0, 0, 1, 1], XYWHA, XYXY)


def test_box_operations():
    given = torch.tensor([[-2.0, 1, 4, 9], [7, 3, 12, 3]])
    boxes = Boxes(given)
    assert boxes.area().tolist() == [48, 0]
    assert boxes.nonempty().tolist() == [True, False]
    assert boxes.get_centers().tolist() == [[1, 5], [9.5, 3]]
    assert boxes.inside_box((10, 13)).tolist() == [False, True]
    boxes.clip((8, 10))
    boxes.scale(2, 0.5)
    assert boxes.tensor.tolist() == [[0, 0.5, 8, 4], [14, 1.5, 20, 1.5]]
    assert given[0, 0] == -2
    assert len(Boxes([])) == len(Boxes.cat([])) == 0
    assert Boxes(np.arange(8, dtype=np.float32).reshape(2, 4)[::-1]).tensor[0, 0] == 4
    for bad in (float("nan"), float("inf")):
        with pytest.raises(InputError, match="NaN or infinity"):
            Boxes([[0, 0, bad, 1]]).clip((5, 5))
    with pytest.raises(InputError, match=r"\(N, 4\)"):
        Boxes(torch.zeros(3, 5))


def test_matched_iou_is_the_diagonal_and_has_finite_gradients():
    corners = torch.rand(2, 20, 2, 2, generator=torch.Generator().manual_seed(0)).sort(2).values.flatten(2)
    corners[:, 0] = 0.5
    first, second = map(Boxes, corners.requires_grad_())
    matched = S.matched_pairwise_iou(first, second)
    torch.testing.assert_close(matched, S.pairwise_iou(first, second).diagonal())
    matched.sum().backward()
    assert corners.grad.isfinite().all() and corners.grad.any()


def test_point_box_distance():
    distance = S.pairwise_point_box_distance(torch.tensor([[2.0, 3]]), Boxes([[0, 0, 10, 5], [4, 4, 6, 6]]))
    assert distance.tolist() == [[[2, 3, 8, 2], [-2, -1, 4, 3]]]


def numbered(count=4):
    """Instances in which every field tells the number of each object."""
    numbers = torch.arange(count)
    return Instances(
        (5, 6),
        numbers=numbers,
        boxes=Boxes(numbers[:, None].repeat(1, 4)),
        points=Keypoints(numbers[:, None, None].repeat(1, 2, 3)),
        polygons=S.PolygonMasks([[[i] * 6] * (1 + i % 2) for i in range(count)]),
        bits=S.BitMasks(torch.arange(count) < numbers[:, None, None]),
        array=numbers.numpy(),
        names=list(range(count)),
    )


def assert_holds(instances, expected):
    assert instances.image_size == (5, 6)
    assert instances.numbers.tolist() == instances.array.tolist() == instances.names == expected
    assert instances.boxes.tensor[:, 0].tolist() == instances.points.tensor[:, 0, 0].tolist() == expected
    assert instances.bits.tensor.sum((1, 2)).tolist() == expected
    assert [[ring[0] for ring in rings] for rings in instances.polygons] == [
        [i] * (1 + i % 2) for i in expected
    ]


@pytest.mark.parametrize(
    ("item", "expected"),
    [
        (2, [2]),
        (-1, [3]),
        (np.int64(1), [1]),
        (torch.tensor(1), [1]),
        (slice(1, 3), [1, 2]),
        ([3, 0, 3], [3, 0, 3]),
        ([], []),
        (torch.tensor([2]), [2]),
        (torch.tensor([-1, 0]), [3, 0]),
        (torch.tensor([], dtype=torch.int64), []),
        (torch.tensor([True, False, False, True]), [0, 3]),
        (np.array([False, True, False, False]), [1]),
        (torch.zeros(4, dtype=torch.bool), []),
    ],
)
def test_selection_reaches_every_kind_of_field(item, expected):
    instances = numbered()
    assert_holds(instances[item], expected)
    assert_holds(instances, [0, 1, 2, 3])
    assert_holds(instances[item], expected)


def test_instances_join_copy_and_pickle():
    instances = numbered()
    assert_holds(Instances.cat([instances[2:], instances[:0], instances[1]]), [2, 3, 1])
    for same in (pickle.loads(pickle.dumps(instances)), copy.deepcopy(instances), instances.to("cpu")):
        assert_holds(same, [0, 1, 2, 3])
        same.remove("names")
        assert instances.has("names") and not same.has("names")
    assert repr(instances).startswith("Instances(num_instances=4, image_height=5, image_width=6, fields=[")


def test_instances_name_what_is_wrong():
    instances = numbered()
    with pytest.raises(InputError, match="'scores' has 3 entries, but there are 4"):
        instances.scores = torch.zeros(3)
    with pytest.raises(AttributeError, match=r"no field 'scores'.*boxes"):
        _ = instances.scores
    with pytest.raises(IndexError):
        instances[4]
    with pytest.raises(IndexError):
        instances[torch.ones(3, dtype=torch.bool)]
    with pytest.raises(InputError, match="sizes"):
        Instances.cat([instances, Instances((1, 1), **instances.get_fields())])
    with pytest.raises(InputError, match="'boxes'"):
        Instances.cat([instances, Instances((5, 6), numbers=instances.numbers)])


@pytest.mark.parametrize(
    ("options", "size"),
    [
        ({}, (5, 7)),
        ({"size_divisibility": 4}, (8, 8)),
        (
            {"size_divisibility": 2, "padding_constraints": {"square_size": 11, "size_divisibility": 3}},
            (12, 12),
        ),
    ],
)
def test_image_list_pads_and_gives_back(options, size):
    images = [torch.rand(3, 5, 2, requires_grad=True), torch.rand(3, 1, 7)]
    batch = ImageList.from_tensors(images, pad_value=9, **options)
    assert batch.image_sizes == [(5, 2), (1, 7)]
    for i, image in enumerate(images):
        padded = F.pad(image, (0, size[1] - image.shape[2], 0, size[0] - image.shape[1]), value=9)
        assert batch.tensor[i].equal(padded) and batch[i].equal(image)
    batch.tensor.sum().backward()
    assert (images[0].grad == 1).all()


def test_image_list_refuses_what_it_would_have_to_cut():
    with pytest.raises(InputError, match="square_size"):
        ImageList.from_tensors([torch.zeros(3, 9, 2)], padding_constraints={"square_size": 8})
    with pytest.raises(InputError, match="last two"):
        ImageList.from_tensors([torch.zeros(3, 2, 2), torch.zeros(1, 2, 2)])


def test_keypoints_to_heatmap():
    points = Keypoints([[[10, 20, 2], [30, 60, 1], [19.9, 41, 2], [9, 30, 2], [15, 30, 0]]] * 2)
    cells, valid = points.to_heatmap(torch.tensor([[10.0, 20, 30, 60], [0, 0, 0, 0]]), 4)
    assert cells.tolist() == [[0, 15, 9, 0, 0], [0] * 5]
    assert valid.tolist() == [[1, 1, 1, 0, 0], [0] * 5]


def test_heatmap_peaks_are_those_of_the_enlarged_maps():
    maps = torch.randn(4, 3, 14, 10, generator=torch.Generator().manual_seed(0))
    rois = torch.tensor([[2.5, 3, 42, 90.2], [0, 0, 5, 6], [7, 7, 7, 7], [1, 1, 11, 15]])
    found = S.heatmaps_to_keypoints(maps, rois)
    for heatmaps, (x0, y0, x1, y1), peaks in zip(maps, rois.tolist(), found, strict=True):
        w, h = max(x1 - x0, 1), max(y1 - y0, 1)
        size = int(np.ceil(h)), int(np.ceil(w))
        for large, small, peak in zip(
            F.interpolate(heatmaps[None], size, mode="bicubic")[0], heatmaps, peaks, strict=True
        ):
            row, column = divmod(int(large.argmax()), size[1])
            position = [x0 + (column + 0.5) * w / size[1], y0 + (row + 0.5) * h / size[0]]
            torch.testing.assert_close(
                peak, torch.tensor([*position, large.max(), large.max().exp() / small.exp().sum()])
            )
    assert S.heatmaps_to_keypoints(maps[:0], rois[:0]).shape == (0, 3, 4)


@pytest.mark.filterwarnings("ignore:indexing with dtype torch.uint8")
def test_bytes_select_the_same_objects_from_every_field():
    instances = Instances((9, 9), tensor=torch.arange(3), array=np.arange(3), listed=[0, 1, 2])
    for flags in torch.tensor([1, 0, 1], dtype=torch.uint8), np.array([1, 0, 1], np.uint8):
        assert [list(field) for field in instances[flags].get_fields().values()] == [[0, 2]] * 3
    assert instances[np.uint8(2)].listed == [2]


def test_four_boxes_in_a_list_are_not_taken_for_four_coordinates():
    for box in [0, 0, 1, 1], np.arange(4.0), torch.arange(4.0):
        with pytest.raises(ValueError, match="one box"):
            BoxMode.convert([box] * 4, BoxMode.XYWH_ABS, BoxMode.XYXY_ABS)
    assert BoxMode.convert(list(torch.arange(4.0)), BoxMode.XYWH_ABS, BoxMode.XYXY_ABS) == [0, 1, 2, 4]


@pytest.mark.filterwarnings("ignore:Converting a tensor with requires_grad")
def test_boxes_from_numbers_that_have_gradients():
    assert Boxes([list(torch.arange(4.0, requires_grad=True))]).tensor.tolist() == [[0, 1, 2, 3]]


def test_float_images_are_not_truncated_to_the_first_ones_type():
    whole, halves = torch.ones(3, 2, 2, dtype=torch.uint8), torch.full((3, 2, 2), 0.5)
    with pytest.raises(ValueError, match="lose its values"):
        ImageList.from_tensors([whole, halves])
    assert ImageList.from_tensors([halves, whole]).tensor.sum() == 18


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace", "ignore::torch.jit.TracerWarning")
def test_box_operations_can_be_traced_and_mapped():
    def area(tensor):
        return Boxes(tensor).area()

    boxes = torch.tensor([[1.0, 1, 3, 4]])
    if hasattr(torch.jit, "trace"):
        assert torch.jit.trace(area, boxes)(boxes * 2).tolist() == [24]
    assert torch.vmap(area)(torch.stack((boxes, boxes * 2))).tolist() == [[6], [24]]


def test_box_mode_comes_without_torch():
    code = "import sys; from toolkit.structures import BoxMode; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
    assert all(hasattr(S, name) for name in (*S.__all__, "masks")) and not hasattr(S, "Circles")


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.int64, torch.bool])
@pytest.mark.parametrize("shape", [(9,), (9, 0), (9, 3, 2)])
def test_selection_by_tensors_is_tensor_indexing(dtype, shape):
    values = (torch.arange(np.prod(shape)) % 251).view(shape).to(dtype)
    instances, indices = Instances((1, 1), values=values), torch.arange(-9, 9)
    for item in (indices, indices[::3], indices[:0], indices.int(), indices[:9] % 3 > 0, (indices > 2)[::2]):
        assert instances[item].values.equal(values[item])
    for item in (indices + 1, indices - 1, indices > 0):
        with pytest.raises(IndexError):
            Instances((1, 1), values=torch.zeros(9, 3, 2))[item]
