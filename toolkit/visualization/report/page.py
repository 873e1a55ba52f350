"""Score the predictions and fill in the page's template, which escapes every name."""

import base64
import logging
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import deflate
import jinja2
import numpy as np

from toolkit import __version__
from toolkit.annotations import read_dataset
from toolkit.annotations.table import AnnotationTable
from toolkit.evaluation.detection.files import Source, evaluate_detections, fields_for
from toolkit.evaluation.detection.result import EvaluationResult
from toolkit.io.storage import StrPath, atomic_write, is_folder, is_local
from toolkit.utils.credentials import hide_credentials
from toolkit.utils.errors import InputError
from toolkit.visualization.report import caveats, figures
from toolkit.visualization.report.examples import KINDS, Findings
from toolkit.visualization.report.gallery import worst_images
from toolkit.visualization.report.pictures import Album

logger = logging.getLogger(__name__)

_SUBJECTS = {"bbox": "Boxes", "segm": "Masks", "boundary": "Mask boundaries", "rotated": "Rotated boxes"}
# To bound the time, there is at most one example, image to crop from and listed row for so many bytes.
_EXAMPLE_BYTES, _IMAGE_BYTES, _ROW_BYTES = 11_000, 32_000, 40
# Room for the sentences that depend on which pictures fit.
_SPARE_BYTES = 4000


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
    min_objects: int = 0,
    max_mb: float = 8,
    csv: StrPath | None = None,
    title: str | None = None,
    **scoring: Any,
) -> Path | str:
    """Write one page with the figures of an evaluation, and examples of the mistakes behind them.

    `write_report(result, "report.html")` reports on a finished result that has kept its predictions.

    Args:
        ground_truth, predictions, iou_type, scoring: as for `evaluate_detections`.
        output: a path that ends in .html. It is returned.
        compare: other predictions or their result, which those are measured against. If the two cover
            different images, the page gives no verdict, but the difference on the images that they share.
        images, split, format, options: as for `read_dataset`. Without the images, shapes are drawn on a
            plain ground.
        score_threshold: for the confusion matrix and the pictures. By default the one with the best F1.
        worst: how many whole images to show. With 0, the page has no photograph at all.
        min_objects: the table of classes starts without those that have fewer objects.
        max_mb: the size of the page. Pictures get the room that the tables leave.
        csv: a path that ends in .csv, for the list of all mistakes and changes. The page holds that list
            too, if it fits in a third of `max_mb`. A name that a spreadsheet would take for a formula gets an
            apostrophe in front.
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
    if csv is not None:
        _check_list_path(csv, ground_truth, predictions, compare)
    if images is not None and not is_folder(images):
        raise InputError(f"{images}: there is no such folder of images.")
    if worst < 0 or (score_threshold is not None and not math.isfinite(score_threshold)):
        raise InputError(f"Give 0 or more images and a finite threshold, not {worst} and {score_threshold}.")
    if min_objects < 0 or not 0 < max_mb < math.inf:
        raise InputError(f"Give 0 or more objects and a size above 0 MB, not {min_objects} and {max_mb}.")

    with caveats.collected_warnings() as logged:
        table: Any = ground_truth
        if not isinstance(table, AnnotationTable | EvaluationResult):
            fields = fields_for(iou_type, scoring.get("protocol"))
            table = read_dataset(table, images, split=split, format=format, options=options, fields=fields)
        result, other = _results(table, predictions, compare, iou_type, scoring)
    table = result.ground_truth
    if not result.objects[:, 0].any():
        raise InputError(f"{table.source} has no objects to find, so there is nothing to report.")

    names = {
        "truth": _name(table.source or None if predictions is None else ground_truth, "the ground truth"),
        "ours": _name(predictions, "Predictions", compare),
        "other": _name(compare, "the other predictions", predictions),
    }
    values = _figures(result, other, score_threshold)
    findings = Findings(result, values["threshold"], other, values["other_threshold"])
    sides = [(names["ours"], result)] + ([(names["other"], other)] if other else [])
    values |= {
        "title": title or names["ours"],
        "names": names,
        "warnings": caveats.page_warnings(logged, sides),
        "totals": findings.totals(),
        "listed": len(findings),
        "worst": worst,
        "min_objects": min_objects,
        "max_mb": max_mb,
    }
    size = int(max_mb * 1e6)
    sheet = b"" if csv is None and len(findings) * _ROW_BYTES > size / 3 else findings.csv(values["measure"])
    packed = base64.b64encode(deflate.gzip_compress(sheet, 3)).decode() if sheet else ""
    values["sheet"] = packed if len(packed) <= size / 3 else ""
    album = Album(table, result.protocol.iou_type, (images or table.image_root) if worst else None)
    page = _page(values, findings, album, size)
    with atomic_write(output) as file:
        file.write(page)
    if csv is not None:
        with atomic_write(csv) as file:
            file.write(sheet)
    return Path(output) if is_local(output) else os.fspath(output)


def _check_list_path(path: StrPath, *sources: Any) -> None:
    if Path(path).suffix.lower() != ".csv":
        raise InputError(f"{path}: end the name of the list in .csv.")
    inputs = [os.path.realpath(source) for source in sources if isinstance(source, str | os.PathLike)]
    if os.path.realpath(path) in inputs:
        raise InputError(f"{path} is an input of the report. Give the list another name.")


def _results(
    truth: Any, predictions: Source | None, compare: Any, iou_type: str | None, scoring: dict[str, Any]
) -> tuple[EvaluationResult, EvaluationResult | None]:
    """`truth` is a table, or without `predictions` the finished result."""
    if predictions is None:
        result = truth
        result.scorer.warn_of_unmatchable()
    else:
        result = evaluate_detections(truth, predictions, iou_type, **scoring)
    if compare is None or isinstance(compare, EvaluationResult):
        return result, compare
    table = result.ground_truth
    image_ids = None if result.images.all() else table.images.ids[result.images].tolist()
    rules = {"protocol": result.protocol} if predictions is None else scoring
    return result, evaluate_detections(table, compare, iou_type, **rules | {"image_ids": image_ids})


def _figures(
    result: EvaluationResult, other: EvaluationResult | None, threshold: float | None
) -> dict[str, Any]:
    """The template's values that follow from the results alone."""
    protocol, iou = result.protocol, result.protocol.iou_thresholds[0]

    def chosen(side: EvaluationResult) -> float:
        """The figures are those of the threshold as it is printed."""
        if threshold is not None:
            return threshold
        curve = side.pr_curve(iou=iou)
        best = curve.best_f1()
        return float(curve.printed(best.threshold)) if best.f1 else 0.5

    measure, used = "OKS" if protocol.iou_type == "keypoints" else "IoU", chosen(result)
    curves = figures.curves(result, other)
    return {
        "version": __version__,
        "kinds": KINDS,
        "subject": _SUBJECTS.get(protocol.iou_type, "Keypoints"),
        "measure": measure if protocol.similarity is None else "similarity",
        "result": result,
        "other": other,
        "comparison": other and result.compare(other),
        "uneven": other and caveats.uneven_coverage(result, other),
        "iou": iou,
        "threshold": used,
        "other_threshold": chosen(other) if other else used,
        "threshold_is_best": threshold is None and bool(curves["all"]["points"]),
        "classes": figures.class_rows(result, other),
        "curves": curves,
        "errors": result.errors(),
        "other_errors": other and other.errors(),
        "confusion": figures.confusion(result, used),
    }


