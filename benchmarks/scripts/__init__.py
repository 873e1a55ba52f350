"""Jobs that suites time in a fresh process, some under Detectron2's own interpreter."""
