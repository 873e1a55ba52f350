"""`make demo`: generate a dataset, train a detector on it, score it and write a report."""

import sys
from pathlib import Path

from toolkit.config import LazyConfig, instantiate
from toolkit.data import MetadataCatalog
from toolkit.engine import Runner
from toolkit.evaluation.results_table import format_results
from toolkit.utils.heap import keep_freed_memory
from toolkit.visualization import write_report


def main(overrides: list[str]) -> None:
    cfg = LazyConfig.apply_overrides(LazyConfig.load_rel("config.py"), overrides)
    folder = Path(cfg.train.output_dir)
    print(format_results(Runner.from_cfg(cfg).train()))

    held_out = MetadataCatalog.get(instantiate(cfg.dataloader.test.dataset.names))
    predictions = folder / "coco_instances_results.json"
    report = write_report(held_out.json_file, predictions, folder / "report.html", images=held_out.image_root)
    print(f"\nSee where it goes wrong: {report}")


if __name__ == "__main__":
    keep_freed_memory()
    main(sys.argv[1:])
