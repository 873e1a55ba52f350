"""The native layers beside torchvision, Detectron2 and plain PyTorch, on the CPU and on a GPU."""

import functools
import json
import subprocess
from collections.abc import Iterator

from benchmarks.harness import ROOT, Case, Result, Timing, Unavailable, detectron2_python

Job = tuple[str, dict]

# A workload of benchmarks/scripts/layers.py: its peer, and its targets on the CPU and the GPU.
GOALS = {
    "nms": ("torchvision", 10, 4),
    "box_iou": ("torchvision", 8, 4),
    "rotated_iou": ("detectron2", 20, 2),
    "roi_align": ("torchvision", 5, 2),
    "deform_conv": ("torchvision", 3, 2),
    "paste_masks": ("detectron2", 3, 10),
    "bias_act": ("copy", 0.8, 0.9),
    "loss": ("detectron2", 1, 1),
    "frozen_norm": ("detectron2", 1, 1),
    "rotated_boxes": ("detectron2", 1, 1),
}


def goal(workload: str, options: dict, size: str, gpu: bool) -> tuple[str, float]:
    peer, *targets = GOALS[workload]
    if options.get("rotated"):
        peer, targets = "detectron2", [20, 2] if workload == "nms" else targets
    elif options.get("classes"):
        targets = [5, 10]
    elif workload == "nms" and options["count"] <= 1000:
        targets = [10, 2]
    elif workload == "deform_conv" and not options.get("backward"):
        targets = [3, 1.2]
    elif workload == "bias_act" and (size == "small" or options.get("backward")):
        peer, targets = "eager", [1, 1]
    return peer, 1 if size == "small" else targets[gpu]


def job(workload: str, **options) -> Job:
    return workload, options


def both_ways(workload: str, **options) -> list[Job]:
    return [(workload, options), (workload, options | {"backward": True})]


def plain_torch(count: int, shape: tuple[int, ...]) -> list[Job]:
    methods = {"area": (), "nonempty": (), "normalize_angles": (), "scale": (1.0, 1.0)}
    methods |= {"clip": ((700, 700),), "inside_box": ((700, 700),)}
    return [
        *[job("loss", name=name, count=count) for name in ("diou_loss", "ciou_loss")],
        *both_ways("frozen_norm", shape=shape),
        *[job("rotated_boxes", method=name, count=count, args=args) for name, args in methods.items()],
    ]


def small(gpu: bool) -> list[Job]:
    return [
        *[job("nms", count=count) for count in (1, 10, 100)],
        job("nms", count=10, classes=3),
        *[job("nms", count=count, rotated=True) for count in (1, 10)],
        job("box_iou", n=2, m=3),
        *[job("rotated_iou", n=n, m=n) for n in (1, 5)],
        *both_ways("roi_align", shape=(1, 4, 16, 16), count=1),
        *both_ways("roi_align", shape=(1, 4, 16, 16), count=1, rotated=True),
        *both_ways("roi_align", shape=(1, 256, 200, 200), count=2),
        *both_ways("deform_conv", shape=(1, 2, 4, 4)),
        job("paste_masks", count=1, shape=(64, 64), largest=40),
        *both_ways("bias_act", shape=(1, 3)),
        *plain_torch(10, (1, 8, 8, 8)),
    ]


