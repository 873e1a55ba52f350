"""Run either kind of model on a list of samples."""

from collections.abc import Mapping, Sequence
from typing import Any

from toolkit.data.collate import pseudo_collate
from toolkit.modeling.base import BaseModel, predict


def takes_lists(model: Any) -> bool:
    """Whether a batch for `model` is a list of dicts, and not what `pseudo_collate` makes of one."""
    return not isinstance(model, BaseModel) or getattr(model, "takes_lists", False)


def predict_samples(model: Any, samples: Sequence[Mapping[str, Any]]) -> Any:
    """One prediction for each sample."""
    return predict(model, list(samples) if takes_lists(model) else pseudo_collate(list(samples)))
