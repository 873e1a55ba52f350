"""Stores behind a network, and what they share."""
