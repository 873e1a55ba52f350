"""Schedules, weight averaging and YOLOv5's recipe."""
