"""The helpers that research projects import from `detectron2.projects`."""
