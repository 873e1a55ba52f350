"""The Visualizer beside Detectron2's, `toolkit show` and `toolkit report`."""
