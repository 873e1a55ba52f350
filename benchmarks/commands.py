"""`toolkit train`, `test` and `show` on a tiny model's config, beside the same job in Detectron2."""

import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import torch

from benchmarks.harness import CACHE, SLOW, Result, detectron2_python, run_command
from benchmarks.scripts.tiny_job import CONFIG, OneBox
from toolkit.checkpoint import DetectionCheckpointer
from toolkit.data.datasets.shapes import write_shapes

TOOLKIT = (sys.executable, "-m", "toolkit")


def race(ours: Sequence, note: str, **peers: Sequence) -> Result:
    """Whole processes. Quick ones run twice, since a first run may have to read its libraries from disk."""
    commands = [ours, *peers.values()]
    runs = [[run_command(command)[0]] for command in commands]
    for command, timings in zip(commands, runs, strict=True):
        if timings[0].seconds < 2 * SLOW:
            timings.append(run_command(command)[0])
    own, *others = (min(timings, key=lambda timing: timing.seconds) for timings in runs)
    return Result(own, dict(zip(peers, others, strict=True)), f"{note}, imports included")


def shapes(count: int, size: tuple[int, int]) -> Path:
    """A folder with truth.json and images/."""
    root = CACHE / "shapes-{}-{}x{}".format(count, *size)
    if not (root / "truth.json").exists():
        write_shapes(root / "truth.json", root / "images", None, count, 4, image_size=size, max_objects=12)
    return root


def on_config(command: str, count: int) -> Result:
    """`count` is the number of images, and for training of iterations too."""
    with tempfile.TemporaryDirectory() as folder:
        for library in ("toolkit", "detectron2"):
            values = {"library": library, "output": f"{folder}/{library}", "tested": command == "test"}
            Path(folder, f"{library}_job.py").write_text(
                CONFIG.format(data=shapes(count, (128, 160)), count=count, **values)
            )
            if command == "test":
                torch.manual_seed(0)
                DetectionCheckpointer(OneBox("toolkit"), values["output"]).save("model_final")
        options = ["-n", str(count), "-o", f"{folder}/sheet.jpg"] if command == "show" else []
        peer = (
            detectron2_python(),
            "-m",
            "benchmarks.scripts.tiny_job",
            command,
            f"{folder}/detectron2_job.py",
        )
        note = f"{count:,} {'iterations' if command == 'train' else 'images'}"
        return race([*TOOLKIT, command, f"{folder}/toolkit_job.py", *options], note, Detectron2=peer)
