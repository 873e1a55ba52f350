"""A run's parts, made from its config."""
