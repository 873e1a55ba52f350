"""Run a model on data that it does not train on, for its predictions or its losses."""

import itertools
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from toolkit.engine.assembly.parts import Parts
from toolkit.engine.state.classes import Classes, Renumbering, classes_of
from toolkit.evaluation import inference_context, inference_on_dataset
from toolkit.modeling.adapters import HuggingFaceDetector
from toolkit.modeling.base import BaseModel, compute_losses
from toolkit.utils import comm
from toolkit.utils.events import EventStorage
from toolkit.utils.seeding import run_seeds, separate_rng


def score_predictions(
    parts: Parts, split: str, classes: Classes, notify: Callable[[int, Any, Any], None]
) -> dict[str, Any]:
    """The evaluators' results on "val" or "test", for a model that has these `classes`.

    `notify` gets each batch's index, inputs and outputs.
    """
    renumber = Renumbering(classes, classes_of(parts.dataset_names(split)))
    model, count = parts.predictor(split), itertools.count()
    step = getattr(model, f"{split}_step", model)

    def infer(batch: Any) -> Any:
        outputs = renumber(step(batch))
        notify(next(count), batch, outputs)
        return outputs

    with inference_context(model):
        return inference_on_dataset(infer, parts.loader(split), parts.evaluators(split))


def validation_losses(model: nn.Module, loader: Iterable[Any]) -> dict[str, float]:
    """Each loss's mean over the batches of all ranks, and their sum as "total_loss".

    A model that samples its targets samples alike each time.
    """
    totals: Counter[str] = Counter()
    batches = 0
    with separate_rng(run_seeds(0)), _loss_mode(model), torch.no_grad(), EventStorage():
        for batch in loader:
            with nullcontext() if isinstance(model, BaseModel) else _WithoutDropout():
                losses = compute_losses(model, batch, False)
            totals.update({name: loss.item() for name, loss in losses.items()})
            batches += 1
    return mean_losses(comm.all_gather(totals), sum(comm.all_gather(batches)))


def mean_losses(parts: Sequence[Mapping[str, float]], count: int) -> dict[str, float]:
    """Add up `parts` by name and divide by `count`."""
    means: dict[str, float] = {}
    for part in parts:
        for name, value in part.items():
            means[name] = means.get(name, 0.0) + value / count
    return {**means, "total_loss": sum(means.values())}


class _WithoutDropout(TorchFunctionMode):
    """Turns off the dropout that a module in training mode calls as a function."""

    _DROPOUTS = (F.dropout, F.dropout1d, F.dropout2d, F.dropout3d, F.alpha_dropout, F.feature_alpha_dropout)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in self._DROPOUTS:
            return args[0]
        if func is F.scaled_dot_product_attention:
            if len(args) > 4:
                args = (*args[:4], 0.0, *args[5:])
            else:
                kwargs = {**kwargs, "dropout_p": 0.0}
        return func(*args, **kwargs)


@contextmanager
def _loss_mode(model: nn.Module) -> Iterator[None]:
    """Training mode, in which alone a plain module returns losses, without its effects on the model."""
    buffers = {name: buffer.clone() for name, buffer in model.named_buffers()}
    with inference_context(model):
        if not isinstance(model, BaseModel):
            model.train()
            for module in model.modules():
                if module is not model and _is_layer(module):
                    module.training = False
                elif isinstance(module, HuggingFaceDetector):
                    module.network.eval()
        try:
            yield
        finally:
            for name, buffer in buffers.items():
                model.get_buffer(name).detach().copy_(buffer)


def _is_layer(module: nn.Module) -> bool:
    """Whether training mode only makes it drop values or track statistics."""
    kinds = [nn.modules.batchnorm._NormBase, nn.modules.dropout._DropoutNd, nn.MultiheadAttention]
    if operators := sys.modules.get("torchvision.ops"):
        kinds.append(operators.StochasticDepth)
    # The drop-path layers of timm, transformers and mmcv share no base class, but all state a `drop_prob`.
    return isinstance(module, tuple(kinds)) or (hasattr(module, "drop_prob") and not [*module.children()])
