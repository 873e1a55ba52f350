"""Count the operations, activations and parameters of models that take lists of dicts, with fvcore."""

import io
import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import cloudpickle
import torch
from torch import Tensor, nn

from toolkit.utils.torchscript import fvcore_nn

__all__ = [
    "FlopCountAnalysis",
    "TracingAdapter",
    "activation_count_operators",
    "find_unused_parameters",
    "flop_count_operators",
    "parameter_count",
    "parameter_count_table",
]

parameter_count, parameter_count_table = fvcore_nn.parameter_count, fvcore_nn.parameter_count_table


def _flatten(value: Any) -> tuple[tuple[Tensor, ...], Callable[[Sequence[Tensor]], Any]]:
    """The tensors anywhere within `value`, and a function that builds it again around other tensors."""
    tensors: list[Tensor] = []
    frame = io.BytesIO()

    # Pickling is the one walk that reaches into every container, Instances and a project's own too.
    class Taking(cloudpickle.Pickler):
        def persistent_id(self, part: Any) -> int | None:
            if not isinstance(part, Tensor):
                return None
            tensors.append(part)
            return len(tensors) - 1

    def rebuild(others: Sequence[Tensor]) -> Any:
        class Placing(pickle.Unpickler):
            def persistent_load(self, index: int) -> Tensor:
                return others[index]

        return Placing(io.BytesIO(frame.getvalue())).load()

    Taking(frame).dump(value)
    return tuple(tensors), rebuild


class TracingAdapter(nn.Module):
    """`model` as a module from tensors to tensors, which is what tracing needs.

    Args:
        inputs: the model's argument, or a tuple of its arguments. All but their tensors stays constant.
        inference_func: called as `inference_func(model, *inputs)` in place of the model.
        allow_non_tensor: has no effect, since other values are always allowed.

    Attributes:
        flattened_inputs: the tensors of `inputs`, to call this module with.
        inputs_schema, outputs_schema: functions from such tensors to the inputs, and to the last outputs.
    """

    def __init__(
        self,
        model: nn.Module,
        inputs: Any,
        inference_func: Callable[..., Any] | None = None,
        allow_non_tensor: bool = False,
    ) -> None:
        super().__init__()
        parallel = isinstance(model, nn.parallel.DistributedDataParallel | nn.DataParallel)
        self.model: Any = model.module if parallel else model
        self.inference_func = inference_func
        self.flattened_inputs, self.inputs_schema = _flatten(
            inputs if isinstance(inputs, tuple) else (inputs,)
        )
        self.outputs_schema: Callable[[Sequence[Tensor]], Any] | None = None

    def forward(self, *args: Tensor) -> tuple[Tensor, ...]:
        inputs = self.inputs_schema(args)
        with torch.no_grad():
            outputs = self.inference_func(self.model, *inputs) if self.inference_func else self.model(*inputs)
        tensors, self.outputs_schema = _flatten(outputs)
        return tensors


class FlopCountAnalysis(fvcore_nn.FlopCountAnalysis):
    """fvcore's count of multiply-adds, for any inputs. The names of modules begin with "model"."""

    def __init__(self, model: nn.Module, inputs: Any) -> None:
        adapter = TracingAdapter(model, inputs)
        super().__init__(adapter, adapter.flattened_inputs)


@contextmanager
def _in_mode(model: nn.Module, training: bool) -> Iterator[None]:
    before = {module: module.training for module in model.modules()}
    model.train(training)
    try:
        yield
    finally:
        for module, mode in before.items():
            module.training = mode


def _count(counter: Callable[..., Any], model: nn.Module, inputs: Any, **kwargs: Any) -> dict[str, float]:
    adapter = TracingAdapter(model, inputs)
    with _in_mode(model, training=False):
        return counter(adapter, adapter.flattened_inputs, **kwargs)[0]


def flop_count_operators(model: nn.Module, inputs: Any) -> dict[str, float]:
    """The billions of multiply-adds by operator, in evaluation mode. They may depend on what is detected."""
    return _count(fvcore_nn.flop_count, model, inputs)


def activation_count_operators(model: nn.Module, inputs: Any, **kwargs: Any) -> dict[str, float]:
    """The millions of activations by operator, in evaluation mode. `kwargs` go to fvcore's counter."""
    return _count(fvcore_nn.activation_count, model, inputs, **kwargs)


def find_unused_parameters(model: nn.Module, inputs: Any) -> list[str]:
    """The trainable parameters that the losses on `inputs` do not depend on, which stall several ranks."""
    trainable = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
    with _in_mode(model, training=True):
        losses = model(inputs)
    total: Any = sum(losses.values()) if isinstance(losses, dict) else losses
    gradients = torch.autograd.grad(total, list(trainable.values()), allow_unused=True)
    return [name for name, gradient in zip(trainable, gradients, strict=True) if gradient is None]
