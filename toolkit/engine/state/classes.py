"""The names behind a model's class numbers, and its predictions under another dataset's numbers."""

import logging
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from toolkit.annotations.classes import describe_difference
from toolkit.data import MetadataCatalog
from toolkit.structures import Instances
from toolkit.utils.errors import InputError

logger = logging.getLogger(__name__)

Classes = dict[str, list[str]]
"""Those of "thing_classes", "stuff_classes" and "keypoint_names" that are known."""
_KINDS = ("thing_classes", "stuff_classes", "keypoint_names")


def classes_of(dataset_names: Iterable[str]) -> Classes:
    """What the datasets' metadata says. The first to name a kind decides."""
    found: Classes = {}
    for metadata in map(MetadataCatalog.get, dataset_names):
        found = {kind: [*map(str, metadata.get(kind))] for kind in _KINDS if metadata.get(kind)} | found
    return found


def require_same_classes(model: Classes, data: Classes, remedy: str) -> None:
    for kind in _differing(model, data):
        difference = describe_difference(model[kind], data[kind], "the model", "the training data")
        raise InputError(f"The model's {kind} are not those of the training data. {difference} {remedy}")


def _differing(first: Classes, second: Classes) -> list[str]:
    return [kind for kind in _KINDS if kind in first and kind in second and first[kind] != second[kind]]


class Renumbering:
    """Gives a batch's predictions the numbers that `dataset` has for the names that `model` has.

    Objects of a class that the dataset lacks are dropped. Without a difference, predictions pass as they are.
    """

    def __init__(self, model: Classes, dataset: Classes) -> None:
        self._names = {kind: (model[kind], dataset[kind]) for kind in _differing(model, dataset)}
        self._places: dict[str, Tensor] = {}

    def __call__(self, outputs: Any) -> Any:
        if not self._names or not isinstance(outputs, list | tuple):
            return outputs
        return [self._renumbered(one) if isinstance(one, Mapping) else one for one in outputs]

    def _renumbered(self, output: Mapping[str, Any]) -> dict[str, Any]:
        output = dict(output)
        if "panoptic_seg" in output and self._names.keys() - {"keypoint_names"}:
            raise InputError(
                "The checkpoint numbers its classes otherwise than this dataset, and panoptic segments are "
                "not renumbered. Register the dataset with the checkpoint's classes, in their order."
            )
        if "instances" in output:
            output["instances"] = self._instances(output["instances"])
        if "sem_seg" in output and "stuff_classes" in self._names:
            output["sem_seg"] = self._sem_seg(torch.as_tensor(output["sem_seg"]))
        return output

    def _sem_seg(self, found: Tensor) -> Tensor:
        """(C, H, W) scores, or a label map. A label that is no class of the model, such as 255, stays."""
        places = self._places_in_model("stuff_classes").to(found.device)
        if found.ndim == 3 and (len(found) > 1 or found.is_floating_point()):
            scores = found if found.is_floating_point() else found.float()
            return scores[places].masked_fill((places < 0)[:, None, None], -torch.inf)
        own, wanted = self._names["stuff_classes"]
        present, pixels = found.long().unique(return_inverse=True)
        names = {label: own[label] for label in present.tolist() if 0 <= label < len(own)}
        if lacking := [name for name in names.values() if name not in wanted]:
            raise InputError(
                f'The label map in "sem_seg" has the class {lacking[0]!r}, which the dataset lacks. Add it '
                "to the dataset's stuff_classes, or return (C, H, W) scores so that the next best counts."
            )
        numbers = [wanted.index(names[label]) if label in names else label for label in present.tolist()]
        return present.new_tensor(numbers)[pixels]

    def _instances(self, found: Instances) -> Instances:
        if found.has("pred_classes") and "thing_classes" in self._names:
            places = self._places_in_model("thing_classes").to(found.pred_classes.device)
            rows, classes = (found.pred_classes[:, None] == places).nonzero(as_tuple=True)
            found = found[rows]
            found.pred_classes = classes
        if found.has("pred_keypoints") and "keypoint_names" in self._names:
            found = Instances(found.image_size, **found.get_fields())
            found.pred_keypoints = found.pred_keypoints[:, self._places_in_model("keypoint_names")]
        return found

    def _places_in_model(self, kind: str) -> Tensor:
        """The model's number for each of the dataset's names, or -1."""
        if kind not in self._places:
            own, wanted = self._names[kind]
            numbers = {name: number for number, name in enumerate(own)}
            missing = [name for name in wanted if name not in numbers]
            repeated = len(numbers) < len(own) or len(set(wanted)) < len(wanted)
            if repeated or missing == wanted or (missing and kind == "keypoint_names"):
                difference = describe_difference(own, wanted, "the model", "the dataset")
                raise InputError(
                    f"The model's {kind} cannot be paired with the dataset's by name. {difference} "
                    f"Give the dataset the model's {kind}, which begin {own[:5]}."
                )
            if missing:
                logger.warning("The model never predicts %d classes, such as %s.", len(missing), missing[:5])
            self._places[kind] = torch.tensor([numbers.get(name, -1) for name in wanted])
        return self._places[kind]
