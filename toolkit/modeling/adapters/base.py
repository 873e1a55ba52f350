"""What adapters share: RGB input, and which of a network's labels is which class of a dataset."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from toolkit.data import DatasetCatalog, MetadataCatalog
from toolkit.structures import Instances
from toolkit.utils.errors import InputError


def class_names(dataset_name: str) -> list[str]:
    """A dataset's `thing_classes`. It is loaded if only its annotation file has them."""
    metadata = MetadataCatalog.get(dataset_name)
    if metadata.get("thing_classes") is None and DatasetCatalog.get_table(dataset_name) is None:
        DatasetCatalog.get(dataset_name)
    return list(metadata.thing_classes)


def needs_new_classes(
    new_classes: bool | str, labels: Iterable[str], dataset_name: str, aliases: Mapping[str, str] | None
) -> bool:
    """`new_classes`, where "if_unknown" is whether the network's `labels` lack a class of the dataset."""
    if isinstance(new_classes, bool):
        return new_classes
    if new_classes != "if_unknown":
        raise InputError(f'new_classes is True, False or "if_unknown", not {new_classes!r}.')
    known = {label.casefold() for label in labels}
    return not aliases and any(name.casefold() not in known for name in class_names(dataset_name))


def labels_by_name(
    labels: Mapping[int, str], dataset_name: str, aliases: Mapping[str, str] | None, remedy: str
) -> list[int]:
    """The network's label for each class of a dataset. `aliases` maps a class's name to the network's."""
    by_name = {name.casefold(): label for label, name in labels.items()}
    wanted = [(aliases or {}).get(name, name) for name in class_names(dataset_name)]
    if missing := [name for name in wanted if name.casefold() not in by_name]:
        raise InputError(
            f"The model does not know {len(missing)} of the classes of {dataset_name!r}, such as "
            f"{', '.join(map(repr, missing[:5]))}. Give its names for them as aliases={{class: name}}, "
            f"or train new classes with {remedy}."
        )
    found = [by_name[name.casefold()] for name in wanted]
    if len(set(found)) < len(found):
        raise InputError(
            f"Two classes of {dataset_name!r} have one name in the model, so it cannot tell them apart."
        )
    return found


def require_only_resized(sample: Mapping[str, Any]) -> None:
    if sample.get("reframed"):
        raise InputError(
            "The mapper cropped, padded or moved this image, so predictions cannot be scaled back to the "
            "original. Let the test mapper only resize."
        )


def require_unscaled(sample: Mapping[str, Any]) -> None:
    if sample.get("normalised"):
        raise InputError(
            "The model scales images itself, so it takes them from 0 to 255. "
            "Leave Normalize, ToFloat and ToDtype out of the augmentations."
        )


class Adapter(nn.Module):
    """Holds a `network` whose label for class i is `labels[i]`.

    Attributes:
        paired_classes: the classes that were paired with the network's own labels by name, if any were.
            Predictions are then numbered as these, whichever checkpoint is loaded.
        own_classes: the network's names for its labels, if predictions are numbered by those.
    """

    labels: Tensor
    own_classes: list[str] | None = None
    paired_classes: list[str] | None = None

    def __init__(self, network: nn.Module, labels: Sequence[int], input_format: str) -> None:
        super().__init__()
        if input_format not in ("BGR", "RGB"):
            raise InputError(
                f'input_format is the mapper\'s image_format, "BGR" or "RGB", not {input_format!r}.'
            )
        self.network: Any = network
        self.input_format = input_format
        self.register_buffer("labels", torch.tensor(labels), persistent=False)
        self.train()

    def rgb(self, sample: Mapping[str, Any]) -> Tensor:
        """The image as (3, H, W) floats from 0 to 255, on the network's device."""
        require_unscaled(sample)
        if not self.training:
            require_only_resized(sample)
        image = sample["image"].to(self.labels.device, non_blocking=True)
        return (image.flip(0) if self.input_format == "BGR" else image).float()

    def ground_truth(self, sample: Mapping[str, Any]) -> Instances:
        if "instances" not in sample:
            raise InputError('In training mode each sample needs "instances". To predict, call model.eval().')
        return sample["instances"].to(self.labels.device)

    def with_classes(self, found: Instances, labels: Tensor) -> Instances:
        """`found` with `pred_classes`, less the objects whose label is no class of the dataset."""
        rows, classes = (labels[:, None] == self.labels).nonzero(as_tuple=True)
        found = found[rows]
        found.pred_classes = classes
        return found
