"""A small YOLO-style detector."""
