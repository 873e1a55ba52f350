"""Detectron2's module for the samplers that share a dataset among ranks."""

from toolkit.data.samplers.finite import InferenceSampler
from toolkit.data.samplers.training import (
    RandomSubsetTrainingSampler,
    RepeatFactorTrainingSampler,
    TrainingSampler,
)

__all__ = [
    "InferenceSampler",
    "RandomSubsetTrainingSampler",
    "RepeatFactorTrainingSampler",
    "TrainingSampler",
]
