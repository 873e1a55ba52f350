"""Score the predictions and fill in the page's template, which escapes every name."""

import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2

from toolkit import __version__
from toolkit.annotations import read_dataset
from toolkit.annotations.table import AnnotationTable
from toolkit.evaluation.detection.files import Source, evaluate_detections, fields_for, score
from toolkit.evaluation.detection.result import EvaluationResult
from toolkit.io.storage import StrPath, atomic_write, is_folder
from toolkit.utils.errors import InputError
from toolkit.visualization.report import figures
from toolkit.visualization.report.gallery import worst_images

_SUBJECTS = {"bbox": "Boxes", "segm": "Masks", "boundary": "Mask boundaries", "rotated": "Rotated boxes"}


def write_report(
    ground_truth: Source | EvaluationResult,
    predictions: Source | None = None,
    output: StrPath | None = None,
    *,
    compare: Source | EvaluationResult | None = None,
    images: StrPath | None = None,
    split: str | None = None,
    format: str | None = None,
    options: Mapping[str, str] | None = None,
    iou_type: str | None = None,
    score_threshold: float | None = None,
    worst: int = 24,
    title: str | None = None,
    **scoring: Any,
) -> Path:
    """Write the summary, class table, curves, error breakdown, confusion matrix and worst images.

    `write_report(result, "report.html")` reports on a finished result that has kept its predictions.

    Args:
        ground_truth, predictions, iou_type, scoring: as for `evaluate_detections`.
        output: a path that ends in .html. It is returned.
        compare: other predictions, which those are measured against.
        images, split, format, options: as for `read_dataset`. Without the images, shapes are drawn on a
            plain ground.
        score_threshold: for the confusion matrix and the images. By default the one with the best F1.
        worst: how many images to show.
    """
    if isinstance(ground_truth, EvaluationResult):
        if output is None and isinstance(predictions, str | os.PathLike):
            predictions, output = None, predictions
        if predictions is not None or scoring or any((split, format, options, iou_type)):
            raise InputError("A result is scored already, so it takes no predictions or options for scoring.")
    elif predictions is None:
        raise InputError("Give the predictions, or a finished result in place of the ground truth.")
    if output is None or Path(output).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{output}: the report is a web page, so end its name in .html.")
    if images is not None and not is_folder(images):
        raise InputError(f"{images}: there is no such folder of images.")
    if worst < 0 or (score_threshold is not None and not math.isfinite(score_threshold)):
        raise InputError(f"Give 0 or more images and a finite threshold, not {worst} and {score_threshold}.")
    table: Any = ground_truth
    if not isinstance(table, AnnotationTable | EvaluationResult):
        fields = fields_for(iou_type, scoring.get("protocol"))
        table = read_dataset(table, images, split=split, format=format, options=options, fields=fields)
    result = table if predictions is None else evaluate_detections(table, predictions, iou_type, **scoring)
    table = result.ground_truth
    if compare is None or isinstance(compare, EvaluationResult):
        other = compare
    elif predictions is None:
        other = score(table, compare, result.protocol, table.images.ids[result.images].tolist())
    else:
        other = evaluate_detections(table, compare, iou_type, **scoring)
    if not result.objects[:, 0].any():
        raise InputError(f"{table.source} has no objects to find, so there is nothing to report.")

    iou, errors = result.protocol.iou_thresholds[0], result.errors()
    curve = result.pr_curve(iou=iou)
    best = curve.best_f1()
    threshold = score_threshold
    if threshold is None:
        threshold = 0.5 if math.isnan(best.threshold) else float(curve.printed(best.threshold))
    names = {
        "truth": _name(ground_truth, "the ground truth"),
        "ours": _name(predictions, "Predictions", compare),
        "other": _name(compare, "the other predictions", predictions),
    }
    measure = "OKS" if result.protocol.iou_type == "keypoints" else "IoU"
    page = _template().render(
        version=__version__,
        title=title or names["ours"],
        names=names,
        subject=_SUBJECTS.get(result.protocol.iou_type, "Keypoints"),
        measure=measure if result.protocol.similarity is None else "similarity",
        result=result,
        other=other,
        comparison=other and result.compare(other),
        iou=iou,
        best=best,
        best_threshold=curve.printed(best.threshold),
        threshold=threshold,
        threshold_is_best=score_threshold is None and not math.isnan(best.threshold),
        classes=figures.class_rows(result, other),
        curves=figures.curves(result, other),
        errors=errors,
        other_errors=other and other.errors(),
        confusion=figures.confusion(result, threshold),
        gallery=worst_images(result, errors.kinds, threshold, worst, images or table.image_root),
    )
    with atomic_write(output) as file:
        # JSON can hold half a surrogate pair, which UTF-8 cannot.
        file.write(page.encode("utf-8", "xmlcharrefreplace"))
    return Path(output)


def _name(source: Any, otherwise: str, rival: Any = None) -> str:
    """A file's name, or its whole path if `rival` has that name too."""
    if not isinstance(source, str | os.PathLike):
        return otherwise
    name = Path(source).name
    return name if name and name != (rival and _name(rival, "")) else os.fspath(source)


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["figure"] = lambda value, form=".1f": (
        "\N{EN DASH}" if math.isnan(value) else format(value, form)
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.get_template("page.html")
