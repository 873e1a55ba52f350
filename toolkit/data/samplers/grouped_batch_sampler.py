"""Detectron2's module for `GroupedBatchSampler`."""

from toolkit.data.samplers.grouped import GroupedBatchSampler

__all__ = ["GroupedBatchSampler"]
