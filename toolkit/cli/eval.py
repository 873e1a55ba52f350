"""`toolkit eval`: evaluate predictions against ground truth, without torch."""

import argparse
import json
import math
import os
from collections.abc import Sequence
from typing import Any

from toolkit import evaluation
from toolkit.cli.reading import KEYWORDS
from toolkit.cli.scoring import add_scoring_arguments, scoring_keywords
from toolkit.cli.startup import lasting_imports
from toolkit.evaluation.detection import IOU_TYPES, SHAPE_FIELDS
from toolkit.evaluation.text import format_summary, format_table, headline_metrics
from toolkit.io.json_records import parsing_ahead
from toolkit.utils.errors import InputError

OTHERS = ("proposals", "panoptic", "semantic", "cityscapes-instances", "cityscapes-semantic")
# The options that each of OTHERS takes.
ACCEPTED = {
    "proposals": {
        "max_dets",
        "iou_thresholds",
        "area_ranges",
        "category_ids",
        "image_ids",
        *KEYWORDS,
        "pred_format",
        "pred_options",
    },
    "panoptic": {"gt_folder", "pred_folder"},
    "semantic": {"classes", "ignore_label", "options"},
}
_LABEL_MAP_FLAGS = {name: kind for kind in ("panoptic", "semantic") for name in ACCEPTED[kind] - {*KEYWORDS}}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("ground_truth", help="a dataset in any format that `toolkit check` reads, or a folder of label maps")
    add("predictions", help="a file or a folder of predictions")
    add(
        "--iou-type",
        choices=IOU_TYPES + OTHERS,
        metavar="T",
        help="%(choices)s (default: bbox, or the protocol's own)",
    )
    add("--json", action="store_true", help="print {task: {metric: percent}}, with null for undefined")
    add("--per-class", action="store_true", help="also print each class's results")

    add_scoring_arguments(parser)

    add = parser.add_argument_group("label maps", argument_default=argparse.SUPPRESS).add_argument
    add("--gt-folder", metavar="DIR", help="panoptic: the true PNG files (default: the JSON's name)")
    add("--pred-folder", metavar="DIR", help="panoptic: the predicted PNG files (default: likewise)")
    add("--classes", metavar="FILE", help="semantic: the class names from 0, one a line")
    add("--ignore-label", type=int, metavar="N", help="semantic: the true class to leave out (default: 255)")


def run(args: argparse.Namespace) -> None:
    # Nothing here multiplies matrices, and OpenBLAS's idle threads would spin on the cores we need.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Looking for garbage among the imported modules, now or at the exit, would take a fifth of a small run.
    with lasting_imports(), parsing_ahead(args.predictions, SHAPE_FIELDS.get(args.iou_type, ())):
        # Deep within our own imports it can take 15 ms longer, as Python maps and unmaps pieces of its stack.
        import numpy  # noqa: F401

        _score(args)


def _score(args: argparse.Namespace) -> None:
    options = scoring_keywords(args)
    paths = options.pop("ground_truth"), options.pop("predictions")
    kind, as_json, per_class = options.pop("iou_type"), options.pop("json"), options.pop("per_class")

    for name, owner in _LABEL_MAP_FLAGS.items():
        if name in options and kind != owner:
            raise InputError(f"--{name.replace('_', '-')} applies only with --iou-type {owner}.")
    if kind not in OTHERS:
        from toolkit.evaluation.detection.files import fields_for

        truth = _read(paths[0], fields_for(kind, options.get("protocol")), options)
        result = evaluation.evaluate_detections(truth, paths[1], kind, **options)
        results, shown = {result.protocol.task: result.metrics()}, result.summary
        columns = {name: column.tolist() for name, column in result.per_class().items()} if per_class else {}
        columns |= result.best_f1_per_class() if per_class else {}
    else:
        results = _others(*paths, kind, options)
        [metrics] = results.values()
        shown, by_class = headline_metrics(metrics), [name for name in metrics if "-" in name]
        columns = {"name": by_class, "value": [metrics[name] for name in by_class]}

    if as_json:
        defined = {
            task: {k: None if math.isnan(v) else v for k, v in m.items()} for task, m in results.items()
        }
        print(json.dumps(defined, indent=2))
        return
    print(f"{next(iter(results))}\n\n{format_summary(shown)}")
    if per_class and kind in OTHERS and not columns["name"]:
        print(f"\n--iou-type {kind} has no results by class.")
    elif per_class:
        print(f"\n{format_table([*columns], [*zip(*columns.values(), strict=True)])}")


def _others(ground_truth: str, predictions: str, kind: str, options: dict[str, Any]) -> dict[str, Any]:
    if stray := sorted(options.keys() - ACCEPTED.get(kind, set())):
        flag = stray[0].replace("format", "from").replace("options", "option").replace("_", "-")
        raise InputError(f"--{flag} does not apply to --iou-type {kind}.")
    if kind == "proposals":
        truth = _read(ground_truth, (), options)
        return {"box_proposals": evaluation.evaluate_proposals(truth, predictions, **options)}
    if kind == "panoptic":
        folders = options.get("gt_folder"), options.get("pred_folder")
        return evaluation.evaluate_panoptic(ground_truth, predictions, *folders)
    if kind == "semantic":
        if "classes" in options:
            from toolkit.io.storage import read_text

            lines = read_text(options.pop("classes")).strip().splitlines()
            options["class_names"] = [line.strip() for line in lines]
        return evaluation.evaluate_sem_seg(ground_truth, predictions, **options)
    if kind == "cityscapes-instances":
        return evaluation.evaluate_cityscapes_instances(ground_truth, predictions)
    return evaluation.evaluate_cityscapes_sem_seg(ground_truth, predictions)


def _read(ground_truth: str, fields: Sequence[str], options: dict[str, Any]) -> Any:
    """Its table. The flags for reading it are taken out of `options`."""
    from toolkit.annotations import read_dataset

    return read_dataset(ground_truth, fields=fields, **{k: options.pop(k) for k in KEYWORDS if k in options})
