"""Datasets, loaders, evaluators, native layers and a small runner for detection research."""

__version__ = "0.1.0"
