"""Predicting with a trained model."""

from toolkit.engine.inference.predictor import Predictor

__all__ = ["Predictor"]
