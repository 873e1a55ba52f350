"""Read, match and merge batches of tensors, for `MeanAveragePrecision`."""
