"""Run a model on several views of each sample, and merge its predictions."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from torch import nn

from toolkit.config import MODELS
from toolkit.modeling.base import BaseModel, build_data_preprocessor, unwrap_model
from toolkit.utils.devices import device_of
from toolkit.utils.errors import InputError


class BaseTTAModel(BaseModel, ABC):
    """Test-time augmentation for batches whose every field holds one entry for each view.

    Args:
        module: a model with `test_step`, or a `{"type": ...}` dict for the MODELS registry.
        data_preprocessor: if given, it replaces the module's.
    """

    def __init__(self, module: Any, data_preprocessor: Any = None) -> None:
        super().__init__()
        if isinstance(module, Mapping):
            extra = {} if data_preprocessor is None else {"data_preprocessor": data_preprocessor}
            module = MODELS.build({**module, **extra})
        elif not isinstance(module, nn.Module):
            raise TypeError(f'module must be a model or a dict with a "type", not {module!r}.')
        elif data_preprocessor is not None:
            replacement = build_data_preprocessor(data_preprocessor).to(device_of(module))
            unwrap_model(module).data_preprocessor = replacement
        self._check_module(module)
        self.module = module

    def _check_module(self, module: Any) -> None:
        if not hasattr(module, "test_step"):
            raise TypeError(f"{type(module).__name__} has no test_step. Make it a BaseModel.")

    @abstractmethod
    def merge_preds(self, data_samples_list: Sequence[tuple[Any, ...]]) -> Any:
        """Merge predictions, given a tuple for each sample with its prediction in each view."""

    def test_step(self, data: Any) -> Any:
        """Run the module on each view of a batch laid out as field, view, sample, and merge the results."""
        if not isinstance(data, (Mapping, list, tuple)):
            raise TypeError(f"A batch is a dict, a list or a tuple, not a {type(data).__name__}.")
        fields = dict(data if isinstance(data, Mapping) else enumerate(data))
        counts = {name: len(views) for name, views in fields.items()}
        if len(set(counts.values())) != 1 or 0 in counts.values():
            raise InputError(f"A batch needs fields with equally many views, one or more, but has {counts}.")
        predictions = [
            self.module.test_step(
                dict(zip(data, view, strict=True)) if isinstance(data, Mapping) else list(view)
            )
            for view in zip(*fields.values(), strict=True)
        ]
        if len(set(lengths := [len(of_view) for of_view in predictions])) > 1:
            raise InputError(f"Each view needs one prediction for each sample, but they got {lengths}.")
        return self.merge_preds(list(zip(*predictions, strict=True)))

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} only predicts. Call its test_step.")
