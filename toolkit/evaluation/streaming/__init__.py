"""Average precision of batches of tensors, without a dataset."""
