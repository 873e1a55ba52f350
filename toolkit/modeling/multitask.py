"""A model made of one sub-model for each task."""

from collections.abc import Mapping
from typing import Any

from torch import nn

from toolkit.utils.errors import InputError


def _by_name(models: Mapping[str, nn.Module]) -> nn.ModuleDict:
    try:
        return nn.ModuleDict(dict(models))
    except KeyError as error:
        raise InputError(
            f"A sub-model's name can neither hold a dot nor be a method of nn.ModuleDict ({error.args[0]}). "
            "Rename its task."
        ) from error


class _WithSubTasks(type):
    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        # After the subclass's own __init__, so that the sub-models can share the layers made there.
        model = super().__call__(*args, **kwargs)
        model.sub_tasks  # noqa: B018
        return model


class MultiTaskBaseModel(nn.Module, metaclass=_WithSubTasks):
    """Holds `sub_tasks`, a ModuleDict by task name. The sub-models may share layers.

    Pass them in, or subclass this and return them from `_instantiate_sub_tasks`.
    """

    def __init__(self, sub_tasks: Mapping[str, nn.Module] | None = None) -> None:
        super().__init__()
        if sub_tasks is not None:
            self.sub_tasks = _by_name(sub_tasks)

    def _instantiate_sub_tasks(self) -> Mapping[str, nn.Module]:
        raise NotImplementedError(
            "Give sub_tasks, or override _instantiate_sub_tasks to return them by name."
        )

    def __getattr__(self, name: str) -> Any:
        if name == "sub_tasks" and name not in self._modules:
            self._modules[name] = _by_name(self._instantiate_sub_tasks())
        return super().__getattr__(name)
