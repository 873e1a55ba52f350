"""The standard recipe on a camera's photographs, and what decoding at a reduced size does to results."""

from collections.abc import Callable, Iterator
from functools import cache, partial

from benchmarks.harness import Case, Result, Timing, run_script
from benchmarks.loaders import pipelines
from benchmarks.loaders.inputs import Files, enlarged, sample
from benchmarks.loaders.race import Lap, best_lap, result
from benchmarks.scripts.load_images import detectron2_style

IMAGES = 100


def camera_photographs() -> Files:
    """COCO's, at about 10 megapixels and 1.7 MB."""
    return enlarged(sample(), scale=6, quality=96)


@cache
def spdl() -> Lap:
    return best_lap(pipelines.spdl, *camera_photographs(), True)


def against_spdl(image_cache: str | None) -> Result:
    recipe = "toolkit", "standard", *camera_photographs(), image_cache
    ours = best_lap(detectron2_style, *recipe, warm_images=IMAGES if image_cache else 0)
    return result(ours, **{"SPDL at a reduced size": spdl()})


def reduced_against_full(files: Callable[[], Files], shortest_edge: int) -> Result:
    timing, report = run_script("benchmarks.scripts.reduced_decoding", *files(), shortest_edge)
    return Result(Timing(timing.seconds), {"full decode": Timing(report["full seconds"])}, report["note"])


def cases(size: str) -> Iterator[Case]:
    if size != "small":
        yield Case("10 megapixels, first pass", partial(against_spdl, None), 1.25)
        yield Case("10 megapixels, later passes with a cache", partial(against_spdl, "2GB"), 6)
    if size == "large":
        # Enlarged photographs lack fine detail, so COCO's own are also shrunk that far.
        yield Case("reduced decoding, 10 megapixels", partial(reduced_against_full, camera_photographs, 800))
        yield Case("reduced decoding, COCO's photographs", partial(reduced_against_full, sample, 200))
