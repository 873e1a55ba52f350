"""Panoptic, semantic and Cityscapes scores. Nothing here imports torch."""
