"""Detectors from Hugging Face `transformers`."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor

from toolkit.data.collate import HuggingFaceCollator, original_size
from toolkit.modeling.adapters.base import Adapter, class_names, labels_by_name, needs_new_classes
from toolkit.modeling.postprocessing import detector_postprocess
from toolkit.structures import Boxes, Instances
from toolkit.utils.errors import InputError, import_extra
from toolkit.utils.events import get_event_storage, has_event_storage

_SOURCE_OPTIONS = (
    *("subfolder", "revision", "cache_dir", "token", "proxies"),
    *("local_files_only", "force_download", "trust_remote_code"),
)


class HuggingFaceDetector(Adapter):
    """Any model that `AutoModelForObjectDetection` loads, with its own normalisation and post-processing.

    The loader decides the images' size, unless the model's processor has a `height` and `width`, or a
    `max_height` and `max_width`. With a `pad_size`, boxes are fractions of the padded image, as in the labels
    that such a processor makes. Each term of the loss goes to the event storage, as the model reports it.
    At inference only images of equal size run together, because padding would change the predictions.

    Args:
        model: a name on the Hugging Face hub, or a folder.
        dataset_name: whose classes to number predictions by. They meet the model's labels by name, and other
            labels are dropped. Without it, classes are the model's own labels.
        new_classes: replace the classifier by an untrained one for the dataset's classes. "if_unknown"
            does so unless the model knows them all.
        aliases: the model's name for a class, where it differs from the dataset's.
        input_format: the mapper's `image_format`.
        score_threshold: drop predictions that score no higher.
        options: for `from_pretrained`. Weights are float32 unless these name a `dtype`.
    """

    def __init__(
        self,
        model: str,
        dataset_name: str | None = None,
        *,
        new_classes: bool | str = False,
        aliases: Mapping[str, str] | None = None,
        input_format: str = "BGR",
        score_threshold: float = 0.0,
        **options: Any,
    ) -> None:
        transformers = import_extra("transformers", "huggingface")
        source = {key: options[key] for key in _SOURCE_OPTIONS if key in options}
        if "torch_dtype" not in options:
            options.setdefault("dtype", torch.float32)
        if new_classes and dataset_name is None:
            raise InputError("new_classes=True needs the dataset_name that has those classes.")
        if aliases and (new_classes is True or dataset_name is None):
            raise InputError("aliases pair the classes of dataset_name with the model's own. Leave them out.")
        load = partial(transformers.AutoModelForObjectDetection.from_pretrained, model, **options)
        if new_classes and dataset_name is not None:
            stored = transformers.AutoConfig.from_pretrained(model, **source).id2label
            new_classes = needs_new_classes(new_classes, stored.values(), dataset_name, aliases)
        if new_classes and dataset_name is not None:
            network = _with_new_classes(load, class_names(dataset_name), len(stored))
        else:
            network = load()
        labels = list(range(network.config.num_labels))
        if dataset_name is not None and not new_classes:
            labels = labels_by_name(network.config.id2label, dataset_name, aliases, "new_classes=True")
            self.paired_classes = class_names(dataset_name)
        if dataset_name is None:
            self.own_classes = [network.config.id2label[label] for label in labels]
        super().__init__(network, labels, input_format)

        self.processor = transformers.AutoImageProcessor.from_pretrained(model, **source)
        takes_mask = "pixel_mask" in inspect.signature(network.forward).parameters
        self.collator = HuggingFaceCollator(self.processor, input_format, pixel_mask=takes_mask)
        self.score_threshold = score_threshold

    def forward(self, batch: Sequence[Mapping[str, Any]]) -> Any:
        images = [self.collator.prepare(self.rgb(sample)) for sample in batch]
        if self.training:
            return self._losses(images, [self.ground_truth(sample) for sample in batch])
        # Padding changes predictions, so only images that get the same either way run together.
        if self.collator.pad_size or len({image.shape for image in images}) == 1:
            return self._predict(images, batch)
        return [self._predict([image], [sample])[0] for image, sample in zip(images, batch, strict=True)]

    def _inputs(self, images: list[Tensor], truths: list[Instances] | None = None) -> dict[str, Any]:
        inputs = self.collator.inputs(images, truths)
        return inputs | {"pixel_values": inputs["pixel_values"].to(self.network.dtype)}

    def _losses(self, images: list[Tensor], truths: list[Instances]) -> dict[str, Tensor]:
        # Without their masks, which a detector would not read.
        boxes = [
            Instances(t.image_size, gt_boxes=t.gt_boxes, gt_classes=self.labels[t.gt_classes]) for t in truths
        ]
        inputs = self._inputs(images, boxes)
        # The matchers have no arithmetic in 16 bits, and autocast gives them 32.
        dtype = self.network.dtype
        with torch.autocast(self.labels.device.type, dtype) if dtype.itemsize == 2 else nullcontext():
            outputs = self.network(**inputs)
        if has_event_storage() and (terms := outputs.get("loss_dict")):
            values = torch.stack([term.detach().float() for term in terms.values()]).tolist()
            get_event_storage().put_scalars(**dict(zip(terms, values, strict=True)))
        return {"loss": outputs.loss}

    def _predict(
        self, images: list[Tensor], batch: Sequence[Mapping[str, Any]]
    ) -> list[dict[str, Instances]]:
        sizes = [original_size(sample) for sample in batch]
        outputs = self.network(**self._inputs(images))
        # In 16 bits they would be scaled to pixels coarsely.
        outputs.logits, outputs.pred_boxes = outputs.logits.float(), outputs.pred_boxes.float()
        if padded := self.collator.pad_size:
            stretch = [[padded[1] / image.shape[2], padded[0] / image.shape[1]] * 2 for image in images]
            outputs.pred_boxes = outputs.pred_boxes * outputs.pred_boxes.new_tensor(stretch)[:, None]
        results = self.processor.post_process_object_detection(
            outputs, threshold=self.score_threshold, target_sizes=sizes
        )
        predictions = []
        for result, size in zip(results, sizes, strict=True):
            found = Instances(size, pred_boxes=Boxes(result["boxes"]), scores=result["scores"])
            found = self.with_classes(found, result["labels"])
            predictions.append({"instances": detector_postprocess(found, *size)})
        return predictions


def _with_new_classes(load: Callable[..., Any], names: list[str], stored_count: int) -> Any:
    """The pretrained network, in which each weight that has a row for each class is untrained."""

    def for_classes(classes: list[str]) -> Any:
        ids = {name: label for label, name in enumerate(classes)}
        return load(id2label=dict(enumerate(classes)), label2id=ids, ignore_mismatched_sizes=True)

    network = for_classes(names)
    if len(names) == stored_count:
        # transformers renews only what has another shape. The last rows are taken, since a row for
        # "no object" or for padding comes last.
        renewed = for_classes(["", *names]).state_dict()
        for name, weight in network.state_dict().items():
            if weight.shape != renewed[name].shape:
                weight.copy_(renewed[name][tuple(slice(-length, None) for length in weight.shape)])
    return network
