"""The layers beside torchvision, Detectron2 and plain PyTorch, on the CPU and on a GPU."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import torch

from benchmarks.harness import SIZES, Case, Result, Unavailable, compare, in_detectron2
from benchmarks.scripts.layers import prepare
from toolkit import _C

TIE = "a tie: both make the same calls to torch"


@dataclass
class Job:
    """A workload of benchmarks/scripts/layers.py.

    Of its `options`, a list gives one value for each size. `targets` are for the CPU and the GPU, and
    hold from the large size on.
    """

    name: str
    workload: str
    peer: str = "Detectron2"
    targets: tuple[float, float] = (1, 1)
    options: dict = field(default_factory=dict)
    note: str = ""


def tenfold(small: int, large: int) -> list[int]:
    return [small, large, 10 * large]


def batches(small: tuple[int, ...], large: tuple[int, ...]) -> list[tuple[int, ...]]:
    return [small, large, (10 * large[0], *large[1:])]


def both_ways(*job, **options) -> Iterator[Job]:
    yield Job(*job, options)
    yield Job(f"{job[0]}, with backward", *job[1:], options | {"backward": True})


def suppression() -> Iterator[Job]:
    def job(name: str, peer: str, targets: tuple[float, float], small: int, large: int, **options) -> Job:
        return Job(name, "nms", peer, targets, {"count": tenfold(small, large)} | options)

    yield job("nms", "torchvision", (10, 2), 1, 1000)
    yield job("nms, crowded", "torchvision", (10, 4), 100, 10_000)
    yield job("nms, few survive", "torchvision", (10, 4), 50, 7000, threshold=0.7, objects=50)
    # Only this scene grows too. In the others, ten times the boxes make a hundred times the close pairs.
    yield job("nms, most survive", "torchvision", (10, 4), 10, 2500, scene=[170, 2700, 8540], largest=48)
    yield job("nms, thin boxes", "torchvision", (10, 4), 10, 1800, threshold=0.45, kind="thin")
    yield job("nms, tiny to huge boxes", "torchvision", (10, 4), 10, 2200, threshold=0.65, kind="mixed")
    yield job("batched_nms", "torchvision", (5, 10), 10, 10_000, classes=80)
    yield job("batched_nms, few classes", "torchvision", (5, 10), 10, 3600, classes=4, threshold=0.6)
    # Ten times the pairs, since ten times the boxes take Detectron2 more than half a minute.
    yield job("nms_rotated", "Detectron2", (20, 2), 1, 2000, rotated=True, count=[1, 2000, 6300])
    yield job(
        "nms_rotated, thin boxes", "Detectron2", (20, 2), 10, 250, threshold=0.3, rotated=True, kind="thin"
    )
    many = {"classes": 15, "threshold": 0.1, "objects": [2, 100, 100]}
    yield job("batched_nms_rotated", "Detectron2", (20, 2), 10, 1200, rotated=True, **many)


def overlaps() -> Iterator[Job]:
    iou = partial(Job, workload="box_iou", peer="torchvision", targets=(8, 4))
    yield iou("pairwise_iou", options={"n": [2, 1000, 1000], "m": tenfold(3, 10_000)})
    yield iou("pairwise_iou, objects by anchors", options={"n": 15, "m": tenfold(20, 170_000)})
    yield iou("pairwise_iou, anchors by objects", options={"n": tenfold(20, 100_000), "m": 7})
    for name in "pairwise_ioa", "pairwise_intersection":
        yield iou(name, peer="Detectron2", options={"n": tenfold(2, 300), "m": [3, 3000, 3000], "name": name})
    rotated = partial(Job, workload="rotated_iou", targets=(20, 2))
    yield rotated("pairwise_iou_rotated", options={"n": [1, 1000, 1000], "m": tenfold(1, 1000)})
    yield rotated(
        "pairwise_iou_rotated, crowded", options={"n": tenfold(5, 90), "m": [5, 500, 500], "scene": 60}
    )
    yield rotated("pairwise_iou_rotated, anchors", options={"n": tenfold(20, 9000), "m": 5})


def sampling(gpu: bool) -> Iterator[Job]:
    def align(
        name: str, small: tuple, large: tuple, count: int, peer="torchvision", **options
    ) -> Iterator[Job]:
        sizes = {"shape": [small, large, large], "count": tenfold(1, count)}
        return both_ways(name, "roi_align", peer, (5, 2), **sizes, **options)

    tiny = (1, 4, 16, 16)
    yield from align("ROIAlign", tiny, (2, 256, 200, 200), 1000)
    yield from align("ROIAlign, adaptive", (1, 256, 200, 200), (3, 96, 50, 68), 130, bins=14, ratio=0)
    yield from align("ROIAlign, channels last", tiny, (1, 200, 100, 152), 140, last=True)
    yield from align("ROIAlignRotated", tiny, (2, 128, 100, 100), 130, "Detectron2", rotated=True)

    for name, large, options in (
        ("DeformConv", (8, 256, 64, 64) if gpu else (2, 128, 64, 64), {}),
        ("ModulatedDeformConv, strided", (1, 64, 75, 57), {"modulated": True, "stride": 2, "parts": 4}),
        ("ModulatedDeformConv, grouped", (1, 96, 36, 32), {"modulated": True, "groups": 8}),
    ):
        shape = batches((1, 8, 4, 4), large)
        forward, backward = both_ways(name, "deform_conv", "torchvision", (3, 2), shape=shape, **options)
        forward.targets = (3, 1.2)
        yield from (forward, backward)

    paste = partial(Job, workload="paste_masks", targets=(3, 10))
    shapes = [(64, 64), (800, 1333), (800, 1333)]
    yield paste("paste_masks_in_image", options={"count": tenfold(1, 100), "shape": shapes})
    large = {"count": tenfold(1, 30), "shape": (480, 640), "largest": 450}
    yield paste("paste_masks_in_image, large boxes", options=large)


def activations(gpu: bool) -> Iterator[Job]:
    shape = batches((1, 3, 2, 2), (32, 256, 128, 128) if gpu else (8, 256, 64, 64))
    narrow = shape if gpu else batches((1, 3, 2, 2), (6, 192, 72, 96))
    for name, options in {
        "lrelu": {},
        "swish": {"act": "swish"},
        "softplus": {"act": "softplus"},
        "tanh, channels last": {"act": "tanh", "last": True},
        "lrelu, bfloat16": {"dtype": "bfloat16", "shape": narrow},
        "lrelu, float16": {"dtype": "float16", "shape": narrow},
        "relu, rows": {"act": "relu", "shape": batches((1, 3), (4500, 1080))},
    }.items():
        yield Job(f"bias_act {name}", "bias_act", "copy", (0.8, 0.9), {"shape": shape} | options)
    yield Job(
        "bias_act lrelu, with backward", "bias_act", "eager", options={"shape": shape, "backward": True}
    )


def plain_torch() -> Iterator[Job]:
    count, shape = tenfold(10, 100_000), batches((1, 8, 8, 8), (2, 64, 200, 200))
    for name in "diou_loss", "ciou_loss":
        yield Job(f"{name}, with backward", "loss", options={"name": name, "count": count})
    yield Job("FrozenBatchNorm2d", "frozen_norm", options={"shape": shape}, note=TIE)
    yield Job("FrozenBatchNorm2d, with backward", "frozen_norm", options={"shape": shape, "backward": True})
    maps = batches((1, 8, 8, 8), (1, 64, 100, 100))
    yield Job("Conv2d with a norm and an activation", "conv", options={"shape": maps}, note=TIE)
    for name in "cat", "nonzero_tuple", "cross_entropy":
        yield Job(name, "wrapper", options={"name": name, "count": count}, note=TIE)
    methods = "area", "nonempty", "normalize_angles", "scale", "clip", "inside_box", "get_centers", "[mask]"
    for name in (*methods, "clone", "cat"):
        note = TIE if name in ("area", "nonempty", "get_centers", "clone", "cat") else ""
        yield Job(f"RotatedBoxes {name}", "rotated_boxes", options={"name": name, "count": count}, note=note)


def run(job: Job, device: str, size: str) -> Result:
    if device == "cuda" and not (_C.with_cuda and torch.cuda.is_available()):
        raise Unavailable("there is no GPU, or the CUDA kernels were not built")
    sized = {
        key: values[SIZES.index(size)] for key, values in job.options.items() if isinstance(values, list)
    }
    args = (device, job.workload, job.options | sized)
    # Nothing that takes arguments can match the copy of a few numbers.
    name = "eager" if job.peer == "copy" and size == "small" else job.peer
    peer = in_detectron2(prepare, *args) if name == "Detectron2" else prepare(name, *args)
    note = "; ".join(filter(None, [", ".join(f"{key}={value}" for key, value in sized.items()), job.note]))
    # These use torch's threads at any size, so a turn must outlast the wait that `prepare` describes.
    budget = 0.8 if job.workload in ("conv", "frozen_norm") else 0.1 if size == "small" else 0.2
    return compare(prepare("toolkit", *args), budget, note, **{name: peer})


def cases(size: str) -> Iterator[Case]:
    for gpu in (False, True) if torch.cuda.is_available() else (False,):
        for job in (*suppression(), *overlaps(), *sampling(gpu), *activations(gpu), *plain_torch()):
            call = partial(run, job, "cuda" if gpu else "cpu", size)
            yield Case(job.name + ", cuda" * gpu, call, 1 if size == "small" else job.targets[gpu])
    if not torch.cuda.is_available():
        yield Case("layers on cuda", partial(run, Job("", ""), "cuda", size))
