"""Run-length masks and polygons on images of 480 by 640. Each library gets dense masks in its own layout."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from types import SimpleNamespace

import numpy as np

from benchmarks.datasets import SEED, outline
from benchmarks.harness import Case, Result, compare
from toolkit.annotations import rle

MASKS = {"large": 80, "tenfold": 800}
SIZE = (480, 640)


@cache
def inputs(count: int) -> SimpleNamespace:
    rng = np.random.default_rng(SEED)
    polygons = [outline(rng).ravel().tolist() for _ in range(count)]
    dense = rle.polygons_to_bitmasks([[one] for one in polygons], *SIZE).astype(np.uint8)
    rles = [{**one, "counts": one["counts"].encode()} for one in rle.encode(dense)]
    return SimpleNamespace(
        polygons=polygons, dense=dense, columns=np.asfortranarray(dense.transpose(1, 2, 0)), rles=rles
    )


# Ours, and the same through a module with pycocotools' interface.
OPERATIONS: dict[str, tuple[Callable, Callable]] = {
    "encode": (lambda x: rle.encode(x.dense), lambda peer, x: peer.encode(x.columns)),
    "decode": (lambda x: rle.decode(x.rles), lambda peer, x: peer.decode(x.rles)),
    # pycocotools fails on more than 255 masks at once.
    "area": (
        lambda x: rle.area(x.rles),
        lambda peer, x: [peer.area(x.rles[start : start + 255]) for start in range(0, len(x.rles), 255)],
    ),
    "to_bbox": (lambda x: rle.to_bbox(x.rles), lambda peer, x: peer.toBbox(x.rles)),
    "merge": (lambda x: rle.merge(x.rles), lambda peer, x: peer.merge(x.rles)),
    "iou": (lambda x: rle.iou(x.rles, x.rles), lambda peer, x: peer.iou(x.rles, x.rles, [0] * len(x.rles))),
    "from_polygons": (
        lambda x: [rle.from_polygons([one], *SIZE) for one in x.polygons],
        lambda peer, x: [peer.merge(peer.frPyObjects([one], *SIZE)) for one in x.polygons],
    ),
    "polygons_to_bitmasks": (
        lambda x: rle.polygons_to_bitmasks([[one] for one in x.polygons], *SIZE),
        lambda peer, x: peer.decode(peer.frPyObjects(x.polygons, *SIZE)),
    ),
}


def run(name: str, count: int) -> Result:
    import hotcoco
    import pycocotools.mask

    (ours, theirs), given = OPERATIONS[name], inputs(count)
    peers = {"pycocotools": pycocotools.mask, "hotcoco": hotcoco.mask}
    calls = {key: partial(theirs, peer, given) for key, peer in peers.items()}
    return compare(partial(ours, given), 0.15, f"{count:,} masks", **calls)


def cases(size: str) -> Iterator[Case]:
    for name in OPERATIONS if size in MASKS else ():
        yield Case(f"rle.{name}", partial(run, name, MASKS[size]))
