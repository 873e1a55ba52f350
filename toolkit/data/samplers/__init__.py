"""Samplers: the order in which each rank visits a dataset."""

from toolkit.data.samplers.base import repeatable
from toolkit.data.samplers.finite import DefaultSampler, InferenceSampler
from toolkit.data.samplers.grouped import GroupedBatchSampler
from toolkit.data.samplers.training import (
    RandomSubsetTrainingSampler,
    RepeatFactorTrainingSampler,
    TrainingSampler,
    WeightedMixSampler,
)

__all__ = [
    "DefaultSampler",
    "GroupedBatchSampler",
    "InferenceSampler",
    "RandomSubsetTrainingSampler",
    "RepeatFactorTrainingSampler",
    "TrainingSampler",
    "WeightedMixSampler",
    "repeatable",
]
