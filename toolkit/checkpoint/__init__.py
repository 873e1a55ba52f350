"""Checkpoints that survive a crash and run no code when they are read."""

from fvcore.common.checkpoint import Checkpointer, PeriodicCheckpointer

from toolkit.checkpoint.detection_checkpoint import DetectionCheckpointer

__all__ = ["Checkpointer", "DetectionCheckpointer", "PeriodicCheckpointer"]
