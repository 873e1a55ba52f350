"""COCO's JSON, with LVIS's and the panoptic variants."""
