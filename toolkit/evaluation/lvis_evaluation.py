"""LVIS's federated AP."""

from collections.abc import Mapping
from typing import Any

from toolkit.evaluation.common.instance_evaluation import InstanceEvaluator
from toolkit.evaluation.detection.protocol import Protocol, lvis_protocol
from toolkit.io.storage import StrPath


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
    ) -> None:
        self._max_dets, self._fixed_ap = max_dets_per_image, fixed_ap
        tasks = None if isinstance(tasks, Mapping) else tasks
        super().__init__(dataset_name, tasks, distributed, output_dir, keep_predictions)
        # Ground truth that is not LVIS's shows now, and not once the model has run.
        self._scorer("bbox")

    def protocol(self, task: str) -> Protocol:
        return lvis_protocol(task, max_dets=self._max_dets, fixed=self._fixed_ap)
