"""The parts of test-time augmentation: views, and the merging of their predictions."""