def _page(values: dict[str, Any], findings: Findings, album: Album, size: int) -> bytes:
    """The page, with as many pictures as fit in `size` bytes. Whole images get at most half of the room."""
    templates = _templates()
    macros: Any = templates.get_template("parts.html").make_module(values)
    values["tables"] = templates.get_template("tables.html").render(values)

    def render(**pictures: Any) -> bytes:
        return _encoded(templates.get_template("page.html").render(values | pictures))

    def fitting(parts: list[str], room: float) -> list[str]:
        return parts[: np.searchsorted(np.cumsum([len(_encoded(part)) for part in parts]), room, "right")]

    room = size - _SPARE_BYTES - len(render(gallery=[], crowded_out=0, examples=[], has_photos=True))
    worst = worst_images(findings.result, values["errors"].kinds, values["threshold"], values["worst"], album)
    gallery = fitting([macros.whole(*image) for image in worst], room / 2)
    room -= len(_encoded("".join(gallery)))
    sample = findings.sample(max(room, 0) // _EXAMPLE_BYTES, size // _IMAGE_BYTES, album)
    examples = fitting([macros.example(example) for example in sample], room)

    if lacking := sorted(name for name, unread in album.unread.items() if unread):
        message = (
            f"{len(lacking)} of {len(album.unread)} images, such as {lacking[0]}, cannot be read from "
            f"{album.root}. Name their folder with --images."
        )
        logger.warning("%s", message)
        values["warnings"].append(message)
    return render(
        gallery=gallery,
        crowded_out=len(worst) - len(gallery),
        examples=[examples[i] for i in sorted(range(len(examples)), key=lambda i: sample[i].row)],
        has_photos=len(lacking) < len(album.unread),
    )


def _encoded(text: str) -> bytes:
    # JSON can hold half a surrogate pair, which UTF-8 cannot.
    return text.encode("utf-8", "xmlcharrefreplace")


def _name(source: Any, otherwise: str, rival: Any = None) -> str:
    """A file's name, or its whole path if `rival` has that name too."""
    if not isinstance(source, str | os.PathLike):
        return otherwise
    name = Path(source).name
    return name if name and name != (rival and _name(rival, "")) else os.fspath(source)


def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        finalize=lambda value: type(value)(hide_credentials(str(value))) if isinstance(value, str) else value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["figure"] = lambda value, form=".1f": (
        "\N{EN DASH}" if math.isnan(value) else format(value, form)
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment
