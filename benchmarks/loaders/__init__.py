"""What the loader benchmarks share: their inputs, their peers and the way that they are timed."""
