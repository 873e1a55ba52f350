"""The layers beside torchvision, Detectron2 and plain PyTorch, on the CPU and on a GPU.

There is no small size, at which only the cost of a call would be timed.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import torch

from benchmarks.harness import Case, Result, Unavailable, compare, in_detectron2
from benchmarks.scripts.layers import prepare
from toolkit import _C

SIZES = ("large", "tenfold")


@dataclass
class Job:
    """A workload of benchmarks/scripts/layers.py.

    Of its `options`, a list gives one value for each size. `targets` are for the CPU and the GPU.
    """

    name: str
    workload: str
    peer: str = "Detectron2"
    targets: tuple[float, float] = (1, 1)
    options: dict = field(default_factory=dict)


def tenfold(large: int) -> list[int]:
    return [large, 10 * large]


def batches(*large: int) -> list[tuple[int, ...]]:
    return [large, (10 * large[0], *large[1:])]


def both_ways(*job, **options) -> Iterator[Job]:
    yield Job(*job, options)
    yield Job(f"{job[0]}, with backward", *job[1:], options | {"backward": True})


def suppression() -> Iterator[Job]:
    def job(name: str, peer: str, targets: tuple[float, float], large: int, **options) -> Job:
        return Job(name, "nms", peer, targets, {"count": tenfold(large)} | options)

    yield job("nms", "torchvision", (10, 2), 1000)
    yield job("nms, crowded", "torchvision", (10, 4), 10_000)
    yield job("nms, few survive", "torchvision", (10, 4), 7000, threshold=0.7, objects=50)
    # Only this scene grows too. In the others, ten times the boxes make a hundred times the close pairs.
    yield job("nms, most survive", "torchvision", (10, 4), 2500, scene=[2700, 8540], largest=48)
    yield job("nms, thin boxes", "torchvision", (10, 4), 1800, threshold=0.45, kind="thin")
    yield job("nms, tiny to huge boxes", "torchvision", (10, 4), 2200, threshold=0.65, kind="mixed")
    yield job("batched_nms", "torchvision", (5, 10), 10_000, classes=80)
    yield job("batched_nms, few classes", "torchvision", (5, 10), 3600, classes=4, threshold=0.6)
    # Ten times the pairs, since ten times the boxes take Detectron2 more than half a minute.
    yield job("nms_rotated", "Detectron2", (20, 2), 2000, rotated=True, count=[2000, 6300])
    yield job("nms_rotated, thin boxes", "Detectron2", (20, 2), 250, threshold=0.3, rotated=True, kind="thin")
    many = {"classes": 15, "threshold": 0.1, "objects": 100}
    yield job("batched_nms_rotated", "Detectron2", (20, 2), 1200, rotated=True, **many)


def overlaps() -> Iterator[Job]:
    iou = partial(Job, workload="box_iou", peer="torchvision", targets=(8, 4))
    yield iou("pairwise_iou", options={"n": 1000, "m": tenfold(10_000)})
    yield iou("pairwise_iou, objects by anchors", options={"n": 15, "m": tenfold(170_000)})
    yield iou("pairwise_iou, anchors by objects", options={"n": tenfold(100_000), "m": 7})
    for name in "pairwise_ioa", "pairwise_intersection":
        yield iou(name, peer="Detectron2", options={"n": tenfold(300), "m": 3000, "name": name})
    rotated = partial(Job, workload="rotated_iou", targets=(20, 2))
    yield rotated("pairwise_iou_rotated", options={"n": 1000, "m": tenfold(1000)})
    yield rotated("pairwise_iou_rotated, crowded", options={"n": tenfold(90), "m": 500, "scene": 60})
    yield rotated("pairwise_iou_rotated, anchors", options={"n": tenfold(9000), "m": 5})


def sampling(gpu: bool) -> Iterator[Job]:
    def align(name: str, shape: tuple, count: int, peer="torchvision", **options) -> Iterator[Job]:
        sizes = {"shape": shape, "count": tenfold(count)}
        return both_ways(name, "roi_align", peer, (5, 2), **sizes, **options)

    yield from align("ROIAlign", (2, 256, 200, 200), 1000)
    yield from align("ROIAlign, adaptive", (3, 96, 50, 68), 130, bins=14, ratio=0)
    yield from align("ROIAlign, channels last", (1, 200, 100, 152), 140, last=True)
    # Levels of a feature pyramid over 800 x 1344 pixels, with boxes of up to 28 of their pixels a side.
    images = 8 if gpu else 2
    for level, size, each, largest in ("P2", (200, 336), 300, 67), ("P4", (50, 84), 60, 267):
        shape = (images, 256, *size)
        yield from align(f"ROIAlign, FPN {level}", shape, each * images, ratio=0, largest=largest)
    yield from align(
        "ROIAlign, FPN P2 masks", (images, 256, 200, 336), 40 * images, bins=14, ratio=0, largest=67
    )
    yield from align("ROIAlignRotated", (2, 128, 100, 100), 130, "Detectron2", rotated=True)

    for name, large, options in (
        ("DeformConv", (8, 256, 64, 64) if gpu else (2, 128, 64, 64), {}),
        ("ModulatedDeformConv, strided", (1, 64, 75, 57), {"modulated": True, "stride": 2, "parts": 4}),
        ("ModulatedDeformConv, grouped", (1, 96, 36, 32), {"modulated": True, "groups": 8}),
    ):
        shape = batches(*large)
        forward, backward = both_ways(name, "deform_conv", "torchvision", (3, 2), shape=shape, **options)
        forward.targets = (3, 1.2)
        yield from (forward, backward)

    # The levels of 800 x 1344 pixels. In an encoder every pixel is a query, which looks near itself.
    for name, queries in ("encoder", 0), ("decoder", 900):
        options = {"images": tenfold(1), "size": (100, 168), "queries": queries}
        label = f"multi_scale_deformable_attention, {name}"
        forward, backward = both_ways(label, "deformable_attention", "grid_sample", (5, 2), **options)
        forward.targets = (3, 2)
        yield from (forward, backward)

    paste = partial(Job, workload="paste_masks", targets=(3, 10))
    yield paste("paste_masks_in_image", options={"count": tenfold(100), "shape": (800, 1333)})
    large = {"count": tenfold(30), "shape": (480, 640), "largest": 450}
    yield paste("paste_masks_in_image, large boxes", options=large)


def activations(gpu: bool) -> Iterator[Job]:
    shape = batches(32, 256, 128, 128) if gpu else batches(8, 256, 64, 64)
    narrow = shape if gpu else batches(6, 192, 72, 96)
    for name, options in {
        "lrelu": {},
        "swish": {"act": "swish"},
        "softplus": {"act": "softplus"},
        "tanh, channels last": {"act": "tanh", "last": True},
        "lrelu, bfloat16": {"dtype": "bfloat16", "shape": narrow},
        "lrelu, float16": {"dtype": "float16", "shape": narrow},
        "relu, rows": {"act": "relu", "shape": batches(4500, 1080)},
    }.items():
        yield Job(f"bias_act {name}", "bias_act", "copy", (0.8, 0.9), {"shape": shape} | options)
    yield Job(
        "bias_act lrelu, with backward", "bias_act", "eager", options={"shape": shape, "backward": True}
    )


def plain_torch() -> Iterator[Job]:
    count, shape = tenfold(100_000), batches(2, 64, 200, 200)
    for name in "diou_loss", "ciou_loss":
        yield Job(f"{name}, with backward", "loss", options={"name": name, "count": count})
    yield Job("FrozenBatchNorm2d, with backward", "frozen_norm", options={"shape": shape})
    for name in "scale", "clip", "inside_box":
        yield Job(f"RotatedBoxes {name}", "rotated_boxes", options={"name": name, "count": count})


def run(job: Job, device: str, size: str) -> Result:
    if device == "cuda" and not (_C.with_cuda and torch.cuda.is_available()):
        raise Unavailable("there is no GPU, or the CUDA kernels were not built")
    sized = {
        key: values[SIZES.index(size)] for key, values in job.options.items() if isinstance(values, list)
    }
    args = (device, job.workload, job.options | sized)
    note, peers = ", ".join(f"{key}={value}" for key, value in sized.items()), {}
    # A machine with a GPU may have no peer, and our own time is still worth having.
    with suppress(Unavailable, ModuleNotFoundError):
        elsewhere = job.peer == "Detectron2"
        peers[job.peer] = in_detectron2(prepare, *args) if elsewhere else prepare(job.peer, *args)
    # A turn of this one must outlast the wait that `prepare` describes.
    budget = 0.8 if job.workload == "frozen_norm" else 0.2
    return compare(prepare("toolkit", *args), budget, note, **peers)


def cases(size: str) -> Iterator[Case]:
    if size not in SIZES:
        return
    for gpu in (False, True) if torch.cuda.is_available() else (False,):
        for job in (*suppression(), *overlaps(), *sampling(gpu), *activations(gpu), *plain_torch()):
            call = partial(run, job, "cuda" if gpu else "cpu", size)
            yield Case(job.name + ", cuda" * gpu, call, job.targets[gpu])
    if not torch.cuda.is_available():
        yield Case("layers on cuda", partial(run, Job("", ""), "cuda", size))
