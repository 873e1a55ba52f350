"""Detectors from `torchvision.models.detection`."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from toolkit.data import DatasetCatalog, MetadataCatalog
from toolkit.data.collate import original_size, torchvision_target
from toolkit.modeling.adapters.base import Adapter, class_names, labels_by_name, needs_new_classes
from toolkit.structures import BitMasks, Boxes, Instances, Keypoints
from toolkit.utils.errors import InputError, import_extra, unknown_name


class TorchvisionDetector(Adapter):
    """Faster, Mask and Keypoint R-CNN, RetinaNet or FCOS, at the image size that the loader gives.

    torchvision counts keypoints as COCO's files do, from the centre of the first pixel. Ours count from its
    corner, so they move by half a pixel of the original image on the way in and out.

    Args:
        model: a builder's name, such as "maskrcnn_resnet50_fpn", or a built model whose label 0 is the
            background. The adapter switches that model's own resizing off.
        dataset_name: whose classes to detect. With `weights` they meet the model's labels by name, and other
            labels are dropped. A built model does not need it.
        weights: the name of published weights, such as "DEFAULT".
        new_classes: replace the last layers of `weights` by untrained ones for the dataset's classes.
            "if_unknown" does so unless the weights know them all, and have as many keypoints.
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
        new_classes: bool | str = False,
        aliases: Mapping[str, str] | None = None,
        input_format: str = "BGR",
        **options: Any,
    ) -> None:
        network: Any = model
        if isinstance(model, str):
            network, labels, paired = _build(model, dataset_name, weights, new_classes, aliases, options)
            if paired and dataset_name:
                self.paired_classes = class_names(dataset_name)
        elif weights or new_classes or aliases or options:
            raise InputError(
                "weights, aliases and a builder's options go with a model's name, not with a built model."
            )
        else:
            labels = list(range(1, _label_count(network)))
            if dataset_name and (count := len(class_names(dataset_name))) != len(labels):
                raise InputError(
                    f"The model has {len(labels)} classes beside the background, and {dataset_name!r} has "
                    f"{count}. Build it with num_classes={count + 1}."
                )
        super().__init__(network, labels, input_format)
        if network.transform.fixed_size is not None:
            raise InputError(f"{type(network).__name__} needs one fixed image size, which is not supported.")
        self._to_output_size = network.transform.postprocess
        network.transform.resize, network.transform.postprocess = _keep_size, _keep_results

    def forward(self, batch: Sequence[Mapping[str, Any]]) -> Any:
        images = [self.rgb(sample) / 255 for sample in batch]
        if self.training:
            return self.network(images, [self._target(sample) for sample in batch])
        sizes = [original_size(sample) for sample in batch]
        results = self._to_output_size(self.network(images), [image.shape[1:] for image in images], sizes)
        return [{"instances": self._instances(*pair)} for pair in zip(results, sizes, strict=True)]

    def _target(self, sample: Mapping[str, Any]) -> dict[str, Tensor]:
        truth = self.ground_truth(sample)
        wanted = Instances(truth.image_size, gt_boxes=truth.gt_boxes, gt_classes=truth.gt_classes)
        heads = getattr(self.network, "roi_heads", None)
        if heads is not None and heads.has_mask():
            no_masks = BitMasks(torch.zeros(0, *truth.image_size))
            wanted.gt_masks = _field(truth, "gt_masks", "use_instance_mask", no_masks)
        if heads is not None and heads.has_keypoint():
            count = heads.keypoint_predictor.out_channels
            wanted.gt_keypoints = _field(
                truth, "gt_keypoints", "use_keypoint", Keypoints(torch.zeros(0, count, 3))
            )
            if (given := wanted.gt_keypoints.tensor.shape[1]) != count:
                raise InputError(
                    f"The model finds {count} keypoints, and the samples have {given}. "
                    f"Build it with num_keypoints={given}."
                )
        target = torchvision_target(wanted, original_size(sample)) | {"labels": self.labels[truth.gt_classes]}
        return {key: value.to(self.labels.device) for key, value in target.items()}

    def _instances(self, result: dict[str, Tensor], size: tuple[int, int]) -> Instances:
        found = Instances(size, pred_boxes=Boxes(result["boxes"]), scores=result["scores"])
        if "masks" in result:
            found.pred_masks = result["masks"][:, 0] > 0.5
        if "keypoints" in result:
            scores = result["keypoints_scores"].sigmoid()
            found.pred_keypoints = torch.cat([result["keypoints"][..., :2] + 0.5, scores[..., None]], dim=2)
        return self.with_classes(found, result["labels"])


