"""LVIS's federated AP."""

from collections.abc import Mapping
from typing import Any

from toolkit.evaluation.common.instance_evaluation import InstanceEvaluator
from toolkit.evaluation.detection.protocol import Protocol
from toolkit.io.storage import StrPath
from toolkit.utils.errors import InputError


class LVISEvaluator(InstanceEvaluator):
    """Gives `{"bbox": {"AP": ..., "APr": ..., "APc": ..., "APf": ...}, "segm": ...}` in percent.

    Args:
        output_dir: where `evaluate` writes lvis_instances_results.json.
        max_dets_per_image: the cap on all predictions in an image, 300 by default.
        fixed_ap: no cap on an image by default. Each class's best 10,000 predictions in the dataset count.

    The other arguments are `COCOEvaluator`'s.
    """

    results_file = "lvis_instances_results.json"
    default_tasks = ("bbox", "segm")

    def __init__(
        self,
        dataset_name: Any,
        tasks: Any = None,
        distributed: bool = True,
        output_dir: StrPath | None = None,
        *,
        max_dets_per_image: int | None = None,
        fixed_ap: bool = False,
        keep_predictions: bool = False,
        protocol: str | Protocol | None = None,
    ) -> None:
        if protocol and fixed_ap:
            raise InputError("fixed_ap chooses a protocol, so give only one of the two.")
        protocol = protocol or ("lvis-fixed" if fixed_ap else "lvis")
        tasks = None if isinstance(tasks, Mapping) else tasks
        super().__init__(
            dataset_name,
            tasks,
            distributed,
            output_dir,
            keep_predictions,
            protocol,
            max_dets=max_dets_per_image,
        )
        # Ground truth that is not LVIS's shows now, and not once the model has run.
        self._scorer(self._protocol.task)
