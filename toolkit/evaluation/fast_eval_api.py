"""Detectron2's name for a fast `COCOeval`."""

from toolkit.pycocotools.cocoeval import COCOeval as COCOeval_opt

__all__ = ["COCOeval_opt"]
