"""Formats with a row of text for each box."""
