"""`toolkit train`, `test` and `show` on a tiny model's config, beside the same job in Detectron2."""

import sys
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import torch

from benchmarks.harness import CACHE, Result, detectron2_python, run_command
from benchmarks.scripts.tiny_job import CONFIG, OneBox
from toolkit.checkpoint import DetectionCheckpointer
from toolkit.data.datasets.shapes import write_shapes

TOOLKIT = (sys.executable, "-m", "toolkit")


@cache
def warm_detectron2() -> str:
    """Its interpreter, once its libraries have been read from the disk, as ours have by now."""
    run_command([detectron2_python(), "-c", "import detectron2.engine, detectron2.utils.visualizer"])
    return detectron2_python()


def race(ours: Sequence, note: str, **peers: Sequence) -> Result:
    """Run each command once."""
    timings = {name: run_command(command)[0] for name, command in peers.items()}
    return Result(run_command(ours)[0], timings, f"{note}, imports included")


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
            warm_detectron2(),
            "-m",
            "benchmarks.scripts.tiny_job",
            command,
            f"{folder}/detectron2_job.py",
        )
        note = f"{count:,} {'iterations' if command == 'train' else 'images'}"
        return race([*TOOLKIT, command, f"{folder}/toolkit_job.py", *options], note, Detectron2=peer)
