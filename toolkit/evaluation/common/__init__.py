"""What the evaluators share: their ground truth, a model's outputs as columns, and gathering from ranks."""
