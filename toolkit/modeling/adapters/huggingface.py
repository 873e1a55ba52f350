"""Detectors from Hugging Face `transformers`."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from toolkit.modeling.adapters.base import Adapter, class_names, labels_by_name, output_size
from toolkit.modeling.postprocessing import detector_postprocess
from toolkit.structures import Boxes, ImageList, Instances
from toolkit.utils.errors import InputError, import_extra


class HuggingFaceDetector(Adapter):
    """Any model that `AutoModelForObjectDetection` loads, with its own normalisation and post-processing.

    The loader decides the images' size, unless the model's processor asks for one fixed size.

    Args:
        model: a name on the Hugging Face hub, or a folder.
        dataset_name: whose classes to number predictions by. They meet the model's labels by name, and other
            labels are dropped. Without it, classes are the model's own labels.
        new_classes: replace the classifier by an untrained one for the dataset's classes.
        aliases: the model's name for a class, where it differs from the dataset's.
        input_format: the mapper's `image_format`.
        score_threshold: drop predictions that score no higher.
        options: for `from_pretrained`.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        model: str,
        dataset_name: str | None = None,
        *,
        new_classes: bool = False,
        aliases: Mapping[str, str] | None = None,
        input_format: str = "BGR",
        score_threshold: float = 0.0,
        **options: Any,
    ) -> None:
        transformers = import_extra("transformers", "huggingface")
        source = {key: options[key] for key in ("revision", "cache_dir", "token") if key in options}
        if new_classes:
            if dataset_name is None:
                raise InputError("new_classes=True needs the dataset_name that has those classes.")
            names = dict(enumerate(class_names(dataset_name)))
            ids = {name: label for label, name in names.items()}
            options |= {"id2label": names, "label2id": ids, "ignore_mismatched_sizes": True}
        network = transformers.AutoModelForObjectDetection.from_pretrained(model, **options)
        labels = list(range(network.config.num_labels))
        if dataset_name is not None and not new_classes:
            labels = labels_by_name(network.config.id2label, dataset_name, aliases, "new_classes=True")
        super().__init__(network, labels, input_format)

        self.processor = processor = transformers.AutoImageProcessor.from_pretrained(model, **source)
        scale = processor.rescale_factor if processor.do_rescale else 1.0
        mean, std = (processor.image_mean, processor.image_std) if processor.do_normalize else (0.0, 1.0)
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1) / scale, persistent=False)
        self.register_buffer("std", torch.tensor(std).view(-1, 1, 1) / scale, persistent=False)
        height, width = processor.size.get("height"), processor.size.get("width")
        self.fixed_size = (height, width) if processor.do_resize and height and width else None
        self.takes_mask = "pixel_mask" in inspect.signature(network.forward).parameters
        self.score_threshold = score_threshold

    def forward(self, batch: Sequence[Mapping[str, Any]]) -> Any:
        images = [self._prepared(sample) for sample in batch]
        if self.training:
            return self._losses(images, [self.ground_truth(sample) for sample in batch])
        # Padding changes predictions, so only images of one size run together.
        if len({image.shape for image in images}) == 1:
            return self._predict(torch.stack(images), batch)
        return [self._predict(image[None], [sample])[0] for image, sample in zip(images, batch, strict=True)]

    def _prepared(self, sample: Mapping[str, Any]) -> Tensor:
        image = self.rgb(sample)
        if self.fixed_size:
            image = F.interpolate(image[None], self.fixed_size, mode="bilinear", antialias=True)[0]
        return (image - self.mean) / self.std

    def _losses(self, images: list[Tensor], truths: list[Instances]) -> dict[str, Tensor]:
        inputs: dict[str, Any] = {"pixel_values": ImageList.from_tensors(images).tensor, "labels": []}
        if self.takes_mask:
            visible = [torch.ones_like(image[0], dtype=torch.int64) for image in images]
            inputs["pixel_mask"] = ImageList.from_tensors(visible).tensor
        for truth in truths:
            # Boxes are fractions of what the model takes for the image: without a mask, the padding too.
            padding_hidden = self.takes_mask or self.fixed_size
            height, width = truth.image_size if padding_hidden else inputs["pixel_values"].shape[-2:]
            corners = truth.gt_boxes.tensor
            boxes = torch.cat([truth.gt_boxes.get_centers(), corners[:, 2:] - corners[:, :2]], dim=1)
            boxes = boxes / boxes.new_tensor([width, height, width, height])
            inputs["labels"].append({"class_labels": self.labels[truth.gt_classes], "boxes": boxes})
        return {"loss": self.network(**inputs).loss}

    def _predict(self, images: Tensor, batch: Sequence[Mapping[str, Any]]) -> list[dict[str, Instances]]:
        sizes = [output_size(sample) for sample in batch]
        outputs = self.network(pixel_values=images)
        # Under autocast these would be scaled to pixels in 16 bits.
        outputs.logits, outputs.pred_boxes = outputs.logits.float(), outputs.pred_boxes.float()
        results = self.processor.post_process_object_detection(
            outputs, threshold=self.score_threshold, target_sizes=sizes
        )
        predictions = []
        for result, size in zip(results, sizes, strict=True):
            found = Instances(size, pred_boxes=Boxes(result["boxes"]), scores=result["scores"])
            found = self.with_classes(found, result["labels"])
            predictions.append({"instances": detector_postprocess(found, *size)})
        return predictions