def large(gpu: bool) -> list[Job]:
    activations = (32, 256, 128, 128) if gpu else (8, 256, 64, 64)
    return [
        *[job("nms", count=count) for count in (1000, 10_000)],
        job("nms", count=6000, threshold=0.7, objects=40),
        job("nms", count=5000, threshold=0.3, scene=4000, largest=40),
        job("nms", count=10_000, classes=80),
        job("nms", count=3000, classes=5, threshold=0.6),
        job("nms", count=2000, rotated=True),
        job("nms", count=3000, rotated=True, classes=15, threshold=0.1, objects=100),
        job("box_iou", n=1000, m=10_000),
        job("box_iou", n=12, m=200_000),
        job("box_iou", n=100_000, m=7),
        job("rotated_iou", n=1000, m=1000),
        job("rotated_iou", n=300, m=500, scene=60),
        job("rotated_iou", n=30_000, m=5),
        *both_ways("roi_align", shape=(2, 256, 200, 200), count=1000),
        *both_ways("roi_align", shape=(4, 96, 50, 68), count=300, bins=14, ratio=0),
        *both_ways("roi_align", shape=(1, 200, 100, 152), count=400, last=True),
        *both_ways("roi_align", shape=(2, 256, 100, 100), count=400, rotated=True),
        *both_ways("deform_conv", shape=(8, 256, 64, 64) if gpu else (2, 128, 64, 64)),
        *both_ways("deform_conv", shape=(3, 64, 75, 49), modulated=True, stride=2, parts=4),
        *both_ways("deform_conv", shape=(2, 96, 40, 40), modulated=True, groups=8),
        job("paste_masks", count=100, shape=(800, 1333)),
        job("paste_masks", count=30, shape=(480, 640), largest=450),
        *[job("bias_act", shape=activations, act=act) for act in ("lrelu", "swish", "softplus")],
        *[job("bias_act", shape=activations, dtype=dtype) for dtype in ("bfloat16", "float16")],
        job("bias_act", shape=activations, last=True, act="tanh"),
        job("bias_act", shape=(5000, 1000), act="relu"),
        job("bias_act", shape=activations, backward=True),
        *plain_torch(100_000, (2, 64, 200, 200)),
    ]


def tenfold(gpu: bool) -> list[Job]:
    return [
        job("nms", count=100_000),
        job("nms", count=100_000, classes=80),
        job("nms", count=6300, rotated=True),
        job("box_iou", n=1000, m=100_000),
        job("rotated_iou", n=1000, m=10_000),
        *both_ways("roi_align", shape=(2, 256, 200, 200), count=10_000),
        *both_ways("deform_conv", shape=(20, 128, 64, 64)),
        job("paste_masks", count=1000, shape=(800, 1333)),
        job("bias_act", shape=(80, 256, 64, 64)),
    ]


@functools.cache
def detectron2() -> subprocess.Popen:
    """One process serves all cases, since importing Detectron2 takes longer than most of them."""
    command = [detectron2_python(), "-W", "ignore", "-m", "benchmarks.scripts.layers"]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd=ROOT)


def run(device: str, workload: str, options: dict, peer: str) -> Result:
    import torch

    from benchmarks.scripts.layers import measure
    from toolkit import _C

    if device == "cuda" and not (_C.with_cuda and torch.cuda.is_available()):
        raise Unavailable("there is no GPU, or the CUDA kernels were not built")
    if peer == "detectron2":
        print(json.dumps([device, workload, options]), file=detectron2().stdin, flush=True)
        seconds = json.loads(detectron2().stdout.readline())
        if isinstance(seconds, str):
            raise Unavailable(f"Detectron2 failed with {seconds}")
    else:
        seconds = measure(peer, device, workload, options)
    return Result(Timing(measure("toolkit", device, workload, options)), {peer: Timing(seconds)})


def cases(size: str) -> Iterator[Case]:
    from torch.cuda import is_available

    for device in ("cpu", "cuda") if is_available() else ("cpu",):
        for workload, options in {"small": small, "large": large, "tenfold": tenfold}[size](device == "cuda"):
            peer, target = goal(workload, options, size, device == "cuda")
            details = [
                key if value is True else f"{key}={value}" for key, value in options.items() if key != "args"
            ]
            name = f"{workload} {device}: {', '.join(details)}"
            yield Case(name, functools.partial(run, device, workload, options, peer), target)
    if not is_available():
        yield Case("layers on cuda", functools.partial(run, "cuda", "", {}, ""))
