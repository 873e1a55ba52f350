"""The registry of protocols, and the benchmarks that are in it from the start."""

from dataclasses import replace

from toolkit.annotations.table import AnnotationTable
from toolkit.evaluation.detection.protocol import COCO_AREAS, EVERY_AREA, UNCAPPED, Protocol
from toolkit.utils.errors import InputError, unknown_name

PROTOCOLS: dict[str, Protocol] = {}


def register_protocol(protocol: Protocol, *, force: bool = False) -> Protocol:
    """Let the name of `protocol` stand for it, and return it."""
    if protocol.name in PROTOCOLS and not force:
        raise InputError(f"A protocol named {protocol.name!r} is registered; force=True replaces it.")
    PROTOCOLS[protocol.name] = protocol
    return protocol


def get_protocol(protocol: str | Protocol) -> Protocol:
    """A protocol, given itself, its registered name, or "module:NAME" to import it from."""
    if isinstance(protocol, Protocol):
        return protocol
    if protocol in PROTOCOLS:
        return PROTOCOLS[protocol]
    if ":" not in str(protocol):
        raise unknown_name("protocol", protocol, PROTOCOLS)
    import pkgutil

    try:
        found = pkgutil.resolve_name(protocol)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"Cannot import {protocol}: {error}. Is its folder on PYTHONPATH?") from error
    if not isinstance(found, Protocol):
        raise InputError(f"{protocol} is not a Protocol, but {found!r}.")
    return found


def default_protocol(ground_truth: AnnotationTable) -> Protocol:
    if ground_truth.protocol is not None:
        return get_protocol(ground_truth.protocol)
    return COCO if ground_truth.images.negative is None else LVIS


_POSES = {
    "max_dets": (20,),
    "area_ranges": {name: COCO_AREAS[name] for name in ("all", "medium", "large")},
    "figures": ("AP", "AP_by_iou", "AP_by_area", "AP_by_class", "AR", "AR_by_iou", "AR_by_area"),
}
COCO = register_protocol(Protocol("coco", variants={"keypoints": _POSES}))

LVIS = register_protocol(
    Protocol(
        "lvis",
        max_dets=(300,),
        cap_scope="image",
        crowd_regions=False,
        ignore_flagged=True,
        drop_empty=True,
        federated=True,
        figures=("AP", "AP_by_iou", "AP_by_area", "AP_by_frequency", "AR_by_cap", "AR_by_area"),
    )
)
register_protocol(replace(LVIS, name="lvis-fixed", max_dets=(UNCAPPED,), max_per_class=10_000))

VOC = register_protocol(
    Protocol(
        "voc2012",
        area_ranges=EVERY_AREA,
        max_dets=(UNCAPPED,),
        crowd_regions=False,
        ignore_flagged=True,
        iou_thresholds=tuple(percent / 100 for percent in range(50, 100, 5)),
        strict=True,
        matching="nearest",
        ties="first",
        recall_thresholds=(),
        figures=("AP", "AP_by_iou", "AP_by_area"),
    )
)
VOC2007 = register_protocol(
    replace(VOC, name="voc2007", recall_thresholds=tuple(step * 0.1 for step in range(11)))
)
register_protocol(replace(VOC2007, name="dota", quadrilaterals=True, side_padding=1))
