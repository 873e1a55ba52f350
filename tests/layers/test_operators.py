"""What all the operators share: registration, compilation, argument errors and where they run."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tests.layers.helpers import assert_near, rotated_boxes, upright_boxes, with_gradients
from toolkit import _C, layers
from toolkit.layers.deform_conv import modulated_deform_conv
from toolkit.layers.ops import native


def operator_samples(device):
    def learned(*shape):
        return torch.randn(shape, device=device, requires_grad=True)

    boxes, turned = upright_boxes(6, 9, 9).to(device), rotated_boxes(6, 9, 9).to(device)
    rois, scores = torch.nn.functional.pad(turned, (1, 0)), torch.rand(6, device=device)
    last = learned(2, 5, 4, 2).detach().permute(0, 3, 1, 2).requires_grad_()
    deform = [last, learned(2, 2, 5, 4), learned(2, 1, 5, 4), learned(3, 2, 1, 1)]
    fixed, steps = [t.detach() for t in (learned(2, 3, 5, 4), *deform)], (1, 1, 0, 0, 1, 1)
    levels = torch.tensor([[2, 2, 0], [1, 3, 4]], device=device)
    attention = [learned(2, 7, 2, 3), levels, learned(2, 3, 2, 2, 2, 2), learned(2, 3, 2, 2, 2)]
    return {
        "bias_act": (last, learned(2), None, 1, 9, 0.2, 1.5, 2.0, 0),
        "box_iou_rotated": (turned, turned[:2]),
        "box_overlap": (boxes, boxes[:2], 0),
        "deform_conv": (*deform, learned(3), steps),
        "deform_conv_backward": (*fixed, steps, True, True),
        "deformable_attention": tuple(attention),
        "deformable_attention_backward": tuple(t.detach() for t in (learned(2, 3, 6), *attention)),
        "nms": (boxes, scores, (scores * 2).long(), 0.2),
        "paste_masks": (torch.rand(6, 3, 3, device=device), boxes, 8, 9, 0.5),
        "roi_align": (last, rois, (2, 3), 0.5, 2, True),
        "roi_align_backward": (learned(6, 2, 2, 3), rois, (2, 2, 5, 4), True, 0.5, 2, True),
    }


def test_opcheck_passes_for_every_operator(real_device):
    samples = operator_samples(real_device)
    assert set(torch.ops.toolkit) == set(samples)
    for name, args in samples.items():
        torch.library.opcheck(getattr(torch.ops.toolkit, name).default, args)


def attend(x):
    """Deformable attention within (N, C, H, W), with a head for each channel and a query for each pixel."""
    value = x.flatten(2).mT[..., None]
    shapes = torch.full((1, 2), 3, device=x.device)
    locations = torch.stack((value, -value), -1).sigmoid()[:, :, :, None]
    out = layers.multi_scale_deformable_attention(
        value, shapes, shapes[:, 0] * 0, locations, value[..., None]
    )
    return out.mT.reshape(x.shape)


def network(x, weight, boxes, turned):
    """Every public operation, on (2, 4, 6, 5), (4, 4, 3, 3), (K, 4) and (K, 5)."""
    offset = x.repeat(1, 5, 1, 1)[:, :18]
    x = modulated_deform_conv(x, offset, offset[:, :9].sigmoid(), weight, weight[:, 0, 0, 0], padding=1)
    x = layers.bias_act(x + attend(x), weight[0, :, 0, 0], act="tanh", clamp=0.9)
    pooled = layers.roi_align(x, [layers.cat([boxes[:2], boxes[2:]])], 3, 0.5)
    pooled = pooled + layers.ROIAlignRotated((3, 3), 0.5, 2)(x, torch.nn.functional.pad(turned, (1, 0)))
    overlap = layers.pairwise_iou(boxes, boxes) + layers.pairwise_iou_rotated(turned, turned)
    covered = layers.paste_masks_in_image(pooled[:, 0], boxes, (9, 8), 0.1).sum((1, 2))
    return pooled * (overlap.sum(1) + covered)[:, None, None, None]


def network_inputs(device="cpu", count=5):
    inputs = (
        torch.randn(2, 4, 6, 5),
        torch.randn(4, 4, 3, 3) / 6,
        upright_boxes(count, 9, 9),
        rotated_boxes(count, 9, 9),
    )
    return [t.to(device) for t in inputs]


def run(function, x, weight, *boxes):
    return with_gradients(lambda x, weight: function(x, weight, *boxes), x, weight)


@pytest.fixture
def dynamic_outputs():
    """What torch 2.9 needs to compile NMS. Later versions must do without."""
    needed = {"capture_dynamic_output_shape_ops": True} if torch.__version__ < "2.10" else {}
    with torch._dynamo.config.patch(needed):
        yield


def test_everything_compiles_into_one_graph(real_device, dynamic_outputs):
    def with_nms(x, weight, boxes, turned):
        kept = layers.batched_nms(boxes, turned[:, 0], turned[:, 1].long() % 2, 0.1)
        return network(x, weight, boxes, turned) * (
            kept.sum() + layers.nms_rotated(turned, boxes[:, 0], 0.1).sum()
        )

    compiled = torch.compile(with_nms, fullgraph=True, backend="aot_eager")
    # The second call makes the number of boxes symbolic.
    for count in 5, 7:
        inputs = network_inputs(real_device, count)
        assert_near(run(compiled, *inputs), run(with_nms, *inputs))


def test_modules_and_losses_compile_into_one_graph():
    conv = layers.DeformConv(4, 4, 3, padding=1, norm=layers.FrozenBatchNorm2d(4), activation=torch.relu)

    def loss(x, boxes):
        return conv(x, x.repeat(1, 5, 1, 1)[:, :18]) * layers.ciou_loss(boxes, boxes.roll(1, 0), "mean")

    x, _, boxes, _ = network_inputs()
    assert_near(run(torch.compile(loss, fullgraph=True, backend="aot_eager"), x, boxes), run(loss, x, boxes))


def test_dispatch_modes_and_meta_tensors_see_the_operators():
    seen = set()

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            seen.add(function.name())
            return function(*args, **kwargs or {})

    inputs = network_inputs()
    with Watch():
        found = run(network, *inputs)
    assert_near(found, run(network, *inputs))
    assert {"toolkit::bias_act", "toolkit::roi_align_backward", "toolkit::deform_conv_backward"} <= seen
    assert network(*(t.to("meta") for t in inputs)).shape == found[0].shape


def test_the_profiler_shows_every_operator():
    inputs = network_inputs()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        run(network, *inputs)
        layers.nms(inputs[2], torch.rand(5), 0.5)
    seen = {event.name for event in profile.events() if event.name.startswith("toolkit::")}
    assert seen == {f"toolkit::{name}" for name in operator_samples("cpu")}


def test_torch_func_beside_operators_that_it_does_not_transform():
    x, weight, *boxes = network_inputs()
    wanted = network(x, weight.requires_grad_(), *boxes).sum()

    def scaled(factor):
        return factor * network(x, weight, *boxes).sum()

    assert_near([torch.func.grad(scaled)(torch.ones(()))], [wanted])
    assert_near([torch.func.vmap(scaled)(torch.ones(2))], [wanted.expand(2)])


def test_torch_func_and_forward_mode_run_the_references():
    x, weight, boxes, _ = network_inputs()

    def loss(x):
        y = modulated_deform_conv(x, x.repeat(1, 5, 1, 1)[:, :18], None, weight, padding=1)
        return layers.roi_align(layers.bias_act(y + attend(x), act="swish"), [boxes], 2, 0.5).sum()

    [wanted] = torch.autograd.grad(loss(x.requires_grad_()), x)
    assert_near([torch.func.grad(loss)(x)], [wanted])
    with torch.autograd.forward_ad.dual_level():
        dual = loss(torch.autograd.forward_ad.make_dual(x.detach(), wanted))
        assert_near([torch.autograd.forward_ad.unpack_dual(dual).tangent], [wanted.square().sum()])
    assert_near([torch.func.vmap(loss)(torch.stack((x, -x)))], [torch.stack((loss(x), loss(-x)))])


@pytest.mark.parametrize(
    "function",
    [
        attend,
        lambda x: layers.bias_act(x, act="tanh"),
        lambda x: layers.roi_align(x, [torch.tensor([[0, 0, 2, 2]], device=x.device)], 2),
        lambda x: modulated_deform_conv(x, x, None, torch.ones(2, 2, 1, 1, device=x.device)),
    ],
)
def test_tensors_whose_values_are_not_in_memory(device, function):
    x = torch.randn(1, 2, 3, 3, device=device, requires_grad=True)
    # The gradient of sgn is zeros at address 0, as in the second derivative of abs.
    assert not torch.autograd.grad(function(x).sgn().sum(), x)[0].any()
    assert torch.equal(function(torch._neg_view(x)), function(-x))
    batched, looped = (torch.autograd.functional.jacobian(function, x, vectorize=v) for v in (True, False))
    assert_near([batched], [looped])


def test_a_device_without_kernels_runs_the_references_and_warns_once(monkeypatch):
    inputs = network_inputs()
    wanted = run(network, *inputs)
    native._warn_once.cache_clear()
    monkeypatch.setattr(torch.Tensor, "is_cpu", False, raising=False)
    with pytest.warns(UserWarning, match="has no cpu kernels") as warnings:
        found = run(network, *inputs)
    monkeypatch.undo()
    assert len(warnings) == 1
    assert_near(found, wanted)


@pytest.mark.filterwarnings("ignore:.*has no cpu kernels")
def test_a_device_without_kernels_compiles_into_one_graph(monkeypatch):
    inputs = network_inputs()
    inputs[0] = inputs[0].contiguous(memory_format=torch.channels_last)
    wanted = run(network, *inputs)
    monkeypatch.setattr(native, "has_kernels", lambda tensor: False)
    monkeypatch.setattr(_C, "cpu", None)
    torch.compiler.reset()
    assert_near(run(torch.compile(network, fullgraph=True, backend="aot_eager"), *inputs), wanted)


def test_nms_on_a_device_without_kernels_goes_through_the_cpu(monkeypatch):
    args = upright_boxes(50, scene=50), torch.rand(50), torch.arange(50) % 2, 0.3
    wanted = layers.batched_nms(*args)
    monkeypatch.setattr(sys.modules["toolkit.layers.nms"], "has_kernels", lambda tensor: False)
    native._warn_once.cache_clear()
    with pytest.warns(UserWarning, match="has no cpu kernels"):
        assert torch.equal(layers.batched_nms(*args), wanted)


def test_autocast_and_inference_mode(real_device):
    inputs = network_inputs(real_device)
    boxes = inputs[2] + 1000.25
    with torch.inference_mode(), torch.autocast(real_device, torch.bfloat16):
        assert network(*inputs).isfinite().all()
        found = layers.pairwise_iou(boxes, boxes), layers.roi_align(inputs[0], [inputs[2]], 2)
    assert torch.equal(found[0], layers.pairwise_iou(boxes, boxes))
    assert torch.equal(found[1], layers.roi_align(inputs[0], [inputs[2]], 2))


BOXES, SCORES, MAP = torch.rand(3, 4), torch.rand(3), torch.rand(1, 2, 4, 4)
ROIS, OFFSET, WEIGHT = torch.zeros(3, 5), torch.zeros(1, 18, 2, 2), torch.zeros(2, 2, 3, 3)


@pytest.mark.parametrize(
    ("name", "function", "args"),
    [
        ("boxes", layers.nms, (ROIS, SCORES, 0.5)),
        ("boxes", layers.nms, (BOXES.numpy(), SCORES, 0.5)),
        ("boxes", layers.nms_rotated, (BOXES, SCORES, 0.5)),
        ("scores", layers.nms, (BOXES, SCORES[:2], 0.5)),
        ("scores", layers.nms, (BOXES, SCORES.to("meta"), 0.5)),
        ("scores", layers.nms, (BOXES, SCORES.cfloat(), 0.5)),
        ("idxs", layers.batched_nms, (BOXES, SCORES, SCORES[None], 0.5)),
        ("boxes2", layers.pairwise_iou, (BOXES, ROIS)),
        ("boxes1", layers.pairwise_iou_rotated, (BOXES, ROIS)),
        ("boxes2", layers.diou_loss, (BOXES, ROIS)),
        ("input", layers.bias_act, (MAP.long(),)),
        ("input", layers.bias_act, ([1.0],)),
        ("bias", layers.bias_act, (MAP, SCORES)),
        ("bias", layers.bias_act, (BOXES, SCORES.to("meta"), 0)),
        ("dim", layers.bias_act, (BOXES, SCORES, -2)),
        ("act", layers.bias_act, (MAP, None, 1, "gelu")),
        ("clamp", layers.bias_act, (MAP, None, 1, "relu", None, None, -1)),
        ("input", layers.roi_align, (MAP[0], ROIS, 2)),
        ("input", layers.roi_align, (MAP.int(), ROIS, 2)),
        ("input", layers.roi_align, (MAP[:, :, :0], ROIS, 2)),
        ("rois", layers.roi_align, (MAP, BOXES, 2)),
        ("rois", layers.roi_align_rotated, (MAP, ROIS, 2, 1, 0)),
        ("boxes", layers.roi_align, (MAP, [ROIS], 2)),
        ("output_size", layers.roi_align, (MAP, ROIS, 0)),
        ("output_size", layers.roi_align, (MAP, ROIS, (2, 2.5))),
        ("masks", layers.paste_masks_in_image, (MAP, BOXES, (4, 4))),
        ("boxes", layers.paste_masks_in_image, (MAP[0], BOXES, (4, 4))),
        ("image_shape", layers.paste_masks_in_image, (MAP[0], BOXES[:2], (4, 4, 3))),
        ("offset", modulated_deform_conv, (MAP, OFFSET[:, :9], None, WEIGHT)),
        ("offset", modulated_deform_conv, (MAP, OFFSET, None, WEIGHT, None, 1, 1)),
        ("mask", modulated_deform_conv, (MAP, OFFSET, OFFSET, WEIGHT)),
        ("weight", modulated_deform_conv, (MAP, OFFSET, None, WEIGHT[:, :1])),
        ("weight", modulated_deform_conv, (MAP, OFFSET, None, WEIGHT.double())),
        ("bias", modulated_deform_conv, (MAP, OFFSET, None, WEIGHT, SCORES)),
        ("stride", modulated_deform_conv, (MAP, OFFSET, None, WEIGHT, None, 0)),
        ("input", modulated_deform_conv, (MAP, OFFSET, None, WEIGHT, None, 1, 0, 2)),
        ("deformable_groups", layers.DeformConv, (4, 4, 3, 1, 0, 1, 1, 3)),
    ],
)
def test_a_wrong_argument_is_named(name, function, args):
    with pytest.raises((TypeError, ValueError), match=f"^`{name}`"):
        function(*args)


def test_sizes_may_be_numpy_or_tensor_numbers():
    for size in np.int64(2), np.array([2, 2]), torch.tensor([2, 2]), [2, 2]:
        assert layers.roi_align(MAP, ROIS, size, np.float32(1), np.int32(2)).shape == (3, 2, 2, 2)


def test_offsets_beyond_32_bits(device, request):
    # These take address space, but no memory beyond the few pages that are touched.
    flags = request.node.callspec.id == "cpu"
    x = torch.from_numpy(np.zeros((3, 1, 2**15, 2**15), bool if flags else np.float16)).to(device)
    x[2, 0, -8:, -8:] = 1
    box = torch.tensor([[2, 2**15 - 6, 2**15 - 6, 2**15 - 2, 2**15 - 2]], device=device)
    assert layers.roi_align(x, box, 2).eq(1).all()
    if request.node.callspec.id != "emulated":
        masks = torch.ones(3, 4, 4, device=device)
        assert (
            layers.paste_masks_in_image(masks, box[:, 1:].expand(3, 4), x.shape[2:])[2, -8:, -8:].sum() == 16
        )


def test_results_do_not_depend_on_threads_or_fork():
    x, weight, *boxes = network_inputs(count=300)
    inputs = [t.double() for t in (x.repeat(1, 8, 9, 9), weight.repeat(8, 8, 1, 1) / 8, *boxes)]
    before = torch.get_num_threads()
    try:
        torch.set_num_threads(1)
        alone = run(network, *inputs)
        torch.set_num_threads(3)
        with ThreadPoolExecutor(2) as pool:
            for found in pool.map(lambda _: run(network, *inputs), range(2)):
                assert_near(found, alone)
        # The parent has used OpenMP's threads, which a forked child must not wait for.
        many = upright_boxes(1000)
        wanted = layers.pairwise_iou(many, many).numpy()
        child = multiprocessing.get_context("fork").Process(
            target=lambda: os._exit(int((layers.pairwise_iou(many, many).numpy() != wanted).any())),
            daemon=True,
        )
        child.start()
        child.join(120)
        assert child.exitcode == 0
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize("path", ["portable", "avx2"])
def test_narrower_vector_paths(path):
    paths = ["portable", "avx2", "avx512"]
    if paths.index(path) >= paths.index(_C.vector_path()):
        pytest.skip(f"the other tests already run {_C.vector_path()}")
    files = [
        Path(__file__).with_name(f"test_{n}.py")
        for n in (
            "bias_act",
            "box_iou",
            "deform_conv",
            "deformable_attention",
            "mask_ops",
            "nms",
            "roi_align",
        )
    ]
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-qx",
        "-p",
        "no:cacheprovider",
        "-k",
        "not emulated",
        "-m",
        "not gpu",
        *files,
    ]
    subprocess.run(command, env=os.environ | {"TOOLKIT_VECTOR_PATH": path}, check=True)


@pytest.mark.gpu
def test_the_current_stream_is_used(cuda):
    inputs = network_inputs(cuda)
    wanted = run(network, *inputs)
    stream, x = torch.cuda.Stream(), torch.zeros_like(inputs[0])
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        # A kernel on any other stream would run during the sleep, and read zeros.
        torch.cuda._sleep(100_000_000)
        assert_near(run(network, x.copy_(inputs[0]), *inputs[1:]), wanted)


@pytest.mark.gpu
def test_a_gpu_that_is_not_the_current_one(cuda):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    inputs = network_inputs()
    assert_near(run(network, *(t.to("cuda:1") for t in inputs)), run(network, *inputs))
    assert torch.cuda.current_device() == 0


@pytest.mark.gpu
def test_cuda_graphs(cuda):
    inputs = network_inputs(cuda)
    network(*inputs)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        found = network(*inputs)
    inputs[0].neg_()
    graph.replay()
    assert_near([found], [network(*inputs)])


@pytest.mark.gpu
def test_bias_act_beyond_32_bits(cuda):
    if torch.cuda.mem_get_info()[0] < 20e9:
        pytest.skip("needs 20 GB of GPU memory")
    x = torch.zeros(5, 2**30, dtype=torch.float16, device=cuda)
    y = layers.bias_act(x, torch.arange(5.0, device=cuda), dim=0)
    assert y[:, 0].tolist() == y[:, -1].tolist() == [0, 1, 2, 3, 4]