def _build(
    name: str,
    dataset_name: str | None,
    weights: str | None,
    new_classes: bool | str,
    aliases: Mapping[str, str] | None,
    options: Any,
) -> tuple[nn.Module, list[int], bool]:
    """A network, its label for each class of the dataset, and whether those were paired by name."""
    models = import_extra("torchvision", "torchvision").models
    if name not in (known := models.list_models(models.detection)):
        raise unknown_name("torchvision detector", name, known)
    if dataset_name is None:
        raise InputError(f"To build {name}, give the dataset_name whose classes it should detect.")
    if sizes := sorted(options.keys() & {"min_size", "max_size"}):
        raise InputError(f"The loader sets the image size, so leave out {sizes[0]} and resize in the mapper.")
    if name.startswith("keypoint") and "num_keypoints" not in options:
        options = {**options, "num_keypoints": _keypoint_count(dataset_name)}
    if aliases and (weights is None or new_classes is True):
        raise InputError("aliases pair classes with those of published weights. Leave them out.")
    count = len(class_names(dataset_name)) + 1
    if weights is None:
        return models.get_model(name, num_classes=count, **options), list(range(1, count)), False
    published = models.get_model_weights(name).verify(weights)
    known, points = published.meta["categories"], published.meta.get("keypoint_names")
    other_points = bool(points) and len(points) != options["num_keypoints"]
    if needs_new_classes(new_classes, known, dataset_name, aliases) or (new_classes and other_points):
        shared = {key: value for key, value in options.items() if key != "num_keypoints"}
        network = models.get_model(name, weights=published, **shared)
        untrained = models.get_model(name, num_classes=count, **options | {"weights_backbone": None})
        _take_last_layers(network, untrained, other_points)
        return network, list(range(1, count)), False
    if other_points:
        raise InputError(
            f"These weights find {len(points)} keypoints, and {dataset_name!r} has "
            f"{options['num_keypoints']}. Train new ones with new_classes=True or weights=None."
        )
    labels = labels_by_name(dict(enumerate(known)), dataset_name, aliases, "new_classes=True or weights=None")
    return models.get_model(name, weights=published, **options), labels, True


def _take_last_layers(network: Any, source: Any, keypoints: bool) -> None:
    """Give `network` those layers of `source` that have an output for each class, or for each keypoint."""
    if not hasattr(network, "roi_heads"):
        head, new = network.head.classification_head, source.head.classification_head
        head.cls_logits, head.num_classes = new.cls_logits, new.num_classes
        return
    heads = network.roi_heads
    heads.box_predictor = source.roi_heads.box_predictor
    if heads.has_mask():
        heads.mask_predictor.mask_fcn_logits = source.roi_heads.mask_predictor.mask_fcn_logits
    if keypoints:
        heads.keypoint_predictor = source.roi_heads.keypoint_predictor


def _keypoint_count(dataset_name: str) -> int:
    class_names(dataset_name)  # loading may fill the metadata
    if names := MetadataCatalog.get(dataset_name).get("keypoint_names"):
        return len(names)
    for record in DatasetCatalog.get(dataset_name):
        for annotation in record.get("annotations", ()):
            if len(points := annotation.get("keypoints", ())):
                return len(points) // 3
    raise InputError(f"{dataset_name!r} has no keypoints. Set its keypoint_names, or give num_keypoints.")


def _label_count(network: Any) -> int:
    if hasattr(network, "roi_heads"):
        return network.roi_heads.box_predictor.cls_score.out_features
    return network.head.classification_head.num_classes


def _field(truth: Instances, name: str, option: str, empty: Any) -> Any:
    if not len(truth):
        return empty
    if not truth.has(name):
        raise InputError(
            f"This model trains on {name}, which the samples lack. Give the mapper {option}=True."
        )
    return truth.get(name)


def _keep_size(image: Tensor, target: Any = None) -> tuple[Tensor, Any]:
    return image, target


def _keep_results(results: Any, *sizes: Any) -> Any:
    return results
