"""A detector of object centres, written as a Detectron2 project."""
