"""Tasks, and the evaluation of several at once."""
