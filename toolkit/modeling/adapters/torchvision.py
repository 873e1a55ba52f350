"""Detectors from `torchvision.models.detection`."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from toolkit.modeling.adapters.base import Adapter, class_names, labels_by_name, output_size
from toolkit.structures import BitMasks, Boxes, Instances, Keypoints, PolygonMasks
from toolkit.utils.errors import InputError, import_extra, unknown_name


class TorchvisionDetector(Adapter):
    """Faster, Mask and Keypoint R-CNN, RetinaNet or FCOS, at the image size that the loader gives.

    Args:
        model: a builder's name, such as "maskrcnn_resnet50_fpn", or a built model whose label 0 is the
            background. The adapter switches that model's own resizing off.
        dataset_name: whose classes to detect. With `weights` they meet the model's labels by name, and other
            labels are dropped. A built model does not need it.
        weights: the name of published weights, such as "DEFAULT".
        aliases: the weights' name for a class, where it differs from the dataset's.
        input_format: the mapper's `image_format`.
        options: for the builder, such as `weights_backbone=None`.
    """

    def __init__(
        self,
        model: str | nn.Module,
        dataset_name: str | None = None,
        *,
        weights: str | None = None,
        aliases: Mapping[str, str] | None = None,
        input_format: str = "BGR",
        **options: Any,
    ) -> None:
        network: Any = model
        if isinstance(model, str):
            network, labels = _build(model, dataset_name, weights, aliases, options)
        elif weights or options:
            raise InputError(
                "weights and a builder's options go with a model's name, not with a built model."
            )
        else:
            labels = list(range(1, _label_count(network)))
        super().__init__(network, labels, input_format)
        if network.transform.fixed_size is not None:
            raise InputError(f"{type(network).__name__} needs one fixed image size, which is not supported.")
        self._to_output_size = network.transform.postprocess
        network.transform.resize, network.transform.postprocess = _keep_size, _keep_results

    def forward(self, batch: Sequence[Mapping[str, Any]]) -> Any:
        images = [self.rgb(sample) / 255 for sample in batch]
        if self.training:
            return self.network(images, [self._target(self.ground_truth(sample)) for sample in batch])
        sizes = [output_size(sample) for sample in batch]
        results = self._to_output_size(self.network(images), [image.shape[1:] for image in images], sizes)
        return [{"instances": self._instances(*pair)} for pair in zip(results, sizes, strict=True)]

    def _target(self, truth: Instances) -> dict[str, Tensor]:
        target = {"boxes": truth.gt_boxes.tensor, "labels": self.labels[truth.gt_classes]}
        heads = getattr(self.network, "roi_heads", None)
        if heads is not None and heads.has_mask():
            masks = _field(
                truth, "gt_masks", "use_instance_mask", BitMasks(torch.zeros(0, *truth.image_size))
            )
            if isinstance(masks, PolygonMasks):
                masks = BitMasks.from_polygon_masks(masks, *truth.image_size)
            target["masks"] = masks.tensor.to(self.labels.device).view(torch.uint8)
        if heads is not None and heads.has_keypoint():
            none = Keypoints(torch.zeros(0, heads.keypoint_predictor.out_channels, 3))
            target["keypoints"] = _field(truth, "gt_keypoints", "use_keypoint", none).tensor.to(
                self.labels.device
            )
        return target

    def _instances(self, result: dict[str, Tensor], size: tuple[int, int]) -> Instances:
        found = Instances(size, pred_boxes=Boxes(result["boxes"]), scores=result["scores"])
        if "masks" in result:
            found.pred_masks = result["masks"][:, 0] > 0.5
        if "keypoints" in result:
            scores = result["keypoints_scores"].sigmoid()
            found.pred_keypoints = torch.cat([result["keypoints"][..., :2], scores[..., None]], dim=2)
        return self.with_classes(found, result["labels"])


def _build(
    name: str, dataset_name: str | None, weights: str | None, aliases: Mapping[str, str] | None, options: Any
) -> tuple[nn.Module, list[int]]:
    """A network, and its label for each class of the dataset."""
    models = import_extra("torchvision", "torchvision").models
    if name not in (known := models.list_models(models.detection)):
        raise unknown_name("torchvision detector", name, known)
    if dataset_name is None:
        raise InputError(f"To build {name}, give the dataset_name whose classes it should detect.")
    if weights is None:
        count = len(class_names(dataset_name)) + 1
        return models.get_model(name, num_classes=count, **options), list(range(1, count))
    published = models.get_model_weights(name).verify(weights)
    labels = labels_by_name(
        dict(enumerate(published.meta["categories"])), dataset_name, aliases, "weights=None"
    )
    return models.get_model(name, weights=published, **options), labels


def _label_count(network: Any) -> int:
    if hasattr(network, "roi_heads"):
        return network.roi_heads.box_predictor.cls_score.out_features
    return network.head.classification_head.num_classes


def _field(truth: Instances, name: str, option: str, empty: Any) -> Any:
    if truth.has(name):
        return truth.get(name)
    if len(truth):
        raise InputError(
            f"This model trains on {name}, which the samples lack. Give the mapper {option}=True."
        )
    return empty


def _keep_size(image: Tensor, target: Any = None) -> tuple[Tensor, Any]:
    return image, target


def _keep_results(results: Any, *sizes: Any) -> Any:
    return results
