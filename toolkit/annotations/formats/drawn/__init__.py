"""Formats of shapes that were drawn on images, by people in a labelling tool or by a model."""
