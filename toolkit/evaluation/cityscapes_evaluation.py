"""Cityscapes' two benchmarks on a model's outputs."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from toolkit.annotations import rle
from toolkit.annotations.formats.cityscapes.labels import LABELS, THINGS
from toolkit.data import MetadataCatalog
from toolkit.evaluation.common.per_image import PerImageEvaluator, predicted_classes
from toolkit.evaluation.segmentation import cityscapes_instances, cityscapes_pixels
from toolkit.evaluation.segmentation.cityscapes import files_by_frame, frame_of, require_known
from toolkit.evaluation.segmentation.label_maps import count_pairs
from toolkit.io.images import encode_png
from toolkit.io.storage import StrPath
from toolkit.utils.arrays import as_array
from toolkit.utils.errors import InputError
from toolkit.utils.threads import map_in_threads


class CityscapesEvaluator(PerImageEvaluator):
    """The base of both evaluators. An input is known by its "file_name".

    Args:
        dataset_name: its metadata has `gt_dir`, a folder like `gtFine/val`.
        output_dir: where to write the predictions in the benchmark's format, in `cityscapes_instances/` or
            `cityscapes_sem_seg/`.
        distributed: whether `evaluate` gathers all ranks' images. It is then called on every rank.
    """

    _truth_suffix: ClassVar[str]

    def __init__(
        self, dataset_name: str, output_dir: StrPath | None = None, *, distributed: bool = True
    ) -> None:
        super().__init__(distributed, output_dir)
        self.dataset_name = dataset_name
        self._metadata = MetadataCatalog.get(dataset_name)
        self._truths = files_by_frame(self._metadata.gt_dir, self._truth_suffix)

    def _locate(self, sample: Mapping[str, Any]) -> tuple[str, str]:
        """An input's frame and ground truth."""
        frame = frame_of(sample["file_name"])
        require_known([frame], self._truths, self._metadata.gt_dir)
        return frame, self._truths[frame]

    def _gather_and_write(self) -> dict[str, Any] | None:
        if (gathered := self._gather()) is None:
            return None
        for files in gathered[1]:
            self._write(files)
        return gathered[0]


class CityscapesInstanceEvaluator(CityscapesEvaluator):
    """Mask AP, as `{"segm": {"AP": ..., "AP50": ...}}` in percent.

    An output's "instances" has `pred_masks` (N, H, W), `scores`, and `pred_classes` that index the metadata's
    `thing_classes`.
    """

    _truth_suffix = cityscapes_instances.TRUTH_SUFFIX

    def process(self, inputs: Sequence[Mapping[str, Any]], outputs: Sequence[Mapping[str, Any]]) -> None:
        for sample, output in zip(inputs, outputs, strict=True):
            frame, truth = self._locate(sample)
            found = self._predictions(output["instances"], frame) if "instances" in output else []
            self._records[frame] = cityscapes_instances.match_instances(truth, found)
            if self._output_dir:
                pngs = map_in_threads(lambda one: encode_png(one[0] * np.uint8(255)), found)
                files = {f"cityscapes_instances/masks/{frame}_{i}.png": png for i, png in enumerate(pngs)}
                lines = [
                    f"masks/{frame}_{i}.png {label} {score!r}\n" for i, (_, label, score) in enumerate(found)
                ]
                self._encoded[frame] = files | {
                    f"cityscapes_instances/{frame}_pred.txt": "".join(lines).encode()
                }

    def evaluate(self) -> dict[str, Any] | None:
        if (matches := self._gather_and_write()) is None:
            return None
        return {"segm": cityscapes_instances.summarize_instances(matches, self._truths)}

    def _predictions(self, instances: Any, frame: str) -> list[tuple[np.ndarray, int, float]]:
        scores = as_array(instances.scores).tolist()
        if not scores:
            return []
        label_of = {label.name: label.id for label in THINGS}
        known = {number: label_of.get(name) for number, name in enumerate(self._metadata.thing_classes)}
        labels = []
        for index, number in enumerate(as_array(instances.pred_classes).tolist()):
            if (label := known.get(number)) is None:
                raise InputError(
                    f"{frame}: prediction {index} has class {number}, which in thing_classes is none of "
                    f"{', '.join(label_of)}. Check the model's classes against the dataset's metadata."
                )
            labels.append(label)
        rles = getattr(instances.pred_masks, "rles", None)
        masks = as_array(instances.pred_masks) if rles is None else rle.decode(rles)
        masks = masks >= 0.5 if masks.dtype.kind == "f" else masks.astype(bool, copy=False)
        return list(zip(masks, labels, scores, strict=True))


class CityscapesSemSegEvaluator(CityscapesEvaluator):
    """`{"sem_seg": {"IoU": ..., "iIoU": ..., "IoU_sup": ..., "iIoU_sup": ...}}` in percent.

    An output's "sem_seg" is (19, H, W) scores or (H, W) train ids, where 255 is no answer.
    """

    _truth_suffix = cityscapes_pixels.TRUTH_SUFFIX

    def process(self, inputs: Sequence[Mapping[str, Any]], outputs: Sequence[Mapping[str, Any]]) -> None:
        for sample, output in zip(inputs, outputs, strict=True):
            frame, truth = self._locate(sample)
            labels = _label_ids(predicted_classes(output["sem_seg"], frame), frame)
            self._records[frame] = cityscapes_pixels.count_pixels(truth, labels)
            if self._output_dir:
                self._encoded[frame] = {f"cityscapes_sem_seg/{frame}_pred.png": encode_png(labels)}

    def evaluate(self) -> dict[str, Any] | None:
        if (counts := self._gather_and_write()) is None:
            return None
        return {"sem_seg": cityscapes_pixels.summarize_pixels(counts, self._truths)}


def _label_ids(train_ids: np.ndarray, frame: str) -> np.ndarray:
    present = count_pairs(train_ids, train_ids, frame)[:, 0].tolist()
    if unknown := set(present) - {*range(len(LABELS)), 255}:
        raise InputError(
            f"{frame}: class {min(unknown)} is predicted, but train ids are 0 to {len(LABELS) - 1}."
        )
    lookup = np.zeros(256, np.uint8)
    lookup[: len(LABELS)] = [label.id for label in LABELS]
    return lookup.take(train_ids)
