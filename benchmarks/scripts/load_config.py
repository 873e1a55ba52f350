"""`load_config LIBRARY ACTION COPIES`: time a step on the standard data config, in either library."""

import importlib
import json
import sys
import tempfile

from benchmarks.harness import best_time


def main(library: str, action: str, copies: int) -> None:
    config, zoo = (importlib.import_module(f"{library}.{name}") for name in ("config", "model_zoo"))
    cfg = zoo.get_config("common/data/coco.py")
    augmentations = cfg.dataloader.train.mapper.augmentations
    augmentations.extend(list(augmentations) * (copies - 1))
    with tempfile.TemporaryDirectory() as folder:
        saved = f"{folder}/config.yaml"
        config.LazyConfig.save(cfg, saved)
        overrides = [f"dataloader.train.mapper.augmentations.{2 * i}.max_size=900" for i in range(copies)]
        steps = {
            "load Python": lambda: zoo.get_config("common/data/coco.py"),
            "load YAML": lambda: config.LazyConfig.load(saved),
            "override": lambda: config.LazyConfig.apply_overrides(cfg, overrides),
            "instantiate": lambda: config.instantiate(cfg.dataloader.train.mapper),
            "save": lambda: config.LazyConfig.save(cfg, saved),
            "get_cfg": config.get_cfg,
        }
        print(json.dumps({"seconds": best_time(steps[action]).seconds}))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
