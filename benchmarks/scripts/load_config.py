"""Steps on the standard data config, in either library."""

import importlib
from functools import partial

from benchmarks.harness import CACHE
from benchmarks.stopwatch import Call

GROWN = """
from {library}.config import LazyCall as L
from {library}.data import transforms as T
from {library}.model_zoo import get_config

dataloader = get_config("common/data/coco.py").dataloader
dataloader.train.mapper.augmentations = [
    augmentation
    for n in range({copies})
    for augmentation in (
        L(T.ResizeShortestEdge)(short_edge_length=[640, 672 + n], sample_style="choice", max_size=1333),
        L(T.RandomFlip)(horizontal=True),
    )
]
"""


def lazy(library: str, action: str, copies: int) -> Call:
    config, zoo = (importlib.import_module(f"{library}.{name}") for name in ("config", "model_zoo"))
    (folder := CACHE / "config").mkdir(parents=True, exist_ok=True)
    source, saved = (str(folder / f"{library}.{suffix}") for suffix in ("py", "yaml"))
    with open(source, "w") as file:
        file.write(GROWN.format(library=library, copies=copies))
    cfg = config.LazyConfig.load(source)
    config.LazyConfig.save(cfg, saved)
    overrides = [f"dataloader.train.mapper.augmentations.{2 * i}.max_size=900" for i in range(copies)]
    return {
        "load Python": partial(config.LazyConfig.load, source),
        "load YAML": partial(config.LazyConfig.load, saved),
        "override": partial(config.LazyConfig.apply_overrides, cfg, overrides),
        "instantiate": partial(config.instantiate, cfg.dataloader.train.mapper),
        "save": partial(config.LazyConfig.save, cfg, saved),
        "model_zoo.get_config": partial(zoo.get_config, "common/data/coco.py"),
    }[action]


def yacs(library: str, action: str, copies: int) -> Call:
    config, data = (importlib.import_module(f"{library}.{name}") for name in ("config", "data"))
    cfg = config.get_cfg()
    cfg.PROJECT = config.CfgNode({f"KEY_{n}": [n, 0.5] for n in range(10 * copies)})
    (folder := CACHE / "config").mkdir(parents=True, exist_ok=True)
    (path := folder / "yacs.yaml").write_text(config.CfgNode({"VERSION": 2, "PROJECT": cfg.PROJECT}).dump())
    return {
        "merge_from_file": partial(cfg.merge_from_file, str(path)),
        "get_cfg": config.get_cfg,
        "@configurable": partial(data.DatasetMapper, cfg, True),
    }[action]
