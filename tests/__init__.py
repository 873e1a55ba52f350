"""Tests, laid out like the package. Shared helpers are importable as `tests.<name>`."""
