"""Mosaics beside Ultralytics', and the masks of a crowded image beside Detectron2's."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from benchmarks.harness import Case, Result, Timing, detectron2_python, run_script
from benchmarks.loaders import mosaics
from benchmarks.loaders.inputs import photographs
from benchmarks.loaders.race import CORES, best_lap, result

# Ultralytics' default. Its buffer, and ours, are full after fewer images than `WARM_IMAGES`.
BATCH_SIZE, WARM_IMAGES = 16, 600


def race(config: str, mask_format: str = "polygon") -> Result:
    files = photographs("large")
    images = mosaics.yolo_copy(*files, str(mosaics.SETTINGS[config].get("task", "detect")))
    return result(
        best_lap(mosaics.toolkit, config, *files, BATCH_SIZE, mask_format, warm_images=WARM_IMAGES),
        Ultralytics=best_lap(mosaics.ultralytics, config, images, BATCH_SIZE, warm_images=WARM_IMAGES // 2),
    )


def mosaic() -> Result:
    """The note also says how well each side's partners are mixed."""
    timed = race("coco_mosaic")
    _, figures = run_script("benchmarks.scripts.mosaic_partners", *photographs("large"), BATCH_SIZE, CORES)
    ours, theirs = figures["toolkit"], figures["Ultralytics"]
    mixing = (f"{name} {ours[name]:.3g} against {theirs[name]:.3g}" for name in ours)
    return replace(timed, note="; ".join((timed.note, *mixing)))


def crowded_crop(side: int, count: int) -> Result:
    """Detectron2 would hold every mask whole, so it gets a twentieth of them and its figures are scaled."""
    script = "benchmarks.scripts.crowded_crop"
    ours = run_script(script, "toolkit", side, count)[1]
    theirs = run_script(script, "detectron2", side, count // 20, python=detectron2_python())[1]
    peer = Timing(20 * theirs["seconds"], 20 * theirs["mb"], added=True)
    note = f"{count:,} masks on {side} x {side} pixels, of which {ours['kept']} are kept"
    return Result(Timing(ours["seconds"], ours["mb"], added=True), {"Detectron2, scaled": peer}, note)


def cases(size: str) -> Iterator[Case]:
    if size == "large":
        heavy = "train loader, mosaic with mixup and copy-paste"
        yield Case("train loader, mosaic", mosaic, 2.5)
        yield Case(f"{heavy}, polygons", partial(race, "coco_mosaic_mixup"), 2)
        yield Case(f"{heavy}, bitmasks", partial(race, "coco_mosaic_mixup", "bitmask"), 2)
        yield Case("a crop of an image with many RLE masks", partial(crowded_crop, 4000, 2000), 2)
