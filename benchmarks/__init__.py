"""Times each feature beside its fastest peer. Run `python -m benchmarks --help`."""
