"""The registries that `{"type": ...}` dicts name."""

from toolkit.utils.registry import Registry

DATASETS = Registry("datasets")
MODELS = Registry("models")
TRANSFORMS = Registry("transforms")
"""For users' datasets that build their own pipelines. Nothing in the toolkit reads it."""
